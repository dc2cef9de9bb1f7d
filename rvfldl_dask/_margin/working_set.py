"""Steps for the enclosing ball from its working set: the rows farthest from its centre.

A Newton step sees only the rows outside the ball, and is cut short by the first that it did not see. So it
finds the few dozen that hold the ball a handful at a time, and more slowly the more rows there are. The
ball around the working set takes one job to find, is nearly always the answer, and is never larger.
"""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block, join
from rvfldl_dask._margin import newton
from rvfldl_dask._margin.radius import EnclosingBall
from rvfldl_dask._stored import Array

WORKING_ROWS = 2048


@dataclass(frozen=True)
class WorkingSet:
    """The farthest of some rows, how far each reaches beyond the ball, and the curvature of all of them."""

    codes: Block
    reaches: Array
    curvature: newton.Curvature

    @classmethod
    def of(cls, codes: Block, reaches: Array, curvature: newton.Curvature) -> "WorkingSet":
        # Up to K + 1 rows hold a hard ball, and more a soft one.
        size = max(WORKING_ROWS, 4 * codes.X.shape[1])
        if len(codes) > size:
            kept = np.sort(np.argpartition(reaches, -size)[-size:])
            codes, reaches = codes[kept], reaches[kept]
        return cls(codes, reaches, curvature)

    def __add__(self, other: "WorkingSet") -> "WorkingSet":
        reaches = np.concatenate([self.reaches, other.reaches])
        return self.of(join([self.codes, other.codes]), reaches, self.curvature + other.curvature)


def find(ball: EnclosingBall, codes: Block) -> WorkingSet:
    """The working set of these rows."""
    [reaches], _ = ball.slacks(codes)
    return WorkingSet.of(codes, reaches, newton.curvature(ball, codes[reaches > 0]))


@dataclass(frozen=True)
class SearchDirection:
    """A step for the ball's plane, and a value that R^2 cannot lie below."""

    steps: Array
    floor: float


def _enclose(ball: EnclosingBall, codes: Block) -> newton.Advance:
    for _ in range(newton.MOST_STEPS):
        steps = newton.directions(ball, newton.curvature(ball, codes))
        found = newton.advance(ball, steps, newton.profile(ball, steps, codes))
        if not found.unsolved(newton.EXACT).any():
            break
        ball = replace(ball, coefficients=found.coefficients)
    return found


def direction(ball: EnclosingBall, working_set: WorkingSet) -> SearchDirection:
    """Head for the ball around the working set, which is downhill if it has all rows outside this ball."""
    if (working_set.reaches > 0).all():
        return SearchDirection(newton.directions(ball, working_set.curvature), 0.0)
    found = _enclose(ball, working_set.codes)
    return SearchDirection(found.coefficients - ball.coefficients, float(found.values[0] - found.gaps[0]))


def profile(ball: EnclosingBall, heading: SearchDirection, codes: Block) -> newton.Profile:
    """How these rows' loss changes along the search direction."""
    return newton.profile(ball, heading.steps, codes)


def advance(ball: EnclosingBall, heading: SearchDirection, line: newton.Profile) -> newton.Advance:
    """Go to the lowest point along the search direction."""
    return newton.advance(ball, heading.steps, line, heading.floor)
