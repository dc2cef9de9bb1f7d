"""Try rbf nodes on a small pilot sample, to choose the scaling and gamma before the pass."""

from functools import cache

import numpy as np

from rvfldl_dask._maths.lapack import cholesky_in_place, cholesky_solve
from rvfldl_dask._maths.nodes import total_variance
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.search import descend, log_loss

TRAINING_SHARE = 0.7
_ENOUGH_ROWS = 300  # held out; a smaller pilot is split up to three ways


def ridge_error(features: Array, targets: Array, weights: Array, start: int = -3) -> tuple[float, int]:
    """Fit on the first rows; return the loss on the others, at the best penalty 10^j, and that j.

    Boolean targets are one-hot labels, and judged by their log loss; others by their squared error.
    """
    n = int(TRAINING_SHARE * len(features))
    labels = targets[n:].argmax(axis=1) if targets.dtype == bool else None
    shares = (weights[:n] / weights[:n].sum()).astype(features.dtype)
    targets = targets.astype(features.dtype)
    means, features, roots = shares @ targets[:n], features - shares @ features[:n], np.sqrt(shares)[:, None]
    seen, held, right = features[:n] * roots, features[n:], (targets[:n] - means) * roots
    if features.shape[1] > n:  # the dual form is smaller
        gram, held = seen @ seen.T, held @ seen.T
    else:
        gram, right = seen.T @ seen, seen.T @ right
    size = float(np.trace(gram)) / features.shape[1] or 1.0

    @cache
    def error(step: int) -> float:
        square = gram.copy().T
        square[np.diag_indices(len(square))] += size * 10.0**step
        try:
            outputs = held @ cholesky_solve(cholesky_in_place(square), right) + means
        except np.linalg.LinAlgError:
            return np.inf
        if labels is None:
            return float(weights[n:] @ np.square(targets[n:] - outputs).sum(axis=1))
        return log_loss(outputs, labels, weights[n:])

    best = descend(error, start, -4, 4)
    return error(best), best


def best_gamma(
    points: Array, codes: Array | None, targets: Array, weights: Array, n_centres: int, start: float = 1.0
) -> tuple[float, float]:
    """Return the best gamma, in units of 1 / total variance, and the held-out loss near it.

    Up to `n_centres` of the points that are trained on are centres; `codes`, if given, are the linear part.
    """
    points = points - points.mean(axis=0)
    points /= np.sqrt(total_variance(points))
    norms = np.einsum("ij,ij->i", points, points)
    n_held = len(points) - int(TRAINING_SHARE * len(points))
    splits = []
    for split in range(min(3, -(-_ENOUGH_ROWS // n_held))):
        order = np.roll(np.arange(len(points)), split * n_held)
        centres = order[: min(n_centres, len(points) - n_held)]
        splits.append((order, (norms[:, None] + norms[centres] - 2 * (points @ points[centres].T))[order]))
    penalty = -2

    @cache
    def error(step: int) -> float:
        nonlocal penalty
        total = 0.0
        for order, distances in splits:
            hidden = np.exp(np.fmax(distances * -(2.0**step), -20))
            features = hidden if codes is None else np.hstack([codes[order], hidden])
            loss, penalty = ridge_error(features, targets[order], weights[order], penalty)
            total += loss
        return total / len(splits)

    best = descend(error, round(np.log2(start)), -4, 10)
    # The low point of the parabola through the neighbours, to a quarter of an octave.
    below, above = error(best - 1) - error(best), error(best + 1) - error(best)
    offset = 0.5 * (below - above) / (below + above) if 0 < min(below, above) <= below + above < np.inf else 0
    return 2.0 ** (best + round(4 * offset) / 4), error(best)
