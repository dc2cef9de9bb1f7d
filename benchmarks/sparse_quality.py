"""Reconstruction, denoising and inpainting on Fashion-MNIST's test set, against SPAMS and PCA."""

from collections.abc import Callable, Sequence

import numpy as np
from common import parser, print_table
from sklearn.decomposition import PCA
from sparse_peers import linear_part, omp, omp_mask, psnr, spams_atoms, unit_range

from rvfldl_dask import RVFLDictionaryLearning

N_ATOMS, N_NONZERO, SIGMA = 450, 15, 0.2
N_RESTORED = 1000  # ompMask is slow with hundreds of non-zeros
OBJECTIVES = {
    "SPAMS trainDL (15 non-zeros) + omp": {"mode": 3, "lambda1": N_NONZERO},
    "SPAMS trainDL (lasso) + omp": {"mode": 2, "lambda1": 0.5},
}


def megabytes(*arrays: np.ndarray) -> str:
    return f"{sum(array.size for array in arrays) * 4 / 1e6:.2f}"


def model_arrays(model: RVFLDictionaryLearning) -> list[np.ndarray]:
    """What coding and decoding need; the sums that updates need are not counted."""
    network = model._model.predictor
    return [network.coder.atoms, model.dictionary_, *(nodes.centres for nodes in network.nodes)]


def sparse_codes(
    train: np.ndarray, test: np.ndarray, seeds: int
) -> tuple[RVFLDictionaryLearning, np.ndarray]:
    """Print the table, and return the first seed's model and SPAMS's better dictionary."""
    scores: dict[str, list[float]] = {}
    sizes, firsts, objectives = {}, None, dict(OBJECTIVES)
    for seed in range(seeds):
        model = RVFLDictionaryLearning(N_ATOMS, coder="sparse", max_nonzero=N_NONZERO, random_state=seed)
        codes = model.fit(train).transform(test)
        atoms, used = model._model.predictor.coder.atoms, np.count_nonzero(codes) / len(codes)
        results = {
            "RVFLDL": (model.inverse_transform(codes), used, model_arrays(model)),
            "RVFLDL, linear part alone": (linear_part(model, codes), used, [atoms]),
        }
        theirs = {name: spams_atoms(train, N_ATOMS, seed, **options) for name, options in objectives.items()}
        results |= {name: (omp(test, D, N_NONZERO), N_NONZERO, [D]) for name, D in theirs.items()}
        for name, (estimate, nonzeros, arrays) in results.items():
            scores.setdefault(name, []).append(psnr(test, estimate))
            sizes[name] = (f"{nonzeros:.2f}", megabytes(*arrays))
        # Only the objective that did better on the first seed goes on.
        best = max(theirs, key=lambda name: scores[name][0])
        objectives, firsts = {best: OBJECTIVES[best]}, firsts or (model, theirs[best])
    print_table(
        [f"K = {N_ATOMS}", "mean PSNR, dB", "each seed", "non-zeros", "model in float32, MB"],
        [
            [name, f"{np.mean(values):.2f}", ", ".join(f"{value:.2f}" for value in values), *sizes[name]]
            for name, values in scores.items()
        ],
    )
    return firsts


def best_sparsity(quality: Callable[[int], float], grid: Sequence[int]) -> tuple[float, int]:
    """SPAMS's best PSNR and its non-zeros, chosen on the test rows themselves, and inside the grid."""
    scores = {n: quality(n) for n in grid}
    print("SPAMS, dB by non-zeros:", ", ".join(f"{n}: {score:.2f}" for n, score in scores.items()))
    if (best := max(scores, key=scores.get)) in (grid[0], grid[-1]):
        raise SystemExit(f"SPAMS is best at {best} non-zeros, an end of its grid; widen the grid")
    return scores[best], best


def restoration(model: RVFLDictionaryLearning, D: np.ndarray, test: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    noisy = test + SIGMA * rng.standard_normal(test.shape, dtype=np.float32)
    missing = rng.random(test.shape) < 0.5
    denoised = best_sparsity(lambda n: psnr(test, omp(noisy, D, n)), (8, 11, 13, 15, 18, 22, 30))
    inpainted = best_sparsity(lambda n: psnr(test, omp_mask(test, missing, D, n)), (80, 140, 180, 220, 280))
    damaged = np.where(missing, 0, test)
    rows = [
        (f"denoising, sigma = {SIGMA} given", noisy, model.denoise(noisy, SIGMA), denoised),
        (f"denoising, sigma = {SIGMA} estimated", noisy, model.denoise(noisy), denoised),
        ("inpainting, half missing", damaged, model.inpaint(damaged, missing), inpainted),
    ]
    print_table(
        ["PSNR, dB", "input", "RVFLDL", "SPAMS", "at non-zeros"],
        [
            [name, f"{psnr(test, given):.2f}", f"{psnr(test, ours):.2f}", f"{theirs[0]:.2f}", theirs[1]]
            for name, given, ours, theirs in rows
        ],
    )


def dense_codes(train: np.ndarray, test: np.ndarray) -> None:
    model, pca = RVFLDictionaryLearning(15, random_state=0).fit(train), PCA(15, random_state=0).fit(train)
    print_table(
        ["15 dense numbers", "PSNR, dB", "model in float32, MB"],
        [
            [name, f"{psnr(test, each.inverse_transform(each.transform(test))):.2f}", megabytes(*arrays)]
            for name, each, arrays in (
                ("RVFLDL", model, model_arrays(model)),
                ("PCA", pca, [pca.components_, pca.mean_]),
            )
        ],
    )


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--seeds", type=int, default=3)
    args = flags.parse_args()
    train, test = unit_range(args.data, "Fashion")
    model, atoms = sparse_codes(train, test, args.seeds)
    print()
    restoration(model, atoms, test[:N_RESTORED])
    print()
    dense_codes(train, test)


if __name__ == "__main__":
    main()
