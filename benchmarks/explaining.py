"""`explain` against exact Shapley values on eight columns, and its time against LightGBM's `pred_contrib`.

The exact values enumerate all 256 coalitions, against random training rows.
"""

from dataclasses import replace
from itertools import product
from math import factorial
from typing import Any

import numpy as np
import pandas as pd
from business_sets import ALL_TABLES, for_peers, load_any
from common import parser, print_table, timed
from scipy.special import logit
from table_sets import Split, fit_ours, fit_strong_lightgbm

TABLES = ["credit", "Adult", "California", "bike", "kin40k"]
N_COLUMNS, N_EXPLAINED = 8, 10_000


def explained(model: Any, frame: pd.DataFrame) -> np.ndarray:
    return logit(model.predict_proba(frame)[:, 1]) if hasattr(model, "classes_") else model.predict(frame)


def exact_values(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
    given = rows.iloc[np.arange(len(rows)).repeat(len(background))].reset_index(drop=True)
    others, values = pd.concat([background] * len(rows), ignore_index=True), np.zeros(rows.shape)
    for inside in map(np.array, product([False, True], repeat=rows.shape[1])):
        mixed = others.assign(**{name: given[name] for name in rows.columns[inside]})
        worth = explained(model, mixed).reshape(len(rows), -1).mean(axis=1)
        for column, size in enumerate(inside.sum() - inside):
            share = factorial(size) * factorial(len(inside) - 1 - size) / factorial(len(inside))
            values[:, column] += share * worth * (1 if inside[column] else -1)
    return values


def accuracy(split: Split, n_rows: int, n_background: int) -> list[str]:
    """Of a model of the first eight columns. The spread of two classes is that of the log-odds."""
    train, test = split.X_train.iloc[:, :N_COLUMNS], split.X_test.iloc[:, :N_COLUMNS]
    model, rows = fit_ours(replace(split, X_train=train, X_test=test), 0), test.sample(n_rows, random_state=0)
    found = model.explain(rows)
    exact = exact_values(model, rows, train.sample(n_background, random_state=0, weights=split.weights))
    spread = np.std(split.y_train if split.regression else explained(model, test[:1000]))
    gap = np.abs(found.sum(axis=1) - explained(model, rows)).max() / spread
    return [f"{np.corrcoef(found[:, :-1].ravel(), exact.ravel())[0, 1]:.4f}", f"{gap:.0e}"]


def speed(split: Split, n_rows: int) -> list[str]:
    """Of models of all columns, on `n_rows`, scaled to 10,000. Our first call's preparation counts once."""
    model, peers = fit_ours(split, 0), for_peers(split)
    lightgbm, chosen = fit_strong_lightgbm(peers, 0), np.arange(n_rows) % len(split.X_test)
    first, _ = timed(model.explain, split.X_test[:1])
    ours = first + timed(model.explain, split.X_test.iloc[chosen])[0] * N_EXPLAINED / n_rows
    theirs = timed(lightgbm.predict, peers.X_test.iloc[chosen], pred_contrib=True)[0] * N_EXPLAINED / n_rows
    return [f"{first:.1f}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


def shortened(split: Split, n_rows: int | None) -> Split:
    exposure = None if split.exposure is None else split.exposure[:n_rows]
    return replace(split, X_train=split.X_train[:n_rows], y_train=split.y_train[:n_rows], exposure=exposure)


def main() -> None:
    arguments = parser(__doc__)
    add = arguments.add_argument
    add("--tables", nargs="+", choices=[name for name in ALL_TABLES if name != "Covertype"], default=TABLES)
    add("--only", choices=("accuracy", "speed"))
    add("--training-rows", type=int, help="default: all")
    add("--exact-rows", type=int, default=20, help="each takes 256 predictions for each background row")
    add("--background-rows", type=int, default=500)
    add("--timed-rows", type=int, default=N_EXPLAINED)
    args = arguments.parse_args()
    splits = {name: shortened(load_any(args.data, name), args.training_rows) for name in args.tables}
    if args.only != "speed":
        rows = [
            [name, *accuracy(split, args.exact_rows, args.background_rows)] for name, split in splits.items()
        ]
        print_table(["Table", "Correlation (>= 0.98)", "Largest error of a sum / spread (<= 1e-4)"], rows)
    if args.only != "accuracy":
        header = ["Table", "First call, s", "10,000 rows, s", "Strong LightGBM, s", "Ratio (<= 1)"]
        print_table(header, [[name, *speed(split, args.timed_rows)] for name, split in splits.items()])


if __name__ == "__main__":
    main()
