"""Try rbf nodes on a small pilot sample, to choose the scaling and gamma before the pass."""

from functools import cache

import numpy as np

from rvfldl_dask._maths.lapack import cholesky_in_place, cholesky_solve
from rvfldl_dask._maths.nodes import total_variance
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.penalties import descend

TRAINING_SHARE = 0.7


def ridge_error(features: Array, targets: Array, weights: Array, start: int = -3) -> tuple[float, int]:
    """Fit on the first rows; return the error on the others, at the best penalty 10^j, and that j."""
    n = int(TRAINING_SHARE * len(features))
    roots = np.sqrt(weights / weights.mean())[:, None].astype(features.dtype)
    features, targets = (
        (values - np.average(values[:n], axis=0, weights=weights[:n]).astype(features.dtype)) * roots
        for values in (features, targets.astype(features.dtype))
    )
    dual = features.shape[1] > n
    if dual:
        gram, right, held = features[:n] @ features[:n].T, targets[:n], features[n:] @ features[:n].T
    else:
        gram, right, held = features[:n].T @ features[:n], features[:n].T @ targets[:n], features[n:]
    size = float(np.trace(gram)) / features.shape[1] or 1.0

    @cache
    def error(step: int) -> float:
        square = gram.copy().T
        square[np.diag_indices(len(square))] += size * 10.0**step
        try:
            solution = cholesky_solve(cholesky_in_place(square), right)
        except np.linalg.LinAlgError:
            return np.inf
        return float(np.square(targets[n:] - held @ solution).sum(dtype=np.float64))

    best = descend(error, start, -4, 4)
    return error(best), best


def best_gamma(
    points: Array,
    codes: Array | None,
    targets: Array,
    weights: Array,
    n_centres: int,
    start: float = 1.0,
    scale_by_norm: bool = False,
) -> tuple[float, float]:
    """Return the best power of two for gamma, in units of 1 / total variance, and its held-out error.

    The first `n_centres` points are the centres; `codes`, if given, are the linear part.
    """
    heights = np.linalg.norm(points, axis=1, keepdims=True) if scale_by_norm else 1
    points = points - points.mean(axis=0)
    norms = np.einsum("ij,ij->i", points, points)
    n_centres = min(n_centres, int(TRAINING_SHARE * len(points)))
    distances = norms[:, None] + norms[:n_centres] - 2 * (points @ points[:n_centres].T)
    distances /= total_variance(points)
    penalty = -2

    @cache
    def error(step: int) -> float:
        nonlocal penalty
        hidden = np.exp(np.fmax(distances * -(2.0**step), -20)) * heights
        features = hidden if codes is None else np.hstack([codes, hidden])
        result, penalty = ridge_error(features, targets, weights, penalty)
        return result

    best = descend(error, round(np.log2(start)), -4, 10)
    return 2.0**best, error(best)
