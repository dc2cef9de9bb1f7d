"""Rows as the rounds see them: scaled, weighted by class, and projected on a few principal axes."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block, Span, join
from rvfldl_dask._maths.scaling import Scaler


@dataclass(frozen=True)
class Projection:
    """`axes` has orthonormal rows, of shape (p, d); None keeps every feature. `width` is p, or d."""

    scaler: Scaler
    axes: Array | None
    width: int

    def coordinates(self, scaled: Array) -> Array:
        return scaled if self.axes is None else scaled @ self.axes.T

    def restore(self, coordinates: Array) -> Array:
        return coordinates if self.axes is None else coordinates @ self.axes


def project(projection: Projection, class_weights: Array, span: Span) -> Block:
    """A span's rows of positive weight, as one block, which may be empty."""
    parts = [Block(np.empty((0, projection.width)), np.empty(0, np.intp), np.empty(0))]
    for block in span.blocks():
        block = Block(block.X, block.labels, block.weights * class_weights[block.labels])
        block = block if block.weights.all() else block[block.weights > 0]
        parts.append(
            Block(projection.coordinates(projection.scaler.apply(block.X)), block.labels, block.weights)
        )
    return join(parts)
