"""The probability from which the positive one of two classes is predicted."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from rvfldl_dask._stored import Array

_FEWEST_FLAGGED = 10  # the precision of fewer rows is luck
_GOAL = re.compile(r"f1|(precision|recall)=(0?\.\d*[1-9]\d*|1(\.0*)?)")


def is_goal(value: Any) -> bool:
    """Whether it is "f1", such as "precision=0.9" or "recall=0.8", or the costs of the two errors."""
    if isinstance(value, Mapping):
        are_costs = all(isinstance(cost, Real) and 0 < float(cost) < np.inf for cost in value.values())
        return are_costs and {*value} == {"false_positive", "false_negative"}
    return isinstance(value, str) and bool(_GOAL.fullmatch(value))


def choose_threshold(
    goal: str, chances: Array, is_positive: Array, weights: Array
) -> tuple[float, str | None]:
    """The threshold that meets the goal on held-out rows, and a warning if none does.

    For a precision it is the lowest that reaches it, and for a recall the highest.
    """
    levels, level = np.unique(-chances, return_inverse=True)
    found, flagged = (np.bincount(level, own).cumsum() for own in (weights * is_positive, weights))
    if not found[-1]:
        return 0.5, f"threshold={goal!r} cannot be met, as no held-out row is positive; 0.5 is used"
    precision, recall = found / np.maximum(flagged, 1e-300), found / found[-1]
    (name, _, wanted), warning = goal.partition("="), None
    if name == "f1":
        best = np.argmax(found / (flagged + found[-1]))
    elif name == "recall":
        best = np.argmax(recall >= float(wanted))
    else:
        precision[np.bincount(level).cumsum() < min(_FEWEST_FLAGGED, is_positive.sum())] = 0
        if precision.max() < float(wanted):
            warning = (
                f"threshold={goal!r} cannot be met; the best held-out precision is {precision.max():.3f}"
            )
        enough = np.flatnonzero(precision >= min(float(wanted), precision.max()))
        best = enough[np.argmax(recall[enough])]
    # Halfway to the next row, so that rounding moves no held-out row across.
    return float(-levels[best : best + 2].mean()), warning
