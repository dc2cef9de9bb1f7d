"""A trained RVFLDL model: all that coding, reconstruction and classification need."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.nodes import Nodes
from rvfldl_dask._maths.parts import Array, stored
from rvfldl_dask._maths.recoding import Recoder
from rvfldl_dask._maths.ridge import Layer
from rvfldl_dask._maths.rows import block_rows
from rvfldl_dask._maths.scaling import Scaler
from rvfldl_dask._maths.svc import SupportVectors

_TILE_ROWS = 1024


@stored("network")
@dataclass(frozen=True)
class Network:
    """The averaged model. Its layers have a row for each entry of [x, g_1(x), ..., g_r(x)].

    Methods take and give rows in the input's units, and compute in `dtype`.
    """

    scaler: Scaler
    coder: Coder
    nodes: tuple[Nodes, ...]
    dictionary: Layer | None
    classifier: Layer | None
    dtype: str
    temperature: float = 1.0
    recoder: Recoder | None = None
    svc: SupportVectors | None = None

    def encode(self, X: Array) -> Array:
        """The codes x, of shape (n, K)."""
        return _tiled(self._encode, X)

    def decode(self, codes: Array) -> Array:
        """Reconstruct rows from their codes, with linear and nonlinear atoms."""
        layer = self.dictionary
        if layer is None:
            raise InputError("the model was trained with fit_dictionary=False, so it has no dictionary")
        return _tiled(lambda part: self.scaler.undo(self._output(layer, part.astype(self.dtype))), codes)

    def scores(self, X: Array) -> Array:
        """Class scores, of shape (n, classes)."""
        layer, svc, recoder = self.classifier, self.svc, self.recoder
        if svc is not None and recoder is not None:
            return _tiled(lambda part: svc.scores(recoder.encode(self.scaler.apply(part))), X)
        assert layer is not None
        return _tiled(lambda part: self._output(layer, self._encode(part)), X)

    def _encode(self, X: Array) -> Array:
        return self.coder.encode(self.scaler.apply(X, self.dtype))

    def _output(self, layer: Layer, codes: Array) -> Array:
        start = codes.shape[1]
        out = Layer(layer.weights[:start], layer.intercept)(codes)
        if self.nodes:
            inputs = self.nodes[0].inputs(self.coder, codes)
            hidden = np.empty((len(codes), len(self.nodes[0])), codes.dtype)
            for nodes in self.nodes:
                weights = layer.weights[start : start + len(nodes)].astype(codes.dtype, copy=False)
                out += nodes.activate(inputs, hidden) @ weights
                start += len(nodes)
        return out


def _tiled(function: Callable[[Array], Array], rows: Array) -> Array:
    step = min(_TILE_ROWS, block_rows(rows.shape[1]))
    if len(rows) <= step:
        return function(rows)
    return np.concatenate([function(rows[start : start + step]) for start in range(0, len(rows), step)])
