"""The Gram pass from zarr through Dask, against a bare numpy loop over the same float32 products."""

import numpy as np
from commands import HEADER, add_work_flag, compare, train, work_folder
from common import load, parser, print_table, timed
from shifted_mnist import as_store

K = 450
BLOCK = 4096


def bare_products(Y: np.ndarray, H: np.ndarray, n_hidden: int) -> None:
    """The products alone, on all cores: no reading, scaling, folds, exp() or float64 totals."""
    rng, width = np.random.default_rng(0), K + n_hidden
    projection, metric, centres = (
        rng.standard_normal(shape, np.float32) for shape in ((Y.shape[1], K), (K, K), (K, n_hidden))
    )
    buffer, square = np.empty((BLOCK, width), np.float32), np.empty((width, width), np.float32)
    gram, cross, targets = (np.zeros((width, n), np.float32) for n in (width, Y.shape[1], H.shape[1]))
    for start in range(0, len(Y), BLOCK):
        rows = Y[start : start + BLOCK]
        x1 = buffer[: len(rows)]
        np.matmul(rows, projection, out=x1[:, :K])
        np.matmul(x1[:, :K] @ metric, centres, out=x1[:, K:])
        gram += np.matmul(x1.T, x1, out=square)
        cross += x1.T @ rows
        targets += x1.T @ H[start : start + BLOCK]


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--hidden", type=int, default=4000, help="L")
    arguments.add_argument("--repeats", type=int, default=2, help="the best time of each side counts")
    args = arguments.parse_args()
    mnist = load(args.data, "MNIST")
    Y, H = mnist.X_train.astype(np.float32) / 255, np.eye(10, dtype=np.float32)[mnist.y_train]
    ours, bare = [], []
    with work_folder(args.work) as work:
        store = as_store(mnist, len(Y), work)
        for _ in range(args.repeats):
            bare.append(timed(bare_products, Y, H, args.hidden)[0])
            summary = train(store, work / "model", n_hidden=args.hidden).summary
            assert summary["dtype"] == "float32"
            ours.append(summary["stage_seconds"]["sum"])
    print("Stages of the last training:", {k: round(v, 2) for k, v in summary["stage_seconds"].items()})
    print_table(HEADER, [compare("Gram pass / bare products", min(ours), min(bare), "s", "<= 1.15")])


if __name__ == "__main__":
    main()
