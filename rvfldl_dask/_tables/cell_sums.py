"""The sums over rows of a group of cells: all that their part of the ridge problem needs."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.labels import among_classes
from rvfldl_dask._linalg.triangular import whiten_in_place
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.cells import Cells, rows_by_cell
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.feature_map import TableMap, TableMember
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.points import Objective

_BLOCK_ROWS = 2048


@dataclass(frozen=True)
class CellGroup:
    """Consecutive cells of one run, which one task works on.

    `centres` are their nodes' places among all centres, and `offsets` cut those into cells.
    """

    code: TableCode
    member: TableMember
    link: Link | None
    dtype: str
    cells: range
    centres: Array
    offsets: Array

    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.offsets.tolist())]

    def encode(self, X: Array) -> Array:
        return self.code.encode(X, self.dtype, training=True)


@dataclass(frozen=True)
class RunCells:
    """One run's cells with the map. Its tasks share it, and each picks its own group."""

    feature_map: TableMap
    run: int
    cells: Cells

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.feature_map) + sys.getsizeof(self.cells)

    def group(self, numbers: range) -> CellGroup:
        feature_map, offsets = self.feature_map, self.cells.offsets[numbers.start : numbers.stop + 1]
        centres, member = self.cells.members[offsets[0] : offsets[-1]], feature_map.members[self.run]
        shared = feature_map.code, member, feature_map.link, feature_map.dtype
        return CellGroup(*shared, numbers, centres, offsets - offsets[0])

    def tasks(self) -> list[tuple[range, tuple[str, str]]]:
        """Each group's cells, and its tags on the dashboard."""
        groups = self.cells.groups(self.feature_map.limits.nodes_per_task)
        return [(own, (f"run {self.run + 1}", f"cells {own.start + 1}-{own.stop}")) for own in groups]


@stored("table-cell-sums")
@dataclass(frozen=True)
class CellSums:
    """Weighted sums of products of the shared features F, the targets Y and the whitened local nodes N.

    Attributes
    ----------
    shared, shared_by_target, energy : F'F (its lower triangle by rows), F'Y and Y'Y's diagonal, in float64
    own, cross, by_target : N'N (likewise, cell after cell), N'F and N'Y. They are nearly all of a large
        model's size, so they are kept in the products' dtype.
    """

    n_rows: int
    shared: Array
    shared_by_target: Array
    energy: Array
    own: Array
    cross: Array
    by_target: Array

    def scaled(self, factor: float) -> "CellSums":
        if factor == 1:
            return self
        return CellSums(self.n_rows, *(part * factor for part in list(vars(self).values())[1:]))

    def __add__(self, other: "CellSums") -> "CellSums":
        return CellSums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __sub__(self, other: "CellSums") -> "CellSums":
        return self + replace(other.scaled(-1), n_rows=-other.n_rows)

    def with_classes(self, positions: Array | None, n_classes: int) -> "CellSums":
        """Move each class's column to its position among a larger set of classes."""
        if positions is None or np.array_equal(positions, np.arange(n_classes)):
            return self
        moved = partial(among_classes, places=positions, n_classes=n_classes)
        return replace(
            self,
            shared_by_target=moved(self.shared_by_target),
            energy=moved(self.energy),
            by_target=moved(self.by_target),
        )

    def shared_gram(self) -> Array:
        """The Gram matrix of [F | Y]. Products of different targets are not needed, and are left zero."""
        lower = _unpacked(self.shared, len(self.shared_by_target))
        square = lower + np.tril(lower, -1).T
        return np.block([[square, self.shared_by_target], [self.shared_by_target.T, np.diag(self.energy)]])

    def cell_grams(self, group: CellGroup) -> Iterator[Array]:
        """The lower triangle of each cell's N'N, in float64."""
        sizes = np.diff(group.offsets)
        return map(_unpacked, np.split(self.own, np.cumsum(sizes * (sizes + 1) // 2)), sizes)


def _packed(square: Array) -> Array:
    return square[np.tri(len(square), dtype=bool)]


def _unpacked(packed: Array, size: int) -> Array:
    square = np.zeros((size, size))
    square[np.tri(size, dtype=bool)] = packed
    return square


def sum_cells(group: CellGroup, centres: Array, objective: Objective, rows: Block, cells: Array) -> CellSums:
    """Sum `rows`, which lie in the given `cells` of the group."""
    member, dtype = group.member, group.dtype
    width = len(group.code) + len(member.shared) + 1
    gram = np.zeros((width + objective.task.n_outputs,) * 2)
    cross = np.zeros((len(group.centres), len(gram)), dtype)
    embedded = member.local.embed(group.encode(centres[group.centres]))
    own, by_cell = [], dict(rows_by_cell(cells))
    for cell, nodes in zip(group.cells, group.slices(), strict=True):
        square = np.zeros((nodes.stop - nodes.start,) * 2, dtype)
        if cell in by_cell:
            whitening = member.local.whitening(embedded[nodes]).astype(dtype, copy=False)
            for block in rows[by_cell[cell]].split(_BLOCK_ROWS):
                codes, targets, weights = (
                    group.encode(block.X),
                    objective.targets(block),
                    objective.weights(block),
                )
                if group.link is not None:
                    targets, weights = group.link.linearised(group.link.pilot(codes), targets, weights)
                design = member.shared.design(codes, targets)
                hidden = whiten_in_place(
                    member.local.activate(member.local.embed(codes), embedded[nodes]), whitening
                )
                if (weights != 1).any():
                    roots = np.sqrt(weights).astype(dtype)[:, None]
                    design *= roots
                    hidden *= roots
                gram += design.T @ design
                square += hidden.T @ hidden
                cross[nodes] += hidden.T @ design
        own.append(_packed(square))
    shared = (_packed(gram[:width, :width]), gram[:width, width:].copy(), np.diagonal(gram)[width:].copy())
    return CellSums(len(rows), *shared, np.concatenate(own), cross[:, :width].copy(), cross[:, width:].copy())
