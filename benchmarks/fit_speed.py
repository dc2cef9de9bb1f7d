"""`fit` on MNIST against scikit-learn's Nystroem + RidgeClassifier, and against hpelm. Both get float32."""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from commands import HEADER, compare
from common import Data, load, parser, print_table, timed

from rvfldl_dask import RVFLDLClassifier

# Neither side searches for its width: each is one fit, at a width that reaches about 97%. hpelm learns a
# classifier and nothing else, as does the first of these.
VARIANTS = {
    "classifier alone, K = 100": (1000, {"n_components": 100, "fit_dictionary": False}),
    "K = 450": (1000, {}),
}


def fit(mnist: Data, n_hidden: int, **changes: object) -> tuple[float, RVFLDLClassifier]:
    """One run, with three folds and the choice of scaling, gamma and penalties."""
    parameters = {"n_components": 450, "n_hidden": n_hidden, "n_runs": 1, "random_state": 0} | changes
    return timed(RVFLDLClassifier(**parameters).fit, mnist.X_train, mnist.y_train)


def pixels(X: np.ndarray) -> np.ndarray:
    return X.astype(np.float32) / 255


def against_nystroem(mnist: Data) -> list[list[str]]:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    X = pixels(mnist.X_train)
    nodes = Nystroem(gamma=1 / (X.shape[1] * float(X.var())), n_components=4000, random_state=0)
    peer_seconds, peer = timed(make_pipeline(nodes, RidgeClassifier(alpha=0.01)).fit, X, mnist.y_train)
    seconds, model = fit(mnist, 4000)
    ours, theirs = model.score(mnist.X_test, mnist.y_test), peer.score(pixels(mnist.X_test), mnist.y_test)
    measure = f"L = 4000 ({ours:.2%}, needs 97.9%) / Nystroem(4000) + RidgeClassifier ({theirs:.2%})"
    print({stage: round(value, 2) for stage, value in model._model.summary()["stage_seconds"].items()})
    return [_with_accuracy(compare(measure, seconds, peer_seconds, "s", ">= 2"), ours >= 0.979)]


def against_hpelm(mnist: Data) -> list[list[str]]:
    # hpelm imports PyTables as `tables`, which the benchmark of that name would hide.
    with patch(
        "sys.path", [folder for folder in sys.path if Path(folder) != Path(__file__).resolve().parent]
    ):
        import hpelm

    np.random.seed(0)
    peer = hpelm.ELM(784, 10, classification="c", precision="single")
    peer.add_neurons(4000, "sigm")
    peer_seconds, _ = timed(
        peer.train, pixels(mnist.X_train), np.eye(10, dtype=np.float32)[mnist.y_train], "c"
    )
    theirs = np.mean(peer.predict(pixels(mnist.X_test)).argmax(axis=1) == mnist.y_test)
    rows = []
    for name, (n_hidden, changes) in VARIANTS.items():
        seconds, model = fit(mnist, n_hidden, **changes)
        ours = model.score(mnist.X_test, mnist.y_test)
        measure = f"{name}, L = {n_hidden} ({ours:.2%}, needs 97%) / hpelm, 4000 nodes ({theirs:.2%})"
        rows.append(_with_accuracy(compare(measure, seconds, peer_seconds, "s", ">= 2"), ours >= 0.97))
    return rows


def _with_accuracy(row: list[str], accurate: bool) -> list[str]:
    return row if accurate else [*row[:-1], "NO"]


def main() -> None:
    peers = {"nystroem": against_nystroem, "hpelm": against_hpelm}
    arguments = parser(__doc__)
    arguments.add_argument("--peers", nargs="+", choices=peers, default=list(peers))
    args = arguments.parse_args()
    mnist = load(args.data, "MNIST")
    print_table(HEADER, [row for name in args.peers for row in peers[name](mnist)])


if __name__ == "__main__":
    main()
