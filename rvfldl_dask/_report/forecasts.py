"""Predictions beside the truth, row by row, so that any part of the rows can be scored."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import kl_div

from rvfldl_dask._data.blocks import Block, Partition, join
from rvfldl_dask._data.hashing import uniform
from rvfldl_dask._data.labels import positions
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask.storage._hashes import mix

_MOST_ROWS, _MOST_VALUES = 200_000, 2**23
HIGHER_IS_BETTER = ("ROC AUC", "Accuracy")


@dataclass(frozen=True)
class Forecast:
    """What a model said of some rows.

    Attributes
    ----------
    true, predicted : (n,) arrays of places among the model's classes, or (n, targets) arrays
    chances : of two classes, the second's probability, or any score that rises with it
    """

    true: Array
    weights: Array
    predicted: Array | None = None
    chances: Array | None = None

    def __getitem__(self, rows: Array) -> "Forecast":
        return Forecast(**{name: part[rows] for name, part in vars(self).items() if part is not None})

    def mean(self, values: Array) -> float:
        return float(np.average(values.reshape(len(values)), weights=self.weights))

    @property
    def expected(self) -> Array | None:
        """The one number that stands for each prediction, unless there are more classes or targets."""
        if self.predicted is not None and self.predicted.shape[1:] == (1,):
            return self.predicted[:, 0]
        return self.chances

    def metrics(self) -> dict[str, Array]:
        """Each metric, the leading one first, as a value for each row.

        Their mean is the metric, and their spread gives its sampling error by the delta method.
        """
        true, predicted, chances, found = self.true, self.predicted, self.chances, {}
        if chances is not None and true.min() < true.max():
            found["ROC AUC"] = self._placements(chances)
        if chances is not None and 0 <= chances.min() <= chances.max() <= 1:
            found["Log loss"] = -np.log(np.where(true, chances, 1 - chances).clip(1e-15))
        if predicted is None:
            return found
        if true.ndim == 1:
            return found | {"Accuracy": (true == predicted).astype(np.float64)}
        errors = np.abs(true - predicted).clip(max=1e100)
        squares = np.square(errors).mean(axis=1)
        rmse = np.sqrt(self.mean(squares))
        found = {"RMSE": (rmse + squares / (rmse or 1)) / 2, "Mean absolute error": errors.mean(axis=1)}
        if true.min() == 0 < predicted.min():
            found["Poisson deviance"] = 2 * kl_div(true, predicted).mean(axis=1)
        return found

    def _placements(self, scores: Array) -> Array:
        """DeLong's: the share of the other class that a row is rightly ranked against, around the AUC."""
        level = np.unique(scores, return_inverse=True)[1]
        totals = np.array([np.bincount(level, self.weights * (self.true == place)) for place in (0, 1)])
        shares = totals.sum(axis=1) / totals.sum()
        below = (totals.cumsum(axis=1) - totals / 2) / totals.sum(axis=1, keepdims=True)
        auc = totals[1] @ below[0] / totals[1].sum()
        return auc + (np.where(self.true, below[0, level], 1 - below[1, level]) - auc) / shares[self.true]


def _score_some(partition: Partition, predictor: Predictor, share: float) -> list[tuple[Block, Array]]:
    drawn = (
        block[uniform(mix(np.asarray(block.numbers, np.uint64))) < share].weighing()
        for block in partition.blocks()
    )
    return [(rows, predictor.scores(rows.X)) for rows in drawn if len(rows)]


def forecast_rows(model: FittedModel, source: Source, executor: Executor) -> tuple[Block, Forecast] | None:
    """The labelled rows, or a random share of very many, less those of classes that the model lacks."""
    task = model.task
    share = min(_MOST_ROWS, _MOST_VALUES // (source.n_features + task.n_outputs)) / source.n_samples
    jobs = source.jobs("score-rows", _score_some, executor, model.predictor, share)
    if not (parts := [part for some in executor.run(jobs, "Scoring rows") for part in some]):
        return None
    rows, scores = join(rows for rows, _ in parts), np.concatenate([scores for _, scores in parts])
    assert rows.labels is not None
    if not isinstance(task, Classification):
        return rows, Forecast(rows.labels, rows.weights, task.outcomes(scores))
    assert source.classes is not None
    true = positions(source.classes, task.classes)[rows.labels]
    forecast = Forecast(true, rows.weights, task.decide(scores))
    if task.n_outputs == 2:
        forecast = replace(forecast, chances=task.chances(scores)[:, 1])
    return (rows[true >= 0], forecast[true >= 0]) if true.max() >= 0 else None
