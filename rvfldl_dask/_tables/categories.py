"""Code a category as indicators for its commonest levels, and as target means for the others."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._data.hashing import mix, row_hashes
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.points import Points

MISSING_KEY = -1.0  # keys are not negative
N_FOLDS = 5
_PRIOR_WEIGHT = 10.0  # rows' worth of the overall mean in each level's mean
_MOST_MEANS = 3
_MULTIPLIERS = mix(np.arange(1, 9, dtype=np.uint64)) | np.uint64(1)
_FEWEST_ROWS_FOR_MEANS = 100


@stored("table-levels")
@dataclass(frozen=True)
class Levels:
    """One category column, or its combination with `others`. A level that is not known is coded as zeros.

    Attributes
    ----------
    common, rare : sorted keys of the levels with an indicator, and of those with target means
    means : (folds + 1, len(rare), n_means) array. Table f leaves out the sample's rows of fold f, and the
        last leaves out none. A training row reads its own fold's table, so it never sees its own target.
    n_rows : the sample's distinct rows of each common level, and then of each rare one
    parts : (len(rare), columns) array, the keys that each of a combination's levels joins
    """

    column: int
    common: Array
    rare: Array
    means: Array
    n_rows: Array | None = None
    others: tuple[int, ...] = ()
    parts: Array | None = None

    @property
    def n_means(self) -> int:
        return self.means.shape[2]

    def indicators(self, X: Array) -> Array:
        return self._keys(X)[:, None] == self.common

    def target_means(self, X: Array, folds: Array | None) -> Array:
        """Without `folds`, the means over the whole sample."""
        keys = self._keys(X)
        at = np.searchsorted(self.rare, keys).clip(max=len(self.rare) - 1)
        return self.means[-1 if folds is None else folds, at] * (self.rare[at] == keys)[:, None]

    def _keys(self, X: Array) -> Array:
        if self.others:
            return joint_keys(keys_of(X, (self.column, *self.others)))
        return np.fmax(X[:, self.column], MISSING_KEY)


def keys_of(X: Array, columns: tuple[int, ...]) -> Array:
    return np.fmax(X[:, columns], MISSING_KEY, dtype=np.float64)


def joint_keys(parts: Array) -> Array:
    """One key for each row of keys."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    return (parts.astype(np.int64).view(np.uint64) @ _MULTIPLIERS[: parts.shape[1]] >> 12).astype(np.float64)


def mean_folds(X: Array) -> Array:
    return (row_hashes(X, exact=True) % np.uint64(N_FOLDS)).astype(np.intp)


def fit_levels(points: Points, columns: list[int], budget: int, most_per_column: int) -> tuple[Levels, ...]:
    """Share about `budget` indicators among the category columns."""
    found = [
        np.unique(
            np.nan_to_num(points.X[:, column], nan=MISSING_KEY), return_inverse=True, return_counts=True
        )
        for column in columns
    ]
    # An indicator for a handful of rows would tell little, and an ID column would get dozens of them.
    fewest = np.clip(len(points) // 200, 1, 5)
    n_levels = np.array(
        [(counts >= (fewest if len(keys) <= most_per_column else 5)).sum() for keys, _, counts in found]
    )
    cap = next((n for n in range(most_per_column, 2, -1) if n_levels.clip(max=n).sum() <= budget), 2)
    levels = []
    for column, (keys, level, counts), n_common in zip(columns, found, n_levels.clip(max=cap), strict=True):
        is_common = np.zeros(len(keys), bool)
        is_common[np.argsort(-counts, kind="stable")[:n_common]] = True
        is_rare = ~is_common & (counts > 1)
        if counts[is_rare].sum() < _FEWEST_ROWS_FOR_MEANS:
            is_rare[:], means = False, np.zeros((N_FOLDS + 1, 0, 0))
        else:
            rows = points[is_rare[level]]
            means = _means(rows, (np.cumsum(is_rare) - 1)[level[is_rare[level]]], points)
        n_rows = np.concatenate([counts[is_common], counts[is_rare]])
        levels.append(Levels(column, keys[is_common], keys[is_rare], means, n_rows))
    return tuple(levels)


def _means(rows: Points, level: Array, everything: Points) -> Array:
    """Smoothed means of the centred targets, along the few directions in which the levels differ most."""
    centred = rows.targets - np.average(everything.targets, axis=0, weights=everything.weights)
    shape, at = (N_FOLDS + 1, level.max() + 1), (mean_folds(rows.X), level)
    weights, sums = np.zeros(shape), np.zeros((*shape, centred.shape[1]))
    np.add.at(weights, at, rows.weights)
    np.add.at(sums, at, centred * rows.weights[:, None])
    means = (sums.sum(axis=0) - sums) / (weights.sum(axis=0) - weights + _PRIOR_WEIGHT)[..., None]
    variances, directions = np.linalg.eigh(means[-1].T @ means[-1])
    leading = directions[:, variances > 0.01 * variances[-1]][:, ::-1][:, :_MOST_MEANS]
    return (means @ with_fixed_signs(leading)).astype(np.float32)


def with_fixed_signs(directions: Array) -> Array:
    """An eigenvector, or columns of them, whose signs no longer depend on the solver."""
    return directions * np.sign(np.arange(1, len(directions) + 1) ** 0.5 @ directions)
