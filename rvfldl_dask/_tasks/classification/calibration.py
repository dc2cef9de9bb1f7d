"""Turn class scores into probabilities with one temperature, which leaves their order as it is."""

from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from rvfldl_dask._data.blocks import Block, in_blocks
from rvfldl_dask._linalg.penalties import descend
from rvfldl_dask._stored import Array


def probabilities(scores: Array, temperature: float) -> Array:
    """The softmax of scores of shape (n, classes)."""
    return softmax(scores.astype(np.float64) / temperature, axis=1)


def fit_temperature(scored: Block) -> float:
    """Minimise the log loss on held-out rows.

    Half an imagined mistake is spread over the rows, so that a faultless sample does not claim certainty.
    """
    scores, labels, weights = scored.X, scored.labels, scored.weights
    spread = float(np.average(np.ptp(scores, axis=1), weights=weights))
    if not spread > 0:
        return 1.0
    doubt = 0.5 / (max(weights.sum(), len(weights)) + 1)
    right = scores[np.arange(len(scores)), labels].astype(np.float64)
    aims = (1 - doubt) * right + doubt * scores.mean(axis=1, dtype=np.float64)

    def loss(log_temperature: float) -> float:
        scale = np.float64(1 / (spread * np.exp(log_temperature)))
        totals = in_blocks(lambda part: logsumexp(scale * part, axis=1), scores)
        return float(np.average(totals - scale * aims, weights=weights))

    best = minimize_scalar(loss, bounds=(-6, 4), method="bounded", options={"xatol": 1e-8})
    # Rounded, so that rounding errors in the scores do not show in the probabilities.
    return spread * float(np.exp(round(best.x, 2)))


def log_loss(scores: Array, labels: Array, weights: Array) -> float:
    """The log loss at about the best temperature. No row counts for more than a confident mistake.

    It follows the accuracy far better than the squared error does, above all with many classes.
    """
    scores = scores - scores.max(axis=1, keepdims=True)
    scores /= -scores.mean() or 1
    right = scores[np.arange(len(labels)), labels]

    @cache
    def loss(step: int) -> float:
        sharpness = 2 ** (step / 2)
        chances = np.exp(sharpness * right) / np.exp(np.fmax(sharpness * scores, -30)).sum(axis=1)
        return float(np.average(-np.log(0.99 * chances + 0.01 / scores.shape[1]), weights=weights))

    return loss(descend(loss, 6, -6, 8))
