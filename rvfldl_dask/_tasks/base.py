"""What training, evaluation and the gate ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sampling import Extremes, SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._stored import Array, from_values, plain, stored

UNPRINTED = {"printed": False}  # marks a field of scores that is left out of their JSON
GAINS = {"accuracy", "balanced_accuracy", "roc_auc", "average_precision", "r2", "psnr", "ssim"}
LOSSES = {"log_loss", "mean_cost", "rmse", "mae", "poisson_deviance", "tweedie_deviance", "mse"}
USUAL_TOLERANCES = {
    "accuracy_drop": 0.01,
    "class_drop": 0.05,
    "rmse_rise": 0.05,
    "balanced_accuracy": 0.02,
    "roc_auc": 0.01,
    "average_precision": 0.03,
    "log_loss": 0.05,
    "mean_cost": 0.05,
    "poisson_deviance": 0.02,
    "tweedie_deviance": 0.02,
}
_HEAVIEST = 5.0  # times the 10th heaviest weight, or the 3rd of up to 300 rows


def as_evidence(rows: Block) -> Block:
    """The rows of positive weight, of which none is so heavy that an estimate rests on it alone."""
    rows = rows.weighing()
    if len(rows) < 3:
        return rows
    usual = np.sort(rows.weights)[-np.clip(len(rows) // 100, 3, 10)]
    return replace(rows, weights=rows.weights.clip(max=_HEAVIEST * usual))


def score_text(metric: str, score: float) -> str:
    """A `held_out_metric` in words."""
    return f"accuracy {score:.2%}" if metric == "accuracy" else f"{metric.upper()} {score:.6g}"


class Predictor(Protocol):
    """What a method has learned. It takes and gives rows in the input's units."""

    @property
    def n_components(self) -> int:
        """The length of a code."""

    def scores(self, X: Array) -> Array:
        """The head's outputs, of shape (n, outputs)."""

    def encode(self, X: Array) -> Array: ...

    def decode(self, codes: Array) -> Array: ...


class Tolerances(Protocol):
    """The keys of a config's [gate] table."""

    metric_drop: float | None
    accuracy_drop: float
    class_drop: float
    slack_rows: int
    rmse_rise: float
    batch_rmse_rise: float | None
    batch_accuracy_drop: float | None
    batch_metric_drop: float | None

    @property
    def metric(self) -> str: ...


def tolerance_for(metric: str, tolerances: Tolerances) -> float:
    return USUAL_TOLERANCES[metric] if tolerances.metric_drop is None else tolerances.metric_drop


@stored("skill")
@dataclass(frozen=True)
class Skill:
    """How far a model is ahead of one that ignores the features: 0 for that one, and 1 for a perfect one.

    `error` is the standard error of `value`. `text` gives it in the task's own measure.
    """

    value: float
    error: float
    text: str

    @property
    def is_shown(self) -> bool:
        """Whether chance is ruled out. On a handful of rows it cannot be, and being halfway there will do."""
        return self.value > min(2.5 * self.error, 0.5)


@dataclass(frozen=True)
class Measure:
    """A score as a weighted mean of a value for each row, so that two models can be compared row by row.

    It may get worse by `tolerance`, the config's for its `kind`, or by `slack` rows' worth. A loss is better
    if lower, and its tolerance is relative. With `power` = 2 the score is the root of the mean square.
    `doubt` multiplies its standard error.
    """

    name: str
    kind: str
    tolerance: float
    values: Array
    weights: Array
    slack: int = 0
    is_loss: bool = False
    power: int = 1
    doubt: float = 1.0

    @property
    def key(self) -> str:
        return self.kind if self.kind.endswith(("_drop", "_rise")) else "metric_drop"


@dataclass(frozen=True)
class Scores(ABC):
    """A model's scores on some rows. `rvfldl evaluate --json` prints the fields."""

    n_samples: int
    skill: Skill | None = field(default=None, kw_only=True, metadata=UNPRINTED)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return from_values(cls, values)

    def as_json(self) -> dict[str, Any]:
        return {own.name: plain(getattr(self, own.name)) for own in fields(self) if own.metadata != UNPRINTED}

    @property
    @abstractmethod
    def figure(self) -> float:
        """The one figure that sums the scores up: the task's `metric`."""

    @property
    @abstractmethod
    def headline(self) -> str:
        """That figure in words."""

    def describe(self) -> Iterator[str]:
        """The lines that `rvfldl evaluate` prints."""
        return (f"{name}: {value:.4g}" for name, value in self.as_json().items() if isinstance(value, float))

    def details(self) -> dict[str, tuple[int, str]]:
        """For each class, if there are any, its number of rows and its score in words."""
        return {}


class Task(ABC):
    """A task, with all that it has learned of its targets. Subclasses are stored, frozen dataclasses.

    In blocks that are `scored`, X holds what `outputs` gave for the rows.
    """

    name: ClassVar[str]
    noun: ClassVar[str]  # what a model for it is called
    supervised: ClassVar[bool] = True
    metric: ClassVar[str]  # the field of its scores that `tune` follows by default
    higher_is_better: ClassVar[bool] = True
    held_out_metric: ClassVar[str]  # what `score` gives
    scores_type: ClassVar[type[Scores]]

    @classmethod
    @abstractmethod
    def prepare(cls, source: Source) -> Source:
        """The source with the labels that this task takes. One that lacks them is refused."""

    @classmethod
    @abstractmethod
    def start(cls, source: Source, sampled: SampledRows, params: Mapping[str, Any]) -> Self:
        """The task for a new model."""

    def resume(self, source: Source, forget: bool, params: Mapping[str, Any]) -> tuple[Self, Source]:
        """The task for an update, and the source in its terms. With `forget`, no earlier row remains."""
        return self, source

    def including(self, sampled: SampledRows) -> Self:
        """The task once it has seen an update's rows."""
        return self

    def require_unchanged(self, before: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        """Refuse an update whose parameters would have weighed the earlier rows otherwise."""
        return

    def warnings(self, source: Source, extremes: Extremes) -> list[str]:
        """What the owner must hear about these rows' labels."""
        return []

    def moved_outputs(self, earlier: Self) -> Array | None:
        """Where each output of an earlier task stands in this one, or -1; None if they never move."""
        return None

    @property
    def n_outputs(self) -> int:
        """The number of columns of H."""
        return 0

    def weighted(self, rows: Block) -> Block:
        """With the weights under which the rows are learned."""
        return rows

    def total_weight(self, sampled: SampledRows) -> float:
        return float(sampled.class_totals.sum())

    def targets(self, labels: Array | None) -> Any:
        """H, dense or sparse, of shape (n, outputs). Its rows have a mean square of about 1."""
        return None

    @abstractmethod
    def tuning_targets(self, rows: Block, scale: Callable[[Array], Array]) -> Array:
        """What a trial on a small sample predicts, as a dense matrix."""

    def log_loss(self, scored: Block) -> float | None:
        """A loss that follows the metric better than the squared error does, if there is one."""
        return None

    def outputs(self, predictor: Predictor, X: Array) -> Array:
        return predictor.scores(X)

    @abstractmethod
    def score(self, scored: Block) -> float:
        """The `held_out_metric`."""

    def calibrated(self, scored: Block) -> Self:
        """With what turns outputs into probabilities or intervals, found on held-out rows."""
        return self

    def facts(self) -> dict[str, Any]:
        """What a model's summary says of it."""
        return {}

    def calibration_warnings(self) -> list[str]:
        """What the user asked of the calibration, and the held-out rows did not allow."""
        return []

    def skill(self, scored: Block) -> Skill | None:
        return None

    def outcomes(self, outputs: Array) -> Array:
        """What is predicted, as a matrix whose columns are watched for drift."""
        return outputs.reshape(len(outputs), -1)

    @abstractmethod
    def evaluate(self, predictor: Predictor, source: Source, executor: Executor, lenient: bool) -> Scores:
        """Score all rows. If `lenient`, those with labels that the model has never seen are left out."""


class Supervised(Task):
    """A task with labels, which the batch check and the gate hold against a model's outputs."""

    @abstractmethod
    def association(self, scored: Block) -> Skill | None:
        """How well the outputs rank the labels, whatever their level and scale: 0 by chance, 1 at best."""

    @abstractmethod
    def association_text(self, value: float) -> str: ...

    def usual_association(self, skill: Skill | None) -> Skill | None:
        """That on held-out rows, given the model's skill on them."""
        return skill

    @abstractmethod
    def simulated(self, scored: Block, rng: np.random.Generator) -> Block:
        """With labels drawn from what the model believes of each row."""

    @abstractmethod
    def label_fault(
        self, scored: Block, usual: Skill | None, stated: float | None, tolerances: Tolerances
    ) -> str | None:
        """What condemns a batch even if it could be learned. `stated` is the model's held-out score."""

    @abstractmethod
    def measures(
        self, scored: Block, classes: Array | None, tolerances: Tolerances, judge: Task
    ) -> Iterator[Measure]:
        """What the gate compares. The labels are indices into `classes`, which may exceed the model's.

        `judge` is the new model's task, whose costs hold for both models.
        """
