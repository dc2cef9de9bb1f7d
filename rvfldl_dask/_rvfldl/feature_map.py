"""Steps 1 to 3 together: from raw rows to the enhanced codes x1 that the sums are taken of."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._rvfldl.folds import Folds
from rvfldl_dask._rvfldl.nodes import Nodes
from rvfldl_dask._rvfldl.recoding import Recoder
from rvfldl_dask._stored import Array, stored


@stored("enhanced-codes")
@dataclass(frozen=True)
class EnhancedCodes:
    """x1 = [x, g(x)] for one ensemble member, as it is summed.

    With an intercept, x1 ends in a 1 and loses `shift`, which is about its mean: a float32 Gram matrix of raw
    node outputs is indefinite at small penalties.
    """

    coder: Coder
    nodes: Nodes | None
    shift: Array | None = None

    @property
    def width(self) -> int:
        return self.coder.n_components + len(self.nodes or ()) + (self.shift is not None)

    def encode(self, rows: Array, labels: Array | None) -> Array:
        return self.coder.encode(rows, labels) if isinstance(self.coder, Recoder) else self.coder.encode(rows)

    def enhance(self, codes: Array, out: Array | None = None) -> Array:
        out = np.empty((len(codes), self.width), codes.dtype) if out is None else out
        linear, hidden, constant = np.split(out, np.cumsum([codes.shape[1], len(self.nodes or ())]), axis=1)
        linear[:], constant[:] = codes, 1
        if self.nodes is not None:
            self.nodes.activate(self.nodes.inputs(self.coder, codes), hidden)
        if self.shift is not None:
            out -= np.append(self.shift, 0).astype(out.dtype)
        return out


@stored("random-map")
@dataclass(frozen=True)
class FeatureMap:
    """What turns a row into its x1 and its group. Sums can be added only if they share one.

    `nodes` and `shifts` have an entry for each ensemble member; `gamma` is in units of 1 / total variance.
    """

    scaler: Scaler
    coder: Coder
    nodes: tuple[Nodes | None, ...]
    shifts: tuple[Array | None, ...]
    folds: Folds
    dtype: str
    gamma: float | None
    eta: float

    @property
    def n_hidden(self) -> int:
        return len(self.nodes[0] or ())

    def features(self, member: int) -> EnhancedCodes:
        return EnhancedCodes(self.coder, self.nodes[member], self.shifts[member])


def encode_rows(X: Array, scaler: Scaler, coder: Coder, dtype: str) -> Array:
    """Scale and code raw rows."""
    return in_blocks(lambda part: coder.encode(scaler.apply(part, dtype)), X)
