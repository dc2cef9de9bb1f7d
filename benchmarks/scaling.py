"""What more folds, runs and workers cost, as whole `rvfldl train` commands with K = 450 and L = 1000."""

from pathlib import Path

from commands import HEADER, Cost, add_work_flag, compare, train, work_folder
from common import load, parser, print_table
from shifted_mnist import as_store


def times(measure: str, ours: Cost, peer: Cost, target: str) -> list[list[str]]:
    """The whole command, and the training within it: without start-up, shutdown and saving."""
    for cost in (ours, peer):
        print({stage: round(seconds, 2) for stage, seconds in cost.summary["stage_seconds"].items()})
    return [
        compare(f"{measure}, command", ours.seconds, peer.seconds, "s", target),
        compare(f"{measure}, training alone", ours.summary["seconds"], peer.summary["seconds"], "s", target),
    ]


def folds(store: Path, model: Path) -> list[list[str]]:
    return times("k = 10 / k = 3", *(train(store, model, n_folds=k) for k in (10, 3)), "<= 1.2")


def runs(store: Path, model: Path) -> list[list[str]]:
    eight, one = (train(store, model, n_runs=r) for r in (8, 1))
    memory = compare("r = 8 / r = 1, peak memory", eight.memory / 1e9, one.memory / 1e9, "GB", "<= 2")
    return [*times("r = 8 / r = 1", eight, one, "<= 7.5"), memory]


def workers(store: Path, model: Path) -> list[list[str]]:
    return times("2 workers / 1", *(train(store, model, "--workers", n) for n in (2, 1)), ">= 1.7")


def main() -> None:
    measures = {"folds": (folds, 600_000), "runs": (runs, 60_000), "workers": (workers, 600_000)}
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    arguments.add_argument("--rows", type=int, help="default: 60,000 for runs, 600,000 for the others")
    args = arguments.parse_args()
    mnist, rows = load(args.data, "MNIST"), []
    with work_folder(args.work) as work:
        for name in args.measures:
            measure, n_rows = measures[name]
            rows += measure(as_store(mnist, args.rows or n_rows, work), work / "model")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
