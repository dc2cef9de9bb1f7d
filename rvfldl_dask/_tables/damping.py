"""Raise the penalties of the links and shared nodes that do not carry over to later rows or other groups.

The evidence takes every row for independent. But a week's rows share its weather and a patient's rows their
health, so it trusts a column that only tells weeks or patients apart. Each group of penalties therefore gets
a factor, learned by gradient steps on the error of predicting each period from the earlier ones.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rvfldl_dask._linalg.lapack import cholesky_in_place, cholesky_solve
from rvfldl_dask._stored import Array

_STEPS, _FIRST_STEP = 8, 1.5
_LOG_FACTORS = (-2.0, 12.0)
_PRIOR = 1e-4  # what a squared logarithm of a factor costs, as a share of the error
_SMALL_SLOPE = 3e-4  # under it, steps shorten
_JITTER = 1e-6  # of the largest sum, for sums in float32


def fit_damping(grams: Sequence[Array], groups: Array, penalties: Array) -> Array:
    """A factor for each group, from the Gram matrix of [F | Y] in each period."""
    pairs = list(zip(accumulate(grams[:-1]), grams[1:], strict=True))
    logs, last = np.zeros((2, groups.max() + 1))
    steps = np.full(len(logs), _FIRST_STEP)
    for _ in range(_STEPS):
        damped = np.append(penalties * np.exp(logs)[groups], 0.0)
        errors, slopes = zip(*(forward_error(*pair, damped) for pair in pairs), strict=True)
        slope = np.bincount(groups, np.sum(slopes, axis=0)[:-1]) / max(sum(errors), 1e-30) + 2 * _PRIOR * logs
        steps[slope * last < 0] /= 2
        logs, last = (logs - steps * slope / (np.abs(slope) + _SMALL_SLOPE)).clip(*_LOG_FACTORS), slope
    return np.exp(logs)


def for_more_rows(factors: Array, times: float) -> Array:
    """A factor is a design effect, 1 + correlation * (rows that go together - 1), and grows with them."""
    return np.maximum(factors, 1 + (factors - 1) * max(times, 1))


def forward_error(past: Array, future: Array, penalties: Array) -> tuple[float, Array]:
    """The future's squared error under the past's weights, and its gradient in the penalties' logarithms."""
    width = len(penalties)
    matrix = past[:width, :width].copy()
    matrix[np.diag_indices(width)] += penalties + _JITTER * np.diagonal(matrix).max()
    factor, cross = cholesky_in_place(matrix.T), future[:width, width:]
    weights = cholesky_solve(factor, past[:width, width:])
    excess = future[:width, :width] @ weights - cross
    error = np.vdot(weights, excess - cross) + np.trace(future[width:, width:])
    return float(error), -2 * penalties * (weights * cholesky_solve(factor, excess)).sum(axis=1)
