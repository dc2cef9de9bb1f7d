"""Tell a wild value, such as 999999 for "unknown", from those of a heavy tail or a short exposure."""

from dataclasses import replace

import numpy as np

from rvfldl_dask._data.ranges import ColumnRanges, fit_ranges
from rvfldl_dask._stored import Array

GAP = 10.0  # a value is wild if it lies this many times further out than the sound ones reach
_TAIL_VALUES = 20
_RARITY = 6.0  # in a Pareto tail of index 1 / xi, the top value is e^(6 xi) times the next once in 400


def discounted(values: Array, weights: Array, centre: Array) -> Array:
    """Nearer to the centre as their rows are lighter: a rate of 365 over 1/365 of a year is one event."""
    if not len(values):
        return values
    shares = (weights / np.quantile(weights, 0.25)).clip(1e-6, 1)
    return centre + (values - centre) * shares[:, None]


def _heaviness(distances: Array) -> float:
    """How many times wider than `GAP` a gap in this tail may be, by Hill's estimate of xi.

    The estimate starts from 1, the most that leaves a mean, since a few values cannot show a light tail.
    """
    if not len(distances := np.sort(distances[distances > 0])):
        return 1.0
    top = distances[-1 - min(_TAIL_VALUES, len(distances) // 3) :]
    xi = (1 + np.log(top / top[0]).sum()) / len(top)
    return max(1.0, np.exp(_RARITY * min(xi, 1.0)) / GAP)


def sound_ranges(values: Array, weights: Array) -> ColumnRanges:
    """The ranges of each column's sound values. Those beyond `bounds(GAP)` are wild. Weights are positive."""
    ranges = fit_ranges(values)
    distances = np.abs(values - ranges.median) * ((ranges.low <= values) & (values <= ranges.high))
    ranges = replace(ranges, width=ranges.width * np.array([_heaviness(column) for column in distances.T]))
    (low, high), near = ranges.bounds(GAP), discounted(values, weights, ranges.median)
    sound = np.where((low <= near) & (near <= high), values, ranges.median)
    low, high = sound.min(axis=0), sound.max(axis=0)
    return ColumnRanges(low, high, ranges.median, np.maximum(ranges.width, high - low))
