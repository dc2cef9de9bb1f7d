"""The usual range of each column, found so that a few wild values cannot stretch it."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._stored import Array, stored

_TAIL = 0.01  # the share of values at each end that may be outliers
# In widths of a column's range: the gap that makes a value an outlier, and where values are clipped.
_GAP, CLIP = 10.0, 5.0


@stored("column-ranges")
@dataclass(frozen=True)
class ColumnRanges:
    """Each column's lowest and highest value that is no outlier, and its median.

    `width` is high - low. A column that hardly ever varies has too few values to tell, and gets at least the
    width of the widest.
    """

    low: Array
    high: Array
    median: Array
    width: Array

    def bounds(self, widths: float, shared: bool = False) -> tuple[Array, Array]:
        """So many widths below and above the ranges; if `shared`, widths of the widest column."""
        reach = widths * (self.width.max() if shared else self.width)
        return self.low - reach, self.high + reach


def fit_ranges(X: Array) -> ColumnRanges:
    """From rows in random order. A range starts between the tails, and grows until it meets a wide gap."""
    values = np.array(X.T, order="C")
    values.sort(kind="stable" if values.itemsize <= 2 else None)  # a radix sort, for pixels
    counts = values.shape[1] - np.isnan(values).sum(axis=1)

    def ranked(rank: Array | int) -> tuple[Array, Array]:
        """Each column's value that has `rank` others below it, and the one that has as many above."""
        places = np.minimum(rank, (counts - 1) // 2)
        low, high = (values[np.arange(len(values)), at] for at in (places, counts - 1 - places))
        return np.nan_to_num(low.astype(np.float64)), np.nan_to_num(high.astype(np.float64))

    tail = np.where(counts >= 10, np.ceil(_TAIL * counts), 0).astype(np.intp)
    (low, high), (median, _) = ranked(tail), ranked(counts // 2)
    rare = low == high
    # Two values that far out are no accident.
    widest = np.where(rare, np.ptp(ranked(np.minimum(tail, 1)), axis=0), high - low).max()
    floor = np.where(rare, np.maximum(widest or 1.0, np.abs(median)), 0)
    for rank in reversed(range(tail.max())):
        (lower, higher), reach = ranked(np.minimum(rank, tail)), _GAP * np.maximum(high - low, floor)
        low = np.where(low - lower <= reach, lower, low)
        high = np.where(higher - high <= reach, higher, high)
    return ColumnRanges(low, high, median, np.maximum(high - low, floor))
