"""Blocks of rows, and the identity from which a row's fold and every draw of rows follow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._maths.parts import Array, stored

BLOCK_ROWS = 4096
_GOLDEN = 0x9E3779B97F4A7C15


@stored("block")
@dataclass(frozen=True)
class Block:
    """Rows that are in memory together.

    Attributes
    ----------
    X : (n, d) array, in the source's dtype
    labels : (n,) array of indices into the source's classes, or None
    weights : (n,) float64 array
    """

    X: Array
    labels: Array | None
    weights: Array

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Between Dask workers, arrays arrive as views at any offset of one buffer. numpy copies a misaligned
        # one for each product, which triples the time of every later pass. Copying all frees the buffer.
        if not all(part.flags.aligned for part in state.values() if part is not None):
            state = {name: None if part is None else part.copy("K") for name, part in state.items()}
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice | Array) -> "Block":
        return Block(self.X[rows], None if self.labels is None else self.labels[rows], self.weights[rows])

    def split(self, size: int) -> Iterator["Block"]:
        """Cut into consecutive blocks of at most `size` rows."""
        return (self[start : start + size] for start in range(0, len(self), size))


class Span(Protocol):
    """A run of consecutive rows that one task reads for itself. It pickles small."""

    def blocks(self) -> Iterator[Block]:
        """The rows in order, in blocks of bounded size, none of them empty."""


def join(blocks: Iterable[Block]) -> Block:
    """Stack one or more blocks."""
    parts = list(blocks)
    if len(parts) == 1:
        return parts[0]
    labels = [part.labels for part in parts if part.labels is not None]
    return Block(
        np.concatenate([part.X for part in parts]),
        np.concatenate(labels) if labels else None,
        np.concatenate([part.weights for part in parts]),
    )


def rebatch(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Cut and join blocks so that all but the last have `size` rows."""
    waiting: list[Block] = []
    room = size
    for block in blocks:
        while len(block) >= room:
            yield join([*waiting, block[:room]])
            block, waiting, room = block[room:], [], size
        if len(block):
            waiting.append(block)
            room -= len(block)
    if waiting:
        yield join(waiting)


def require_finite(X: Array, first_row: int = 0) -> None:
    """Refuse NaN and infinity, naming the first such value's place."""
    if X.dtype.kind != "f" or not X.size or np.isfinite([X.min(), X.max()]).all():
        return
    row, column = np.argwhere(~np.isfinite(X))[0]
    what = "NaN" if np.isnan(X[row, column]) else "infinity"
    raise InputError(f"X contains {what} in row {first_row + row}, column {column} (counted from 0)")


def block_rows(n_columns: int) -> int:
    """How many rows of this width to handle at once: `BLOCK_ROWS`, fewer where rows are very wide."""
    return int(np.clip(2**24 // max(n_columns, 1), 16, BLOCK_ROWS))


def mix(values: Array, salt: int = 0) -> Array:
    """Scramble uint64 values with the SplitMix64 finaliser; each salt gives an unrelated result."""
    z = values + np.uint64((salt + 1) * _GOLDEN % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(values: Array) -> Array:
    """Map scrambled uint64 values into the open interval (0, 1)."""
    return ((values >> np.uint64(12)) + 0.5) / 2.0**52


@lru_cache(maxsize=8)
def _multipliers(n_columns: int) -> Array:
    return mix(np.arange(n_columns, dtype=np.uint64)) | np.uint64(1)


def identities(X: Array, exact: bool = False) -> Array:
    """A uint64 hash of each row's values, rounded to float32 unless `exact`.

    It depends on neither dtype, position nor chunking, and copies of a row share it, so they share a fold.
    """
    out = np.empty(len(X), dtype=np.uint64)
    step = max(1, 2**16 // X.shape[1])  # keeps the temporaries in cache
    with np.errstate(over="ignore"):
        for start in range(0, len(X), step):
            values: Array = X[start : start + step].astype(np.float64 if exact else np.float32, order="C")
            values += 0  # -0.0 becomes 0.0
            words = values.view(np.uint32)
            out[start : start + step] = words.astype(np.uint64) @ _multipliers(words.shape[1])
    return mix(out)
