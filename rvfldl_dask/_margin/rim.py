"""Steps for the enclosing ball from its rim: the rows farthest from its centre.

A Newton step sees only the rows outside the ball, and is cut short by the first that it did not see. So it
finds the few dozen that hold the ball a handful at a time, and more slowly the more rows there are. The
ball around the rim alone takes one job to find, is nearly always the answer, and is never larger than it.
"""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._margin import newton
from rvfldl_dask._margin.radius import EnclosingBall
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block, join

RIM_ROWS = 2048


@dataclass(frozen=True)
class Rim:
    """The farthest of some rows, how far each reaches beyond the ball, and the curvature of all of them."""

    codes: Block
    reaches: Array
    curvature: newton.Curvature

    @classmethod
    def of(cls, codes: Block, reaches: Array, curvature: newton.Curvature) -> "Rim":
        # Up to K + 1 rows hold a hard ball, and more a soft one.
        size = max(RIM_ROWS, 4 * codes.X.shape[1])
        if len(codes) > size:
            kept = np.sort(np.argpartition(reaches, -size)[-size:])
            codes, reaches = codes[kept], reaches[kept]
        return cls(codes, reaches, curvature)

    def __add__(self, other: "Rim") -> "Rim":
        reaches = np.concatenate([self.reaches, other.reaches])
        return self.of(join([self.codes, other.codes]), reaches, self.curvature + other.curvature)


def find(ball: EnclosingBall, codes: Block) -> Rim:
    """The rim of these rows."""
    [reaches], _ = ball.shortfalls(codes)
    return Rim.of(codes, reaches, newton.curvature(ball, codes[reaches > 0]))


@dataclass(frozen=True)
class Course:
    """A step for the ball's plane, and a value that R^2 cannot lie below."""

    steps: Array
    floor: float


def _enclose(ball: EnclosingBall, codes: Block) -> newton.Advance:
    for _ in range(newton.MOST_STEPS):
        steps = newton.directions(ball, newton.curvature(ball, codes))
        found = newton.advance(ball, steps, newton.profile(ball, steps, codes))
        if not found.unsolved(newton.EXACT).any():
            break
        ball = replace(ball, planes=found.planes)
    return found


def course(ball: EnclosingBall, rim: Rim) -> Course:
    """Head for the ball around the rim. That is downhill if the rim has all the rows outside this one."""
    if (rim.reaches > 0).all():
        return Course(newton.directions(ball, rim.curvature), 0.0)
    found = _enclose(ball, rim.codes)
    return Course(found.planes - ball.planes, float(found.values[0] - found.gaps[0]))


def profile(ball: EnclosingBall, way: Course, codes: Block) -> newton.Profile:
    """How these rows' loss changes along the way."""
    return newton.profile(ball, way.steps, codes)


def advance(ball: EnclosingBall, way: Course, line: newton.Profile) -> newton.Advance:
    """Go to the lowest point of the way."""
    return newton.advance(ball, way.steps, line, way.floor)
