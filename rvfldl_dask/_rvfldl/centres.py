"""Which rows become the centres of rbf nodes."""

import numpy as np
from scipy.sparse import csr_array

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._rvfldl.nodes import RbfNodes, total_variance
from rvfldl_dask._stored import Array

_ROUGH_CENTRES = 700
_ROUGH_PENALTY = 0.01  # of the Gram matrix's mean diagonal


def deal(rows: Array, size: int, n_members: int, rng: np.random.Generator) -> list[Array]:
    """Give each member `size` of the rows, sharing as few as their number allows."""
    order = rng.permutation(rows)
    step = min(size, max(1, len(rows) // n_members))
    return [np.sort(np.roll(order, -member * step)[:size]) for member in range(n_members)]


def deal_by_margin(margins: Array, size: int, n_members: int, rng: np.random.Generator) -> list[Array]:
    """Take half of each member's rows from those of least margin, where nodes can move a class boundary."""
    order, half = np.argsort(margins, kind="stable"), size // 2
    n_close = int(np.clip(len(order) // 6, half, n_members * half))
    close, others = (np.sort(rows) for rows in np.split(order, [n_close]))
    pairs = zip(deal(close, half, n_members, rng), deal(others, size - half, n_members, rng), strict=True)
    return [np.union1d(*pair) for pair in pairs]


def rough_margins(points: Array, labels: Array, gamma: float, n_hidden: int) -> Array:
    """Each point's own score less its best rival's, under a narrow rbf classifier fitted to the points.

    `gamma` suits `n_hidden` nodes. The points are in random order, and in float64, so that rounding does not
    decide which of them are the closest to a boundary.
    """
    n_centres = int(np.clip(len(points) // 4, 1, min(_ROUGH_CENTRES, n_hidden)))
    origin, sharpness = points.mean(axis=0), gamma * (n_centres / n_hidden) ** 0.25 / total_variance(points)
    hidden = RbfNodes(points[:n_centres] - origin, origin, sharpness).activate(points)
    hidden -= hidden.mean(axis=0)
    own = np.unique(labels, return_inverse=True)[1]
    one_hot = csr_array((np.ones(len(own)), (own, np.arange(len(own)))))
    gram = hidden.T @ hidden
    weights = solve_positive(gram, (one_hot @ hidden).T, _ROUGH_PENALTY * gram.diagonal().mean() or 1.0)
    margins, step = np.empty(len(own)), block_rows(weights.shape[1])
    for at in range(0, len(own), step):
        scores = hidden[at : at + step] @ weights + np.bincount(own) / len(own)
        right = np.arange(len(scores)), own[at : at + step]
        margins[at : at + step], scores[right] = scores[right], -np.inf
        margins[at : at + step] -= scores.max(axis=1)
    return margins
