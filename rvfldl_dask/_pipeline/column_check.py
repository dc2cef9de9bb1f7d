"""Find a changed unit or two swapped columns, by holding a batch against earlier runs of rows.

The runs show how far each column moves with the seasons and the clock, so such moves are no evidence.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._schema import Schema

_FEWEST_VALUES, _FEWEST_ROWS, _MOST_COLUMNS, _MOST_CLASSES = 10, 30, 128, 8
# A unit has changed if the values are this many times the size of the median run's, and of every run's.
_BEYOND_MEDIAN, _BEYOND_ALL = 25.0, 3.0
_LARGEST_COUNTER = 366
_USUAL_Z, _MOST_Z = 2.5, 6.5  # a statistic is evidence from the first z-score on, and counts up to the second
_ENOUGH_EXPLAINED = 12.0  # as much as three statistics can give
_TARGET_WEIGHT = 3.0  # so that the target alone can tell apart two columns that look alike
_VALUES_WEIGHT = 3.0  # which values a column takes moves less with the seasons than how often it takes them
_COMMON_VALUES = 100
_CHANCE_ROWS = 3  # even what earlier rows never showed may happen in a row or two
_FLOOR = 0.03  # the least standard deviation of a statistic


def column_fault(batch: Block, runs: Sequence[Block], schema: Schema) -> str | None:
    """What is wrong with the batch's columns, if anything. Numeric targets count among them."""
    targets = [f"the target {name!r}" for name in schema.target_names or ()]
    if schema.image_shape is not None or schema.n_features > 8 * _MOST_COLUMNS:  # pixels share one unit
        return _rescaled("the features", *(rows.X[:100].ravel() for rows in (batch, *runs)))
    names = [*map(schema.column, range(schema.n_features)), *targets]
    kinds = np.array([*schema.kinds, *["number"] * len(targets)])
    batch, *runs = (
        replace(rows, X=np.column_stack([rows.X, np.asarray(rows.labels)]) if targets else rows.X)
        for rows in (batch, *runs)
    )
    faults = [
        _rescaled(names[at], *(rows.X[:, at] for rows in (batch, *runs)))
        for at in np.flatnonzero(kinds == "number")
    ]
    if pair := _swapped(batch, runs, np.flatnonzero(kinds != "time"), len(targets)):
        faults.insert(0, f"{names[pair[0]]} and {names[pair[1]]} seem swapped")
    return "; ".join([fault for fault in faults if fault][:3]) or None


def _rescaled(name: str, batch: Array, *earlier: Array) -> str | None:
    values, *runs = (run[np.abs(run) > 0].astype(np.float64) for run in (batch, *earlier))
    usual = [run for run in runs if len(run) >= 3]
    if min(len(values), sum(map(len, usual))) < _FEWEST_VALUES:
        return None
    if _is_counter(values) and not (np.concatenate(usual) % 1).any():
        return None
    size, *sizes = (np.quantile(np.abs(run), 0.8) for run in (values, *usual))
    typical = np.median(sizes)
    lowest = min(typical / _BEYOND_MEDIAN, min(sizes) / _BEYOND_ALL)
    if lowest <= size <= max(_BEYOND_MEDIAN * typical, _BEYOND_ALL * max(sizes)):
        return None
    spread, *spreads = (np.ptp(np.quantile(run, [0.1, 0.9])) for run in (values, *usual))
    if spread / 10 < np.median(spreads) < spread * 10:  # they have only moved to a new level
        return None
    return f"the unit of {name} seems to have changed: its values are near {size:.3g}, not {typical:.3g}"


def _is_counter(values: Array) -> bool:
    """Such as the day of the year, which starts again at 1."""
    return bool(np.abs(values).max() <= _LARGEST_COUNTER and not (values % 1).any() and (values % 10).any())


def _common_values(known: Array) -> tuple[Array, Array]:
    """The values that some column often takes, and for each a row that marks those columns."""
    common = []
    for values, counts in (np.unique(column, return_counts=True) for column in known.T):
        order = np.argsort(-counts, kind="stable")[:_COMMON_VALUES]
        common.append(values[order[counts[order] >= 3]])
    values = np.unique(np.concatenate(common))
    return values, np.column_stack([np.isin(values, taken) for taken in common])


def _statistics(rows: Block, columns: Array, grid: Array, values: Array, takers: Array) -> Array:
    """A row for each column, all between -1 and 1, which no wild value moves.

    It holds how often the column exceeds each other one, its rank correlations with them and with the
    classes, its distribution function on the grid, and how often it takes each column's common values.
    """
    X = np.nan_to_num(rows.X[:, columns].astype(np.float64), nan=np.inf)
    classes = rows.class_indices[:, None] == 1 + np.arange(_MOST_CLASSES)
    ranks = rankdata(np.hstack([X, classes]), axis=0) - (len(X) + 1) / 2
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
    above = np.array([(column[:, None] > X).mean(axis=0) for column in X.T])
    ordered = np.sort(X, axis=0).T
    below = [column.searchsorted(grid, "right") for column in ordered]
    equal = np.array(
        [column.searchsorted(values, "right") - column.searchsorted(values) for column in ordered]
    )
    shares = np.hstack([below, equal.astype(np.float64) @ takers]) / len(X)
    return np.hstack([above - above.T, ranks[:, : len(columns)].T @ ranks, 2 * shares - 1])


def _swapped(batch: Block, runs: Sequence[Block], columns: Array, n_targets: int) -> list[int]:
    """Two columns are swapped if exchanging them explains much that is unusual, and makes little unusual."""
    of_its_classes = (run[np.isin(run.class_indices, batch.class_indices)] for run in runs)
    runs = [run for run in of_its_classes if len(run) >= _FEWEST_VALUES]
    if not 2 <= len(columns) <= _MOST_COLUMNS or len(batch) < _FEWEST_ROWS or len(runs) < 2:
        return []
    known = np.nan_to_num(np.vstack([run.X[:, columns] for run in runs]).astype(np.float64), nan=np.inf)
    grid = np.unique(np.quantile(known, [0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99], axis=0, method="lower"))
    common = _common_values(known)
    found, *earlier = (_statistics(rows, columns, grid, *common) for rows in (batch, *runs))
    mean = np.mean(earlier, axis=0)
    chance = (1 - mean**2) * (1 / len(batch) + 1 / len(known)) + (_CHANCE_ROWS / len(batch)) ** 2
    deviation = np.sqrt(np.var(earlier, axis=0, ddof=1) + chance + _FLOOR**2)

    n, weights = len(columns), np.ones(found.shape[1])
    weights[2 * n - n_targets : 2 * n + _MOST_CLASSES] = _TARGET_WEIGHT
    weights[-n:] = min(_VALUES_WEIGHT, 10 * _VALUES_WEIGHT / n)  # many columns may share their values

    def oddness(statistics: Array, pair: list[int]) -> Array:
        z_scores = np.abs(statistics - mean[pair]) / deviation[pair]
        return weights * (z_scores.clip(_USUAL_Z, _MOST_Z) - _USUAL_Z)

    # Where many columns are unusual, as in rows of a new kind, some exchange helps by chance.
    odd = oddness(found, list(range(n)))
    best, swapped = _ENOUGH_EXPLAINED + odd.sum() / 8, []
    for i, j in combinations(range(n), 2):
        exchanged = found[[j, i]]
        exchanged[:, [i, j, n + i, n + j]] = exchanged[:, [j, i, n + j, n + i]]
        gains = odd[[i, j]] - oddness(exchanged, [i, j])
        explained, caused = gains.clip(0).sum(axis=1), -gains.clip(max=0).sum()
        if explained.min() >= 1 and (evidence := explained.sum() - 3 * caused) > best:
            best, swapped = evidence, columns[[i, j]].tolist()
    return swapped
