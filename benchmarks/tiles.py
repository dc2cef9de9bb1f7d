"""A model too wide for one worker, on MNIST; and the time of tiles against the whole, where both would fit.

The plan chooses tiles, so the second measure gives the same two workers less memory, and then more.
"""

from pathlib import Path

import numpy as np
from commands import HEADER, add_work_flag, compare, rvfldl, train, work_folder
from common import load, parser, print_table
from shifted_mnist import as_store

HEAD_ONLY = {"n_runs": 1, "n_folds": 1, "fit_dictionary": False}


def trained(store: Path, n_hidden: int, workers: int, memory: str, tiled: bool) -> dict:
    flags = (store, store.with_name("model"), "--workers", workers, "--memory-limit", memory)
    plan = train(*flags, "--plan", n_hidden=n_hidden, **HEAD_ONLY).output
    print(plan)
    assert ("tiles" in plan) == tiled, "the plan chose otherwise"
    summary = train(*flags, n_hidden=n_hidden, **HEAD_ONLY).summary
    print({stage: round(seconds, 1) for stage, seconds in summary["stage_seconds"].items()})
    return summary


def wide(store: Path) -> list[str]:
    trained(store, 16_000, 4, "2GB", tiled=True)
    scores = rvfldl("evaluate", store.with_name("model"), store.with_name("test.npz"), "--json").summary
    met = "yes" if scores["accuracy"] >= 0.985 else "NO"
    return ["L = 16,000 on 4 workers of 2 GB", f"{scores['accuracy']:.2%}", "", "", ">= 98.5%", met]


def time(store: Path) -> list[str]:
    sides = (trained(store, 8000, 2, *side)["stage_seconds"] for side in (("2GB", True), ("8GB", False)))
    tiled, whole = (own["sum"] + own["penalties"] + own["solve"] for own in sides)
    return compare("L = 8000 on 2 workers: pass and solves, tiled / whole", tiled, whole, "s", "<= 1.4")


def main() -> None:
    measures = {"wide": wide, "time": time}
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    args = arguments.parse_args()
    mnist = load(args.data, "MNIST")
    with work_folder(args.work) as work:
        np.savez(work / "test.npz", X=mnist.X_test, y=mnist.y_test)
        store = as_store(mnist, len(mnist.y_train), work)
        print_table(HEADER, [measures[name](store) for name in args.measures])


if __name__ == "__main__":
    main()
