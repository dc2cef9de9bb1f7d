"""The rows that a model gets most wrong, found in one pass and named by their ID or file."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, block_rows, join
from rvfldl_dask._data.labels import positions
from rvfldl_dask._data.sampling import ranks_in_class
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor, tree_sum
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._report.pictures import number_text
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._labels import label_text

_N_MISTAKES = 18


@dataclass(frozen=True)
class Mistake:
    name: str
    true: str
    predicted: str
    row: Array


@dataclass(frozen=True)
class _Worst:
    """Rows whose weights are the sizes of their errors. True classes take turns, so rare ones show."""

    rows: Block

    def __add__(self, other: "_Worst") -> "_Worst":
        rows = join([self.rows, other.rows])
        assert rows.numbers is not None
        rows = rows[np.lexsort((rows.numbers, -rows.weights))]
        return _Worst(rows[np.argsort(ranks_in_class(rows.class_indices), kind="stable")[:_N_MISTAKES]])


def _errors(task: Classification | Regression, scores: Array, labels: Array) -> Array:
    """Positive for a mistake. A class's label is its place among the model's, or -1."""
    if isinstance(task, Regression):
        return np.hypot.reduce(np.abs(labels - task.unscaled(scores)) / task.scale, axis=1)
    right = np.where(labels < 0, scores.min(axis=1), scores[np.arange(len(scores)), labels])
    return (task.decide(scores) != labels) * (1 + scores.max(axis=1) - right).astype(np.float64)


def _find_worst(
    partition: Partition,
    task: Classification | Regression,
    predictor: Predictor,
    none: Block,
    places: Array | None,
) -> _Worst:
    worst = _Worst(none)
    for block in (part for whole in partition.blocks() for part in whole.split(block_rows(task.n_outputs))):
        assert block.labels is not None
        labels = block.labels if places is None else places[block.labels]
        worst += _Worst(replace(block, weights=_errors(task, predictor.scores(block.X), labels)).weighing())
    return worst


def find_mistakes(model: FittedModel, source: Source, executor: Executor) -> list[Mistake]:
    """`source` has a label for every row."""
    task, classes = model.task, source.classes
    assert isinstance(task, Classification | Regression)
    places = None if classes is None or model.classes is None else positions(classes, model.classes)
    jobs = source.jobs(
        "find-mistakes", _find_worst, executor, task, model.predictor, source.no_rows(), places
    )
    rows = executor.run([tree_sum("merge-mistakes", jobs, fan_in=16)], "Finding mistakes")[0].rows
    if not len(rows):
        return []
    assert rows.numbers is not None and rows.labels is not None
    names, true = (
        source.row_names(rows.numbers.tolist()),
        rows.labels if classes is None else classes[rows.labels],
    )
    return [*map(Mistake, names, _texts(true), predicted_texts(task, model.predictor, rows.X), rows.X)]


def _texts(labels: Array) -> list[str]:
    if labels.ndim == 1:
        return [*map(label_text, labels)]
    return [", ".join(number_text(value, 6) for value in row) for row in labels.tolist()]


def predicted_texts(task: Classification | Regression, predictor: Predictor, X: Array) -> list[str]:
    return _texts(task.predictions(predictor, X))
