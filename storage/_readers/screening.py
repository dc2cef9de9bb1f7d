"""From a reader's blocks to tables: the checks that all rows go through, and stopping or skipping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.values import as_numpy, whole
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers.files import error_context
from rvfldl_dask.storage._readers.labels import MISSING_LABEL, LabelPlan, LabelWatch, from_texts
from rvfldl_dask.storage._readers.types import Array, Skipped, Table
from rvfldl_dask.storage._schema import Schema


@dataclass(frozen=True, kw_only=True)
class RawBlock(Table):
    """Rows as a reader found them. A row with a fault keeps its place, whatever its features are.

    `place(row, exact)` names a row for the user. It is `exact` only for an error, when it may take long.
    """

    place: Callable[[int, bool], str]
    faults: dict[int, str] = field(default_factory=dict)

    def split(self, step: int) -> Iterator["RawBlock"]:
        for start in range(0, self.n_rows, step):
            faults = {row - start: fault for row, fault in self.faults.items() if 0 <= row - start < step}
            yield replace(self[start : start + step], place=partial(self._place_from, start), faults=faults)

    def _place_from(self, start: int, row: int, exact: bool) -> str:
        return self.place(start + row, exact)


def numbered(name: str, first: int) -> Callable[[int, bool], str]:
    """The places of rows in a format without lines."""
    return lambda row, exact: f"{name}, row {first + row} (counted from 0)"


@dataclass(frozen=True)
class Part:
    """A run of a unit's rows that one task converts. It pickles small, and opens its own files.

    `titles` name the features, and `narrow` is for numbers from text.
    Unless `unlabelled` is None, a row without a label or with one of these is kept, and its label masked.
    """

    blocks: Callable[[], Iterator[RawBlock]]
    name: str
    on_error: str | None
    titles: Sequence[str | int] | None = None
    narrow: bool = False
    unlabelled: tuple[str, ...] | None = None
    labels: LabelPlan = field(default_factory=LabelPlan)

    def tables(self) -> Iterator[Table]:
        """The rows in order, in tables of bounded size. Bad input raises `InputError`."""
        watch, dtype = LabelWatch(self.labels, self.name), np.dtype(np.uint8)
        with error_context(self.name):
            for block in self.blocks():
                labels, unusable = (None, {}) if block.labels is None else self.labels.decode(block.labels)
                faults = unusable | self._not_finite(block.features) | block.faults
                if self.unlabelled is not None:
                    absent = [row for row, fault in faults.items() if fault == MISSING_LABEL]
                    labels = self._masked(labels, absent, block.n_rows)
                    faults = {row: fault for row, fault in faults.items() if fault != MISSING_LABEL}
                bad = sorted(faults)
                skipped = tuple(self._skip(block, row, faults[row], row - n) for n, row in enumerate(bad))
                table = Table(block.features, labels, block.names, skipped, block.ids, block.weights)
                table = table[np.delete(np.arange(block.n_rows), bad)] if bad else table
                if isinstance(X := table.features, np.ndarray):
                    X = np.ascontiguousarray(_narrowest(X, dtype) if self.narrow else X)
                    dtype = X.dtype
                yield replace(table, features=X, labels=self._watched(table.labels, watch))

    def _masked(self, labels: Array | None, absent: list[int], n_rows: int) -> Array:
        if self.labels.task == "regression":
            return np.full((n_rows, len(self.labels.names or ())), np.nan) if labels is None else labels
        if labels is None:
            return np.ma.masked_all(n_rows, np.int64)
        distinct, places = np.unique(labels, return_inverse=True)
        spellings = [text + end for text in self.unlabelled or () for end in ("", ".0")]
        mask = np.array([label_text(label) in spellings for label in distinct.tolist()], bool)[places]
        mask[absent] = True
        return np.ma.array(labels, mask=mask)

    def _watched(self, labels: Any, watch: LabelWatch) -> Any:
        if not np.ma.isMaskedArray(labels):
            return watch.see(labels)
        known = labels.compressed()
        if known.dtype.kind == "U" and self.narrow:  # a "?" among them has kept whole numbers as text
            known = from_texts(known.tolist())
        known = watch.see(known)
        found = np.ma.array(np.zeros(len(labels), known.dtype), mask=np.ma.getmaskarray(labels))
        found[~found.mask] = known
        return found

    def _skip(self, block: RawBlock, row: int, fault: str, position: int) -> Skipped:
        if self.on_error == "stop" or (self.on_error is None and fault != MISSING_LABEL):
            raise InputError(f"{block.place(row, True)}: {fault}; --on-error skip sets such rows aside")
        name = "" if block.names is None else str(block.names[row])
        return Skipped(block.place(row, False), fault, position, name)

    def _not_finite(self, features: Any) -> dict[int, str]:
        """The rows with an infinity, and with a gap if the user said what becomes of bad rows."""
        faults: dict[int, str] = {}
        for rows, columns, values in _entries(features, gaps=self.on_error is not None):
            for row, at, value in zip(rows.tolist(), columns.tolist(), values.tolist(), strict=True):
                what = "a missing value" if np.isnan(value) else "infinity"
                faults.setdefault(row, f"{what} in column {self.titles[at] if self.titles else at!r}")
        return faults


@dataclass(frozen=True, kw_only=True)
class Reading(Schema):
    """The schema that a unit was understood to have, and the parts that deliver its rows, in order.

    `labels_from` says in words where the labels are, such as "column 'digit'"; it is None without labels.
    `notes` are choices that the user should hear of. `classes` are those of the first rows, whose spelling
    later files follow.
    """

    name: str
    format: str
    parts: tuple[Part, ...] = ()
    labels_from: str | None = None
    notes: tuple[str, ...] = ()
    sparse: bool = False
    classes: tuple[str, ...] = ()

    def labelled(self, plan: LabelPlan) -> "Reading":
        """With labels that are read by this plan."""
        parts = tuple(replace(part, labels=plan) for part in self.parts)
        names, notes = plan.names if plan.task == "regression" else None, (*self.notes, *plan.notes)
        return replace(
            self, parts=parts, labels_from=plan.source, task=plan.task, target_names=names, notes=notes
        )

    def tables(self) -> Iterator[Table]:
        """All parts' tables, one after another."""
        for part in self.parts:
            yield from part.tables()


def _entries(features: Any, gaps: bool) -> Iterator[tuple[Array, Array, Array]]:
    """The rows, columns and values of infinities, and perhaps of gaps. A matrix gives the first of a row."""
    test = (lambda values: ~np.isfinite(values)) if gaps else np.isinf
    if isinstance(features, pa.Table):
        for at, column in enumerate(map(whole, features.columns)):
            if pa.types.is_floating(column.type) or (gaps and column.null_count):
                floating = pa.types.is_floating(column.type)
                values = as_numpy(column) if floating else np.where(column.is_null(), np.nan, 0)
                rows = np.flatnonzero(test(values))
                yield rows, np.full(len(rows), at), values[rows]
    elif features.dtype.kind == "f" and isinstance(features, np.ndarray):
        if (wrong := test(features)).any():
            rows = np.flatnonzero(wrong.any(axis=1))
            columns = wrong[rows].argmax(axis=1)
            yield rows, columns, features[rows, columns]
    elif features.dtype.kind == "f" and (wrong := test(features.data)).any():
        yield features.tocoo().row[wrong], features.indices[wrong], features.data[wrong]


def _narrowest(X: Array, floor: np.dtype) -> Array:
    """X in the smallest dtype, from `floor` up, that holds it exactly. Numbers in text have no dtype."""
    if floor.kind == "f" or not X.size:
        return X.astype(floor, copy=False)
    lowest, highest = X.min(), X.max()
    for dtype in (np.uint8, np.int16, np.int32):
        limits = np.iinfo(dtype)
        if limits.bits >= 8 * floor.itemsize and limits.min <= lowest <= highest <= limits.max:
            narrow = X.astype(dtype, copy=False)
            return narrow if X.dtype.kind != "f" or np.array_equal(narrow, X) else X
    return X.astype(np.float64, copy=False)
