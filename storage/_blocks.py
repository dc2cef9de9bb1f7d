"""Write rows from memory: arrays, sparse matrices and data frames."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._changes import Arrival, Draft, Transaction
from rvfldl_dask.storage._columns.values import whole
from rvfldl_dask.storage._frames import TypedFrame, as_arrow
from rvfldl_dask.storage._labels import MOST_CLASSES, label_names, label_values, respelled
from rvfldl_dask.storage._location import Url, redact
from rvfldl_dask.storage._manifest import Manifest
from rvfldl_dask.storage._readers.conversion import number_matrix
from rvfldl_dask.storage._readers.types import Table
from rvfldl_dask.storage._schema import Schema, TaskName
from rvfldl_dask.storage._segment_writer import write_segments
from rvfldl_dask.storage._segments import Array
from rvfldl_dask.storage._store import Store
from rvfldl_dask.storage._tally import Tally

logger = logging.getLogger("rvfldl_dask")

_ROLES = ("id_columns", "key_columns", "group_column", "time_column", "weight_column", "text_columns")


def _matrix(rows: Any) -> Any:
    if hasattr(rows, "tocsr") and rows.ndim == 2:
        from scipy.sparse import csr_array

        X = csr_array(rows, copy=True)
        X.sum_duplicates()
    else:
        try:
            X = np.asarray(rows)
        except ValueError:
            raise InputError("a block must be a matrix with rows of one length, or a tuple (X, y)") from None
    if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf" or X.dtype.itemsize > 8:
        raise InputError(f"a block must be a matrix of numbers, not {X.shape} of {X.dtype}")
    return X


@dataclass
class _BlockReader:
    """Turns blocks into tables. `known` is the store's schema, and `roles` names the columns set aside.

    The store, or else the first block, settles the `columns`.
    """

    known: Schema
    classes: set[str]
    roles: Schema
    categorical: tuple[str, ...]
    columns: Schema | None = None
    label_names: tuple[str, ...] | None = None
    n_rows: int = 0

    def tables(self, blocks: Iterable[Any]) -> Iterator[Table]:
        plain = False
        for block in blocks:
            rows, labels = block if isinstance(block, tuple) else (block, None)
            is_frame = isinstance(rows, dict) or hasattr(rows, "columns")
            table, plain = self._frame(rows) if is_frame else Table(_matrix(rows)), plain or not is_frame
            if plain and self.columns and self.columns.column_kinds:
                raise InputError("some blocks are matrices of numbers, and others have categories or times")
            table = replace(table, labels=None if labels is None else self._labels(labels, table.n_rows))
            self._require_finite(table.X if isinstance(table.features, pa.Table) else table.features)
            self.n_rows += table.n_rows
            yield table

    def _frame(self, frame: Any) -> Table:
        table, roles, weights = as_arrow(frame), self.roles, None
        needed = {*roles.id_columns, *self.categorical, roles.weight_column, roles.time_column}
        if lacking := needed - {*table.column_names, None, "none"}:
            raise InputError(f"a block has no column {min(map(str, lacking))!r}")
        wanted = dict.fromkeys(roles.id_columns + self.known.id_columns)
        ids = table.select([name for name in wanted if name in table.column_names])
        if not self.n_rows and (absent := [name for name in wanted if name not in ids.column_names]):
            logger.warning("The blocks lack the column %r, in which the store has its IDs", absent[0])
        if roles.weight_column:
            weights = label_values(table[roles.weight_column], numeric=True)
            if weights.dtype.kind not in "biuf" or not (np.isfinite(weights) & (weights >= 0)).all():
                raise InputError(f"the weights in column {roles.weight_column!r} must be numbers from 0 up")
        aside = {*wanted, roles.weight_column, *self.known.ignored_columns} - {roles.time_column}
        table = table.select([at for at, name in enumerate(table.column_names) if name not in aside])
        named = not hasattr(frame, "iloc") or all(isinstance(name, str) for name in frame.columns)
        names = tuple(table.column_names) if named else None
        if names and self.columns and (first := self.columns.feature_names) not in (None, names):
            if sorted(first or ()) != sorted(names):
                raise InputError("a block has other columns than the first")
            table, names = table.select(first), first
        typed = TypedFrame(table, names, self.columns or self.known, self.categorical)
        self.columns, features = typed.schema, typed.conformed()
        if not self.columns.column_kinds:
            features = _matrix(number_matrix(list(map(whole, features.columns))))
        return Table(features, ids=ids, weights=None if weights is None else weights.astype(np.float64))

    def _labels(self, labels: Any, n_rows: int) -> Array:
        regression, names = self.roles.task == "regression", label_names(labels)
        y = label_values(labels, regression)
        y = y[:, 0] if y.ndim == 2 and len(names) == 1 else y
        if names and all(isinstance(name, str) and name for name in names):
            if self.label_names not in (None, names) and len(names) > 1:
                raise InputError("a block has other targets than the first")
            self.label_names = names
        if y.shape[:1] != (n_rows,) or y.ndim > 1 + regression or 0 in y.shape[1:]:
            raise InputError(f"a block of {n_rows} rows has labels of the shape {y.shape}")
        if not regression:
            return respelled(y, self.classes)
        try:
            y = (y if y.ndim == 2 else y[:, None]).astype(np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(f"a regression's targets must be numbers: {error}") from None
        # With a key, a row may wait for its target.
        for row, column in np.argwhere(np.isinf(y) if self.roles.key_columns else ~np.isfinite(y))[:1]:
            raise InputError(f"the target in row {self.n_rows + row} (counted from 0) is {y[row, column]}")
        return y

    def _require_finite(self, X: Any) -> None:
        dense = isinstance(X, np.ndarray)
        if X.dtype.kind == "f" and (infinite := np.isinf(X if dense else X.data)).any():
            row, column = np.argwhere(infinite)[0] if dense else np.transpose(X.tocoo().coords)[infinite][0]
            raise InputError(
                f"X contains infinity in row {self.n_rows + row}, column {column} (counted from 0)"
            )

    def schema(self, n_features: int, label_shape: tuple[int, ...] | None) -> Schema:
        roles = {name: getattr(self.roles, name) for name in _ROLES} if self.columns else {}
        schema, names = replace(self.columns or Schema(n_features), **roles), self.label_names
        if label_shape is None:
            return schema
        if names and len(names) == 1 and names[0] not in (schema.feature_names or ()):
            schema = replace(schema, label_column=names[0])
        if not label_shape:
            return replace(schema, task="classification")
        numbered = ("y",) if label_shape == (1,) else tuple(f"y{at}" for at in range(label_shape[0]))
        known = self.known.target_names or ()
        names = names or (known if len(known) == len(numbered) else numbered)
        return replace(schema, task="regression", target_names=names)


def write_blocks(
    store: Url,
    blocks: Iterable[Any],
    *,
    append: bool = False,
    chunk_rows: int | None = None,
    feature_names: Sequence[str] | None = None,
    image_shape: Sequence[int] | None = None,
    source: str = "blocks",
    task: TaskName | None = None,
    id_columns: Sequence[str] = (),
    categorical: Sequence[str] = (),
    key_columns: Sequence[str] = (),
    group_column: str | None = None,
    time_column: str | None = None,
    weight_column: str | None = None,
    text_columns: Sequence[str] = (),
) -> Store:
    """Write blocks of rows as one batch, holding only one block in memory, and return the store.

    Parameters
    ----------
    store : folder or fsspec URL
    blocks : iterable of (X, y), or of X alone
        X has the shape (n, n_features): an array with NaN for gaps, a SciPy sparse matrix, or a pandas,
        Polars or Arrow table. y has n labels, masked where a row has none, or is None;
        numeric targets may have the shape (n, n_targets).
    append : add to the store if there is one. Unlike `ingest`, this adds the same rows twice if asked to.
    chunk_rows : rows in a chunk; by default 4096, fewer for wide rows.
    feature_names, image_shape : describe the columns.
    source : what `rvfldl info` shows as the batch's origin.
    task : "classification" or "regression". By default the store's, and for a new store the first.
    id_columns, categorical : a table's columns that are no features but go with the predictions, and those
        that are categories though they hold numbers.
    key_columns, group_column, time_column, weight_column, text_columns : as in `ReadOptions`. A store
        remembers them.
    """
    if task not in (None, "classification", "regression"):
        raise InputError(f"task must be 'classification' or 'regression', not {task!r}")
    shape = None if image_shape is None else tuple(map(int, image_shape))
    ids, categories, keys, texts = (
        (names,) if isinstance(names, str) else tuple(names)
        for names in (id_columns, categorical, key_columns, text_columns)
    )
    with Transaction(store, append, chunk_rows) as change:
        manifest = change.manifest if change.manifest and not change.manifest.is_empty else Manifest(Schema())
        known = manifest.layout
        keys, group = keys or known.key_columns, group_column or known.group_column
        roles = Schema(
            id_columns=tuple(dict.fromkeys([*keys, *ids, *filter(None, [group])])),
            task=task or known.task,
            time_column=time_column or known.time_column,
            group_column=group,
            key_columns=keys,
            weight_column=weight_column or known.weight_column,
            text_columns=texts,
        )
        reader = _BlockReader(known, manifest.classes, roles, categories + texts)
        rows = write_segments(change.place, change.new_folder(), reader.tables(blocks), chunk_rows)
        if not rows.n_samples:
            raise InputError("the blocks hold no rows")
        layout = reader.schema(rows.n_features, rows.label_shape)
        names = layout.feature_names if feature_names is None else tuple(map(str, feature_names))
        if names is not None and len(names) != rows.n_features:
            raise InputError(f"there are {len(names)} feature names for {rows.n_features} features")
        if shape is not None and prod(shape) != rows.n_features:
            raise InputError(f"image_shape {shape} does not match the {rows.n_features} features")
        return _commit(
            store, change, redact(source), rows, replace(layout, feature_names=names, image_shape=shape)
        )


def write_tables(store: Url, tables: Iterable[Table], schema: Schema) -> Store:
    """A new store of rows that a reader has typed."""
    with Transaction(store, False, None) as change:
        rows = write_segments(change.place, change.new_folder(), tables, None)
        return _commit(store, change, "tables", rows, schema)


def _commit(store: Url, change: Transaction, source: str, rows: Tally, schema: Schema) -> Store:
    arrival, warnings = Arrival.of(source, None, rows, schema), list[str]()

    def join(latest: Manifest | None) -> Manifest:
        draft = Draft(latest, arrival.layout, MOST_CLASSES)
        warnings[:] = draft.add(arrival)[1]
        return draft.manifest

    version = change.commit(join)
    for warning in warnings:
        logger.warning("%s: %s", source, warning)
    return Store.open(store, version)
