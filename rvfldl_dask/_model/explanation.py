"""What a model makes of each source column: its part in a prediction, its importance, and its effect.

The functions take rows as the predictor does. `sources` gives the source column of each of their columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isqrt

import numpy as np

from rvfldl_dask._data.blocks import Block, in_blocks
from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor, Task
from rvfldl_dask._tasks.classification import Classification

MOST_COLUMNS = 4096
TASK_ROWS = 1024  # a row costs dozens of predictions, so tasks take few
_PREDICTIONS, _MOST_PREDICTIONS_PER_ROW = 2**15, 2**12
_TOLERANCE = 0.02  # for the variance of the sampling error, over that of the contributions
_EFFECT_ROWS, _EFFECT_VALUES, _EFFECT_LEVELS = 200, 24, 12


@dataclass(frozen=True)
class Explainer:
    """Interventional Shapley values, sampled by permutations.

    A walk turns a background row into the given one, a column at a time, and credits each column with the
    change in what is `explained`. So the credits add up exactly. Each walk is taken in its order and in the
    reverse, which shares an interaction of two columns evenly. All rows get the same walks.

    Attributes
    ----------
    starts, orders : each walk's background row, and its permutation of the source columns
    offsets : (columns + 1, outputs) array, added to the mean credits. The last is the baseline.
    """

    explained: Callable[[Array], Array]
    sources: Array
    starts: Array
    orders: Array
    offsets: Array

    def __call__(self, X: Array) -> Array:
        """Of shape (n, columns + 1, outputs), with the baseline last."""
        found = np.tile(self.offsets, (len(X), 1, 1))
        if len(X):
            size = max(min(2**13, 2**22 // self.offsets.size) // len(self.starts), 1)
            found[:, :-1] += in_blocks(lambda rows: self.credits(rows[:, None]).mean(axis=1), X, size)
        return found

    def taking(self, walks: Array) -> "Explainer":
        return replace(self, starts=self.starts[walks], orders=self.orders[walks])

    def credits(self, ends: Array) -> Array:
        """From rows of shape (n, 1 or walks, width), of shape (n, walks, columns, outputs)."""
        starts, walks = self.starts, np.arange(len(self.starts))
        first = self.explained(starts)
        last = self.explained(ends.reshape(-1, ends.shape[2])).reshape(*ends.shape[:2], -1)
        credits = np.zeros((len(ends), *self.orders.shape, first.shape[1]))
        for orders in (self.orders, self.orders[:, ::-1]):
            before, ahead = first, (starts != ends) & ~(np.isnan(starts) & np.isnan(ends))
            for columns in orders.T:
                changing = ahead & (self.sources == columns[:, None])
                ahead ^= changing
                has_arrived = ~ahead.any(axis=2)
                now = np.where(has_arrived[..., None], last, before)
                if (is_new := changing.any(axis=2) & ~has_arrived).any():
                    now[is_new] = self.explained(np.where(ahead, starts, ends)[is_new])
                credits[:, walks, columns] += (now - before) / 2
                before = now
        return credits


def _explained(task: Task, predictor: Predictor, X: Array) -> Array:
    """The predicted targets; the log-odds of the second of two classes; or the logits of more."""
    if not isinstance(task, Classification):
        return task.outcomes(predictor.scores(X))
    logits = task.logits(predictor.scores(X))
    return np.diff(logits) if task.n_outputs == 2 else logits


def require_explainable(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"up to {MOST_COLUMNS:,} columns can be explained, and the model has {n_columns:,}")


def fit_explainer(task: Task, predictor: Predictor, background: Block, sources: Array) -> Explainer:
    """With as few walks as the model's interactions allow. An additive model needs one."""
    require_explainable(n_columns := int(sources.max()) + 1)
    rng, edges = np.random.default_rng(0), background.weights.cumsum() / background.weights.sum()

    def drawn(count: int) -> Array:
        return background.X[
            rng.permutation(np.searchsorted(edges, (np.arange(count) + rng.random()) / count))
        ]

    n_trials = int(np.clip(_PREDICTIONS // (2 * n_columns), 64, 1024))
    n_tried, most = isqrt(n_trials), max(_MOST_PREDICTIONS_PER_ROW // (2 * n_columns), 2)
    explained, probes = partial(_explained, task, predictor), drawn(n_tried)[:, None]

    def tried(count: int) -> tuple[Explainer, Array]:
        orders = rng.permuted(np.tile(np.arange(n_columns), (count, 1)), axis=1)
        pool = Explainer(explained, sources, drawn(count), orders, np.zeros(0))
        return pool, pool.credits(probes)

    pool, credits = tried(n_tried)
    n_random = _random_walks_needed(credits)
    if (n_wanted := min(3 * n_random, 2 * most)) > n_tried:
        pool, credits = tried(n_wanted)
    # Chosen walks do about as well as twice as many random ones. A few are spared the risk.
    walks = pool.taking(_herded(credits, min(n_random, 4 + n_random // 2, most)))
    # Over the background, a column's Shapley values have a mean of zero. Most of the error of a few walks is
    # a constant for each column, and so shows as the mean of their credits.
    n_walks = len(walks.starts)
    ends = drawn(ceil(n_trials / n_walks) * n_walks).reshape(-1, n_walks, len(sources))
    means = walks.credits(ends).mean(axis=(0, 1))
    baseline = explained(walks.starts).mean(axis=0) + means.sum(axis=0)
    return replace(walks, offsets=np.vstack([-means, baseline]))


def _errors(credits: Array) -> Array:
    """Each walk's, against the mean of all walks and but for a constant in each column."""
    centred = credits - credits.mean(axis=0)
    return (centred - centred.mean(axis=1, keepdims=True)).swapaxes(0, 1).reshape(credits.shape[1], -1)


def _random_walks_needed(credits: Array) -> int:
    """For `_TOLERANCE`. If the trial shows no contributions, as many as it had."""
    n_walks = credits.shape[1]
    noise = np.square(_errors(credits)).mean() * n_walks / (n_walks - 1)
    signal = credits.mean(axis=1).var(axis=0).mean() - noise / n_walks
    return max(ceil(noise / signal / _TOLERANCE), 1) if signal > 0 else n_walks


def _herded(credits: Array, count: int) -> Array:
    """The walks whose errors cancel best, chosen greedily."""
    errors, chosen = _errors(credits), list[int]()
    products = errors @ errors.T
    for _ in range(count):
        growth = products.diagonal() + 2 * products[chosen].sum(axis=0)
        growth[chosen] = np.inf
        chosen.append(int(growth.argmin()))
    return np.array(chosen)


def importances(outputs: Callable[[Array], Array], rows: Array, sources: Array) -> Array:
    """How far the outputs move when a column's values are shuffled: mean squares, scaled to add up to 1."""
    n_columns = int(sources.max()) + 1
    rows = rows[: int(np.clip(_PREDICTIONS // n_columns, 32, 1000))]
    # A node at the row itself would answer to any column at all, so both sides get other rows' values.
    sides = np.array([np.roll(rows, shift, axis=0) for shift in (1, 2 if len(rows) > 2 else 0)])
    moved = np.zeros(n_columns)
    for columns in np.array_split(np.arange(n_columns), -(-n_columns * len(rows) // 4096)):
        changed = np.where((sources == columns[:, None])[:, None], sides[:, None], rows)
        first, second = outputs(changed.reshape(-1, len(sources))).reshape(2, len(columns), -1)
        moved[columns] = np.square(first - second, dtype=np.float64).mean(axis=1)
    return moved / moved.sum() if moved.sum() > 1e-20 else np.full(n_columns, 1 / n_columns)


def partial_dependence(
    predict: Callable[[Array], Array], rows: Array, is_varied: Array, is_category: bool
) -> tuple[Array, Array]:
    """Values of a column, and the mean predictions, of shape (values, outputs), of rows that are given them.

    `is_varied` marks the column and those derived from it. A category's values are the keys of its commonest
    levels, with NaN for a missing one.
    """
    seen = rows[:, is_varied.argmax()].astype(np.float64)
    values, holders, counts = np.unique(seen, return_index=True, return_counts=True)
    if is_category:
        chosen = np.argsort(-counts, kind="stable")[: min(_EFFECT_LEVELS, (counts > 1).sum())]
    elif len(chosen := np.flatnonzero(~np.isnan(values))) > _EFFECT_VALUES:
        quantiles = np.nanquantile(seen, np.linspace(0.01, 0.99, _EFFECT_VALUES), method="nearest")
        chosen = np.flatnonzero(np.isin(values, quantiles))
    given = (np.where(is_varied, row, rows[:_EFFECT_ROWS]) for row in rows[holders[chosen]])
    return values[chosen], np.array([predict(some).mean(axis=0, dtype=np.float64) for some in given])
