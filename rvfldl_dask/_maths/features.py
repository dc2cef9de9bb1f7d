"""Steps 1 to 3 together: from raw rows to the enhanced codes x1 that the sums are taken of."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.nodes import Nodes
from rvfldl_dask._maths.parts import Array, stored


class Features(Protocol):
    """A frozen map from scaled rows to x1.

    With an intercept, `shift` is about the mean of x1. It is subtracted before the products, because a
    float32 Gram matrix of raw node outputs is indefinite at small penalties.
    """

    @property
    def width(self) -> int:
        """The length of x1."""

    @property
    def shift(self) -> Array | None:
        """None if the model has no intercept."""

    def fill(self, rows: Array, labels: Array | None, out: Array) -> None:
        """Write x1 for each row into `out`, of shape (n, width)."""


@stored("enhanced-codes")
@dataclass(frozen=True)
class EnhancedCodes:
    """x1 = [x, g(x)] for one draw of nodes."""

    coder: Coder
    nodes: Nodes | None
    shift: Array | None = None

    @property
    def width(self) -> int:
        return self.coder.n_components + (0 if self.nodes is None else len(self.nodes))

    def fill(self, rows: Array, labels: Array | None, out: Array) -> None:
        self.enhance(self.coder.encode(rows), out)

    def enhance(self, codes: Array, out: Array | None = None) -> Array:
        out = np.empty((len(codes), self.width), codes.dtype) if out is None else out
        out[:, : codes.shape[1]] = codes
        if self.nodes is not None:
            self.nodes.activate(self.nodes.inputs(self.coder, codes), out[:, codes.shape[1] :])
        return out
