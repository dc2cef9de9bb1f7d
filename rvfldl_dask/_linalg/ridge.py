"""Step 5: the ridge solves for the dictionary (eq. 4.3) and the head (eq. 4.6), by Cholesky."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._errors import InputError
from rvfldl_dask._linalg.lapack import cholesky_in_place, cholesky_solve, packed_diagonal, unpack
from rvfldl_dask._linalg.sums import FoldSums
from rvfldl_dask._stored import Array, stored

_SOLVED_VALUES = 2**24


@stored("layer")
@dataclass(frozen=True)
class Layer:
    """The affine map x1 @ weights + intercept."""

    weights: Array
    intercept: Array

    def __add__(self, other: "Layer") -> "Layer":
        return Layer(self.weights + other.weights, self.intercept + other.intercept)

    def __truediv__(self, count: int) -> "Layer":
        return Layer(self.weights / count, self.intercept / count)

    def __call__(self, x1: Array) -> Array:
        return x1 @ self.weights.astype(x1.dtype, copy=False) + self.intercept.astype(x1.dtype)


def noise_floor(diagonal: Array, dtype: DTypeLike) -> float:
    """The smallest penalty that outweighs the rounding in a Gram matrix with this diagonal.

    Entry (i, j) is off by about eps sqrt(G_ii G_jj), with random signs, which bounds the error's norm.
    """
    size = float(np.sqrt(diagonal.max()) * np.sqrt(diagonal.sum()))
    # float64 has digits to spare, which keep the solution itself accurate.
    return size * (float(np.finfo(np.float32).eps) if np.dtype(dtype) == np.float32 else 1e-13)


def is_safe(penalty: float, diagonal: Array, intercept: bool, dtype: DTypeLike) -> bool:
    """Whether the penalty lies far enough above the noise floor to factor the Gram matrix in `dtype`."""
    return penalty > 4 * noise_floor(diagonal[: -1 if intercept else None], dtype)


def _factorise(gram: Array, penalty: float, intercept: bool, dtype: DTypeLike) -> Array:
    """The Cholesky factor of a packed Gram matrix plus the penalty, which spares the intercept."""
    square = unpack(gram.astype(dtype, copy=False))
    penalised = np.arange(len(square) - intercept)
    square[penalised, penalised] += penalty
    return cholesky_in_place(square)


def quick_factor(gram: Array, penalty: float, intercept: bool, dtype: DTypeLike) -> Array:
    """The factor in `dtype`; in float64 if the penalty is too near the noise floor for that."""
    if is_safe(penalty, packed_diagonal(gram), intercept, dtype):
        with suppress(np.linalg.LinAlgError):
            return _factorise(gram, penalty, intercept, dtype)
    return _factorise(gram, penalty, intercept, np.float64)


def solve_dictionary(folds: FoldSums, fold: int | None, mu1: float, shift: Array | None, dtype: str) -> Layer:
    """Eq. 4.3 on all rows but a fold's: D1 = (X1'X1 + mu1 I)^-1 X1'Y, in `dtype`."""
    sums = folds.without(fold)
    assert sums.cross is not None and sums.energy is not None
    with naming("mu1", mu1):
        factor = quick_factor(sums.gram, mu1, shift is not None, dtype)
    solution = np.empty((len(factor), len(sums.energy)), dtype)
    step = max(1024, _SOLVED_VALUES // len(factor))
    for start in range(0, solution.shape[1], step):
        columns = slice(start, start + step)
        solution[:, columns] = cholesky_solve(factor, sums.cross.multiplied(factor.dtype, columns))
    return as_layer(solution, shift)


def solve_head(folds: FoldSums, fold: int | None, mu2: float, shift: Array | None) -> Layer:
    """Eq. 4.6 on all rows but a fold's: W = (X1'X1 + mu2 I)^-1 X1'H, in float64."""
    sums = FoldSums(tuple(group and replace(group, cross=None) for group in folds.groups)).without(fold)
    assert sums.targets is not None
    with naming("mu2", mu2):
        factor = _factorise(sums.gram, mu2, shift is not None, np.float64)
    return as_layer(cholesky_solve(factor, sums.targets), shift)


@contextmanager
def naming(name: str, penalty: float) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError(f"{name} = {penalty:g} is lost in the rounding of the sums; raise it") from None


def as_layer(solution: Array, shift: Array | None) -> Layer:
    """The layer on x1 itself, from a solution for x1 as it was summed."""
    if shift is None:
        return Layer(solution, np.zeros(solution.shape[1], solution.dtype))
    return Layer(solution[:-1], solution[-1] - shift.astype(solution.dtype) @ solution[:-1])


def stack_layers(layers: list[Layer], n_linear: int) -> Layer:
    """Step 6: the mean of layers over different nodes, as one layer over [x, g_1(x), ..., g_r(x)]."""
    linear = sum(layer.weights[:n_linear] for layer in layers)
    weights = np.concatenate([np.asarray(linear), *(layer.weights[n_linear:] for layer in layers)])
    weights /= len(layers)
    return Layer(weights, np.mean([layer.intercept for layer in layers], axis=0))
