"""Save estimators to model folders, and load them."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

import rvfldl_dask
from rvfldl_dask._errors import StorageError
from rvfldl_dask._estimators.base import Estimator
from rvfldl_dask._maths.parts import Array, flatten, rebuild
from rvfldl_dask.storage._bundle import read_arrays, read_meta, write_bundle
from rvfldl_dask.storage._registry import resolve_model

_ESTIMATORS = ("RVFLDLClassifier", "RVFLDictionaryLearning", "SVGDLClassifier", "GEBDDLClassifier")


@dataclass(frozen=True)
class _SavedState:
    """The sums of a loaded model. They are large and only updates need them, so they are read on demand."""

    url: str
    tree: Any

    def load(self) -> Any:
        if read_meta(self.url).get("sums") != self.tree:
            raise StorageError("the model's folder has changed since it was loaded; load it again")
        return rebuild(self.tree, read_arrays(self.url, "sums"))


def kept_state(estimator: Estimator) -> Any:
    """The sums that training kept for updates, or None."""
    state = getattr(estimator, "_state", None)
    return state.load() if isinstance(state, _SavedState) else state


def save_model(estimator: Estimator, url: str) -> None:
    params = estimator.get_params(deep=False)
    if isinstance(params["random_state"], np.random.RandomState):
        params["random_state"] = estimator._record["seed"]
    names = getattr(estimator, "feature_names_in_", None)
    contents = {
        "params": params,
        "model": estimator._model,
        "record": estimator._record,
        "classes": getattr(estimator, "classes_", None),
        "n_features": estimator.n_features_in_,
        "feature_names": None if names is None else tuple(names),
    }
    model: dict[str, Array] = {}
    sums: dict[str, Array] = {}
    meta = {
        "estimator": next(kind.__name__ for kind in type(estimator).__mro__ if kind.__name__ in _ESTIMATORS),
        "package_version": rvfldl_dask.__version__,
        "summary": estimator._summary(),
        "contents": {key: flatten(value, model, key) for key, value in contents.items()},
        "sums": flatten(kept_state(estimator), sums),
    }
    write_bundle(url, meta, {"model": model, "sums": sums})


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read a fitted estimator from a folder or fsspec URL. A registry gives its current version."""
    url = resolve_model(os.fspath(path))
    url = url if "://" in url else os.path.abspath(url)  # noqa: PTH100  (the sums are read later)
    meta = read_meta(url)
    if meta.get("estimator") not in _ESTIMATORS:
        raise StorageError(f"the model is of the unknown kind {meta.get('estimator')!r}; upgrade rvfldl-dask")
    kind = getattr(rvfldl_dask, meta["estimator"])  # its import makes its parts known
    arrays = read_arrays(url, "model")
    contents = {key: rebuild(tree, arrays) for key, tree in meta["contents"].items()}
    estimator = kind(**contents["params"])
    estimator._model, estimator._record = contents["model"], contents["record"]
    estimator._set_columns(contents["n_features"], contents["feature_names"])
    if contents["classes"] is not None:
        estimator.classes_ = contents["classes"]
    estimator._state = None if meta["sums"] is None else _SavedState(url, meta["sums"])
    return estimator
