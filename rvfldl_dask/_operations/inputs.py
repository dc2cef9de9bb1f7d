"""Open a store, or anything that ingest reads, as the rows that a fitted model expects."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np

from rvfldl_dask._data.blocks import UNLABELLED
from rvfldl_dask._data.labels import encode_labels
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source, id_text
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._blocks import write_tables
from rvfldl_dask.storage._columns.category import category_names
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers import (
    Expected,
    Listing,
    Reading,
    ReadOptions,
    Table,
    list_units,
    open_units,
)
from rvfldl_dask.storage._readers.columns import FileColumns
from rvfldl_dask.storage._readers.types import SkipLog

logger = logging.getLogger("rvfldl_dask")

# Rows in memory reach a cluster's workers inside the graph. More than this go through a temporary store.
_MOST_BYTES_IN_MEMORY = 2**27
_MOST_NOTES = 20


def expected_by(model: FittedModel, labels: Literal["read", "ignored"]) -> Expected:
    classes = None if model.classes is None else tuple(map(label_text, model.classes))
    task = model.task.name if model.task.supervised else None
    return Expected.of(
        model.schema, classes=classes, task=task, split="test", labels=labels, adapt=True, owner="the model"
    )


def open_store(source: str | os.PathLike[str], expected: Expected) -> Store | None:
    """The store at `source`, if it is one, with the expected columns in their order."""
    # A web server may refuse to list a folder, and a pattern is no path.
    if os.fspath(source).startswith(("http://", "https://")) or kind_of(source) != "store":
        return None
    store = Store.open(source)
    name = f"the store {os.fspath(source)}"
    columns = FileColumns(name, store.feature_names).match(expected.feature_names, expected.owner)
    if columns is None and store.n_features != expected.n_features:
        raise InputError(
            f"{name} has {store.n_features:,} features, and the model has {expected.n_features:,}"
        )
    names = store.feature_names or ()
    return store if columns is None else store.with_features([names[at] for at in columns])


def open_listing(listing: Listing, options: ReadOptions, expected: Expected) -> list[Reading]:
    """Open a source's files, and tell the user of each choice that was made for them."""
    readings = open_units(listing.units, options, expected)
    notes = [f"{reading.name}: {note}" for reading in readings for note in reading.notes]
    if readings[0].labels_from:
        logger.info("Labels of %s: %s", readings[0].name, readings[0].labels_from)
    for some in (notes, [f"Skipped {file}" for file in listing.skipped]):
        for note in some[:_MOST_NOTES]:
            logger.log(logging.WARNING if ": warning: " in note else logging.INFO, "%s", note)
        if some[_MOST_NOTES:]:
            logger.info("and %d more", len(some) - _MOST_NOTES)
    return readings


def _tables_of(readings: Sequence[Reading]) -> Iterator[Table]:
    log = SkipLog()
    for table in chain.from_iterable(reading.tables() for reading in readings):
        log += SkipLog.of(table)
        yield table
    log.report(readings[0].name)


def _find_ids(readings: Sequence[Reading], numbers: Sequence[int]) -> list[str]:
    """Read the files again, as a large source's IDs would not fit in memory."""
    found, start = dict[int, str](), 0
    for table in chain.from_iterable(reading.tables() for reading in readings):
        if start > max(numbers) or (table.ids is None and table.names is None):
            break
        files = None if table.names is None else table.names.tolist()
        found |= {n: id_text(table.ids, files, n - start) for n in numbers if 0 <= n - start < table.n_rows}
        start += table.n_rows
    return [found.get(number) or f"row {number}" for number in numbers]


def _in_memory(tables: Sequence[Table], reading: Reading) -> Source:
    X = np.concatenate([table.X for table in tables])
    found = masked = [table.labels for table in tables if table.labels is not None]
    if len({labels.dtype.kind for labels in found}) > 1:
        found = [np.array([label_text(label) for label in labels.tolist()]) for labels in found]
    classes, labels = None, np.concatenate(found) if found else None
    if labels is not None and labels.ndim == 1:
        known = ~np.concatenate([np.ma.getmaskarray(some) for some in masked])
        labels, (classes, indices) = np.full(len(X), UNLABELLED), encode_labels(np.asarray(labels)[known])
        labels[known] = indices
    partly = any(np.ma.is_masked(table.labels) for table in tables)
    typed = (table.features for table in tables if reading.column_kinds)
    names = {key: text for features in typed for key, text in category_names(features).items()}
    weights = None
    if reading.weight_column and any(table.weights is not None for table in tables):
        weights = np.concatenate([np.ones(t.n_rows) if t.weights is None else t.weights for t in tables])
    return replace(
        Source.of_rows(ArrayRows(X, labels, classes, weights)), vocabulary=names, partly_labelled=partly
    )


def _on_disk(tables: Iterable[Table], reading: Reading) -> Source:
    folder = tempfile.mkdtemp(prefix="rvfldl-input-")
    try:
        store = write_tables(folder, tables, replace(reading.schema, key_columns=(), group_column=None))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return Source.of_store(store)


def _gather(readings: Sequence[Reading]) -> Source:
    tables, held, size = (table for table in _tables_of(readings) if table.n_rows), [], 0
    for table in tables:
        held.append(table)
        size += table.X.nbytes + (table.features.nbytes if readings[0].column_kinds else 0)
        if size > _MOST_BYTES_IN_MEMORY:
            return _on_disk(chain(held, tables), readings[0])
    return _in_memory(held, readings[0])


def open_input(source: str | os.PathLike[str], options: ReadOptions, model: FittedModel) -> Source:
    """A source with the model's columns in the model's order, and with labels if the model has learned any.

    Of a file with a training and a test pair, the test pair is taken unless `options` chooses.
    """
    return open_rows(source, options, expected_by(model, "read" if model.task.supervised else "ignored"))


def open_rows(source: str | os.PathLike[str], options: ReadOptions, expected: Expected) -> Source:
    if store := open_store(source, expected):
        schema = replace(store.schema, feature_names=expected.feature_names)
        return replace(Source.of_store(store), schema=schema)
    readings = open_listing(list_units(source, options, expected), options, expected)
    schema = replace(readings[0].schema, feature_names=expected.feature_names, empty_columns=())
    return replace(_gather(readings), schema=schema, find_ids=partial(_find_ids, readings))
