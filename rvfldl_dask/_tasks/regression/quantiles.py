"""The quantiles of a regressor's errors, as a function of its prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from rvfldl_dask._stored import Array, stored

_LEVELS = expit(np.linspace(-9, 9, 145))
_MOST_BINS, _BIN_ROWS = 16, 50
_JITTER = 0.2  # of the median error
_LEAST_SIZE = 0.05  # of the mean error
_CHANCE = 2.0  # differences between the bins' sizes count only beyond this many times their sampling variance
_PRIOR_ROWS = 20.0  # a bin's own quantile gets half the say where n * level * (1 - level) is this
_REACH = 100.0  # in the target's spreads: so far beyond the bins, the errors go on growing


@stored("error-quantiles")
@dataclass(frozen=True)
class ErrorQuantiles:
    """`offsets`, of shape (knots, levels), holds the quantiles of y less its prediction, at rising `knots`.

    Each row rises with the `levels`. Between the knots they are interpolated, so quantiles never cross.
    """

    knots: Array
    levels: Array
    offsets: Array

    @classmethod
    def fit(
        cls, y: Array, predicted: Array, weights: Array, lowest: float, spread: float
    ) -> "ErrorQuantiles":
        """From held-out rows, in bins of their predictions. `lowest` is the least that y can be.

        A bin has a size, and a shape in units of that. Each is shrunk towards that of all bins.
        """
        errors, weights = y - predicted, weights / weights.sum()
        # Leaving a row out moves its prediction away from its target. Among rows that are otherwise
        # predicted alike, bins would sort by the target, and each would seem to have no error.
        noise = np.random.default_rng(0).standard_normal(len(y))
        places = predicted + _JITTER * np.median(np.abs(errors)) * noise
        n_rows = 1 / (weights @ weights)
        n_bins = min(_MOST_BINS, int(n_rows / _BIN_ROWS + 1e-6))
        # Irrational levels, so that rounding never decides on which side of a cut a row falls.
        cuts = _quantiles(places, weights, np.arange(1, n_bins) / n_bins - np.pi * 1e-7)
        bins = np.unique(np.searchsorted(cuts, places), return_inverse=True)[1]
        shares = np.bincount(bins, weights)
        centres, sizes = np.bincount(bins, weights * places) / shares, _sizes(errors, weights, bins)

        knots = np.concatenate([centres[:1] - _REACH * spread, centres, centres[-1:] + _REACH * spread])
        distances = np.abs(centres[[0, -1]] - shares @ centres).clip(1e-9 * spread)
        ends = sizes[[0, -1]] + (sizes[[0, -1]] - 1).clip(0) * (_REACH * spread / distances)
        sizes = np.concatenate([ends[:1], sizes, ends[1:]])

        scaled = errors / np.interp(places, knots, sizes)
        pooled = _quantiles(scaled, weights, _LEVELS)
        members = np.arange(len(shares))[:, None] == bins
        shapes = np.array([_quantiles(scaled[rows], weights[rows], _LEVELS) for rows in members])
        evidence = np.outer(shares**2 / np.bincount(bins, weights**2), _LEVELS * (1 - _LEVELS))
        shapes = np.sort(pooled + (shapes - pooled) * (evidence / (evidence + _PRIOR_ROWS)))
        nearest = np.arange(-1, len(shares) + 1).clip(0, len(shares) - 1)
        offsets = sizes[:, None] * shapes[nearest]

        # Up to a bin's share of zeros, the quantile is zero itself, whatever the rounding.
        is_zero = (np.bincount(bins, weights * (y <= lowest)) / shares)[nearest, None] > _LEVELS
        to_zero = (lowest - knots - 1e-6 * spread)[:, None]
        return cls(knots, _LEVELS, np.where(is_zero, np.minimum(offsets, to_zero), offsets))

    def at(self, levels: Sequence[float]) -> Array:
        """The offsets for these levels, of shape (knots, levels)."""
        return np.array([np.interp(levels, self.levels, row) for row in self.offsets])

    def __call__(self, predicted: Array, levels: Sequence[float]) -> Array:
        """The quantiles of y, of shape (n, levels)."""
        offsets, places = self.at(levels), np.interp(predicted, self.knots, np.arange(len(self.knots)))
        below = np.searchsorted(self.knots[1:-1], predicted)
        share = (places - below)[:, None]  # a weighted mean keeps their order even after rounding
        return predicted[:, None] + ((1 - share) * offsets[below] + share * offsets[below + 1])


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Of n values, the k-th lies above a new one with the chance k / (n + 1)."""
    order, step = np.argsort(values), 1 / len(values)
    shares = weights[order] / weights.sum()
    return np.interp(levels, (shares.cumsum() - (shares - step) / 2) / (1 + step), values[order])


def _sizes(errors: Array, weights: Array, bins: Array) -> Array:
    """Each bin's mean absolute error over that of all. They are all 1, unless they differ beyond chance."""
    errors, shares = np.abs(errors - weights @ errors), np.bincount(bins, weights)
    errors = errors.clip(max=np.quantile(errors, 0.995))
    errors /= weights @ errors or 1
    sizes = np.bincount(bins, weights * errors) / shares
    between = shares @ np.square(sizes - shares @ sizes)
    chance = _CHANCE * (len(shares) - 1) * (weights @ np.square(errors - sizes[bins])) * (weights @ weights)
    if between <= max(chance, 1e-9):
        return np.ones(len(shares))
    return np.maximum(1 + (1 - chance / between) * (sizes - 1), _LEAST_SIZE)
