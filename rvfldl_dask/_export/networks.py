"""The graphs of the plain network, the margin models and the anchor graph, which start from scaled rows."""

import numpy as np

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._coders.horseshoe.coder import HorseshoeCoder
from rvfldl_dask._coders.patch.coder import PatchCoder
from rvfldl_dask._errors import InputError
from rvfldl_dask._export.graph import Tensor
from rvfldl_dask._export.hyperplanes import SHORTEST_CODE, Hyperplanes
from rvfldl_dask._export.inputs import Inputs
from rvfldl_dask._export.patches import patch_codes
from rvfldl_dask._export.scaling import scaled
from rvfldl_dask._graph.anchors import _DIRECTIONS, _NEIGHBOURS
from rvfldl_dask._model.partly_labelled import GraphClassifier
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.nodes import _LOWEST_EXPONENT, Nodes, RbfNodes, SigmoidNodes
from rvfldl_dask._rvfldl.recoding import Recoder


def network_scores(network: Network, inputs: Inputs) -> Tensor:
    head, coder, start = network.head, network.coder, network.n_components
    assert head is not None
    codes = _codes(coder, scaled(network.scaler, inputs).astype(network.dtype))
    out = codes @ head.weights[:start] + head.intercept
    has_rbf = any(isinstance(nodes, RbfNodes) for nodes in network.nodes)
    points = codes @ coder.metric if has_rbf and isinstance(coder, HorseshoeCoder) else codes
    for nodes in network.nodes:
        out = out + _activations(nodes, points) @ head.weights[start : start + len(nodes)]
        start += len(nodes)
    return out


def _codes(coder: Coder, rows: Tensor) -> Tensor:
    match coder:
        case HorseshoeCoder():
            return rows @ coder.projection
        case PatchCoder():
            return patch_codes(coder, rows)
        case Recoder():
            return rows @ coder.from_rows + coder.offset
    raise InputError(f"a model with a {type(coder).__name__} cannot be exported")


def _activations(nodes: Nodes, points: Tensor) -> Tensor:
    if isinstance(nodes, SigmoidNodes):
        return (points @ nodes.weights + nodes.biases).op("Sigmoid")
    assert not nodes.scale_by_norm  # only a dictionary has such nodes
    points, norms = points - nodes.origin, np.square(nodes.centres, dtype=np.float64).sum(axis=1)
    exponents = (points * (2 * nodes.gamma)) @ nodes.centres.T - points.squared_norms() * nodes.gamma
    return (exponents + (np.log(nodes.height) - nodes.gamma * norms)).clip(_LOWEST_EXPONENT, np.inf).op("Exp")


def hyperplane_scores(planes: Hyperplanes, inputs: Inputs) -> Tensor:
    rows = scaled(planes.scaler, inputs)
    if planes.coding is not None:
        rows = rows / (rows @ planes.coding).squared_norms().op("Sqrt").maximum(SHORTEST_CODE)
    return rows @ planes.weights + planes.intercept


def anchor_scores(model: GraphClassifier, inputs: Inputs) -> Tensor:
    own, graph = model.anchors, inputs.graph
    codes = scaled(own.scaler, inputs)
    if own.coder is not None:
        codes = _codes(own.coder, codes.astype(np.float32)).astype(np.float64)
    points = (codes - own.mean) @ own.directions
    points = points.unit_rows() if len(own.directions) > _DIRECTIONS else points
    # Minus the squared distance, but for the row's own norm, which the softmax drops.
    nearness = points @ (2 * own.anchors.T) - np.square(own.anchors).sum(axis=1)
    nearest, places = graph.node("TopK", [nearness, [min(_NEIGHBOURS, len(own))]], [np.float64, np.int64])
    shares = (nearest / own.bandwidth).op("Softmax").op("Unsqueeze", [2])
    return (graph.constant(model.weights, np.float64).take(places) * shares).op("ReduceSum", [1], keepdims=0)
