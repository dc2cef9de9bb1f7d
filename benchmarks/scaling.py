"""What more folds, runs and workers cost, as whole `rvfldl train` commands with K = 450 and L = 1000."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from commands import HEADER, Cost, add_work_flag, compare, train, work_folder
from common import load, parser, print_table
from shifted_mnist import as_store

Pair = Callable[[dict, dict], list[Cost]]


def best_pair(store: Path, model: Path, repeats: int, *sides: dict) -> list[Cost]:
    """Run the sides in turn, so that a busy spell hits both, and keep the fastest run of each."""

    def run(workers: int | None = None, **parameters: object) -> Cost:
        return train(store, model, *(("--workers", workers) if workers else ()), **parameters)

    turns = [[run(**side) for side in sides] for _ in range(repeats)]
    print("Seconds of each turn:", [[round(cost.seconds, 1) for cost in turn] for turn in turns])
    return [min(costs, key=lambda cost: cost.seconds) for costs in zip(*turns, strict=True)]


def times(measure: str, ours: Cost, peer: Cost, target: str) -> list[list[str]]:
    """The whole command, and the training within it: without start-up, shutdown and saving."""
    for cost in (ours, peer):
        print({stage: round(seconds, 2) for stage, seconds in cost.summary["stage_seconds"].items()})
    return [
        compare(f"{measure}, command", ours.seconds, peer.seconds, "s", target),
        compare(f"{measure}, training alone", ours.summary["seconds"], peer.summary["seconds"], "s", target),
    ]


def folds(pair: Pair) -> list[list[str]]:
    return times("k = 10 / k = 3", *pair({"n_folds": 10}, {"n_folds": 3}), "<= 1.2")


def runs(pair: Pair) -> list[list[str]]:
    eight, one = pair({"n_runs": 8}, {"n_runs": 1})
    memory = compare("r = 8 / r = 1, peak memory", eight.memory / 1e9, one.memory / 1e9, "GB", "<= 2")
    return [*times("r = 8 / r = 1", eight, one, "<= 7.5"), memory]


def workers(pair: Pair) -> list[list[str]]:
    return times("2 workers / 1", *pair({"workers": 2}, {"workers": 1}), ">= 1.7")


def main() -> None:
    measures = {"folds": (folds, 600_000), "runs": (runs, 60_000), "workers": (workers, 600_000)}
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    arguments.add_argument("--rows", type=int, help="default: 60,000 for runs, 600,000 for the others")
    arguments.add_argument("--repeats", type=int, default=3, help="the best time of each side counts")
    args = arguments.parse_args()
    mnist, rows = load(args.data, "MNIST"), []
    with work_folder(args.work) as work:
        for name in args.measures:
            measure, n_rows = measures[name]
            store = as_store(mnist, args.rows or n_rows, work)
            rows += measure(partial(best_pair, store, work / "model", args.repeats))
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
