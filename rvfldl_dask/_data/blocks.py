"""Blocks of rows, and the partitions that deliver them to tasks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array, stored

BLOCK_ROWS = 4096
UNLABELLED = -1  # in place of a class's index

CategoryNames = Callable[[Iterable[float]], dict[float, str]]  # as `Source.category_names`


@stored("block")
@dataclass(frozen=True)
class Block:
    """Rows that are in memory together.

    Attributes
    ----------
    X : (n, d) array, in the source's dtype
    labels : (n,) array of indices into the source's classes, (n, targets) array of float64, or None
    weights : (n,) float64 array
    numbers : (n,) array, each row's place in its source, or None
    groups : (n,) uint64 array, a hash of each row's group, or None
    """

    X: Array
    labels: Array | None
    weights: Array
    numbers: Array | None = None
    groups: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Between Dask workers, arrays arrive as views at any offset of one buffer. numpy copies a misaligned
        # one for each product, which triples the time of every later pass. Copying all frees the buffer.
        if not all(part.flags.aligned for part in state.values() if part is not None):
            state = {name: None if part is None else part.copy("K") for name, part in state.items()}
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: slice | Array) -> "Block":
        optional = (None if part is None else part[rows] for part in (self.labels, self.numbers, self.groups))
        labels, numbers, groups = optional
        return Block(self.X[rows], labels, self.weights[rows], numbers, groups)

    @property
    def class_indices(self) -> Array:
        """The labels; without classes, all rows count as one."""
        return (
            self.labels if self.labels is not None and self.labels.ndim == 1 else np.zeros(len(self), np.intp)
        )

    def weighted(self, factors: Array | float) -> "Block":
        return replace(self, weights=self.weights * factors)

    def weighing(self) -> "Block":
        """The rows of positive weight."""
        return self if self.weights.all() else self[self.weights > 0]

    def relabelled(self, positions: Array) -> "Block":
        """`UNLABELLED` stays as it is."""
        return replace(
            self,
            labels=np.concatenate([positions, np.full((1, *positions.shape[1:]), UNLABELLED)])[self.labels],
        )

    def labelled(self) -> "Block":
        return self[self.class_indices != UNLABELLED]

    def split(self, size: int) -> Iterator["Block"]:
        """Cut into consecutive blocks of at most `size` rows."""
        return (self[start : start + size] for start in range(0, len(self), size))


@dataclass(frozen=True)
class Partition:
    """A run of consecutive rows that one task reads for itself.

    `read` gives the blocks, each of `steps` turns a block into another, and `factor` multiplies the weights.
    """

    read: Callable[[], Iterable[Block]]
    steps: tuple[Callable[[Block], Block], ...] = ()
    factor: float = 1.0

    def blocks(self) -> Iterator[Block]:
        """The rows in order, in blocks of bounded size, none of them empty."""
        for block in self.read():
            for step in self.steps:
                block = step(block)
            if len(block):
                yield block if self.factor == 1 else block.weighted(self.factor)


def join(blocks: Iterable[Block]) -> Block:
    """Stack one or more blocks."""
    parts = list(blocks)
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Block(*map(_joined, columns))


def _joined(parts: tuple[Any, ...]) -> Any:
    return None if any(part is None for part in parts) else np.concatenate(parts)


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


def refuse_infinity(X: Array, first_row: int = 0) -> None:
    """NaN is a gap, but infinity is a mistake. The error names its place."""
    if X.dtype.kind == "f" and X.size and np.isinf([np.fmin.reduce(X, None), np.fmax.reduce(X, None)]).any():
        row, column = np.argwhere(np.isinf(X))[0]
        raise InputError(f"X contains infinity in row {first_row + row}, column {column} (counted from 0)")


def block_rows(n_columns: int) -> int:
    """How many rows of this width to handle at once: `BLOCK_ROWS`, fewer where rows are very wide."""
    return int(np.clip(2**24 // max(n_columns, 1), 16, BLOCK_ROWS))


def in_blocks(function: Callable[[Array], Array], rows: Array, size: int = 1024) -> Array:
    """Call `function` on so many rows at a time, which keeps its temporaries in cache and the heap small."""
    size = min(size, block_rows(rows.shape[1]))
    first = function(rows[:size])
    if len(rows) <= size:
        return first
    out = np.empty((len(rows), *first.shape[1:]), first.dtype)
    for start in range(0, len(rows), size):
        out[start : start + size] = function(rows[start : start + size]) if start else first
    return out
