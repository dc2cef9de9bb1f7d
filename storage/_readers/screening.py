"""The checks that every format's rows go through, and the choice between stopping and skipping."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.files import blame
from rvfldl_dask.storage._readers.labels import MISSING_LABEL, LabelWatch, missing
from rvfldl_dask.storage._readers.types import Array, Skipped, Table


@dataclass(frozen=True)
class Rows:
    """Rows as a reader found them. A row with a fault keeps its place, whatever X holds for it.

    `place` names a row for the user, and is called only for those with faults.
    """

    X: Array
    labels: Array | None
    place: Callable[[int], str]
    faults: dict[int, str] = field(default_factory=dict)
    names: Array | None = None


@dataclass(frozen=True)
class Screen:
    """Turns the rows of one file into tables. `columns` names X's columns in messages."""

    name: str
    skip: bool
    labels_from: str | None = None
    known: tuple[str, ...] = ()
    columns: Sequence[str | int] | None = None

    def tables(self, blocks: Iterable[Rows], first: bool) -> Iterator[Table]:
        """`first` says that the rows start the file, and so are either many or all that there are."""
        watch = LabelWatch(f"{self.name}, {self.labels_from}", self.known)
        with blame(self.name):
            for rows in blocks:
                yield self._table(rows, watch)
        if first:
            watch.finish()

    def row(self, first: int, row: int) -> str:
        """The place of a row in a format without lines."""
        return f"{self.name}, row {first + row} (counted from 0)"

    def _table(self, rows: Rows, watch: LabelWatch) -> Table:
        X, labels, names = rows.X, rows.labels, rows.names
        unlabelled = [] if labels is None else missing(labels).tolist()
        faults = dict.fromkeys(unlabelled, MISSING_LABEL) | self._not_finite(X) | rows.faults
        bad = sorted(faults)
        if bad and not self.skip:
            raise InputError(f"{rows.place(bad[0])}: {faults[bad[0]]}; --on-error skip sets such rows aside")
        if bad:
            X = np.delete(X, bad, axis=0)
            labels = None if labels is None else np.delete(labels, bad)
            names = None if names is None else np.delete(names, bad)
        skipped = tuple(
            Skipped(
                rows.place(row), faults[row], row - count, "" if rows.names is None else str(rows.names[row])
            )
            for count, row in enumerate(bad)
        )
        return Table(np.ascontiguousarray(X), None if labels is None else watch.see(labels), names, skipped)

    def _not_finite(self, X: Array) -> dict[int, str]:
        if X.dtype.kind != "f" or (finite := np.isfinite(X)).all():
            return {}
        faults = {}
        for row in np.flatnonzero(~finite.all(axis=1)).tolist():
            at = int(finite[row].argmin())
            what = "a missing value (NaN)" if np.isnan(X[row, at]) else "infinity"
            faults[row] = f"{what} in column {at if self.columns is None else self.columns[at]!r}"
        return faults


def narrowest(X: Array, floor: np.dtype) -> Array:
    """X in the smallest dtype, from `floor` up, that holds it exactly. Numbers in text have no dtype."""
    if floor.kind == "f":
        return X.astype(np.float64, copy=False)
    if not X.size:
        return X.astype(floor)
    lowest, highest = X.min(), X.max()
    for dtype in (np.uint8, np.int16, np.int32):
        limits = np.iinfo(dtype)
        if limits.bits >= 8 * floor.itemsize and limits.min <= lowest <= highest <= limits.max:
            narrow = X.astype(dtype, copy=False)
            return narrow if X.dtype.kind != "f" or np.array_equal(narrow, X) else X
    return X.astype(np.float64, copy=False)
