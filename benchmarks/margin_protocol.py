"""The published face protocols of SVGDL, and the models that the margin benchmarks compare."""

from pathlib import Path
from typing import Any

import numpy as np
from common import Data, load
from sklearn.preprocessing import normalize

from rvfldl_dask import GEBDDLClassifier, SVGDLClassifier

PUBLISHED = {"lambda1": 2e-3, "lambda2": 1e-6, "theta": 5, "scaling": "none", "n_axes": None}
YALE_ATOMS, AR_ATOMS = 10 * 38, 5 * 100


def models(**params: Any) -> dict[str, Any]:
    """The three methods, and the control without guidance."""
    params = {"random_state": 0, **params}
    return {
        "SVGDL": SVGDLClassifier(**params),
        "GEBDDL, exact": GEBDDLClassifier(radius="exact", **params),
        "GEBDDL, approximate": GEBDDLClassifier(radius="approximate", **params),
        "lambda2 = 0": SVGDLClassifier(**{**params, "lambda2": 0}),
    }


def yale(folder: Path, split: int) -> Data:
    """20 random images a person for training; 300 principal axes of those, without centring; unit norm."""
    with np.load(folder / "YaleB_54x48.npz") as file:
        X, y = file["X"].astype(np.float64), file["y"]
    rng, train = np.random.default_rng(split), np.zeros(len(y), bool)
    for person in np.unique(y):
        train[rng.choice(np.flatnonzero(y == person), 20, replace=False)] = True
    X = normalize(X @ np.linalg.svd(X[train], full_matrices=False).Vh[:300].T)
    return Data(X[train], y[train], X[~train], y[~train], None)


def ar(folder: Path) -> Data:
    """300 eigenfaces at unit norm, in the standard split."""
    data = load(folder, "AR_eigenfaces")
    X_train, X_test = (normalize(X.astype(np.float64)) for X in (data.X_train, data.X_test))
    return Data(X_train, data.y_train, X_test, data.y_test, None)
