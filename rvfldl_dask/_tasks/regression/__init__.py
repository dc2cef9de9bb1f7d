"""Regression: one or more numeric targets, with intervals from held-out residuals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition
from rvfldl_dask._data.ranges import fit_ranges
from rvfldl_dask._data.sampling import Extremes, SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, tree_sum
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import BatchVerdict, Predictor, Scores, Skill, Task, Tolerances, Usual
from rvfldl_dask._tasks.regression.scores import ErrorSums, RegressionScores, judge_errors

_CLIP = 10.0  # in widths of a target's range
_LEVELS = np.linspace(0, 1, 2001)


@stored("regression")
@dataclass(frozen=True)
class Regression(Task[RegressionScores]):
    """H is (y - mean) / scale, after y is clipped to `low` and `high` so that no one value dominates a sum.

    `residuals`, of shape (levels, targets), holds the quantiles of y less its held-out prediction.
    `as_vector` says that the one target was given as a vector, and is predicted as one.
    """

    names: tuple[str, ...]
    mean: Array
    scale: Array
    low: Array
    high: Array
    as_vector: bool
    residuals: Array | None = None

    name, noun, higher_is_better = "regression", "a regressor", False
    metric = held_out_metric = "rmse"
    scores_type = RegressionScores

    @classmethod
    def prepare(cls, source: Source) -> Source:
        if source.classes is None:
            if not source.n_outputs:
                raise InputError("a regressor needs numeric targets, and the data has none")
            return source
        if source.classes.dtype.kind not in "biuf":
            raise InputError("a regressor needs numeric targets, and the data's labels are text")
        # Whole numbers that were stored as classes.
        schema = replace(source.schema, target_names=(source.schema.label_column or "y",))
        as_numbers = partial(Block.relabelled, positions=source.classes.astype(np.float64)[:, None])
        return source.labelled().mapped(as_numbers, classes=None, schema=schema, read_classes=source.classes)

    @classmethod
    def start(cls, source: Source, sampled: SampledRows, params: Mapping[str, Any]) -> Self:
        y = sampled.sample.rows.labels
        weights = sampled.sample.rows.weights
        names = source.schema.target_names
        assert y is not None and names is not None
        ranges = fit_ranges(y)
        low, high = ranges.bounds(_CLIP)
        y = np.where((y < low) | (y > high), ranges.median, y)
        mean = np.average(y, axis=0, weights=weights)
        spread = ranges.width * np.sqrt(
            np.average(np.square((y - mean) / ranges.width), axis=0, weights=weights)
        )
        scale = np.where(spread > 1e-12 * ranges.width, spread, ranges.width) * np.sqrt(len(names))
        return cls(names, mean, scale, low, high, as_vector=len(names) == 1)

    def resume(self, source: Source, forget: bool, params: Mapping[str, Any]) -> tuple[Self, Source]:
        self._require_targets(source)
        return self, source

    def _require_targets(self, source: Source) -> None:
        theirs = source.schema.target_names or ()
        if len(theirs) != len(self.names) or (theirs != self.names and sorted(theirs) == sorted(self.names)):
            raise InputError(f"the data has the targets {list(theirs)}, and the model {list(self.names)}")

    def warnings(self, source: Source, extremes: Extremes) -> list[str]:
        values, rows = (part[:, source.n_features :] for part in (extremes.values, extremes.rows))
        return [
            f"{source.row(rows[side, at])} (counted from 0) has {values[side, at]:.10g} as its target "
            f"{self.names[at]!r}; targets are clipped to {self.low[at]:.6g} to {self.high[at]:.6g}, "
            "far beyond those that the model was first trained on"
            for side, at in np.argwhere([values[0] < self.low, values[1] > self.high])[:5]
        ]

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    def targets(self, labels: Any) -> Array:
        return (np.clip(labels, self.low, self.high) - self.mean) / self.scale

    def tuning_targets(self, rows: Block, scale: Callable[[Array], Array]) -> Array:
        return self.targets(rows.labels)

    def unscaled(self, outputs: Array) -> Array:
        return outputs.astype(np.float64) * self.scale + self.mean

    def _held_out_sums(self, scored: Block) -> ErrorSums:
        return ErrorSums.of(self.targets(scored.labels) * self.scale, scored.X * self.scale, scored.weights)

    def score(self, scored: Block) -> float:
        return self._held_out_sums(scored).scores(self.names, self.scale).figure

    def skill(self, scored: Block) -> Skill | None:
        return self._held_out_sums(scored).skill(self.scale)

    def calibrated(self, scored: Block) -> Self:
        residuals, shares = scored.labels - self.unscaled(scored.X), scored.weights / scored.weights.sum()
        # Of n residuals, the k-th lies above a new one with the chance k / (n + 1).
        step, quantiles = 1 / max(scored.weights.sum(), len(scored)), []
        for column in residuals.T:
            order = np.argsort(column)
            levels = (shares[order].cumsum() - (shares[order] - step) / 2) / (1 + step)
            quantiles.append(np.interp(_LEVELS, levels, column[order]))
        return replace(self, residuals=np.column_stack(quantiles))

    def predictions(self, predictor: Predictor, X: Array) -> Array:
        """Of shape (n, targets)."""
        return self.unscaled(predictor.scores(X))

    def outcomes(self, outputs: Array) -> Array:
        return self.unscaled(outputs)

    def margins(self, coverage: float) -> Array:
        """What to add to a prediction for the two ends of its interval, of shape (2, targets)."""
        if not 0 < coverage < 1:
            raise InputError(f"the coverage must lie between 0 and 1, not {coverage}")
        assert self.residuals is not None
        ends = [(1 - coverage) / 2, (1 + coverage) / 2]
        return np.column_stack([np.interp(ends, _LEVELS, column) for column in self.residuals.T])

    def evaluate(self, predictor: Predictor, source: Source, executor: Executor, lenient: bool) -> Scores:
        self._require_targets(source)
        jobs = source.jobs("score-rows", self._sum_errors, executor, predictor)
        [sums] = executor.run([tree_sum("add-scores", jobs, fan_in=16)], "Evaluating")
        return sums.scores(self.names, self.scale)

    def _sum_errors(self, partition: Partition, predictor: Predictor) -> ErrorSums:
        parts = (
            ErrorSums.of(b.labels - self.mean, predictor.scores(b.X) * self.scale, b.weights)
            for b in partition.blocks()
        )
        none = np.zeros((0, self.n_outputs))
        return sum(parts, ErrorSums.of(none, none, np.zeros(0)))

    def judge_batch(
        self, found: RegressionScores, usual: Usual[RegressionScores], tolerances: Tolerances
    ) -> BatchVerdict:
        if not (rmse := max(usual.held_out or 0.0, (usual.validated and usual.validated.rmse) or 0.0)):
            return BatchVerdict("unchecked", "the current model has no validation score to compare with")
        floor = 0.05 * float(np.linalg.norm(self.scale)) / self.n_outputs
        return judge_errors(found, max(rmse, floor), tolerances.batch_rmse_rise)

    def judge_batches(
        self, found: Mapping[int, RegressionScores], tolerances: Tolerances
    ) -> dict[int, BatchVerdict]:
        """Against the batch that holds the median row, as a bad one would spoil a mean."""
        ranked = sorted((scores.figure, scores.n_samples) for scores in found.values() if scores.n_samples)
        rows = np.cumsum([n_rows for _, n_rows in ranked])
        usual = ranked[int(np.searchsorted(rows, rows[-1] / 2))][0] if ranked else None
        return {
            number: self.judge_batch(scores, Usual(held_out=usual), tolerances)
            for number, scores in found.items()
        }
