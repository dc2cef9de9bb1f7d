"""Coding speed against SPAMS's omp, and training time against scikit-learn, on Fashion-MNIST."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from common import parser, print_table, timed
from sklearn.decomposition import MiniBatchDictionaryLearning
from sparse_peers import THREADS, columns, is_complete, omp, psnr, spams, unit_range

from rvfldl_dask import RVFLDictionaryLearning

N_ATOMS, N_NONZERO, N_TRAINING_ROWS, REPEATS, SPAMS_TRIES = 450, 15, 10_000, 3, 8


def learner(**params: object) -> RVFLDictionaryLearning:
    return RVFLDictionaryLearning(N_ATOMS, coder="sparse", max_nonzero=N_NONZERO, random_state=0, **params)


def training(train: np.ndarray, test: np.ndarray, epochs: int) -> RVFLDictionaryLearning:
    # Loads numba and the compiled loop, as the imports have loaded the peer.
    first, _ = timed(learner(n_hidden=0, n_rounds=1, dtype="float32").fit, train[:1000])
    peer = MiniBatchDictionaryLearning(N_ATOMS, max_iter=epochs, random_state=0)
    theirs, _ = timed(peer.fit, train)
    atoms = peer.components_ / np.linalg.norm(peer.components_, axis=1, keepdims=True)
    name = f"MiniBatchDictionaryLearning, {peer.n_iter_:g} epochs"
    rows = [[name, f"{theirs:.2f}", f"{psnr(test, omp(test, atoms, N_NONZERO)):.2f}", "1"]]
    for params in ({"n_rounds": 1, "n_hidden": 0}, {"n_rounds": 2, "n_hidden": 0}, {}):
        ours, model = timed(learner(**params).fit, train)
        quality = psnr(test, model.inverse_transform(model.transform(test)))
        name = "RVFLDL, " + (", ".join(f"{key}={value}" for key, value in params.items()) or "defaults")
        rows.append([name, f"{ours:.2f}", f"{quality:.2f}", f"{theirs / ours:.1f}"])
    print_table([f"training on {len(train):,} rows", "seconds", "test PSNR, dB", "times as fast"], rows)
    print(f"\nNot counted: {first:.1f} s for a first, small fit, which loads or compiles the coder.\n")
    return model


def spams_runs(X: np.ndarray, atoms: np.ndarray, dtype: type) -> list[float]:
    """The seconds of those runs that gave complete codes."""
    signals, dictionary = columns(X, dtype), columns(atoms, dtype)
    options = {"L": N_NONZERO, "eps": 0.0, "lambda1": 0.0, "numThreads": THREADS}
    runs = [timed(spams.omp, signals, dictionary, **options) for _ in range(REPEATS)]
    return [seconds for seconds, codes in runs if is_complete(codes, N_NONZERO)]


def spams_seconds(X: np.ndarray, atoms: np.ndarray, dtype: type) -> float:
    """The best time. In some processes SPAMS returns only empty float32 codes, so each try has its own."""
    for _ in range(SPAMS_TRIES):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            if seconds := fresh.submit(spams_runs, X, atoms, dtype).result():
                return min(seconds)
    raise SystemExit(f"SPAMS returned incomplete codes in {dtype.__name__} each time; run it again")


def coding(model: RVFLDictionaryLearning, X: np.ndarray) -> None:
    atoms = model._model.predictor.coder.atoms
    times = {
        f"SPAMS omp, {dtype.__name__}": spams_seconds(X, atoms, dtype) for dtype in (np.float32, np.float64)
    }
    best = min(times.values())
    for name, flag in (("RVFLDL transform, sparse output", True), ("RVFLDL transform, dense output", False)):
        model.set_params(sparse_output=flag)
        times[name] = min(timed(model.transform, X)[0] for _ in range(REPEATS))
    print_table(
        [f"coding {len(X):,} rows on the same atoms", "seconds", "ratio to the faster SPAMS"],
        [[name, f"{seconds:.2f}", f"{seconds / best:.2f}"] for name, seconds in times.items()],
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--epochs", type=int, default=1, help="of scikit-learn's learner")
    args = flags.parse_args()
    train, test = unit_range(args.data, "Fashion")
    coding(training(train[:N_TRAINING_ROWS], test, args.epochs), train)


if __name__ == "__main__":
    main()
