"""The codes' step: with all else fixed, lower F1 + margin_multiplier F3 + radius_multiplier F2 row by row.

For SVGDL that is the objective itself. For GEBDDL it is the objective with the product F2 F3 linearised.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._margin.dictionary import Dictionary
from rvfldl_dask._margin.radius import EnclosingBall, MeanBall
from rvfldl_dask._margin.svm import SVMs
from rvfldl_dask._stored import Array

_CACHED_ROWS = 1024


@dataclass(frozen=True)
class Terms:
    """The three terms as functions of the codes, and the objective's slopes in F3 and F2."""

    dictionary: Dictionary
    svms: SVMs
    ball: EnclosingBall | MeanBall | None
    margin_multiplier: float
    radius_multiplier: float

    def code_gradient(self, rows: Array, codes: Block) -> Array:
        """The objective's gradient in each code, for a row of weight 1."""
        slope = self.dictionary.code_gradient(rows, codes.X)
        slope += self.margin_multiplier * self.svms.code_gradient(codes)
        if self.ball is not None:
            slope += self.radius_multiplier * self.ball.code_gradient(codes.X)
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
        bound = terms.dictionary.code_curvature() + terms.margin_multiplier * terms.svms.code_curvature()
        curvatures, axes = np.linalg.eigh(bound)
        curvatures = np.maximum(curvatures, terms.dictionary.lambda1)
        if isinstance(terms.ball, MeanBall):
            curvatures += terms.radius_multiplier / terms.ball.mass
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
        moved = ball.pull_in(offsets, self.curvatures, self.terms.radius_multiplier)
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
