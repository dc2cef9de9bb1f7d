"""Turn what users hand to an estimator into a source of rows."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from rvfldl_dask._data.blocks import require_finite
from rvfldl_dask._data.labels import encode_labels
from rvfldl_dask._data.partitions import ArrayRows, DaskRows, is_dask
from rvfldl_dask._data.sources import Schema, Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._execution.progress import logging_to_stderr, no_progress, progress_bar
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task


def is_store(value: Any) -> bool:
    storage = sys.modules.get("rvfldl_dask.storage")
    return isinstance(value, str | os.PathLike) or (storage is not None and isinstance(value, storage.Store))


def store_source(store: Any) -> Source:
    from rvfldl_dask.storage import Store

    return Source.of_store(store if isinstance(store, Store) else Store.open(os.fspath(store)))


@contextmanager
def executor_for(source: Source, verbose: bool = False) -> Iterator[Executor]:
    """The active Dask client for a store or a Dask array, if there is one; otherwise this process."""
    progress = progress_bar if verbose else no_progress
    with ExitStack() as stack:
        if verbose:
            stack.enter_context(logging_to_stderr())
        if not source.in_memory and "distributed" in sys.modules:
            from rvfldl_dask._execution.cluster import ClusterExecutor, active_client

            if client := stack.enter_context(active_client()):
                yield ClusterExecutor(client, progress)
                return
        yield LocalExecutor(progress)


def checked_rows(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Return X as a numeric numpy, CSR or Dask matrix, after noting or checking its width and names."""
    if is_dask(X):
        array = _dask_array(X)
        if array.ndim != 2 or 0 in array.shape or array.dtype.kind not in "biuf":
            raise InputError(f"X must be a numeric matrix with rows, not {array.shape} of {array.dtype}")
        validate_data(estimator, getattr(X, "_meta", array) if hasattr(X, "columns") else array,
                      reset=reset, skip_check_array=True)  # fmt: skip
        return array
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    if X.dtype.kind not in "biuf":
        raise InputError(f"X must hold numbers, not {X.dtype}")
    if not sparse.issparse(X):
        require_finite(X)
    elif not np.isfinite(X.data).all():
        row = int(np.searchsorted(X.indptr, np.argmin(np.isfinite(X.data)), side="right")) - 1
        require_finite(X[row : row + 1].toarray(), row)
    return X


def as_source(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, task: type[Task], reset: bool
) -> Source:
    """Check X, y and the weights against each other, and wrap them."""
    if is_store(X):
        if sample_weight is not None or (task.supervised and y is not None):
            raise InputError("a store brings its own labels, and takes neither y nor sample_weight")
        return store_source(X)
    if task.supervised and y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    X = checked_rows(estimator, X, reset)
    if not is_dask(X):
        y, sample_weight = (np.asarray(value) if is_dask(value) else value for value in (y, sample_weight))
    classes, labels = _encode(y) if task.supervised else (None, None)
    weights = None if sample_weight is None else _weights(sample_weight, X.shape[0])
    if labels is not None and len(labels) != X.shape[0]:
        raise InputError(f"inconsistent numbers of samples: X has {X.shape[0]} rows, y {len(labels)} labels")
    names = getattr(estimator, "feature_names_in_", None)
    rows = (DaskRows if is_dask(X) else ArrayRows)(X, labels, classes, weights)
    return Source.of_rows(rows, Schema(X.shape[1], None if names is None else tuple(names)))


def _dask_array(value: Any) -> Any:
    array = value.to_dask_array(lengths=True) if hasattr(value, "to_dask_array") else value
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _encode(y: Any) -> tuple[Array, Any]:
    """Return the sorted classes, and each label's index among them."""
    if is_dask(y):
        import dask.array as da

        y = _dask_array(y)
        if y.ndim != 1:
            raise InputError(f"y must have one label for each row, not the shape {y.shape}")
        classes, _ = _encode(da.unique(y).compute())
        return classes, y.map_blocks(lambda labels: np.searchsorted(classes, labels), dtype=np.intp)
    y = column_or_1d(y, warn=True)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError(f"y contains NaN or infinity in row {np.argmin(np.isfinite(y))}")
    if y.dtype.kind in "fc":
        check_classification_targets(np.repeat(np.unique(y), 2))
    return encode_labels(y)


def _weights(weights: Any, n_samples: int) -> Any:
    if is_dask(weights):
        weights = _dask_array(weights).astype(np.float64)
    elif np.isscalar(weights):
        weights = np.full(n_samples, weights, dtype=np.float64)
    else:
        weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_samples,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but X has {n_samples} rows")
    lowest, highest = float(weights.min()), float(weights.max())
    if not (lowest >= 0 and highest < np.inf):
        raise InputError("sample_weight must be finite and not negative")
    if highest == 0:
        raise InputError("sample_weight is zero for every row; at least one weight must be non-zero")
    return weights
