"""The nine public tables, LightGBM's two settings, and results kept so that a stopped run goes on."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import train_test_split

_KNOWN_AFTER_TAKEOFF = ("dep_time", "dep_delay", "arr_time", "air_time")
# For each table, its file, its target, whether that is a number, and the columns to drop.
TABLES = {
    "Covertype": ("covertype_93k", "Cover_Type", False, ()),
    "electricity": ("electricity", "class", False, ()),
    "Adult": ("adult_train", "income", False, ()),
    "flights": (
        "nycflights13",
        "arr_delay",
        True,
        (*_KNOWN_AFTER_TAKEOFF, "year", "time_hour", "flight", "hour", "minute"),
    ),
    "California": ("california_housing", "median_house_value", True, ()),
    "bike": ("bike_sharing", "cnt", True, ("casual", "registered", "instant", "dteday")),
    "protein": ("protein_casp", "RMSD", True, ()),
    "kin40k": ("kin40k", "y", True, ()),
    "Ames": ("ames", "price", True, ("Order", "PID")),
}
STRONG = {
    "n_estimators": 2000,
    "num_leaves": 127,
    "learning_rate": 0.05,
    "colsample_bytree": 0.8,
    "reg_lambda": 1,
}


@dataclass(frozen=True)
class Split:
    X_train: pd.DataFrame
    y_train: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    regression: bool
    exposure: np.ndarray | None = None
    test_exposure: np.ndarray | None = None
    has_text: bool = False

    @property
    def weights(self) -> np.ndarray | None:
        """The exposure with a mean of 1, which the peers' penalties expect."""
        return None if self.exposure is None else self.exposure / self.exposure.mean()

    def outputs(self, model: Any) -> np.ndarray:
        return model.predict(self.X_test) if self.regression else model.predict_proba(self.X_test)

    def error(self, outputs: np.ndarray) -> float:
        """RMSE, or a count's Poisson deviance. In percent, 1 - AUC for two classes, or 1 - accuracy."""
        if self.test_exposure is not None:
            return mean_poisson_deviance(self.y_test * self.test_exposure, outputs * self.test_exposure)
        if self.regression:
            return float(np.sqrt(np.mean((outputs.ravel() - self.y_test) ** 2)))
        if outputs.shape[1] == 2:
            return 100 * (1 - float(roc_auc_score(self.y_test, outputs[:, 1])))
        return 100 * float(np.mean(outputs.argmax(axis=1) != self.y_test))


def load_table(folder: Path, name: str) -> Split:
    """Text becomes pandas categories, which every contestant takes."""
    file, target, regression, dropped = TABLES[name]
    frame = pd.read_parquet(folder / "tables" / f"{file}.parquet").drop(columns=list(dropped))
    frame = frame.dropna(subset=[target])
    if name == "Adult":
        train, test = frame, pd.read_parquet(folder / "tables" / "adult_test.parquet")
    else:
        train, test = train_test_split(frame, test_size=0.2, random_state=0)
    frame = pd.concat([train, test])
    y = frame.pop(target).to_numpy()
    y = y.astype(float) if regression else np.unique(y, return_inverse=True)[1]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), "category"))
    frame.columns = [f"c{number}" for number in range(frame.shape[1])]  # LightGBM refuses some characters
    n = len(train)
    return Split(frame[:n], y[:n], frame[n:], y[n:], regression)


def fit_ours(split: Split, seed: int) -> Any:
    from rvfldl_dask import RVFLDLClassifier, RVFLDLRegressor

    kind = RVFLDLRegressor if split.regression else RVFLDLClassifier
    return kind(random_state=seed).fit(split.X_train, split.y_train, sample_weight=split.exposure)


def lightgbm(split: Split, seed: int, **params: Any) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    if split.exposure is not None:
        params = params | {"objective": "poisson"}
    return (LGBMRegressor if split.regression else LGBMClassifier)(verbose=-1, random_state=seed, **params)


def fit_default_lightgbm(split: Split, seed: int) -> Any:
    return lightgbm(split, seed).fit(split.X_train, split.y_train, sample_weight=split.weights)


def fit_strong_lightgbm(split: Split, seed: int) -> Any:
    """Up to 2000 trees of 127 leaves, stopped after 50 rounds without gain on a tenth of the rows."""
    from lightgbm import early_stopping

    X, y, weights = split.X_train, split.y_train, split.weights
    if weights is None:
        weights = np.ones(len(y))
    X, X_stop, y, y_stop, weights, stop_weights = train_test_split(
        X, y, weights, test_size=0.1, random_state=seed
    )
    stop = {"eval_set": [(X_stop, y_stop)], "eval_sample_weight": [stop_weights]}
    with warnings.catch_warnings(action="ignore"):  # newer releases prefer other names for eval_set
        model = lightgbm(split, seed, **STRONG)
        return model.fit(X, y, weights, **stop, callbacks=[early_stopping(50, verbose=False)])


def kept(work: Path, name: str, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    path = work / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
        print(name, path.read_text(), flush=True)
    return json.loads(path.read_text())


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
