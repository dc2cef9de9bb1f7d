"""Write a row of results for each row of a source, in order, all or nothing.

On a cluster, each worker reads its own rows and writes its own part beside the output, and one of them joins
the parts. Where the workers cannot see the files or that place, the rows pass through this process instead.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa

from rvfldl_dask._data.partitions import PARTITION_ROWS, partition_edges
from rvfldl_dask._data.text import TextEncoder
from rvfldl_dask._errors import StorageError
from rvfldl_dask._estimators.frames import table_matrix
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.drift import Counts
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.inputs import expected_by, open_listing, open_store
from rvfldl_dask._operations.table_files import CsvFile, ParquetFile, table_file, text_column
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import Location, Url, new_token, redact
from rvfldl_dask.storage._readers import ReadOptions, Table, list_units
from rvfldl_dask.storage._readers.types import SkipLog
from rvfldl_dask.storage._slices import StoreSlice

logger = logging.getLogger("rvfldl_dask")

_PART_ROWS = 2**18
Read = Callable[[], Iterable[Table]]


class ResultColumns(Protocol):
    """What is written for a row. A task takes `step` rows at a time."""

    @property
    def names(self) -> list[str]: ...

    @property
    def step(self) -> int: ...

    def compute(self, X: Array, table: Table) -> tuple[list[pa.Array], Counts | None]:
        """The columns, and the rows' counts in the model's profile. X is the predictor's input."""


@dataclass(frozen=True)
class Scored:
    """What became of some rows."""

    skips: SkipLog
    counts: Counts | None = None

    @property
    def n_rows(self) -> int:
        return self.skips.n_kept + self.skips.n_skipped

    def __add__(self, other: "Scored") -> "Scored":
        both = self.counts + other.counts if self.counts and other.counts else self.counts or other.counts
        return Scored(self.skips + other.skips, both)


@dataclass(frozen=True)
class _Encoder:
    columns: ResultColumns
    id_columns: Sequence[str]
    named: bool
    file: CsvFile | ParquetFile
    text: TextEncoder | None

    def __call__(self, table: Table) -> tuple[bytes, Scored]:
        """A skipped row keeps its place, so that the output stays in step with the source."""
        n_rows, ids = table.n_rows, table.ids
        X = table_matrix(table.features, self.text) if isinstance(table.features, pa.Table) else table.X
        results, counts = self.columns.compute(X, table)
        given = [
            ids[name] if ids and name in ids.column_names else pa.nulls(n_rows) for name in self.id_columns
        ]
        if table.skipped:
            gaps = [item.position for item in table.skipped]
            places = np.insert(np.arange(n_rows), gaps, -1)
            rows = pa.array(places, mask=places < 0)
            given, results = ([column.take(rows) for column in part] for part in (given, results))
        if self.named:
            names = [""] * n_rows if table.names is None else table.names.tolist()
            for item in reversed(table.skipped):
                names.insert(item.position, item.name)
            given.append(text_column(names))
        piece = self.file.encode(
            pa.Table.from_arrays([*given, *results], text_column(self.file.names).to_pylist())
        )
        return piece, Scored(SkipLog.of(table), counts)


def _split(tables: Iterable[Table], step: int) -> Iterator[Table]:
    for table in tables:
        for start in range(0, table.n_rows or 1, step):
            stop = start + step if start + step < table.n_rows else table.n_rows + 1
            skipped = [row for row in table.skipped if start <= row.position < stop]
            moved = tuple(replace(row, position=row.position - start) for row in skipped)
            yield replace(table[start:stop], skipped=moved)


def _stored_tables(
    rows: StoreSlice, named: bool, text: TextEncoder | None, spelled: Sequence[int]
) -> Iterator[Table]:
    """With the derived columns, since a matrix has no texts to derive them from later.

    The tables' vocabularies have the levels of the `spelled` columns.
    """
    start, ids, names = 0, rows.ids(), np.array(rows.names(), object) if named else None
    blocks = (X for X, _ in rows.read())
    for X in [text.extended(np.concatenate(list(blocks)), rows.category_names)] if text else blocks:
        at, start = slice(start, start + len(X)), start + len(X)
        vocabulary = rows.category_names(np.unique(X[:, spelled])) if spelled else None
        yield Table(X, names=None if names is None else names[at], ids=ids and ids[at], vocabulary=vocabulary)


@dataclass(frozen=True)
class _Rows:
    """A source in parts. `files` gives each part's file and its size, for workers to check theirs against."""

    name: str
    parts: Sequence[Read]
    files: Sequence[tuple[str, int | None] | None]
    id_columns: Sequence[str]
    named: bool


def _open(
    model: FittedModel,
    source: Url,
    options: ReadOptions,
    part_rows: Callable[[int], list[int]],
    spelled: Sequence[int],
) -> _Rows:
    expected = expected_by(model, "ignored")
    if store := open_store(source, expected):
        model.schema.require(replace(store.schema, feature_names=None))
        named = store.sample_names(0, 0) is not None
        slices = (store.slice(*at) for at in pairwise(part_rows(store.n_samples)) if at[0] < at[1])
        parts: list[Read] = [partial(_stored_tables, rows, named, model.text, spelled) for rows in slices]
        return _Rows(redact(store.url), parts, [None] * len(parts), store.id_columns, named)
    listing = list_units(source, options, expected)
    readings, parts, files = open_listing(listing, options, expected), [], []
    for unit, reading in zip(listing.units, readings, strict=True):
        parts += [part.tables for part in reading.parts]
        place = locate(unit.files[0] if unit.files else unit.name)
        files += [None if place.is_remote else (place.url, place.size())] * len(reading.parts)
    ids = dict.fromkeys(name for reading in readings for name in reading.id_columns)
    return _Rows(readings[0].name, parts, files, list(ids), readings[0].format == "images")


def _write_part(
    encode: _Encoder, read: Read, file: tuple[str, int] | None, folder: Location, number: int
) -> Scored | None:
    """None if this worker does not see what the driver sees."""
    try:
        if not (folder / "ready").exists() or (file and locate(file[0]).size() != file[1]):
            return None
    except StorageError:
        return None
    scored = Scored(SkipLog())
    with (folder / str(number)).writing(replace=True) as part:
        for piece, some in map(encode, _split(read(), encode.columns.step)):
            part.write(len(piece).to_bytes(8) + piece)
            scored += some
    return scored


def _join_parts(encode: _Encoder, folder: Location, n_parts: int, out: Location) -> bool:
    def pieces() -> Iterator[bytes]:
        for number in range(n_parts):
            with (folder / str(number)).open() as part:
                while size := part.read(8):
                    yield part.read(int.from_bytes(size))

    if not (folder / "ready").exists():
        return False
    if not ((folder / "joining").exists() and out.exists()):  # a job may run twice
        (folder / "joining").write(b"", replace=True)
        with out.writing() as file:
            encode.file.join(pieces(), file)
    return True


def _on_workers(
    rows: _Rows, shared: Persisted, out: Location, executor: Executor, label: str
) -> Scored | None:
    parent, name = os.path.split(out.url)
    folder = locate(parent) / f".{name}.{new_token()}.tmp"
    try:
        (folder / "ready").write(b"")
        parts = enumerate(zip(rows.parts, rows.files, strict=True))
        found = executor.run(
            [job("predict-rows", _write_part, shared, *part, folder, n) for n, part in parts], label
        )
        if None in found:
            return None
        scored = sum(found, Scored(SkipLog()))
        scored.skips.report(rows.name)
        [joined] = executor.run([job("join-predictions", _join_parts, shared, folder, len(found), out)])
        return scored if joined else None
    finally:
        with suppress(StorageError):
            folder.remove()


def _through_driver(rows: _Rows, shared: Persisted, out: Location, executor: Executor, label: str) -> Scored:
    encode, scored = shared.value, Scored(SkipLog())
    tables = (table for read in rows.parts for table in _split(read(), encode.columns.step))

    def pieces() -> Iterator[bytes]:
        nonlocal scored
        jobs = (job("predict-rows", _Encoder.__call__, shared, table) for table in tables)
        for piece, some in executor.stream(jobs, label):
            scored += some
            yield piece
        scored.skips.report(rows.name)

    with out.writing() as file:
        encode.file.join(pieces(), file)
    return scored


def write_results(
    model: FittedModel, columns: ResultColumns, source: Url, out: Url, executor: Executor,
    options: ReadOptions, label: str, spelled: Sequence[int] = (),
) -> Scored:  # fmt: skip
    """Each row has its ID columns, its file if it is an image, and the `columns`. `label` names the work.

    The `columns` can look up the levels' texts of the `spelled` features.
    """
    size = PARTITION_ROWS if model.text else _PART_ROWS
    edges = partial(partition_edges, n_features=model.schema.n_features, threads=executor.threads, size=size)
    rows, place = _open(model, source, options, edges, spelled), locate(out)
    names = [*rows.id_columns, *["file"] * rows.named, *columns.names]
    file = table_file(place.url, names, len(rows.id_columns))
    shared = Persisted(_Encoder(columns, rows.id_columns, rows.named, file, model.text), "model")
    # A signed URL grants one object, and so no parts beside it.
    if not isinstance(executor, LocalExecutor) and not (place.is_remote and "?" in place.url):
        if scored := _on_workers(rows, shared, place, executor, label):
            return scored
        logger.info("The workers cannot see the source or %s, so the rows pass through this process.", place)
    return _through_driver(rows, shared, place, executor, label)
