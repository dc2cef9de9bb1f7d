"""The whole graph: a predictor's scores, and what the task makes of them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from rvfldl_dask._export.graph import Graph, Shape, Tensor, join
from rvfldl_dask._export.hyperplanes import Hyperplanes
from rvfldl_dask._export.inputs import ROWS, Inputs
from rvfldl_dask._export.networks import anchor_scores, hyperplane_scores, network_scores
from rvfldl_dask._export.tables import table_scores
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.partly_labelled import GraphClassifier
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.classification.calibration import PIECES
from rvfldl_dask._tasks.regression import Regression, interval_levels
from rvfldl_dask.storage._labels import label_text

COVERAGE = 0.9
_SCORES: dict[type, Callable[[Any, Inputs], Tensor]] = {
    Network: network_scores,
    TableNetwork: table_scores,
    MarginModel: lambda model, inputs: hyperplane_scores(Hyperplanes.of(model), inputs),
    Hyperplanes: hyperplane_scores,
    GraphClassifier: anchor_scores,
}
_DESCRIBED = (
    "estimator", "feature_names", "column_kinds", "image_shape", "target_names", "classes", "threshold",
    "positive_class",
)  # fmt: skip


def translate(model: FittedModel, described: dict[str, object]) -> tuple[bytes, Inputs]:
    """The file's contents, and its inputs. `described` adds to its metadata."""
    graph, task = Graph(), model.task
    assert isinstance(task, Classification | Regression)
    names = (
        ("label", "probabilities") if isinstance(task, Classification) else ("prediction", "lower", "upper")
    )
    inputs = Inputs(graph, model.schema, names, model.text)
    scores = _scores(model.predictor, inputs)
    outputs = _classes(task, scores) if isinstance(task, Classification) else _numbers(task, scores)
    summary = model.summary()
    described = (
        {key: summary.get(key) for key in _DESCRIBED} | described | {"schema": model.schema.to_document()}
    )
    described["coverage"] = COVERAGE if isinstance(task, Regression) else None
    metadata = {key: json.dumps(value) for key, value in described.items() if value is not None}
    return graph.model(dict(zip(names, outputs, strict=True)), metadata).SerializeToString(), inputs


def _scores(predictor: object, inputs: Inputs) -> Tensor:
    scores = _SCORES[type(predictor)](predictor, inputs).astype(np.float64)
    if isinstance(predictor, GraphClassifier) and predictor.supervised_share:
        return scores + _scores(predictor.supervised, inputs) * predictor.supervised_share
    return scores


def labels(classes: Array) -> Array:
    """The classes in a type that ONNX has: booleans, int64, float64, or else their texts."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    if plain.dtype.kind in "iu" and plain.max() < 2**63:
        return plain.astype(np.int64)
    if plain.dtype.kind in "bf":
        return plain.astype(np.float64 if plain.dtype.kind == "f" else bool)
    return np.array([label_text(label) for label in classes], object)


def _classes(task: Classification, scores: Tensor) -> list[tuple[Tensor, Shape]]:
    """As `Classification.decide`."""
    logits = scores / task.temperature
    if task.slopes is not None:
        pieces = (logits.slice(1, 2) - logits.slice(0, 1)).clip(*PIECES) - np.clip(0, *PIECES)
        logits = pieces @ np.outer(task.slopes, [0, 1])
    probabilities, classes = logits.op("Softmax"), labels(task.classes)
    if task.threshold is None:
        chosen = scores.argmax()
    else:
        chosen = (probabilities.take(task.positive, axis=1) >= task.threshold).astype(np.int64)
        classes = classes[[1 - task.positive, task.positive]]
    return [(scores.graph.constant(classes).take(chosen), [ROWS]), (probabilities, [ROWS, task.n_outputs])]


def _numbers(task: Regression, scores: Tensor) -> list[tuple[Tensor, Shape]]:
    """The predictions, and as `Regression.quantiles` the lower and upper bounds."""
    predictions, bounds = (scores * task.scale + task.mean).maximum(task.floor), []
    for target, errors in enumerate(task.errors):
        predicted, knots = predictions.slice(target, target + 1), errors.knots
        offsets = errors.at(interval_levels(COVERAGE))
        slopes = np.diff(offsets, axis=0) / np.diff(knots)[:, None]
        bounds.append((predicted.clip(knots[:-1], knots[1:]) - knots[:-1]) @ slopes + offsets[0] + predicted)
    sides = (join([pair.slice(side, side + 1) for pair in bounds]).maximum(task.lowest) for side in (0, 1))
    if task.as_vector:
        return [(values.reshape(-1), [ROWS]) for values in (predictions, *sides)]
    return [(values, [ROWS, task.n_outputs]) for values in (predictions, *sides)]
