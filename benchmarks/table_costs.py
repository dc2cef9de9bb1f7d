"""What a table network costs where little is to be gained: on few rows, on noisy ones, and when monotone.

--release names the Python of an environment that has an earlier release, to compare small fits with.
"""

import pickle
import subprocess
import sys
import tempfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
from business_sets import ALL_TABLES, for_peers, load_any
from commands import HEADER, compare
from common import parser, print_table, timed
from table_sets import Split, fit_default_lightgbm, fit_ours, megabytes
from tables import verdict

from rvfldl_dask import RVFLDLClassifier

FEW_ROWS = 3000
ARREARS = (
    "NumberOfTime30-59DaysPastDueNotWorse",
    "NumberOfTime60-89DaysPastDueNotWorse",
    "NumberOfTimes90DaysLate",
)
# It fits each pickled table, after a small fit that loads all that is needed, and prints the seconds.
_FITS = """
import pickle, sys, time, warnings
import rvfldl_dask
warnings.simplefilter("ignore")
for name, X, y, weights in pickle.load(open(sys.argv[1], "rb")):
    model = getattr(rvfldl_dask, name)(random_state=0)
    model.fit(X[::20], y[::20])
    start = time.perf_counter()
    model.fit(X, y, sample_weight=weights)
    print(time.perf_counter() - start)
"""


def few_rows(splits: dict[str, Split], release: Path) -> list[list[str]]:
    tables = []
    for split in splits.values():
        rows = np.sort(np.random.default_rng(0).permutation(len(split.y_train))[:FEW_ROWS])
        name, weights = "RVFLDLRegressor" if split.regression else "RVFLDLClassifier", split.exposure
        tables.append(
            (name, split.X_train.iloc[rows], split.y_train[rows], None if weights is None else weights[rows])
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tables").write_bytes(pickle.dumps(tables))
        seconds = [
            map(float, subprocess.check_output([python, "-c", _FITS, "tables"], cwd=folder).split())
            for python in (sys.executable, release)
        ]
    return [
        compare(f"{table}: {FEW_ROWS} rows / the release's", *pair, "s", "<= 0.25")
        for table, *pair in zip(splits, *seconds, strict=True)
    ]


def noisy(table: str, split: Split) -> list[list[str]]:
    n = int(0.99 * len(split.y_train))
    fit, model = timed(fit_ours, replace(split, X_train=split.X_train[:n], y_train=split.y_train[:n]), 0)
    new = split.X_train[n:], split.y_train[n:]
    update = min(timed(deepcopy(model).partial_fit, *new)[0] for _ in range(3))
    peers = for_peers(split)
    pairs = (split, model), (peers, fit_default_lightgbm(peers, 0))
    predict = [min(timed(rows.outputs, fitted)[0] for _ in range(5)) for rows, fitted in pairs]
    with tempfile.TemporaryDirectory() as folder:
        RVFLDLClassifier(keep_sums=False, random_state=0).fit(split.X_train, split.y_train).save(
            f"{folder}/m"
        )
        size = megabytes(Path(folder))
    return [
        compare(f"{table}: predict / default LightGBM's", *predict, "s", "<= 3"),
        compare(f"{table}: an update of 1% / the fit", update, fit, "s", "<= 0.15"),
        verdict(f"{table}: the model without its sums", size, 1.5, "MB"),
    ]


def monotone(split: Split) -> list[list[str]]:
    """Each of 10,000 rows is given each value from -1 to 20 in halves, and from 90 to 100, in each column."""
    model = RVFLDLClassifier(monotonic_cst=dict.fromkeys(ARREARS, 1), random_state=0)
    model.fit(split.X_train, split.y_train)
    cost = split.error(split.outputs(model)) - split.error(split.outputs(fit_ours(split, 0)))
    rows, n_falls = split.X_test[:10_000], 0
    for column in ARREARS:
        values = [*np.arange(-1, 20.5, 0.5), *range(90, 101)]
        chances = [model.predict_proba(rows.assign(**{column: value}))[:, 1] for value in values]
        n_falls += np.count_nonzero(np.diff(chances, axis=0) < 0)
    return [
        verdict("monotone: falls on the grid", n_falls, 0),
        verdict("monotone: points of AUC lost", cost, 0.5),
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--release", type=Path, metavar="PYTHON")
    arguments.add_argument(
        "--tables", nargs="+", choices=ALL_TABLES, default=ALL_TABLES, help="for --release"
    )
    args = arguments.parse_args()
    credit = load_any(args.data, "credit")
    rows = [*noisy("credit", credit), *noisy("Adult", load_any(args.data, "Adult")), *monotone(credit)]
    if args.release:
        rows += few_rows({table: load_any(args.data, table) for table in args.tables}, args.release)
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
