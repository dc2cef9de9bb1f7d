"""Rare classes: untouched defaults beside default LightGBM with reg_lambda=1, and the batch check's verdicts.

For the batch check, a model learns half of a table. Sound days are drawn from the other half, and each also
arrives with all labels 0 and with its labels shuffled.
"""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, print_table
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split
from table_sets import load_table

from rvfldl_dask import DataWarning, RVFLDLClassifier
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._estimators.frames import frame_matrix
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._pipeline.batch_check import _by_labels, scored_by
from rvfldl_dask._pipeline.config import GateSettings

SETS = ("mammography", "Adult, 4%", "shuttle")


def open_set(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    if name != "Adult, 4%":
        frame = pd.read_parquet(folder / "tables" / f"{name}.parquet")
        labels = frame.pop("class" if name == "mammography" else "Class")
        return frame, np.unique(labels, return_inverse=True)[1]
    split = load_table(folder, "Adult")
    frame, y = pd.concat([split.X_train, split.X_test]), np.concatenate([split.y_train, split.y_test])
    kept, positives = y == 0, np.random.default_rng(0).permutation(np.flatnonzero(y))
    kept[positives[: round(kept.sum() * 4 / 96)]] = True
    return frame[kept], y[kept]


def scores(frame: pd.DataFrame, y: np.ndarray, seed: int) -> dict[tuple[str, str], float]:
    X, X_test, y, y_test = train_test_split(frame, y, test_size=0.2, stratify=y, random_state=seed)
    options, found = {"random_state": seed, "class_weight": "balanced" if y.max() > 1 else None}, {}
    models = RVFLDLClassifier(**options), LGBMClassifier(reg_lambda=1, verbose=-1, **options)
    for name, model in zip(("ours", "LightGBM"), models, strict=True):
        chances = model.fit(X, y).predict_proba(X_test)
        if y.max() > 1:
            found["balanced accuracy", name] = balanced_accuracy_score(y_test, chances.argmax(axis=1))
        else:
            found["ROC AUC", name] = roc_auc_score(y_test, chances[:, 1])
            found["average precision", name] = average_precision_score(y_test, chances[:, 1])
    return found


def days_set_aside(frame: pd.DataFrame, y: np.ndarray, n_days: int, day_rows: int) -> list[str]:
    X, X_new, y, y_new = train_test_split(frame, y, test_size=0.5, stratify=y, random_state=0)
    model, rng = RVFLDLClassifier(random_state=0).fit(X, y)._model, np.random.default_rng(0)
    X_new = frame_matrix(X_new, model.schema)
    counts = Counter[str]()
    for _ in range(n_days):
        day = rng.choice(len(y_new), day_rows, replace=False)
        for kind, labels in (("sound", y_new[day]), ("0", 0 * day), ("mixed", rng.permutation(y_new[day]))):
            source = Source.of_rows(ArrayRows(X_new[day], labels, model.classes), model.schema)
            rows = Block(X_new[day], labels, np.ones(day_rows))
            counts[kind] += (
                _by_labels(
                    rows, scored_by(model, rows, None), source, model, GateSettings(), LocalExecutor()
                ).outcome
                == "set aside"
            )
    return [f"{counts[kind]} of {n_days}" for kind in ("sound", "0", "mixed")]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments.add_argument("--splits", type=int, default=5)
    arguments.add_argument("--days", type=int, default=100)
    args = arguments.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    rows, days = [], []
    for name in args.sets:
        frame, y = open_set(args.data, name)
        means = 100 * pd.DataFrame([scores(frame, y, seed) for seed in range(args.splits)]).mean()
        for metric in dict.fromkeys(metric for metric, _ in means.index):
            rows.append([name, metric, *(f"{means[metric, own]:.2f}" for own in ("ours", "LightGBM"))])
        if args.days and y.max() == 1:
            days += [[name, size, *days_set_aside(frame, y, args.days, size)] for size in (500, 2000)]
    print_table(["Table", "Metric, %", "Ours", "LightGBM"], rows)
    print()
    print_table(["Days set aside", "Rows", "Sound", "All labels 0", "Labels shuffled"], days)


if __name__ == "__main__":
    main()
