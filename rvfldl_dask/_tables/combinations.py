"""Give many-valued categories and their combinations a frequency and a joint effect.

Combinations are picked greedily, by what their levels tell of other folds' rows. All of them together would
drown the few that matter.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from rvfldl_dask._stored import Array
from rvfldl_dask._tables.categories import N_FOLDS, Levels, joint_keys, keys_of
from rvfldl_dask._tables.link import Link

_MOST_CHOSEN, _MOST_PARTS, _MOST_COLUMNS = 16, 4, 10
_SEARCHED_ROWS, _MOST_LEVELS = 2**16, 50_000
_LEAST_SCORE, _LEAST_GAIN = 9.0, 5e-4  # a squared z score, and a share of the squared error
_MEAN_PRIOR, _EFFECT_PRIORS = 3.0, (2.0, 6.0, 20.0)  # rows' worth of zero in a level's mean or effect
_SWEEPS = 4

Columns = tuple[int, ...]


@dataclass(frozen=True)
class Fitted:
    """Rows with their folds, weights and one target each, and an additive model's `eta` for them."""

    X: Array
    folds: Array
    weights: Array
    targets: Array
    eta: Array
    link: Link | None

    def errors(self, eta: Array) -> tuple[Array, Array]:
        """The weighted errors at these predictors, and the weights of a Newton step from there."""
        if self.link is None:
            return self.weights * (self.targets - eta), self.weights
        means, slopes = self.link.curve(eta.clip(self.link.low, self.link.high))
        weights = self.weights / self.link.unit_slope
        return weights * (self.targets - self.link.offset[-1] - means), weights * slopes

    def tables(self, level: Array, errors: Array, weights: Array) -> Array:
        """Each level's mean error and log frequency without each fold, and then with all rows."""
        size = level.max() + 1
        places, length = self.folds * size + level, (N_FOLDS + 1) * size
        inside = np.array([np.bincount(places, values, length) for values in (errors, weights, None)])
        inside = inside.reshape(3, N_FOLDS + 1, size)
        errors, weights, counts = inside.sum(axis=1, keepdims=True) - inside
        counts[:-1] = counts[-1] - 1  # a frequency gives no target away, so a row only leaves itself out
        return np.dstack([errors / (weights + _MEAN_PRIOR), np.log1p(counts)]).astype(np.float32)

    def effects(self, levels: list[Array], prior: float, fold: int) -> tuple[list[Array], float]:
        """Backfit all levels' effects to the rows outside a fold. Also gives the fold's squared error."""
        effects, eta = [np.zeros(level.max() + 1) for level in levels], self.eta.copy()
        learned = replace(self, weights=self.weights * (self.folds != fold))
        for _, (level, effect) in product(range(_SWEEPS), zip(levels, effects, strict=True)):
            errors, weights = (np.bincount(level, values) for values in learned.errors(eta))
            step = (errors - prior * effect) / (weights + prior)
            effect += step if self.link is None else step.clip(-1, 1, out=step)
            eta += step[level]
        return effects, float(np.square(self.errors(eta)[0]) @ ((self.folds == fold) / self.weights))


def _levels(X: Array, columns: Columns) -> Array:
    return np.unique(joint_keys(keys_of(X, columns)), return_inverse=True)[1]


def _choose(rows: Fitted, seeds: list[Columns], columns: list[int]) -> list[Columns]:
    """Forward selection. The seeds, and each chosen combination, with one more column are candidates."""
    errors, weights = rows.errors(rows.eta)
    roots = np.sqrt(weights).astype(np.float32)
    basis, left = roots[None] / np.linalg.norm(roots), (errors / roots).astype(np.float32)
    candidates: dict[Columns, Array] = {}
    chosen: list[Columns] = []
    least = _LEAST_GAIN * (left @ left)
    while len(chosen) < _MOST_CHOSEN:
        for joined in {tuple(sorted({*seed, column})) for seed, column in product(seeds, columns)}:
            if len(joined) <= _MOST_PARTS and joined not in candidates and joined not in chosen:
                level = _levels(rows.X, joined)
                features = rows.tables(level, errors, weights)[rows.folds, level].T.copy() * roots
                candidates[joined] = features - features @ basis.T @ basis
        gains = {joined: _gain(candidates[joined], left) for joined in sorted(candidates)}
        if not gains or gains[best := max(gains, key=gains.__getitem__)] <= least:
            break
        added = np.linalg.qr(candidates.pop(best).T)[0].T
        for features in (left, *candidates.values()):
            features -= features @ added.T @ added
        basis, seeds = np.vstack([basis, added]), [best]
        chosen.append(best)
    return chosen


def _gain(features: Array, left: Array) -> float:
    """The squared error that the features remove, less any that chance explains."""
    products = features * left
    squares = np.square(products.sum(axis=1))
    is_shown = squares > _LEAST_SCORE * np.einsum("ij,ij->i", products, products)
    return float(is_shown @ (squares / (np.einsum("ij,ij->i", features, features) + 1e-3)))


def fit_combinations(rows: Fitted, singles: tuple[Levels, ...]) -> tuple[Levels, ...]:
    """The `means` of each hold its levels' effects, and if it was chosen, their frequencies."""
    largest = sorted(singles, key=lambda found: -len(found.common) - len(found.rare))[:_MOST_COLUMNS]
    seeds: list[Columns] = [(found.column,) for found in largest if found.n_means]
    first = {name: values[:_SEARCHED_ROWS] for name, values in vars(rows).items() if np.ndim(values)}
    if not (chosen := _choose(replace(rows, **first), seeds, [found.column for found in largest])):
        return ()
    joint = sorted({*seeds, *chosen}, key=lambda columns: (len(columns), columns))
    levels, found = [_levels(rows.X, columns) for columns in joint], []
    prior = min(_EFFECT_PRIORS, key=lambda prior: rows.effects(levels, prior, N_FOLDS - 1)[1])
    effects = zip(*(rows.effects(levels, prior, fold)[0] for fold in range(N_FOLDS + 1)), strict=True)
    for columns, level, effect in zip(joint, levels, effects, strict=True):
        _, firsts, counts = np.unique(level, return_index=True, return_counts=True)
        kept, means = (
            np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS]),
            np.array(effect, np.float32)[..., None],
        )
        if columns in chosen:
            means = np.dstack([means, rows.tables(level, *rows.errors(rows.eta))[:, :, 1]])
        parts = keys_of(rows.X[firsts[kept]], columns)
        known = np.zeros(0), joint_keys(parts), means[:, kept], counts[kept]
        found.append(Levels(columns[0], *known, columns[1:], parts))
    return tuple(found)
