"""What the searches for settings share: a walk along a grid, and the loss of class scores."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rvfldl_dask._maths.parts import Array


def descend(error: Callable[[int], float], start: int, lowest: int, highest: int, stride: int = 1) -> int:
    """Walk a grid downhill from `start`, in strides and then in single steps.

    A step must gain a thousandth, so that rounding does not decide where a flat curve ends.
    """
    best = min(max(start, lowest), highest)
    while not np.isfinite(error(best)) and best < highest:
        best += 1
    for size in dict.fromkeys((stride, 1)):
        for step in (size, -size):
            origin = best
            while (to := min(max(best + step, lowest), highest)) != best and error(to) < 0.999 * error(best):
                best = to
            if best != origin:
                break
    return best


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
