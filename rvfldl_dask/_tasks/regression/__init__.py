"""Regression: one or more numeric targets, with intervals from held-out residuals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition
from rvfldl_dask._data.sampling import Extremes, SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, tree_sum
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import (
    Measure,
    Predictor,
    Scores,
    Skill,
    Supervised,
    Task,
    Tolerances,
    as_evidence,
    tolerance_for,
)
from rvfldl_dask._tasks.regression.quantiles import ErrorQuantiles
from rvfldl_dask._tasks.regression.scores import DEVIANCES, ErrorSums, RegressionScores
from rvfldl_dask._tasks.regression.wild import GAP, discounted, sound_ranges

_FLOOR = 1e-3  # of the mean. A prediction of zero would have an infinite deviance.


def interval_levels(coverage: float) -> tuple[float, float]:
    if not 0 < coverage < 1:
        raise InputError(f"the coverage must lie between 0 and 1, not {coverage}")
    return (1 - coverage) / 2, (1 + coverage) / 2


def quantile_levels(levels: Any) -> tuple[float, ...]:
    found = np.atleast_1d(np.asarray(levels, np.float64))
    if found.ndim > 1 or not len(found) or not ((found > 0) & (found < 1)).all():
        raise InputError(f"the quantiles must be a list of numbers between 0 and 1, not {levels}")
    return tuple(found.tolist())


@stored("regression")
@dataclass(frozen=True)
class Regression(Supervised):
    """H is (y - mean) / scale. So that no one value dominates a sum, a wild y counts as `low` or `high`.

    Those are the ends of the first training's range, and never change. A y is wild if it lies beyond the
    `limits`, which start at 10 times `width` from there, and move out as later targets do.

    Attributes
    ----------
    as_vector : whether the one target was given as a vector, and is predicted as one
    non_negative : for each target, whether it was 0 or more in every row learned
    errors : each target's, on held-out rows
    correlation : the `association` of those same rows
    """

    names: tuple[str, ...]
    mean: Array
    scale: Array
    low: Array
    high: Array
    as_vector: bool
    non_negative: Array | bool = False
    errors: tuple[ErrorQuantiles, ...] = ()
    width: Array | float = 0.0
    limits: Array | None = None
    correlation: Skill | None = None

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
        rows, names = sampled.sample.rows, source.schema.target_names
        assert rows.labels is not None and names is not None
        ranges = sound_ranges(rows.labels, rows.weights)
        low, high = ranges.bounds(GAP)
        y = np.where((rows.labels < low) | (rows.labels > high), ranges.median, rows.labels)
        mean = np.average(y, axis=0, weights=rows.weights)
        # One heavy row would draw the mean to itself, and leave no spread.
        variance = np.average(np.square((y - mean) / ranges.width), axis=0, weights=as_evidence(rows).weights)
        scale = ranges.width * np.sqrt(np.where(variance > 1e-24, variance, 1) * len(names))
        non_negative = sampled.extremes.values[0, -len(names) :] >= 0
        return cls(
            names, mean, scale, ranges.low, ranges.high, len(names) == 1, non_negative, width=ranges.width
        )

    def resume(self, source: Source, forget: bool, params: Mapping[str, Any]) -> tuple[Self, Source]:
        self._require_targets(source)
        return (replace(self, limits=None, non_negative=True) if forget else self), source

    def including(self, sampled: SampledRows) -> Self:
        non_negative = self.non_negative & (sampled.extremes.values[0, -self.n_outputs :] >= 0)
        return replace(self._widened(sampled.sample.rows), non_negative=non_negative)

    @property
    def _limits(self) -> Array:
        first = [self.low - GAP * self.width, self.high + GAP * self.width]
        return np.array(first) if self.limits is None else self.limits

    def _widened(self, rows: Block) -> Self:
        """Targets beyond the limits are sound too if they are half of the rows, or 1% of the values."""
        assert rows.labels is not None
        limits, nearer = self._limits.copy(), discounted(rows.labels, rows.weights, self.mean)
        for ends, mean, y, near in zip(limits.T, self.mean, rows.labels.T, nearer.T, strict=True):
            sound = np.append(y[(ends[0] <= near) & (near <= ends[1])], mean)
            if len(y) >= 5:
                values = np.unique(y)
                tail = max(2, len(values) // 100)
                sound = np.concatenate([sound, [np.median(y)], values[tail:-tail]])
            reach = mean + GAP * (np.array([sound.min(), sound.max()]) - mean)
            ends[:] = min(ends[0], reach[0]), max(ends[1], reach[1])
        return replace(self, limits=limits)

    def _require_targets(self, source: Source) -> None:
        theirs = source.schema.target_names or ()
        if len(theirs) != len(self.names) or (theirs != self.names and sorted(theirs) == sorted(self.names)):
            raise InputError(f"the data has the targets {list(theirs)}, and the model {list(self.names)}")

    def warnings(self, source: Source, extremes: Extremes) -> list[str]:
        values, rows = (part[:, source.n_features :] for part in (extremes.values, extremes.rows))
        low, high = self._limits
        return [
            f"{source.row(rows[side, at])} (counted from 0) has {values[side, at]:.10g} as its target "
            f"{self.names[at]!r}, far beyond the other targets; it is clipped to "
            f"{(self.low, self.high)[side][at]:.6g}"
            for side, at in np.argwhere([values[0] < low, values[1] > high])[:5]
        ]

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    def _tamed(self, labels: Any) -> Array:
        low, high = self._limits
        return np.where((labels < low) | (labels > high), np.clip(labels, self.low, self.high), labels)

    def targets(self, labels: Any) -> Array:
        return (self._tamed(labels) - self.mean) / self.scale

    def tuning_targets(self, rows: Block, scale: Callable[[Array], Array]) -> Array:
        return self.targets(rows.labels)

    @property
    def lowest(self) -> Array:
        """The least that each target can be."""
        return np.where(self.non_negative, np.zeros(self.n_outputs), -np.inf)

    @property
    def floor(self) -> Array:
        """The least that is predicted for each target."""
        return self.lowest + _FLOOR * np.abs(self.mean)

    def unscaled(self, outputs: Array) -> Array:
        """The predictions, of shape (n, targets)."""
        return np.maximum(outputs.astype(np.float64) * self.scale + self.mean, self.floor)

    def _positive(self, predicted: Array) -> Array:
        """For a deviance, even where the target can be negative or was always zero."""
        return np.maximum(predicted, np.maximum(_FLOOR * np.abs(self.mean), 1e-12 * self.scale))

    def _evidence(self, scored: Block) -> Block:
        """The rows less those with a wild target."""
        scored = scored.weighing()
        tamed = self._widened(scored)._tamed(scored.labels)  # noqa: SLF001
        is_sound = (tamed == scored.labels).all(axis=1)
        return as_evidence(scored[is_sound] if is_sound.any() else replace(scored, labels=tamed))

    def _error_sums(self, scored: Block) -> ErrorSums:
        y, predicted = np.asarray(scored.labels), self.unscaled(scored.X)
        amounts = np.where(self.non_negative & (y >= 0), y, np.nan), self._positive(predicted)
        return ErrorSums.of(
            (y - self.mean) / self.scale, (y - predicted) / self.scale, amounts, scored.weights
        )

    def score(self, scored: Block) -> float:
        return self._error_sums(self._evidence(scored)).scores(self.names, self.scale).figure

    def skill(self, scored: Block) -> Skill | None:
        return self._error_sums(self._evidence(scored)).skill(self.scale)

    def calibrated(self, scored: Block) -> Self:
        rows = self._evidence(scored)
        targets = zip(
            np.asarray(rows.labels).T, self.unscaled(rows.X).T, self.lowest, self.scale, strict=True
        )
        errors = tuple(
            ErrorQuantiles.fit(y, predicted, rows.weights, lowest, scale)
            for y, predicted, lowest, scale in targets
        )
        return replace(self, errors=errors, correlation=self.association(rows))

    def predictions(self, predictor: Predictor, X: Array) -> Array:
        """Of shape (n, targets)."""
        return self.unscaled(predictor.scores(X))

    def outcomes(self, outputs: Array) -> Array:
        return self.unscaled(outputs)

    def quantiles(self, outputs: Array, levels: Sequence[float]) -> Array:
        """Of shape (n, targets, levels). A higher level never gives a lower value."""
        targets = zip(self.errors, self.unscaled(outputs).T, strict=True)
        found = np.stack([errors(predicted, levels) for errors, predicted in targets], axis=1)
        return np.maximum(found, self.lowest[:, None])

    def evaluate(self, predictor: Predictor, source: Source, executor: Executor, lenient: bool) -> Scores:
        self._require_targets(source)
        jobs = source.jobs("score-rows", self._sum_errors, executor, predictor)
        [sums] = executor.run([tree_sum("add-scores", jobs, fan_in=16)], "Evaluating")
        return sums.scores(self.names, self.scale)

    def _sum_errors(self, partition: Partition, predictor: Predictor) -> ErrorSums:
        blocks = filter(len, map(Block.weighing, partition.blocks()))
        parts = (self._error_sums(replace(block, X=predictor.scores(block.X))) for block in blocks)
        none = np.zeros((0, self.n_outputs))
        return sum(parts, self._error_sums(Block(none, none, np.zeros(0))))

    def association(self, scored: Block) -> Skill | None:
        """Spearman's rank correlation, averaged over the targets that vary."""
        assert scored.labels is not None
        shares, found = scored.weights / scored.weights.sum(), []
        for pair in zip(scored.X.T, scored.labels.T, strict=True):
            ranks = np.array([_ranks(values, shares) for values in pair])
            if (variances := ranks**2 @ shares).min() > 1e-12:
                found.append(ranks.prod(axis=0) @ shares / np.sqrt(variances.prod()))
        if not found:
            return None
        value = float(np.mean(found))
        text = f"a rank correlation of {self.association_text(value)} on {len(scored):,} rows"
        return Skill(value, float(np.linalg.norm(shares)), text)

    def association_text(self, value: float) -> str:
        return f"{value:.2f}"

    def usual_association(self, skill: Skill | None) -> Skill | None:
        return self.correlation or skill

    def simulated(self, scored: Block, rng: np.random.Generator) -> Block:
        drawn = self.quantiles(scored.X, ((np.arange(50) + 0.5) / 50).tolist())
        return replace(scored, labels=drawn[np.arange(len(scored)), :, rng.integers(50, size=len(scored))])

    def label_fault(
        self, scored: Block, usual: Skill | None, stated: float | None, tolerances: Tolerances
    ) -> str | None:
        if (rise := tolerances.batch_rmse_rise) is None or stated is None or len(scored) < 10:
            return None
        rmse, floor = self.score(scored), 0.05 * float(np.linalg.norm(self.scale)) / self.n_outputs
        if rmse <= (1 + rise) * max(stated, floor) * (1 + 2.5 / np.sqrt(2 * len(scored))):
            return None
        return (
            f"RMSE {rmse:.6g} on {len(scored)} rows, where {stated:.6g} is usual (batch_rmse_rise = {rise:g})"
        )

    def measures(
        self, scored: Block, classes: Array | None, tolerances: Tolerances, judge: Task
    ) -> Iterator[Measure]:
        """A target with a negative value has no deviance, and is judged by its RMSE."""
        labels, predicted, metric = np.asarray(scored.labels), self.unscaled(scored.X), tolerances.metric
        # An error below a hundredth of the target's spread is mostly rounding.
        errors, positive = (
            np.abs(labels - predicted).clip(0.01 * self.scale, 1e100),
            self._positive(predicted),
        )
        is_sound = errors <= sound_ranges(errors, scored.weights).bounds(GAP)[1]
        for at, name in enumerate(self.names):
            weights = scored.weights * is_sound[:, at]  # one wild target would hide all other differences
            if metric in DEVIANCES and labels[:, at].min() >= 0:
                words, deviance = DEVIANCES[metric]
                values, rise = deviance(labels[:, at], positive[:, at]), tolerance_for(metric, tolerances)
                yield Measure(f"the {words} of {name!r}", metric, rise, values, weights, is_loss=True)
            else:
                words, rise = f"the RMSE of {name!r}", tolerances.rmse_rise
                yield Measure(words, "rmse_rise", rise, errors[:, at], weights, is_loss=True, power=2)


def _ranks(values: Array, shares: Array) -> Array:
    """Weighted mid-ranks between -0.5 and 0.5."""
    level = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(level, shares)
    return (totals.cumsum() - totals / 2 - 0.5)[level]
