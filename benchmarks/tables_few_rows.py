"""Untouched defaults against a standardised SVC(C=10), on half splits of small public tables.

The tables are scikit-learn's four bundled ones, parts of letter and spambase, and with --keel every file of
150 to 3000 rows in a folder of KEEL's comma-separated .dat files.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from commands import add_work_flag, work_folder
from common import load, parser, print_table
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from table_sets import kept

from rvfldl_dask import RVFLDLClassifier

BUNDLED = {"iris": "iris", "wine": "wine", "wdbc": "breast_cancer", "digits": "digits"}


def small_tables(folder: Path, keel: Path | None) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    for name, loader in BUNDLED.items():
        X, y = getattr(datasets, f"load_{loader}")(return_X_y=True)
        yield name, pd.DataFrame(X), y
    for name, n_rows in (("letter", 400), ("spambase", 1000)):
        data = load(folder, name)
        yield f"{name}-{n_rows}", pd.DataFrame(data.X_train[:n_rows]), data.y_train[:n_rows]
    for path in sorted(keel.glob("*.dat")) if keel else ():
        frame = pd.read_csv(path, header=None, comment="@", skipinitialspace=True)
        if 150 <= len(frame) <= 3000 and path.stem not in BUNDLED:
            yield path.stem, frame.iloc[:, :-1], frame.iloc[:, -1].astype(str).to_numpy(str)


def measure(frame: pd.DataFrame, y: np.ndarray, seed: int) -> dict[str, float]:
    frame = frame.rename(columns=str)
    train, test = train_test_split(np.arange(len(y)), train_size=0.5, stratify=y, random_state=seed)
    ours = RVFLDLClassifier(random_state=seed).fit(frame.iloc[train], y[train])
    X = pd.get_dummies(frame).to_numpy(float)
    svc = make_pipeline(StandardScaler(), SVC(C=10)).fit(X[train], y[train])
    return {"ours": 100 * ours.score(frame.iloc[test], y[test]), "svc": 100 * svc.score(X[test], y[test])}


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--keel", type=Path, help="folder of .dat files")
    arguments.add_argument("--splits", type=int, default=3)
    args = arguments.parse_args()
    rows, leads = [], {}
    with work_folder(args.work) as work:
        for name, frame, y in small_tables(args.data, args.keel):
            runs = [kept(work, f"few-{name}-{n}", partial(measure, frame, y, n)) for n in range(args.splits)]
            ours, svc = (mean(run[key] for run in runs) for key in ("ours", "svc"))
            leads[name] = ours - svc
            rows.append([name, len(y), len(set(y)), f"{ours:.1f}", f"{svc:.1f}", f"{leads[name]:+.1f}"])
    print_table(["Table", "Rows", "Classes", "Ours", "SVC", "Lead"], rows)
    worst = min(leads, key=leads.__getitem__)
    print(f"\nMean lead over {len(leads)} tables: {mean(leads.values()):+.2f} points (target >= 0)")
    print(f"Least lead: {leads[worst]:+.2f} points, on {worst} (target >= -3)")


if __name__ == "__main__":
    main()
