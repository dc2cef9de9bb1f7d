"""Classification: one-hot targets, and the class with the highest score."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import bdtr, softmax

from rvfldl_dask._data.blocks import Block, Partition, block_rows
from rvfldl_dask._data.labels import class_weights, named_weights, positions, united
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, tree_sum
from rvfldl_dask._stored import Array, plain, stored
from rvfldl_dask._tasks.base import (
    Measure,
    Predictor,
    Scores,
    Skill,
    Supervised,
    Task,
    Tolerances,
    as_evidence,
)
from rvfldl_dask._tasks.classification import judging
from rvfldl_dask._tasks.classification.calibration import fit_slopes, fit_temperature, log_loss, pieces
from rvfldl_dask._tasks.classification.scores import ClassificationScores
from rvfldl_dask._tasks.classification.tally import Tally
from rvfldl_dask._tasks.classification.threshold import choose_threshold
from rvfldl_dask.storage._labels import label_text


@stored("classification")
@dataclass(frozen=True)
class Classification(Supervised):
    """The sorted `classes`, their `weights`, and the `temperature` of the scores' softmax.

    Attributes
    ----------
    slopes : of two classes, those of the curve that their log odds then pass through
    shares : each class's share of the held-out rows
    positive : of two classes, the one that is predicted from the probability `threshold` on, if that is set
    goal : what the threshold is chosen for, unless it was given
    error_costs : what a "false_positive" and a "false_negative" cost, if the threshold follows from that
    unmet_goal : why the held-out rows did not allow the goal, if they did not
    """

    classes: Array
    weights: Array
    temperature: float = 1.0
    shares: Array | None = None
    positive: int = 1
    threshold: float | None = None
    goal: str | None = None
    unmet_goal: str | None = None
    slopes: Array | None = None
    error_costs: Mapping[str, float] | None = None

    name, noun = "classification", "a classifier"
    metric = held_out_metric = "accuracy"
    scores_type = ClassificationScores

    @classmethod
    def prepare(cls, source: Source) -> Source:
        if source.classes is None:
            found = "numeric targets; ingest it with --task classification" if source.n_outputs else "none"
            raise InputError(f"a classifier needs class labels, and the data has {found}")
        return source

    @classmethod
    def start(cls, source: Source, sampled: SampledRows, params: Mapping[str, Any]) -> Self:
        assert source.classes is not None
        if len(source.classes) < 2:
            raise InputError(f"the data has only one class ({source.classes[0]}); a classifier needs two")
        weights = class_weights(params["class_weight"], source.classes, sampled.class_totals)
        if not sampled.class_totals @ weights:
            raise InputError("no rows are left to learn from: the class weights are zero for all of them")
        first_is_rare = 2 * sampled.class_totals[0] < sampled.class_totals[1]
        return cls(source.classes, weights, positive=int(not first_is_rare)).with_threshold(params)

    def with_threshold(self, params: Mapping[str, Any]) -> Self:
        if (wanted := params.get("threshold")) is not None and len(self.classes) != 2:
            raise InputError(f"a threshold needs two classes, and the data has {len(self.classes)}")
        task = replace(self, goal=None, threshold=None, unmet_goal=None, error_costs=None)
        if isinstance(wanted, str):
            return replace(task, goal=wanted)
        if not isinstance(wanted, Mapping):
            return replace(task, threshold=wanted)
        # Both answers have the same expected cost here. Class weights have multiplied the odds.
        task = replace(task, error_costs={error: float(cost) for error, cost in wanted.items()})
        costs = task.costs(self.classes) / np.where(self.weights > 0, self.weights, 1)
        return replace(task, threshold=float(costs[1 - self.positive] / costs.sum()))

    def costs(self, classes: Array) -> Array:
        """What a mistake costs on a row of each of these classes."""
        assert self.error_costs is not None
        is_positive = positions(classes, self.classes) == self.positive
        return np.where(is_positive, self.error_costs["false_negative"], self.error_costs["false_positive"])

    def resume(self, source: Source, forget: bool, params: Mapping[str, Any]) -> tuple[Self, Source]:
        assert source.classes is not None
        classes = source.classes if forget else united(self.classes, source.classes)
        weights, known = named_weights(params["class_weight"], classes), positions(classes, self.classes)
        weights[known >= 0] = self.weights[known[known >= 0]]
        task = replace(self, classes=classes, weights=weights, slopes=None).with_threshold(params)
        return task, replace(source, classes=classes)

    def require_unchanged(self, before: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        was, now = before["class_weight"], params["class_weight"]
        same = now != "balanced" and np.array_equal(named_weights(now, self.classes), self.weights)
        if plain(was) != plain(now) and not same:
            raise InputError(
                f"class_weight was {was} when the sums were taken; an update may only add weights for new "
                "classes, so train in full"
            )

    def moved_outputs(self, earlier: Self) -> Array:
        return positions(earlier.classes, self.classes)

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def weighted(self, rows: Block) -> Block:
        return rows.weighted(self.weights[rows.labels])

    def total_weight(self, sampled: SampledRows) -> float:
        return float(sampled.class_totals @ self.weights)

    def targets(self, labels: Any) -> csr_array:
        ones, offsets = np.ones(len(labels), np.float32), np.arange(len(labels) + 1)
        return csr_array((ones, labels, offsets), (len(labels), len(self.classes)))

    def tuning_targets(self, rows: Block, scale: Callable[[Array], Array]) -> Array:
        assert rows.labels is not None
        return rows.labels[:, None] == np.unique(rows.labels)

    def log_loss(self, scored: Block) -> float | None:
        assert scored.labels is not None
        labels = scored.labels if scored.labels.ndim == 1 else scored.labels.argmax(axis=1)
        return log_loss(scored.X, labels, scored.weights) if scored.weights.any() else None

    def score(self, scored: Block) -> float:
        scored = as_evidence(scored)
        return float(np.average(self.decide(scored.X) == scored.labels, weights=scored.weights))

    def calibrated(self, scored: Block) -> Self:
        scored = as_evidence(scored)
        weighted = self.weighted(scored)
        weighted = weighted if weighted.weights.any() else scored
        totals = np.bincount(scored.class_indices, scored.weights, self.n_outputs)
        temperature = fit_temperature(weighted)
        slopes = fit_slopes(weighted, temperature) if self.n_outputs == 2 else None
        task = replace(self, temperature=temperature, slopes=slopes, shares=totals / totals.sum())
        if self.goal is None:
            return task
        chances = task.chances(scored.X)[:, self.positive]
        is_positive = scored.class_indices == self.positive
        threshold, unmet = choose_threshold(self.goal, chances, is_positive, scored.weights)
        return replace(task, threshold=threshold, unmet_goal=unmet)

    def facts(self) -> dict[str, Any]:
        if self.threshold is None:
            return {}
        costs = {"error_costs": self.error_costs} if self.error_costs else {}
        return {"threshold": self.threshold, "positive_class": self.classes[self.positive], **costs}

    def calibration_warnings(self) -> list[str]:
        return [self.unmet_goal] if self.unmet_goal else []

    def skill(self, scored: Block) -> Skill | None:
        return self._tally_of(as_evidence(scored)).skill()

    def logits(self, scores: Array) -> Array:
        """The logarithms of the probabilities, but for a constant in each row."""
        logits = scores.astype(np.float64) / self.temperature
        if self.slopes is None:
            return logits
        return np.outer(pieces(logits[:, 1] - logits[:, 0]) @ self.slopes, [0, 1])

    def chances(self, scores: Array) -> Array:
        return softmax(self.logits(scores), axis=1) if len(scores) else scores

    def decide(self, scores: Array) -> Array:
        """The index of the class that each row is given."""
        if self.threshold is None:
            return scores.argmax(axis=1)
        is_positive = self.chances(scores)[:, self.positive] >= self.threshold
        return np.where(is_positive, self.positive, 1 - self.positive)

    def outcomes(self, outputs: Array) -> Array:
        return self.decide(outputs)[:, None]

    def predictions(self, predictor: Predictor, X: Array) -> Array:
        return self.classes[self.decide(predictor.scores(X))]

    def probabilities(self, predictor: Predictor, X: Array) -> Array:
        return self.chances(predictor.scores(X))

    def evaluate(self, predictor: Predictor, source: Source, executor: Executor, lenient: bool) -> Scores:
        assert source.classes is not None
        unknown = source.classes[positions(source.classes, self.classes) < 0]
        if 0 < len(unknown) == len(source.classes) and not lenient:
            theirs, mine = (
                ", ".join(repr(label_text(c)) for c in own[:3]) for own in (unknown, self.classes)
            )
            raise InputError(
                f"none of the data's {len(unknown):,} classes ({theirs}) is one of the model's ({mine}); "
                "check which column is the label (--label-column)"
            )
        classes = np.concatenate([self.classes.astype(object), unknown.astype(object)])
        jobs = replace(source, classes=classes).jobs("score-rows", self._tally, executor, predictor)
        [tally] = executor.run([tree_sum("add-scores", jobs, fan_in=16)], "Evaluating")
        return tally.scores(classes, lenient, self.costs(classes) if self.error_costs else None)

    def _tally(self, partition: Partition, predictor: Predictor) -> Tally:
        blocks = (
            part
            for block in partition.blocks()
            for part in block.weighing().split(block_rows(8 * self.n_outputs))
        )
        tallies = (self._tally_of(replace(b, X=predictor.scores(b.X))) for b in blocks)
        return sum(tallies, Tally.none(self.n_outputs))

    def _tally_of(self, scored: Block) -> Tally:
        return Tally.of(scored, self.decide(scored.X), self.logits)

    def association(self, scored: Block) -> Skill | None:
        return self.skill(scored)

    def association_text(self, value: float) -> str:
        return f"{(value + 1) / 2:.3f}"

    def _believed(self, scored: Block) -> Block:
        """With probabilities in place of the outputs, the class weights undone."""
        chances = self.chances(scored.X) / np.where(self.weights > 0, self.weights, 1)
        return replace(scored, X=chances / chances.sum(axis=1, keepdims=True))

    def simulated(self, scored: Block, rng: np.random.Generator) -> Block:
        return replace(scored, labels=rng.multinomial(1, self._believed(scored).X).argmax(axis=1))

    def label_fault(
        self, scored: Block, usual: Skill | None, stated: float | None, tolerances: Tolerances
    ) -> str | None:
        found, skill = self.association(scored), usual.value if usual else 1.0
        if stated and (drop := tolerances.batch_accuracy_drop) is not None:
            accuracy, limit = self.score(scored), max(stated - drop, 0)
            if bdtr(round(accuracy * len(scored)), len(scored), limit) < 0.001:
                facts = f"accuracy {accuracy:.1%} on {len(scored)} rows, where {stated:.1%} is usual"
                return f"{facts} (batch_accuracy_drop = {drop:g})"
        drop = tolerances.batch_metric_drop
        if usual and found and drop is not None and found.value < skill - 2 * drop - 2 * found.error:
            return (
                f"{found.text}, where {self.association_text(skill)} is usual (batch_metric_drop = {drop:g})"
            )
        rows, names = self._believed(scored), list(map(label_text, self.classes))
        shares = np.full(self.n_outputs, 1 / self.n_outputs) if self.shares is None else self.shares
        return judging.one_class(rows, shares, names) or judging.exchanged_classes(rows, names)

    def measures(
        self, scored: Block, classes: Array | None, tolerances: Tolerances, judge: Task
    ) -> Iterator[Measure]:
        assert classes is not None and isinstance(judge, Classification)
        known = positions(classes, self.classes)
        rows = replace(scored, X=self.chances(scored.X)[:, known] * (known >= 0))
        decided = positions(self.classes, classes)[self.decide(scored.X)]
        if judge.error_costs and tolerances.metric == "auto":
            return judging.costs(rows, decided, judge.costs(classes), tolerances)
        return judging.measures(rows, decided, list(map(label_text, classes)), tolerances)
