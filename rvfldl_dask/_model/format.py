"""Write a fitted model to a folder and read it back."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvfldl_dask._errors import StorageError
from rvfldl_dask._method import Facts
from rvfldl_dask._model import migration
from rvfldl_dask._model.drift import Profile
from rvfldl_dask._model.fitted import FittedModel, Kept, Record
from rvfldl_dask._model.spec import ESTIMATORS, ModelSpec
from rvfldl_dask._stored import Array, flatten
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._version import __version__
from rvfldl_dask.storage._bundle import read_arrays, read_meta, write_bundle
from rvfldl_dask.storage._documents import Document
from rvfldl_dask.storage._registry import resolve_model


def write_model(model: FittedModel, url: str) -> None:
    params = dict(model.spec.params)
    if isinstance(params["random_state"], np.random.RandomState):
        params["random_state"] = model.record.seed
    kept = model.kept and model.kept()
    contents = {
        "params": params,
        "schema": model.schema,
        "task": migration.task_to_save(model),
        "model": model.predictor,
        "record": model.record,
        "profile": model.profile,
        "recent": model.recent,
        "text": model.text,
    }
    arrays: dict[str, Array] = {}
    sums: dict[str, Array] = {}
    meta = {
        "estimator": model.spec.estimator,
        "package_version": __version__,
        "summary": model.summary(),
        "contents": {key: flatten(value, arrays, key) for key, value in contents.items()},
        "sums": flatten(kept and (kept.state, kept.ranges), sums),
    }
    write_bundle(url, meta, {"model": arrays, "sums": sums})


def _read_meta(url: str) -> Document:
    meta = read_meta(url)
    if meta.get("estimator") not in ESTIMATORS:
        raise StorageError(f"the model is of the unknown kind {meta.get('estimator')!r}; upgrade rvfldl-dask")
    return meta


def read_record(url: str) -> tuple[ModelSpec, Record]:
    """A model's spec, in JSON values, and its record, without reading its arrays."""
    meta = _read_meta(url)
    return ModelSpec(meta["estimator"], migration.params_of(meta)), migration.record_of(meta)


def read_model(path: str | os.PathLike[str]) -> FittedModel:
    """Read a model from a folder or fsspec URL. A registry gives its current version."""
    url = resolve_model(os.fspath(path))[0]
    url = url if "://" in url else os.path.abspath(url)  # noqa: PTH100  (the sums are read later)
    meta = _read_meta(url)
    parts = migration.contents_of(meta, read_arrays(url, "model"))
    spec, task, record = ModelSpec(meta["estimator"], parts["params"]), parts["task"], parts["record"]
    kept = None if meta["sums"] is None else _SavedSums(url, meta, task, record.facts)
    profile = parts.get("profile", Profile())
    return FittedModel(
        spec,
        parts["schema"],
        task,
        parts["model"],
        record,
        kept,
        profile,
        parts.get("recent"),
        parts.get("text"),
    )


@dataclass(frozen=True)
class _SavedSums:
    url: str
    meta: Document
    task: Task
    facts: Facts

    def __call__(self) -> Kept:
        return self._kept

    @cached_property
    def _kept(self) -> Kept:
        if read_meta(self.url).get("sums") != self.meta["sums"]:
            raise StorageError("the model's folder has changed since it was loaded; load it again")
        return migration.kept_of(self.meta, read_arrays(self.url, "sums"), self.task, self.facts)
