"""Untouched defaults against LightGBM on eight public tables in time order.

Each model learns the first 80% of the rows. Then, five times, it predicts the next 4% and learns them: ours
with `partial_fit`, and LightGBM by a new fit. With --refits, ours is also fitted anew for each period.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from business_sets import with_calendar
from commands import HEADER, add_work_flag, work_folder
from common import parser, print_table, timed
from table_sets import STRONG, TABLES, Split, fit_ours, kept, lightgbm
from tables import verdict

_FLIGHTS_DROPPED = tuple(name for name in TABLES["flights"][3] if name != "time_hour")
# For each table, its file, its target, whether that is a number, its time, and the columns to drop.
IN_TIME = {
    "bike": ("bike_sharing", "cnt", True, "dteday", ("casual", "registered", "instant")),
    "traffic": ("metro_traffic", "traffic_volume", True, "date_time", ()),
    "PM2.5": ("beijing_pm25", "pm2.5", True, "time", ()),
    "King County": ("king_county_houses", "price", True, "date", ()),
    "Singapore": ("singapore_hdb_resale", "resale_price", True, "month", ()),
    "flights": ("nycflights13", "arr_delay", True, "time_hour", _FLIGHTS_DROPPED),
    "hotels": ("hotel_bookings", "is_canceled", False, "arrival_date", ()),
    "electricity": ("electricity", "class", False, None, ()),
}
EDGES = np.linspace(0.8, 1, 6)
Figures = dict[str, float]


def load_in_time(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    file, target, regression, time, dropped = IN_TIME[name]
    frame = pd.read_parquet(folder / "tables" / f"{file}.parquet").drop(columns=list(dropped))
    frame = frame.dropna(subset=[target])
    if time:
        frame = frame.assign(**{time: pd.to_datetime(frame[time])}).sort_values(time, kind="stable")
    y = frame.pop(target).to_numpy()
    texts = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
    frame = frame.astype(dict.fromkeys(texts, "category")).reset_index(drop=True)
    return frame, y.astype(float) if regression else np.unique(y, return_inverse=True)[1]


def periods(frame: pd.DataFrame, y: np.ndarray) -> Iterator[Split]:
    for start, stop in pairwise((EDGES * len(y)).round().astype(int)):
        yield Split(frame[:start], y[:start], frame[start:stop], y[start:stop], y.dtype.kind == "f")


def pooled_error(splits: list[Split], outputs: list[np.ndarray]) -> float:
    y = np.concatenate([split.y_test for split in splits])
    return Split(None, None, None, y, splits[0].regression).error(np.concatenate(outputs))


def stopped_early(split: Split, seed: int, **params: Any) -> Any:
    """The number of trees is chosen on the latest tenth of the rows, which the final fit then learns too."""
    from lightgbm import early_stopping

    X, y, n = split.X_train, split.y_train, int(0.9 * len(split.y_train))
    with warnings.catch_warnings(action="ignore"):  # newer releases prefer other names for eval_set
        trial = lightgbm(split, seed, **params).fit(
            X[:n], y[:n], eval_set=[(X[n:], y[n:])], callbacks=[early_stopping(50, verbose=False)]
        )
    return lightgbm(split, seed, **params | {"n_estimators": trial.best_iteration_}).fit(X, y)


def refitted(fit: Callable[[Split, int], Any], frame: pd.DataFrame, y: np.ndarray, seed: int) -> Figures:
    splits = list(periods(frame, y))
    return {"error": pooled_error(splits, [split.outputs(fit(split, seed)) for split in splits])}


def updated(frame: pd.DataFrame, y: np.ndarray, seed: int) -> Figures:
    """`real` and `stated` are RMSEs, or shares of wrong classes."""
    splits = list(periods(frame, y))
    seconds, model = timed(fit_ours, splits[0], seed)
    outputs, real, stated, covered = [], [], [], []
    for split in splits:
        outputs.append(split.outputs(model))
        if split.regression:
            lower, upper = model.predict_interval(split.X_test, 0.9)
            covered.append((lower <= split.y_test) & (split.y_test <= upper))
            real.append(np.mean((outputs[-1] - split.y_test) ** 2))
            stated.append(model.held_out_rmse_**2)
        else:
            real.append(1 - model.score(split.X_test, split.y_test))
            stated.append(1 - model.held_out_accuracy_)
        if split is not splits[-1]:
            model.partial_fit(split.X_test, split.y_test)
    power = 0.5 if covered else 1
    found = {"error": pooled_error(splits, outputs), "fit": seconds}
    found |= {"real": np.mean(real) ** power, "stated": np.mean(stated) ** power}
    if covered:
        predicted, inside = np.concatenate(outputs), np.concatenate(covered)
        found |= {"cover": inside.mean(), "top": inside[predicted >= np.quantile(predicted, 0.8)].mean()}
    return found


def new_subjects(folder: Path, seed: int) -> Figures:
    """Five times, a fifth of the patients is left out. Nothing is declared."""
    from sklearn.model_selection import GroupKFold

    frame = pd.read_parquet(folder / "tables" / "parkinsons_telemonitoring.parquet")
    y, real, stated = frame.pop("total_UPDRS").to_numpy(), [], []
    for train, test in GroupKFold(5).split(frame, y, frame["subject#"]):
        split = Split(frame.iloc[train], y[train], frame.iloc[test], y[test], regression=True)
        model = fit_ours(split, seed)
        real.append(split.error(split.outputs(model)) ** 2)
        stated.append(model.held_out_rmse_**2)
    return {"real": np.mean(real) ** 0.5, "stated": np.mean(stated) ** 0.5}


def within(measure: str, values: list[float], low: float, high: float) -> list[str]:
    met = low <= min(values) and max(values) <= high
    found = f"{min(values):.3g} to {max(values):.3g}"
    return [measure, found, "", "", f"{low:g} to {high:g}", "yes" if met else "NO"]


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=IN_TIME, default=list(IN_TIME))
    arguments.add_argument("--refits", action="store_true")
    arguments.add_argument("--seed", type=int, default=0)
    args = arguments.parse_args()
    peers = {"default": stopped_early, "strong": partial(stopped_early, **STRONG)}
    rows, ours, leads, lags = [], [], [], []
    with work_folder(args.work) as work:
        for table in args.tables:
            frame, y = load_in_time(args.data, table)
            found = kept(work, f"{table}-updated-{args.seed}", partial(updated, frame, y, args.seed))
            fits = {name: (fit, with_calendar(frame)) for name, fit in peers.items()}
            errors = {
                name: kept(work, f"{table}-{name}-{args.seed}", partial(refitted, *fit, y, args.seed))[
                    "error"
                ]
                for name, fit in (fits | ({"refitted": (fit_ours, frame)} if args.refits else {})).items()
            }
            ours.append(found)
            leads.append(found["error"] / min(errors["default"], errors["strong"]))
            lags.append(found["error"] / errors.get("refitted", np.nan))
            figures = (found["error"], errors["default"], errors["strong"])
            ratios = (
                leads[-1],
                found["real"] / found["stated"],
                found.get("cover"),
                found.get("top"),
                lags[-1],
            )
            rows.append([table, *(f"{x:.5g}" for x in figures), *(f"{x:.3f}" if x else "" for x in ratios)])
        subjects = kept(work, f"subjects-{args.seed}", partial(new_subjects, args.data, args.seed))
    ratios = ["/ better LightGBM", "Real / stated", "Coverage", "In the top fifth", "/ refitted"]
    print_table(["Table", "Error", "Default LightGBM", "Strong LightGBM", *ratios], rows)
    print()
    covers, tops = ([found[key] for found in ours if key in found] or [np.nan] for key in ("cover", "top"))
    targets = [
        within("real / stated error", [found["real"] / found["stated"] for found in ours], 0.7, 1.3),
        within("coverage of 90% intervals", covers, 0.84, 0.96),
        within("the same in the top fifth", tops, 0.77, 1),
        verdict("median error / better LightGBM's", median(leads), 0.97),
        verdict("largest error / better LightGBM's", max(leads), 1.05),
        *[verdict("largest error of updates / refits", max(lags), 1.03)] * args.refits,
        verdict("new patients: real / stated error", subjects["real"] / subjects["stated"], 1.6),
    ]
    print_table(HEADER, targets)


if __name__ == "__main__":
    main()
