"""The codes' step: with all else fixed, lower F1 + margin_price F3 + radius_price F2 row by row.

For SVGDL that is the objective itself. For GEBDDL it is the objective with the product F2 F3 linearised.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvfldl_dask._margin.dictionary import Dictionary
from rvfldl_dask._margin.radius import EnclosingBall, MeanBall
from rvfldl_dask._margin.svm import Machines
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block

_CACHED_ROWS = 1024


@dataclass(frozen=True)
class Terms:
    """The three terms as functions of the codes, and the objective's slopes in F3 and F2."""

    dictionary: Dictionary
    machines: Machines
    ball: EnclosingBall | MeanBall | None
    margin_price: float
    radius_price: float

    def code_gradient(self, rows: Array, codes: Block) -> Array:
        """The objective's gradient in each code, for a row of weight 1."""
        slope = self.dictionary.code_gradient(rows, codes.X)
        slope += self.margin_price * self.machines.code_gradient(codes)
        if self.ball is not None:
            slope += self.radius_price * self.ball.code_gradient(codes.X)
        return slope


@dataclass(frozen=True)
class CodeStep:
    """Goes to the minimum of a bound on the terms that touches them at the present codes.

    The bound gives the hinges their largest curvature, so one matrix serves every row. `axes` and
    `curvatures` are its eigenvectors and eigenvalues. `length` below 1 shortens the step.
    """

    terms: Terms
    axes: Array
    curvatures: Array
    length: float = 1.0

    @classmethod
    def of(cls, terms: Terms) -> "CodeStep":
        bound = terms.dictionary.code_curvature() + terms.margin_price * terms.machines.code_curvature()
        curvatures, axes = np.linalg.eigh(bound)
        curvatures = np.maximum(curvatures, terms.dictionary.lambda1)
        if isinstance(terms.ball, MeanBall):
            curvatures += terms.radius_price / terms.ball.mass
        return cls(terms, axes, curvatures)

    @cached_property
    def _inverse_hessian(self) -> Array:
        return (self.axes / (2 * self.curvatures)) @ self.axes.T

    def target(self, rows: Array, codes: Block) -> Array:
        """Where the bound is lowest."""
        ball = self.terms.ball
        if not isinstance(ball, EnclosingBall):
            return codes.X - self.terms.code_gradient(rows, codes) @ self._inverse_hessian
        # The enclosing ball's curvature has no bound, so its term is minimised as it is.
        new = codes.X - replace(self.terms, ball=None).code_gradient(rows, codes) @ self._inverse_hessian
        outside = np.flatnonzero(ball.beta(new))
        offsets = (new[outside] - ball.centre) @ self.axes
        moved = ball.pull_in(offsets, self.curvatures, self.terms.radius_price)
        new[outside] = ball.centre + moved @ self.axes.T
        return new


def step_codes(step: CodeStep, rows: Block, codes: Block) -> Block:
    """New codes for these rows."""
    result = np.empty_like(codes.X)
    for start in range(0, len(rows), _CACHED_ROWS):
        at = slice(start, start + _CACHED_ROWS)
        new = step.target(rows.X[at], codes[at])
        result[at] = new if step.length == 1 else codes.X[at] + step.length * (new - codes.X[at])
    return replace(codes, X=result)
