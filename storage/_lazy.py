"""A store's rows as Dask arrays and as an xarray dataset. `Store` imports this, so it goes untyped here."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._segments import Array
from rvfldl_dask.storage._slices import StoreSlice

if TYPE_CHECKING:
    import xarray

_BLOCK_BYTES = 2**26


def _lazy(
    store: Any, what: str, read: Callable[[StoreSlice], Array], row: tuple[int, ...], dtype: Any
) -> Any:
    """An array whose blocks are read as they are needed."""
    if not store.n_samples:
        return da.empty((0, *row), dtype=dtype)
    step = max(_BLOCK_BYTES // (store.n_features * store.dtype.itemsize), 1)
    edges = [*range(0, store.n_samples, step), store.n_samples]
    name = f"read-store-{digest([what, store.url, store.version, store.data_version])}"
    tasks = (partial(read, store.slice(start, stop)) for start, stop in pairwise(edges))
    graph = {(name, at, *[0] * len(row)): (task,) for at, task in enumerate(tasks)}
    return da.Array(graph, name, (tuple(np.diff(edges).tolist()), *((size,) for size in row)), dtype)


def _rows(rows: StoreSlice) -> Array:
    return np.concatenate([X for X, _ in rows.read()])


def _labels(classes: Array | None, rows: StoreSlice) -> Array:
    labels = np.concatenate(list(rows.labels()))
    return labels if classes is None else classes[labels]  # -1, for a row without a label, takes the last


def _ids(name: str, rows: StoreSlice) -> Array:
    ids = rows.ids()
    assert ids is not None
    return np.fromiter(ids[name].to_pylist(), object, ids.num_rows)


def _texts(store: Any, keys: Array) -> Array:
    distinct, inverse = np.unique(keys, return_inverse=True)
    names = store.category_names(distinct)
    return np.array([names.get(key) for key in distinct.tolist()], object)[inverse]


def _times(seconds: Array) -> Array:
    return np.round(seconds * 1e6).astype("datetime64[us]")


def dask_arrays(store: Any) -> tuple[da.Array, da.Array | None]:
    X = _lazy(store, "X", _rows, (store.n_features,), store.dtype)
    if store.classes is not None:
        classes = np.append(store.classes.astype(object), [None]) if store.n_unlabelled else store.classes
        return X, _lazy(store, "y", partial(_labels, classes), (), classes.dtype)
    if store.target_names:
        return X, _lazy(store, "y", partial(_labels, None), (len(store.target_names),), np.float64)
    return X, None


def dataset(store: Any) -> "xarray.Dataset":
    import xarray

    X, y = dask_arrays(store)
    data = xarray.Dataset({"X": (("sample", "feature"), X)}, attrs={"data_version": store.data_version})
    if y is not None:
        data["y"] = ("sample", "target")[: y.ndim], y
    for dimension, names in (("feature", store.feature_names), ("target", store.target_names)):
        if names:
            data.coords[dimension] = list(names)
    columns = {name: _lazy(store, f"id {name}", partial(_ids, name), (), object) for name in store.id_columns}
    for at, (name, kind) in enumerate(zip(store.feature_names or (), store.column_kinds or (), strict=False)):
        if kind == "category":
            columns[name] = X[:, at].map_blocks(partial(_texts, store), meta=np.empty(0, object))
        else:
            columns[name] = X[:, at] if kind == "number" else X[:, at].map_blocks(_times, dtype="M8[us]")
    for name, column in columns.items():
        while name in data.variables or name in data.dims:
            name += "_"
        data[name] = "sample", column
    return data
