"""Turn class scores into probabilities with one temperature, which leaves their order as it is."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from rvfldl_dask._maths.parts import Array


def probabilities(scores: Array, temperature: float) -> Array:
    """The softmax of scores of shape (n, classes)."""
    return softmax(scores.astype(np.float64) / temperature, axis=1)


def fit_temperature(scores: Array, labels: Array, weights: Array) -> float:
    """Minimise the log loss on held-out rows.

    Half an imagined mistake is spread over the rows, so that a faultless sample does not claim certainty.
    """
    scores = scores.astype(np.float64)
    spread = float(np.average(np.ptp(scores, axis=1), weights=weights))
    if not spread > 0:
        return 1.0
    doubt = 0.5 / (max(weights.sum(), len(weights)) + 1)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(scores / (spread * np.exp(log_temperature)), axis=1)
        losses = -(1 - doubt) * logs[np.arange(len(labels)), labels] - doubt * logs.mean(axis=1)
        return float(np.average(losses, weights=weights))

    best = minimize_scalar(loss, bounds=(-6, 4), method="bounded", options={"xatol": 1e-8})
    # Rounded, so that rounding errors in the scores do not show in the probabilities.
    return spread * float(np.exp(round(best.x, 2)))
