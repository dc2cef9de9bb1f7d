"""Step 4: the sums X1'X1, X1'Y and X1'H, from which every solve follows."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from rvfldl_dask._linalg.lapack import pack, packed_gram, unpack
from rvfldl_dask._stored import Array, stored


class Features(Protocol):
    """A frozen map from scaled rows to x1.

    With an intercept, `shift` is about the mean of x1. It is subtracted before the products, because a
    float32 Gram matrix of raw node outputs is indefinite at small penalties.
    """

    @property
    def width(self) -> int:
        """The length of x1."""

    @property
    def shift(self) -> Array | None:
        """None if the model has no intercept."""

    def fill(self, rows: Array, labels: Array | None, out: Array) -> None:
        """Write x1 for each row into `out`, of shape (n, width)."""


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


@stored("sums", targets="by_class")
@dataclass(frozen=True)
class Sums:
    """Weighted sums over some rows, in float64. With an intercept, x1 is shifted and ends in a 1.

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
        codes, rows = (
            roots @ codes.astype(np.float64, copy=False),
            roots @ rows.astype(np.float64, copy=False),
        )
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

    def scaled(self, factor: float) -> "Sums":
        """As if every row's weight were multiplied by `factor`."""
        return Sums(
            self.n_rows,
            self.weight * factor,
            self.gram * factor,
            None if self.cross is None else self.cross.scaled(factor),
            None if self.energy is None else self.energy * factor,
            None if self.targets is None else self.targets * factor,
            None if self.target_energy is None else self.target_energy * factor,
        )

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

    def labels_only(self) -> "FoldSums":
        return FoldSums(tuple(group and replace(group, cross=None, energy=None) for group in self.groups))

    def scaled(self, factor: float) -> "FoldSums":
        if factor == 1:
            return self
        return FoldSums(tuple(group and group.scaled(factor) for group in self.groups))

    def with_classes(self, positions: Array, n_classes: int) -> "FoldSums":
        return FoldSums(tuple(group and group.with_classes(positions, n_classes) for group in self.groups))


def _add(parts: Iterable[Sums | None]) -> Sums | None:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else None


class Accumulator:
    """Adds blocks of scaled rows to the sums of their group: products in `dtype`, totals in float64."""

    def __init__(self, features: Features, n_groups: int, cross: bool, dtype: DTypeLike):
        self._features, self._cross = features, cross
        self._groups: list[Sums | None] = [None] * n_groups
        self._width = features.width + (features.shift is not None)
        # Reused for every block: fresh arrays of this size cost as much in page faults as a small product.
        self._square = np.empty((self._width, self._width), dtype, order="F")
        self._packed = np.empty(self._width * (self._width + 1) // 2, dtype)
        self._enhanced = np.empty((0, self._width), dtype)
        self._product: Array | None = None

    def add(self, group: int, rows: Array, labels: Array | None, H: Any, weights: Array) -> None:
        """`H` holds the rows' targets, dense or sparse, or is None."""
        x1, roots = self._enhance(rows, labels), np.sqrt(weights).astype(rows.dtype)
        if (weights != 1).any():
            x1 *= roots[:, None]
            rows = rows * roots[:, None]
        gram, old = packed_gram(x1, self._square, self._packed), self._groups[group]
        cross = energy = targets = target_energy = None
        if self._cross:
            cross = self._add_cross(old.cross if old else None, x1, rows)
            energy = np.einsum("ij,ij->j", rows, rows).astype(np.float64)
        if H is not None:
            targets = ((H.T * roots).astype(x1.dtype) @ x1).T.astype(np.float64)
        if isinstance(H, np.ndarray):
            target_energy = float(weights @ np.square(H).sum(axis=1)) + (
                old.target_energy or 0.0 if old else 0.0
            )
        if old is None:
            gram = gram.astype(np.float64)
            self._groups[group] = Sums(
                len(x1), float(weights.sum()), gram, cross, energy, targets, target_energy
            )
            return
        self._groups[group] = Sums(
            old.n_rows + len(x1),
            old.weight + float(weights.sum()),
            np.add(old.gram, gram, out=old.gram),
            cross,
            None if energy is None else old.energy + energy,
            None if targets is None else old.targets + targets,
            target_energy,
        )

    def result(self) -> FoldSums:
        return FoldSums(tuple(self._groups))

    def _add_cross(self, old: Cross | None, x1: Array, rows: Array) -> Cross:
        if old is not None and old.dense is not None:
            self._product = np.matmul(x1.T, rows, out=self._product)
            np.add(old.dense, self._product, out=old.dense)
            return old
        earlier = () if old is None else old.factors
        cross = Cross(None, (*earlier, (x1, rows))).compact()
        # x1 is a view of the buffer, and a view would keep the whole buffer alive for a few rows.
        return Cross(None, (*earlier, (x1.copy(), rows.copy()))) if cross.factors else cross

    def _enhance(self, rows: Array, labels: Array | None) -> Array:
        if len(self._enhanced) < len(rows):
            self._enhanced = np.empty((len(rows), self._width), rows.dtype)
        x1, shift = self._enhanced[: len(rows)], self._features.shift
        self._features.fill(rows, labels, x1[:, : self._features.width])
        if shift is not None:
            x1[:, -1] = 1
            x1 -= np.append(shift, 0).astype(x1.dtype)
        return x1
