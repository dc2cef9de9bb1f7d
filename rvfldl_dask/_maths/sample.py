"""A seeded sample of distinct rows that does not depend on their order, and the folds of rows."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._maths.parts import Array, stored
from rvfldl_dask._maths.rows import Block, identities, join, mix


@stored("lottery")
@dataclass(frozen=True)
class Lottery:
    """Gives each row a ticket, from the seed and the row's values. Low tickets are drawn first."""

    seed: int
    exact: bool = False

    def tickets(self, X: Array) -> Array:
        return mix(identities(X, self.exact), self.seed)


@stored("folds")
@dataclass(frozen=True)
class Folds:
    """Assigns rows to groups: one for each fold, and a last one that every fold trains on.

    The last holds the `anchors`, the tickets of the rows that serve as atoms or centres. In a fold, such a
    row would make its own node look harmful, and the penalty would come out too large. A single fold
    holds out a fifth of the other rows, for choosing the penalties only.
    """

    lottery: Lottery
    n_folds: int
    anchors: Array

    def groups(self, tickets: Array) -> Array:
        shares = np.uint64(self.n_folds if self.n_folds > 1 else 5)
        groups = np.minimum((mix(tickets) % shares).astype(np.intp), self.n_folds)
        nearest = np.minimum(np.searchsorted(self.anchors, tickets), len(self.anchors) - 1)
        groups[self.anchors[nearest] == tickets] = self.n_folds
        return groups


@stored("sample")
@dataclass(frozen=True)
class Sample:
    """The `size` rows with the lowest tickets, in that order; a row's copies are merged, weights added.

    `clashes` counts the rows that were merged although they differ beyond float32's precision.
    """

    size: int
    tickets: Array
    rows: Block
    clashes: int = 0

    def __len__(self) -> int:
        return len(self.tickets)

    def __getitem__(self, rows: slice | Array) -> "Sample":
        return replace(self, tickets=self.tickets[rows], rows=self.rows[rows])

    def __add__(self, other: "Sample") -> "Sample":
        return lowest(self.size, [self, other])

    def scaled(self, factor: float) -> "Sample":
        return replace(self, rows=replace(self.rows, weights=self.rows.weights * factor))

    def relabelled(self, positions: Array) -> "Sample":
        assert self.rows.labels is not None
        return replace(self, rows=replace(self.rows, labels=positions[self.rows.labels]))


def lowest(size: int, parts: list[Sample]) -> Sample:
    """Merge samples, or any rows with their tickets, into one of at most `size` rows."""
    tickets, rows = np.concatenate([part.tickets for part in parts]), join(part.rows for part in parts)
    labels = np.zeros(len(rows), np.intp) if rows.labels is None else rows.labels
    order = np.lexsort((labels, tickets))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(tickets[order]) != 0) | (np.diff(labels[order]) != 0)
    firsts, copies = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    clashes = sum(part.clashes for part in parts)
    if rows.X.dtype.itemsize > 2:
        clashes += int((rows.X[order[copies]] != rows.X[order[copies - 1]]).any(axis=1).sum())
    weights = np.add.reduceat(rows.weights[order], firsts)[:size] if len(order) else rows.weights
    kept = order[firsts[:size]]
    return Sample(size, tickets[kept], replace(rows[kept], weights=weights), clashes)
