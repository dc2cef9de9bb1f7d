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

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.labels import encode_labels
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Schema, Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask.storage import Store, write_blocks
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers import Expected, Reading, ReadOptions, Table, list_units, open_units
from rvfldl_dask.storage._readers.columns import match_names

logger = logging.getLogger("rvfldl_dask")

# Rows in memory reach a cluster's workers inside the graph. More than this go through a temporary store.
_MOST_BYTES_IN_MEMORY = 2**27
_MOST_NOTES = 20


def expected_by(model: FittedModel, labels: Literal["read", "ignored"]) -> Expected:
    classes = None if model.classes is None else tuple(map(label_text, model.classes))
    return Expected(
        **vars(model.schema), classes=classes, split="test", labels=labels, adapt=True, owner="the model"
    )


def open_store(source: str | os.PathLike[str], expected: Expected) -> tuple[Store, list[int] | None] | None:
    """The store at `source`, if it is one, and the columns to take from it unless they are all in order."""
    # A web server may refuse to list a folder, and a pattern is no path.
    if os.fspath(source).startswith(("http://", "https://")) or kind_of(source) != "store":
        return None
    store = Store.open(source)
    name = f"the store {os.fspath(source)}"
    columns = match_names(name, store.feature_names, expected)
    if columns is None and store.n_features != expected.n_features:
        raise InputError(
            f"{name} has {store.n_features:,} features, and the model has {expected.n_features:,}"
        )
    return store, None if columns == list(range(store.n_features)) else columns


def open_files(source: str | os.PathLike[str], options: ReadOptions, expected: Expected) -> list[Reading]:
    """Open a source's files, and tell the user of each choice that was made for them."""
    listing = list_units(source, options, expected)
    readings = open_units(listing.units, options, expected)
    notes = [f"{reading.name}: {note}" for reading in readings for note in reading.notes]
    if readings[0].labels_from:
        logger.info("Labels of %s: %s", readings[0].name, readings[0].labels_from)
    for some in (notes, [f"Skipped {file}" for file in listing.skipped]):
        for note in some[:_MOST_NOTES]:
            logger.info("%s", note)
        if some[_MOST_NOTES:]:
            logger.info("and %d more", len(some) - _MOST_NOTES)
    return readings


def tables_of(readings: Sequence[Reading]) -> Iterator[Table]:
    """All rows in order. Skipped ones are logged, and a source that has no others is refused."""
    kept = 0
    for table in chain.from_iterable(reading.tables() for reading in readings):
        for skipped in table.skipped:
            logger.warning("Skipped %s", skipped)
        kept += len(table.X)
        yield table
    if not kept:
        raise InputError(f"{readings[0].name} has no rows that can be used")


def _pick_columns(columns: list[int], block: Block) -> Block:
    return replace(block, X=block.X.take(columns, axis=1))


def _in_memory(tables: Sequence[Table]) -> Source:
    X = np.concatenate([table.X for table in tables])
    found = [table.labels for table in tables if table.labels is not None]
    if len({labels.dtype.kind for labels in found}) > 1:
        found = [np.array([label_text(label) for label in labels.tolist()]) for labels in found]
    classes, labels = encode_labels(np.concatenate(found)) if found else (None, None)
    return Source.of_rows(ArrayRows(X, labels, classes))


def _on_disk(tables: Iterable[Table]) -> Source:
    folder = tempfile.mkdtemp(prefix="rvfldl-input-")
    try:
        store = write_blocks(folder, ((table.X, table.labels) for table in tables))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return Source.of_store(store)


def _gather(readings: Sequence[Reading]) -> Source:
    tables, held, size = (table for table in tables_of(readings) if len(table.X)), [], 0
    for table in tables:
        held.append(table)
        size += table.X.nbytes
        if size > _MOST_BYTES_IN_MEMORY:
            return _on_disk(chain(held, tables))
    return _in_memory(held)


def open_input(source: str | os.PathLike[str], options: ReadOptions, model: FittedModel) -> Source:
    """A source with the model's columns in the model's order, and with labels if the model has learned any.

    Of a file with a training and a test pair, the test pair is taken unless `options` chooses.
    """
    return open_rows(source, options, expected_by(model, "read" if model.task.supervised else "ignored"))


def open_rows(source: str | os.PathLike[str], options: ReadOptions, expected: Expected) -> Source:
    if opened := open_store(source, expected):
        store, columns = opened
        rows, shape = Source.of_store(store), store.image_shape
        if columns is not None:
            rows, shape = rows.mapped(partial(_pick_columns, columns)), None
    else:
        readings = open_files(source, options, expected)
        rows, shape = _gather(readings), readings[0].image_shape
    return replace(rows, schema=Schema(expected.n_features or rows.n_features, expected.feature_names, shape))
