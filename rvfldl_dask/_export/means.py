"""Means of neighbouring rows, which take the rows' place as centres and atoms.

A row lies measurably nearer to the mean of its ten neighbours than a new row does. So there is only one mean
for every 100 training rows, and each gives several centres, which are scattered around it by noise.
"""

import numpy as np

from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cells import grow_cells

FEWEST_ROWS = 10  # behind any centre, atom or level
_ROWS_PER_MEAN, _NOISE_ROWS = 100, 2000


def neighbours(points: Array, most: int, rng: np.random.Generator) -> list[Array]:
    """Up to so many groups of about equal size, which share no point and have at least ten each."""
    cells = grow_cells(points, max(-(-len(points) // most), 2 * FEWEST_ROWS), rng)
    groups = [rows for rows in np.split(cells.members, cells.offsets[1:-1]) if len(rows) >= FEWEST_ROWS]
    return groups or [np.arange(len(points))]


def mean_centres(codes: Array, points: Array, n_rows: int, most: int, rng: np.random.Generator) -> Array:
    """Centres for a sample of the codes of `n_rows` distinct rows, which are neighbours if their points are.

    The noise has the covariance of codes within their groups, pooled over all groups.
    """
    count = min(most, n_rows // FEWEST_ROWS)
    groups = neighbours(points, int(np.clip(n_rows // _ROWS_PER_MEAN, 1, count)), rng)
    means = np.array([codes[rows].mean(axis=0, dtype=np.float64) for rows in groups])
    owners = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
    some = rng.permutation(len(owners))[:_NOISE_ROWS]
    deviations = codes[np.concatenate(groups)[some]] - means[owners[some]]
    noise = rng.standard_normal((count, len(some))) @ deviations / np.sqrt(len(some))
    return means[np.arange(count) % len(means)] + noise
