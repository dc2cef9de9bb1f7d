"""Turn what users hand to an estimator into a source of rows."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from rvfldl_dask._data.blocks import UNLABELLED, refuse_infinity
from rvfldl_dask._data.labels import encode_labels, is_missing
from rvfldl_dask._data.partitions import ArrayRows, DaskRows, is_dask
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.text import TextEncoder
from rvfldl_dask._errors import DataWarning, InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._execution.progress import logging_to_stderr, no_progress, progress_bar
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._labels import label_names, label_text, label_values, respelled
from rvfldl_dask.storage._schema import Schema

_FEW_ROWS = 256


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


def _has_plain_numbers(frame: Any) -> bool:
    """pandas's plain numbers keep their dtype, and need not go through Arrow."""
    is_pandas = hasattr(frame, "iloc") and not is_dask(frame)
    return is_pandas and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes)


def _collected(X: Any) -> Any:
    """Of Polars's lazy frames."""
    return X.collect() if hasattr(X, "collect_schema") and hasattr(X, "collect") else X


def plain_rows(X: Any, schema: Schema) -> Array | None:
    """X as an array, if it is a few rows of numbers in just the model's columns.

    Those need none of scikit-learn's checks, which take longer than a prediction for one row.
    """
    is_pandas = hasattr(X, "iloc") and hasattr(X, "columns") and not is_dask(X)
    if not (is_pandas or type(X) is np.ndarray) or schema.column_kinds:
        return None
    if X.shape[1:] != (schema.n_features,) or not 0 < len(X) <= _FEW_ROWS:
        return None
    rows, names = (X.to_numpy(), tuple(X.columns.tolist())) if is_pandas else (X, None)
    is_plain = names == schema.feature_names and rows.dtype.kind in "iuf" and not np.isinf(rows).any()
    return rows if is_plain else None


def is_one_row(X: Any) -> bool:
    if isinstance(X, list):
        return len(X) == 1
    return not is_store(X) and not is_dask(X) and getattr(X, "shape", ())[:1] == (1,)


def checked_rows(
    estimator: BaseEstimator, X: Any, known: Schema | None, text: TextEncoder | None = None
) -> tuple[Any, Schema]:
    """Return X as a numeric numpy, CSR or Dask matrix, and its columns. `known` are the fitted model's.

    With `text`, the matrix also has the derived columns.
    """
    reset, schema, X = known is None, known or Schema(), _collected(X)
    is_frame = hasattr(X, "columns")
    is_plain = is_frame and not schema.column_kinds and _has_plain_numbers(X)
    if reset and is_plain:
        from rvfldl_dask._estimators.frames import schema_of_numbers

        schema = schema_of_numbers(X)
    if is_frame and (schema.column_kinds or not is_plain):
        from rvfldl_dask._estimators.frames import read_frame

        # The check takes as long as predicting a row, and finds nothing in the model's own names.
        if reset or not hasattr(X, "iloc") or tuple(X.columns.tolist()) != schema.feature_names:
            validate_data(estimator, X._meta if is_dask(X) else X, reset=reset, skip_check_array=True)
        X, schema = read_frame(X, schema, text)
    elif schema.column_kinds is not None:
        raise InputError("the model has learned a table with text or times, so X must be a data frame")
    elif is_dask(X):
        X = _dask_array(X)
        if X.ndim == 2:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
    else:
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise InputError(f"X must be a numeric matrix or a data frame with rows, not {X.shape} of {X.dtype}")
    if not sparse.issparse(X) and not is_dask(X):
        refuse_infinity(X)
    elif sparse.issparse(X) and np.isinf(X.data).any():
        row = int(np.searchsorted(X.indptr, np.argmax(np.isinf(X.data)), side="right")) - 1
        refuse_infinity(X[row : row + 1].toarray(), row)
    names = getattr(estimator, "feature_names_in_", None)
    return X, replace(schema, n_features=X.shape[1], feature_names=None if names is None else tuple(names))


def rows_to_predict(estimator: BaseEstimator, X: Any, model: FittedModel) -> Any:
    """As `checked_rows`, with a warning if a category seems to be written otherwise than in training."""
    X = checked_rows(estimator, X, model.schema, model.text)[0]
    if model.schema.column_kinds and not is_dask(X) and (strange := model.profile.unseen(X)):
        columns = ", ".join(map(model.schema.column, strange))
        warnings.warn(
            f"X has none of the levels that training saw often in {columns}", DataWarning, stacklevel=5
        )
    return X


def as_source(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, task: type[Task], known: Schema | None
) -> Source:
    """Check X, y and the weights against each other, and wrap them."""
    if is_store(X):
        if sample_weight is not None or (task.supervised and y is not None):
            raise InputError("a store brings its own labels, and takes neither y nor sample_weight")
        return store_source(X)
    if task.supervised and y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None")
    given, y = _collected(X), _collected(y)
    (X, schema), names = checked_rows(estimator, given, known), [str(name) for name in label_names(y)]
    # A target may be named like a feature, as when it is that feature's next value.
    label = names[0] if len(names) == 1 and names[0] not in (schema.feature_names or ()) else None
    schema = replace(schema, label_column=label, target_names=None)
    if not is_dask(X):
        y, sample_weight = (value.compute() if is_dask(value) else value for value in (y, sample_weight))
    classes, labels, partly = None, None, False
    if task is Regression:
        labels = numeric_targets(y)
        numbered = ["y"] if labels.shape[1] == 1 else [f"y{n}" for n in range(labels.shape[1])]
        schema = replace(schema, target_names=tuple(names or numbered))
    elif task.supervised:
        expects_gaps = getattr(estimator, "unlabelled_value", None) is not None and not is_dask(y)
        classes, labels = _encode_with_gaps(y) if expects_gaps else _encode(y)
        spelled = respelled(classes, [*map(label_text, estimator.classes_)] if known else ())
        classes = spelled if len(set(spelled)) == len(classes) else classes
        partly = expects_gaps and bool((labels == UNLABELLED).any())
    weights = None if sample_weight is None else _weights(sample_weight, X.shape[0])
    if labels is not None and len(labels) != X.shape[0]:
        raise InputError(f"inconsistent numbers of samples: X has {X.shape[0]} rows, y {len(labels)} labels")
    rows = (DaskRows if is_dask(X) else ArrayRows)(X, labels, classes, weights)
    if schema.column_kinds is None:
        return replace(Source.of_rows(rows, schema), partly_labelled=partly)
    from rvfldl_dask._estimators.frames import FrameSource

    return replace(FrameSource.of_frame(given, rows, schema), partly_labelled=partly)


def _dask_array(value: Any, numeric: bool = True) -> Any:
    """A Dask array, series or frame as an array whose chunks' sizes are known."""
    if not hasattr(value, "to_dask_array"):
        return value.copy().compute_chunk_sizes() if np.isnan(value.shape).any() else value
    from rvfldl_dask._estimators.frames import by_partition

    convert = partial(label_values, numeric=numeric)
    return by_partition(value, convert, value.shape[1:], convert(value._meta).dtype)


def numeric_targets(y: Any) -> Any:
    """Numeric targets, of shape (n, targets)."""
    if not is_dask(y):
        y = check_array(label_values(y, numeric=True), ensure_2d=False, dtype=np.float64, input_name="y")
    elif not np.isfinite(y := _dask_array(y).astype(np.float64)).all():
        raise InputError("y contains NaN or infinity")
    return y[:, None] if y.ndim == 1 else y


def _encode(y: Any) -> tuple[Array, Any]:
    """Return the sorted classes, and each label's index among them."""
    if is_dask(y):
        import dask.array as da

        y = _dask_array(y, numeric=False)
        if y.ndim != 1:
            raise InputError(f"y must have one label for each row, not the shape {y.shape}")
        classes, _ = _encode(da.unique(y).compute())
        return classes, y.map_blocks(lambda labels: np.searchsorted(classes, labels), dtype=np.intp)
    y = column_or_1d(label_values(y, numeric=False), warn=True)
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError(f"y contains NaN or infinity in row {np.argmin(np.isfinite(y))}")
    if y.dtype.kind in "fc":
        check_classification_targets(np.repeat(np.unique(y), 2))
    return encode_labels(y)


def _encode_with_gaps(y: Any) -> tuple[Array, Array]:
    y = column_or_1d(label_values(y, numeric=False), warn=True)
    known = ~np.fromiter(map(is_missing, y), bool, len(y)) if y.dtype == object else y == y
    labels, (classes, indices) = np.full(len(y), UNLABELLED), _encode(y[known])
    labels[known] = indices
    return classes, labels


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
