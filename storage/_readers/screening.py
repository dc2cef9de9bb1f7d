"""The checks that every format's rows go through, and the choice between stopping and skipping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns import as_numpy, whole
from rvfldl_dask.storage._readers.files import error_context
from rvfldl_dask.storage._readers.labels import MISSING_LABEL, LabelPlan, LabelWatch
from rvfldl_dask.storage._readers.types import Array, Skipped, Table


@dataclass(frozen=True)
class RawBlock:
    """Rows as a reader found them. A row with a fault keeps its place, whatever its features are.

    `place(row, exact)` names a row for the user. It is `exact` only for an error, when it may take long.
    """

    features: Any
    labels: Array | None
    place: Callable[[int, bool], str]
    faults: dict[int, str] = field(default_factory=dict)
    names: Array | None = None
    ids: pa.Table | None = None


def numbered(name: str, first: int) -> Callable[[int, bool], str]:
    """The places of rows in a format without lines."""
    return lambda row, exact: f"{name}, row {first + row} (counted from 0)"


@dataclass(frozen=True)
class ScreenedPart:
    """Turns a reader's blocks into tables. `titles` name the features; `narrow` is for numbers from text."""

    blocks: Callable[[], Iterator[RawBlock]]
    name: str
    on_error: str | None
    labels: LabelPlan
    titles: Sequence[str | int] | None = None
    narrow: bool = False

    def tables(self) -> Iterator[Table]:
        watch, dtype = LabelWatch(self.labels, self.name), np.dtype(np.uint8)
        with error_context(self.name):
            for block in self.blocks():
                labels, unusable = (None, {}) if block.labels is None else self.labels.decode(block.labels)
                faults = unusable | self._not_finite(block.features) | block.faults
                bad = sorted(faults)
                for row in bad if self.on_error != "skip" else ():
                    if self.on_error == "stop" or faults[row] != MISSING_LABEL:
                        raise InputError(
                            f"{block.place(row, True)}: {faults[row]}; --on-error skip sets such rows aside"
                        )
                skipped = tuple(
                    Skipped(
                        block.place(row, False),
                        faults[row],
                        row - count,
                        "" if block.names is None else str(block.names[row]),
                    )
                    for count, row in enumerate(bad)
                )
                without = partial(
                    _without, np.delete(np.arange(block.features.shape[0]), bad) if bad else None
                )
                features = without(block.features)
                if isinstance(features, np.ndarray):
                    features = np.ascontiguousarray(_narrowest(features, dtype) if self.narrow else features)
                    dtype = features.dtype
                yield Table(
                    features, watch.see(without(labels)), without(block.names), skipped, without(block.ids)
                )

    def _not_finite(self, features: Any) -> dict[int, str]:
        """The rows with an infinity, and with a gap if the user said what becomes of bad rows."""
        test = np.isinf if self.on_error is None else lambda values: ~np.isfinite(values)
        found: list[tuple[int, int, float]] = []
        if isinstance(features, pa.Table):
            for at, column in enumerate(map(whole, features.columns)):
                if pa.types.is_floating(column.type):
                    values = as_numpy(column)
                    found += [(row, at, values[row]) for row in np.flatnonzero(test(values)).tolist()]
                elif self.on_error and column.null_count:
                    found += [(row, at, np.nan) for row in np.flatnonzero(column.is_null()).tolist()]
        elif features.dtype.kind == "f" and isinstance(features, np.ndarray):
            if (wrong := test(features)).any():
                rows = np.flatnonzero(wrong.any(axis=1))
                found = [
                    (row, at, features[row, at])
                    for row, at in zip(rows.tolist(), wrong[rows].argmax(axis=1).tolist(), strict=True)
                ]
        elif features.dtype.kind == "f" and (wrong := test(features.data)).any():
            entries = features.tocoo()
            found = list(
                zip(*(a[wrong].tolist() for a in (entries.row, entries.col, entries.data)), strict=True)
            )
        faults = {}
        for row, at, value in reversed(found):
            title = self.titles[at] if self.titles else at
            faults[row] = f"{'a missing value' if np.isnan(value) else 'infinity'} in column {title!r}"
        return faults


def _without(kept: Array | None, rows: Any) -> Any:
    if kept is None or rows is None:
        return rows
    return rows.take(kept) if isinstance(rows, pa.Table) else rows[kept]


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
