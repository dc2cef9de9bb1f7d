"""What a default export costs in error, and whether its centres tell training rows from others.

Models are kept in the folder `models` of --work. One that lies there under its table's name is reused.
"""

import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from business_sets import ALL_TABLES, BUSINESS, load_any
from commands import HEADER, add_work_flag, work_folder
from common import parser, print_table
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from table_sets import Split, fit_ours, kept
from tables import verdict

from rvfldl_dask import DataWarning, load_model

_ATTACKED_ROWS, _SERIES_ROWS = 10_000, 20_000


def run(session: Any, outputs: list[str], frame: pd.DataFrame) -> list[np.ndarray]:
    """The file's outputs, 2000 rows at a time."""
    inputs, feed = session.get_inputs(), {}
    if inputs[0].name == "X":
        feed["X"] = frame.to_numpy(np.float32)
    for given, (_, column) in zip(inputs, () if feed else frame.items(), strict=False):
        if given.type == "tensor(string)":
            values = column.astype(str).where(column.notna(), "").to_numpy(object)
        elif given.type == "tensor(double)" and column.dtype.kind not in "biuf":
            values = (
                (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
            )
        else:
            values = column.to_numpy(float, na_value=np.nan)
        feed[given.name] = values[:, None]
    parts = [
        session.run(outputs, {name: values[start : start + 2000] for name, values in feed.items()})
        for start in range(0, len(frame), 2000)
    ]
    return [np.concatenate(output) for output in zip(*parts, strict=True)]


def membership_auc(path: Path, members: pd.DataFrame, others: pd.DataFrame) -> float:
    """The file itself codes the rows and measures their distances. Its most telling set of nodes counts."""
    file = onnx.load(path)
    activations = [node.output[0] for node in file.graph.node if node.op_type == "Exp"]
    file.graph.output.extend(onnx.ValueInfoProto(name=name) for name in activations)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    sides = [rows.sample(min(len(rows), _ATTACKED_ROWS), random_state=0) for rows in (members, others)]
    is_member = np.arange(sum(map(len, sides))) < len(sides[0])
    found = run(session, activations, pd.concat(sides))
    return max(roc_auc_score(is_member, nodes.max(axis=1)) for nodes in found if nodes.shape[1] > 2)


def exported(split: Split, folder: Path) -> tuple[Any, Path, Any, float]:
    """The model, its file, the scores that export states, and export's processor time."""
    if not folder.exists():
        fit_ours(split, 0).save(folder)
    model, path = load_model(folder), folder.with_name(f"{folder.name}.onnx")
    path.unlink(missing_ok=True)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        scores = model.export(path)
    return model, path, scores, time.process_time() - start


def measure(data: Path, models: Path, table: str) -> dict[str, float]:
    split = load_any(data, table)
    model, path, scores, seconds = exported(split, models / table)
    output = "prediction" if split.regression else "probabilities"
    [outputs] = run(onnxruntime.InferenceSession(path), [output], split.X_test)
    result = {"model": split.error(split.outputs(model)), "file": split.error(outputs), "seconds": seconds}
    stated = np.array([scores.file, scores.model])
    result["stated"] = float(np.divide(*(stated if split.regression else 1 - stated)))
    result["megabytes"] = path.stat().st_size / 1e6
    if table in BUSINESS and BUSINESS[table].time:
        # Later rows differ from earlier ones, learned or not. So a second model learns a random half.
        rows = np.arange(len(split.X_train))[-2 * _SERIES_ROWS :]
        learned, others = map(np.sort, train_test_split(rows, test_size=0.5, random_state=0))
        X, y = split.X_train, split.y_train
        split = replace(split, X_train=X.iloc[learned], y_train=y[learned], X_test=X.iloc[others])
        path = exported(split, models / f"{table}-half")[1]
    return result | {"auc": membership_auc(path, split.X_train, split.X_test)}


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=ALL_TABLES, default=ALL_TABLES)
    args = arguments.parse_args()
    with work_folder(args.work) as work:
        results = {
            table: kept(work, f"{table}-export", partial(measure, args.data, work / "models", table))
            for table in args.tables
        }
    costs = {table: found["file"] / found["model"] for table, found in results.items()}
    header = ["Table", "Model's error", "File's", "Ratio", "Stated", "Membership AUC", "MB", "Seconds"]
    rows = [
        [table, *(f"{found[key]:.5g}" for key in ("model", "file")), f"{costs[table]:.3f}"]
        + [
            f"{found[key]:.{digits}f}"
            for key, digits in (("stated", 3), ("auc", 3), ("megabytes", 1), ("seconds", 1))
        ]
        for table, found in results.items()
    ]
    print_table(header, rows)
    print()
    business = [costs[table] for table in costs if table in BUSINESS] or [np.nan]
    targets = [
        verdict("median error / the model's, on the business tables", median(business), 1.02),
        verdict("largest membership AUC", max(found["auc"] for found in results.values()), 0.55),
    ]
    print_table(HEADER, targets)


if __name__ == "__main__":
    main()
