"""Step 4: the sums X1'X1, X1'Y and X1'H, from which every solve follows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rvfldl_dask._linalg.lapack import pack, packed_gram, packed_size, unpack
from rvfldl_dask._stored import Array, stored


@stored("cross")
@dataclass(frozen=True)
class Cross:
    """X1'Y, as `dense` plus left' @ right for each pair of `factors`.

    With few, wide rows (d may be 32256) the rows themselves are far smaller than their product.
    """

    dense: Array | None
    factors: tuple[tuple[Array, Array], ...] = ()

    def __add__(self, other: "Cross") -> "Cross":
        dense = [part.dense for part in (self, other) if part.dense is not None]
        total = sum(dense[1:], dense[0]) if dense else None
        return Cross(total, self.factors + other.factors).compact()

    def compact(self) -> "Cross":
        """Multiply the factors out, unless they are the smaller form."""
        if not self.factors:
            return self
        (left, right), size = self.factors[0], sum(a.nbytes + b.nbytes for a, b in self.factors)
        if self.dense is None and size < 8 * left.shape[1] * right.shape[1]:
            return self
        return Cross(self.multiplied(np.float64))

    def scaled(self, factor: float) -> "Cross":
        factors = tuple((left * factor, right) for left, right in self.factors)
        return Cross(None if self.dense is None else self.dense * factor, factors)

    def multiplied(self, dtype: DTypeLike, columns: Array | slice = slice(None)) -> Array:
        """Some columns of the matrix, as a new array."""
        total = None if self.dense is None else self.dense[:, columns].astype(dtype)
        for left, right in self.factors:
            product = left.T @ right[:, columns]
            total = product.astype(dtype, copy=False) if total is None else np.add(total, product, out=total)
        assert total is not None
        return total


@stored("sums")
@dataclass(frozen=True)
class Sums:
    """Weighted sums over some rows, in float64. With an intercept, x1 is shifted and ends in a 1.

    The sums of a tile have its slice of `gram`, and its rows of `cross` and `targets`.

    Attributes
    ----------
    weight : the rows' total weight
    gram : X1'X1, packed
    cross : X1'Y, or None if no dictionary is wanted
    energy : (d,) array, the diagonal of Y'Y, or None likewise
    targets : X1'H of shape (width, outputs), or None without labels
    target_energy : |H|^2, or None where that is `weight`, as for one-hot labels
    """

    n_rows: int
    weight: float
    gram: Array
    cross: Cross | None
    energy: Array | None
    targets: Array | None
    target_energy: float | None = None

    @classmethod
    def of(cls, codes: Any, rows: Array, weights: Array) -> "Sums":
        """The sums of dense or sparse codes of `rows`, with H a column of ones for their `mean`."""
        roots = sparse.diags_array(np.sqrt(weights))
        codes = roots @ codes.astype(np.float64, copy=False)
        rows = roots @ rows.astype(np.float64, copy=False)
        gram = codes.T @ codes
        packed = pack(gram.toarray() if sparse.issparse(gram) else gram)
        energy, total = np.einsum("ij,ij->j", rows, rows), codes.T @ np.sqrt(weights)[:, None]
        return cls(len(rows), float(weights.sum()), packed, Cross(codes.T @ rows), energy, total)

    @cached_property
    def square(self) -> Array:
        """X1'X1, with both triangles."""
        lower = unpack(self.gram)
        return lower.T + np.tril(lower, -1)

    @cached_property
    def products(self) -> Array:
        """X1'Y."""
        assert self.cross is not None
        return self.cross.multiplied(np.float64)

    @property
    def mean(self) -> Array:
        """The mean of the codes that `of` was given."""
        assert self.targets is not None
        return self.targets[:, 0] / self.weight

    @property
    def total_energy(self) -> float:
        """|Y|^2."""
        return 0.0 if self.energy is None else float(self.energy.sum())

    def squared_error(self, atoms: Array) -> float:
        """|Y - X1 atoms|^2."""
        return self.total_energy + float(np.vdot(self.square @ atoms - 2 * self.products, atoms))

    def __add__(self, other: "Sums") -> "Sums":
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Sums(*(None if mine is None else mine + theirs for mine, theirs in pairs))  # type: ignore[arg-type]

    def with_classes(self, positions: Array, n_classes: int) -> "Sums":
        """Move each class's column to its position among a larger set of classes."""
        assert self.targets is not None
        targets = np.zeros((len(self.targets), n_classes))
        targets[:, positions] = self.targets
        return replace(self, targets=targets)


@stored("fold-sums")
@dataclass(frozen=True)
class FoldSums:
    """The sums of each fold, then of the rows that every fold trains on. None stands for no rows."""

    groups: tuple[Sums | None, ...]

    def __add__(self, other: "FoldSums") -> "FoldSums":
        return FoldSums(tuple(_add(pair) for pair in zip(self.groups, other.groups, strict=True)))

    def without(self, fold: int | None) -> Sums:
        """A fold's training sums; with None, those of all rows."""
        total = _add(group for number, group in enumerate(self.groups) if number != fold)
        assert total is not None
        return total

    def scaled(self, factor: float) -> "FoldSums":
        """As if every row's weight were multiplied by `factor`."""
        if factor == 1:
            return self
        return FoldSums(tuple(group and add_in_place(None, group, factor) for group in self.groups))

    def with_classes(self, positions: Array, n_classes: int) -> "FoldSums":
        return FoldSums(tuple(group and group.with_classes(positions, n_classes) for group in self.groups))


def _add(parts: Iterable[Sums | None]) -> Sums | None:
    present = [part for part in parts if part is not None]
    if len(present) < 2:
        return present[0] if present else None
    return reduce(add_in_place, present[2:], present[0] + present[1])


class BlockSummer:
    """Takes the sums of one block of rows after another, in `dtype`, for the given `tiles` of x1's columns.

    Each result lies in buffers that the next overwrites: fresh arrays of this size would cost as much in page
    faults as a small product. Summers of one thread may share their `scratch`.
    """

    def __init__(self, tiles: Sequence[range], dtype: DTypeLike, scratch: dict[str, Array]) -> None:
        self._tiles, self._dtype, self._scratch = tiles, dtype, scratch
        self._results: dict[str, Array] = {}

    def room(self, n_rows: int, width: int) -> Array:
        """For a block's x1."""
        return self._buffer(self._scratch, "x1", n_rows, width)

    def sums(
        self, x1: Array, rows: Array | None, H: Any, weights: Array, as_factors: bool = False
    ) -> list[Sums]:
        """Overwrites `x1`. `rows` is Y, if X1'Y is wanted; `H` is dense, sparse or None."""
        roots, width = np.sqrt(weights).astype(x1.dtype), x1.shape[1]
        if (weights != 1).any():
            x1 *= roots[:, None]
            rows = None if rows is None else rows * roots[:, None]
        energy = None if rows is None else np.einsum("ij,ij->j", rows, rows)
        targets = None if H is None else ((H.T * roots).astype(x1.dtype) @ x1).T
        target_energy = float(weights @ np.square(H).sum(axis=1)) if isinstance(H, np.ndarray) else None
        found = []
        for tile in self._tiles:
            own, height, cross = slice(tile.start, tile.stop), width - tile.start, None
            packed = self._buffer(self._results, f"gram {tile}", packed_size(height, len(tile)))
            gram = packed_gram(x1, self._buffer(self._scratch, "panel", height * len(tile)), packed, tile)
            if rows is not None and as_factors:
                cross = Cross(None, ((x1[:, own].copy(), rows),))
            elif rows is not None:
                product = self._buffer(self._results, f"cross {tile}", len(tile), rows.shape[1])
                cross = Cross(np.matmul(x1[:, own].T, rows, out=product))
            by_target = None if targets is None else targets[own]
            found.append(Sums(len(x1), float(weights.sum()), gram, cross, energy, by_target, target_energy))
        return found

    def _buffer(self, buffers: dict[str, Array], name: str, *shape: int) -> Array:
        size = math.prod(shape)
        if len(buffers.get(name, ())) < size:
            buffers[name] = np.empty(size, self._dtype)
        return buffers[name][:size].reshape(shape)


def add_in_place(total: Sums | None, part: Sums, factor: float = 1.0) -> Sums:
    """Add `factor` times a part to a total in float64. The part's buffers are not kept."""

    def added(mine: Any, theirs: Any) -> Any:
        if theirs is None:
            return mine
        if mine is None or factor != 1:
            theirs = np.multiply(theirs, factor, dtype=np.float64)
        return theirs if mine is None else np.add(mine, theirs, out=mine)

    old, cross = total or Sums(0, 0.0, None, None, None, None), part.cross  # type: ignore[arg-type]
    if cross is not None and cross.dense is not None:
        cross = Cross(
            added(old.cross and old.cross.dense, cross.dense), old.cross.factors if old.cross else ()
        )
    elif cross is not None:
        cross = cross if factor == 1 else cross.scaled(factor)
        cross = cross if old.cross is None else old.cross + cross
    return Sums(
        old.n_rows + part.n_rows,
        old.weight + factor * part.weight,
        added(old.gram, part.gram),
        cross and cross.compact(),
        added(old.energy, part.energy),
        added(old.targets, part.targets),
        None if part.target_energy is None else (old.target_energy or 0.0) + factor * part.target_energy,
    )
