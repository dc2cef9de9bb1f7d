"""Untouched defaults against two settings of LightGBM on nine public tables: error, time and model size.

With --xrfm, xRFM joins in on the tables of up to so many rows. With --work, finished fits are kept.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
from commands import HEADER, add_work_flag, compare, work_folder
from common import load, parser, print_table, timed
from sklearn.model_selection import train_test_split
from table_sets import (
    TABLES,
    Split,
    fit_default_lightgbm,
    fit_ours,
    fit_strong_lightgbm,
    kept,
    load_table,
    megabytes,
)

CONTESTANTS = {"ours": fit_ours, "default": fit_default_lightgbm, "strong": fit_strong_lightgbm}
Results = dict[str, dict[str, float]]


def measure(fit: Callable[[Split, int], Any], split: Split, seed: int) -> dict[str, float]:
    seconds, model = timed(fit, split, seed)
    predict_seconds, outputs = timed(split.outputs, model)
    result = {"error": split.error(outputs), "fit": seconds, "predict": predict_seconds}
    if fit is fit_ours:
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model"))
            result["size"] = megabytes(Path(folder))
    return result


def measure_xrfm(split: Split, seed: int) -> dict[str, float]:
    """Its defaults, on standardised numbers and one-hot categories, with a fifth of the rows to validate."""
    from xrfm import xRFM

    frame, n = pd.concat([split.X_train, split.X_test]), len(split.X_train)
    numbers = frame.select_dtypes(exclude="category").astype(float)
    numbers = ((numbers - numbers[:n].mean()) / numbers[:n].std().replace(0, 1)).fillna(0)
    levels = [pd.get_dummies(frame[column]) for column in frame.select_dtypes("category")]
    X = np.hstack([numbers, *levels]).astype(np.float32)
    offset, scale = (split.y_train.mean(), split.y_train.std()) if split.regression else (0, 1)
    y = ((split.y_train - offset) / scale).astype(np.float32)[:, None] if split.regression else split.y_train
    X_fit, X_stop, y_fit, y_stop = train_test_split(X[:n], y, test_size=0.2, random_state=seed)
    model = xRFM(device="cpu", random_state=seed, verbose=False)
    model.fit(X_fit, y_fit, X_stop, y_stop)
    return {"error": split.error(np.asarray(replace(split, X_test=X[n:]).outputs(model)) * scale + offset)}


def letter(folder: Path) -> Split:
    data = load(folder, "letter")
    return Split(data.X_train, data.y_train, data.X_test, data.y_test, regression=False)


def verdict(measure: str, value: float, bound: float, unit: str = "") -> list[str]:
    return [measure, f"{value:.3g} {unit}", "", "", f"<= {bound:g}", "yes" if value <= bound else "NO"]


def targets(results: dict[str, Results], letter_size: float) -> list[list[str]]:
    def ratios(peer: str) -> list[float]:
        return [own["ours"]["error"] / own[peer]["error"] for own in results.values()]

    def total(name: str) -> float:
        return sum(own[name]["fit"] for own in results.values())

    rows = [
        verdict("median error / default LightGBM's", median(ratios("default")), 0.89),
        verdict("largest error / default LightGBM's", max(ratios("default")), 1.08),
        verdict("median error / strong LightGBM's", median(ratios("strong")), 1.0),
        compare("all fits / strong LightGBM's", total("ours"), total("strong"), "s", "<= 1.5"),
        verdict("letter's model with its sums", letter_size, 50, "MB"),
    ]
    if "Covertype" in results:
        ours, strong = results["Covertype"]["ours"], results["Covertype"]["strong"]
        rows += [
            verdict("Covertype's error", ours["error"], 7, "%"),
            compare("Covertype's fit / strong LightGBM's", ours["fit"], strong["fit"], "s", "<= 0.5"),
            compare(
                "Covertype's predict / strong LightGBM's", ours["predict"], strong["predict"], "s", "<= 1"
            ),
            verdict("Covertype's model with its sums", ours["size"], 300, "MB"),
        ]
    return rows


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument(
        "--xrfm", type=int, default=0, metavar="ROWS", help="xRFM's largest table; one seed"
    )
    args = arguments.parse_args()
    results: dict[str, Results] = {}
    rows = []
    with work_folder(args.work) as work:
        letter_size = kept(work, "letter-ours-0", partial(measure, fit_ours, letter(args.data), 0))["size"]
        for table in args.tables:
            split, own = load_table(args.data, table), results.setdefault(table, {})
            for name, fit in CONTESTANTS.items():
                runs = [
                    kept(work, f"{table}-{name}-{n}", partial(measure, fit, split, n))
                    for n in range(args.seeds)
                ]
                own[name] = {key: mean(run[key] for run in runs) for key in runs[0]}
            xrfm = ""
            if len(split.X_train) <= args.xrfm:
                xrfm = f"{kept(work, f'{table}-xrfm-0', partial(measure_xrfm, split, 0))['error']:.5g}"
            errors = [f"{own[name]['error']:.5g}" for name in CONTESTANTS]
            seconds = [f"{own[name]['fit']:.1f}" for name in CONTESTANTS]
            rows.append([table, *errors, xrfm, *seconds, f"{own['ours']['size']:.0f}"])
    names = ["ours", "default LightGBM", "strong LightGBM"]
    print_table(
        ["Table", *(f"Error, {n}" for n in (*names, "xRFM")), *(f"Seconds, {n}" for n in names), "MB"], rows
    )
    print()
    print_table(HEADER, targets(results, letter_size))


if __name__ == "__main__":
    main()
