"""Rows of the data for the report to show, and the shape of their images."""

from math import isqrt

import numpy as np

from rvfldl_dask._data.blocks import Block, block_rows
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import SampleSize, ranks_in_class, sample_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._stored import Array

_SAMPLE_ROWS = 1000
_SHORTEST_SIDE = 8


def draw_sample(source: Source, executor: Executor) -> Block:
    """Rows drawn from the whole source, in random order; the same ones every time."""
    size = min(_SAMPLE_ROWS, block_rows(source.n_features))
    return sample_rows(source, RowHasher(0, exact=True), SampleSize(size), executor).sample.rows


def varied(rows: Block, count: int) -> Block:
    """`count` rows of as many classes as possible, sorted by class."""
    labels = rows.class_indices
    chosen = np.argsort(ranks_in_class(labels), kind="stable")[:count]
    return rows[chosen[np.argsort(labels[chosen], kind="stable")]]


def guess_image_shape(X: Array) -> tuple[int, ...] | None:
    """A shape under which each value is much like the one below it, if there is such a shape."""
    rows = X[:100].astype(np.float64)
    rows /= np.abs(rows).max() or 1

    def difference(lag: int) -> float:
        return float(np.mean((rows[:, lag:] - rows[:, :-lag]) ** 2))

    best, lowest = None, 0.6
    # Only in colour is the value three places on, the next pixel's, more alike than a nearer one.
    coloured = X.shape[1] > 3 and X.shape[1] % 3 == 0 and difference(3) < difference(2)
    for channels in (3,) if coloured else (1, 3):
        pixels, rest = divmod(X.shape[1], channels)
        for width in range(max(_SHORTEST_SIDE, isqrt(pixels // 2)), isqrt(2 * pixels) + 1):
            if rest or pixels % width or pixels // width < _SHORTEST_SIDE:
                continue
            # In a smooth signal, a value half a line on would be more alike than one a whole line on.
            below, aside = difference(width * channels), difference(width // 2 * channels)
            if below < lowest * aside:
                best, lowest = (pixels // width, width, channels), below / aside
    return best
