"""A Gram matrix in tiles, for one that no worker can hold, and the steps of its Cholesky solve.

A tile is a range of columns from the diagonal down. All tiles have about the same size, and follow from the
width alone, so sums that were saved by one cluster serve any other.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._linalg.lapack import call, packed_size
from rvfldl_dask._linalg.sums import Cross, FoldSums, Sums
from rvfldl_dask._stored import Array

TILE_ENTRIES = 2**23
_FEWEST_TILES = 12  # a multiple of this deals out evenly to 2, 3, 4 or 6 workers


def cut_columns(width: int) -> list[range]:
    count = -(-packed_size(width, width) // (TILE_ENTRIES * _FEWEST_TILES)) * _FEWEST_TILES
    edges = np.unique(np.rint(width * (1 - np.sqrt(np.linspace(1, 0, count + 1)))).astype(int))
    return [range(*ends) for ends in pairwise(edges.tolist())]


def _entries(tile: range, width: int) -> slice:
    return slice(packed_size(width, tile.start), packed_size(width, tile.stop))


def take_tile(sums: FoldSums, tile: range, width: int) -> FoldSums:
    """A tile's part of whole sums, as views where it can be."""
    rows = slice(tile.start, tile.stop)

    def part(own: Sums) -> Sums:
        cross = own.cross and Cross(
            None if own.cross.dense is None else own.cross.dense[rows],
            tuple((left[:, rows], right) for left, right in own.cross.factors),
        )
        targets = None if own.targets is None else own.targets[rows]
        return replace(own, gram=own.gram[_entries(tile, width)], cross=cross, targets=targets)

    return FoldSums(tuple(own and part(own) for own in sums.groups))


def join_tiles(tiles: Iterable[tuple[range, FoldSums]], width: int) -> FoldSums:
    """Undo `take_tile`. The tiles may come in any order, and none is held after its turn."""

    def empty(own: Sums) -> Sums:
        cross = None if own.energy is None else Cross(np.empty((width, len(own.energy))))
        targets = None if own.targets is None else np.empty((width, own.targets.shape[1]))
        energy = None if own.energy is None else own.energy.copy()  # a view would keep its whole message
        return replace(
            own, gram=np.empty(packed_size(width, width)), cross=cross, energy=energy, targets=targets
        )

    whole = None
    for tile, sums in tiles:
        whole = whole or FoldSums(tuple(own and empty(own) for own in sums.groups))
        for into, own in zip(take_tile(whole, tile, width).groups, sums.groups, strict=True):
            if into and own:
                into.gram[:] = own.gram
                if into.cross and own.cross and into.cross.dense is not None:
                    into.cross.dense[:] = own.cross.multiplied(np.float64)
                if into.targets is not None:
                    into.targets[:] = own.targets
    assert whole is not None
    return whole


def tile_diagonal(gram: Array, tile: range, width: int) -> Array:
    return gram[packed_size(width - tile.start, np.arange(len(tile)))]


def _unpacked(gram: Array, height: int, n_columns: int, dtype: DTypeLike, extra_rows: int = 0) -> Array:
    panel = np.zeros((height + extra_rows, n_columns), dtype, order="F")
    for column, part in enumerate(np.split(gram, packed_size(height, np.arange(1, n_columns)))):
        panel[column:height, column] = part
    return panel


def tile_excess(gram: Array, targets: Array, tile: range, solution: Array) -> Array:
    """The tile's share of B'GB - 2 B'T, for each column of the solution B."""
    panel, own = _unpacked(gram, len(solution) - tile.start, len(tile), np.float64), solution[tile]
    product = panel.T @ solution[tile.start :] - np.diagonal(panel)[:, None] * own / 2
    return 2 * (own * (product - targets)).sum(axis=0)


@dataclass(frozen=True)
class Panel:
    """A tile of the system A x = b on its way to A's Cholesky factor L.

    `values` has b' below A, so that the factorisation leaves (L^-1 b)' there.
    """

    tile: range
    values: Array

    @classmethod
    def of(cls, gram: Array, targets: Array, tile: range, penalties: Array, dtype: DTypeLike) -> "Panel":
        """`penalties` is added to the whole matrix's diagonal."""
        height = len(penalties) - tile.start
        values = _unpacked(gram, height, len(tile), dtype, targets.shape[1])
        values[np.diag_indices(len(tile))] += penalties[tile]
        values[height:] = targets.T
        return cls(tile, values).factored_after(0)

    def factored_after(self, column: int) -> "Panel":
        """Factor it in place, if all columns before its own have been eliminated."""
        if self.tile.start == column:
            (height, size), flat = self.values.shape, self.values.reshape(-1, order="F")
            if call("potrf", flat.dtype, b"L", size, flat, height, 0):
                raise np.linalg.LinAlgError("the matrix is not positive definite")
            below = (height - size, size, 1.0, flat, height, flat[size:], height)
            call("trsm", flat.dtype, b"R", b"L", b"T", b"N", *below)
        return self

    def eliminated(self, pivot: "Panel") -> "Panel":
        """After the elimination of a factored panel's columns."""
        if self.tile.start <= pivot.tile.start:
            return self
        values, (stride, depth) = self.values.copy(order="F"), pivot.values.shape
        (height, size), out = values.shape, values.reshape(-1, order="F")
        rows = pivot.values.reshape(-1, order="F")[self.tile.start - pivot.tile.start :]
        call("syrk", out.dtype, b"L", b"N", size, depth, -1.0, rows, stride, 1.0, out, height)
        below = (height - size, size, depth, -1.0, rows[size:], stride, rows, stride, 1.0, out[size:], height)
        call("gemm", out.dtype, b"N", b"T", *below)
        return Panel(self.tile, values).factored_after(pivot.tile.stop)

    def substituted(self, later: Array | None) -> Array:
        """The solution from this factored panel's first row on, given its `later` rows."""
        size, n_later = len(self.tile), 0 if later is None else len(later)
        own = self.values[size + n_later :].T.copy()
        if later is not None:
            own -= self.values[size : size + n_later].T @ later
        # In Fortran's eyes `own` is x', so the triangular solve comes from the right.
        shape = (
            own.shape[1],
            size,
            1.0,
            np.asfortranarray(self.values),
            len(self.values),
            own.T,
            own.shape[1],
        )
        call("trsm", own.dtype, b"R", b"L", b"N", b"N", *shape)
        return own if later is None else np.concatenate([own, later])
