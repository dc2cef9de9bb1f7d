"""A classifier's scores, and how far they may fall before the gate refuses it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rvfldl_dask._stored import Array, from_values
from rvfldl_dask._tasks.base import UNPRINTED, Scores

_MOST_CLASSES_SHOWN = 30
_RARE = 0.4  # of an even share
METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "mean_cost": "mean cost",
}


def rare_among(sizes: Mapping[str, float]) -> set[str]:
    """The classes with under 0.4 / n_classes of the rows: under 20%, where there are two."""
    limit = _RARE * sum(sizes.values()) / max(len(sizes), 1)
    return {label for label, size in sizes.items() if size < limit}


@dataclass(frozen=True)
class ClassScore:
    label: Any
    n_samples: int
    recall: float
    precision: float | None = None


@dataclass(frozen=True)
class TrivialScores:
    """The scores of a model that gives every row the classes' shares among the scored rows."""

    accuracy: float
    balanced_accuracy: float
    roc_auc: float | None
    average_precision: float | None
    log_loss: float | None
    mean_cost: float | None = None


@dataclass(frozen=True)
class Curves:
    """For the rarest classes, each one's precisions and recalls; and their probabilities and true shares.

    `shares` has each one's share of all rows.
    """

    precision_recall: Mapping[str, tuple[Array, Array]]
    calibration: tuple[Array, Array]
    shares: Array


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """`roc_auc` is the mean over the classes, each against the rest. `confusion` has (true, predicted, rows).

    `average_precision` is that of the rarer of two classes. It, `roc_auc` and `log_loss` leave out the rows
    of classes that the model does not know. `mean_cost` is that of a row, if the threshold comes from costs.
    """

    accuracy: float | None
    balanced_accuracy: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    mean_cost: float | None = None
    n_unknown_class: int = 0
    per_class: Sequence[ClassScore] = ()
    confusion: Sequence[tuple[Any, Any, int]] = ()
    baseline: TrivialScores | None = None
    curves: Curves | None = field(default=None, metadata=UNPRINTED)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        per_class, trivial = [ClassScore(**entry) for entry in values["per_class"]], values.get("baseline")
        return from_values(cls, values, per_class=per_class, baseline=trivial and TrivialScores(**trivial))

    @property
    def figure(self) -> float:
        return self.accuracy or 0.0

    @property
    def sizes(self) -> dict[str, int]:
        return {str(own.label): own.n_samples for own in self.per_class}

    @property
    def headline(self) -> str:
        """With a rare class, accuracy alone would flatter."""
        text = f"accuracy {self.figure:.2%}"
        if self.roc_auc is None or self.baseline is None or not rare_among(self.sizes):
            return text
        return f"ROC AUC {self.roc_auc:.4f} and {text} (the commonest class has {self.baseline.accuracy:.2%})"

    def details(self) -> dict[str, tuple[int, str]]:
        return {str(each.label): (each.n_samples, f"recall {each.recall:.2%}") for each in self.per_class}

    def beside_baseline(self) -> list[tuple[str, str, str]]:
        """Each metric's name, its value, and that of a model which ignores the features."""
        lines = []
        for key, name in METRICS.items():
            if (trivial := getattr(self.baseline, key, None)) is not None:
                style = ".2%" if "accuracy" in key else ".4f"
                lines.append((name, format(getattr(self, key), style), format(trivial, style)))
        return lines

    def describe(self) -> Iterator[str]:
        yield f"accuracy: {self.accuracy:.2%} (mean over classes: {self.balanced_accuracy:.2%})"
        yield f"{'':>18} {'model':>8} {'trivial':>8}"
        yield from (f"{name:>18} {own:>8} {trivial:>8}" for name, own, trivial in self.beside_baseline())
        if self.n_unknown_class:
            yield f"{self.n_unknown_class:,} samples are of classes that the model does not know"
        classes = self.per_class
        if len(classes) > _MOST_CLASSES_SHOWN:
            yield f"the {_MOST_CLASSES_SHOWN} weakest of {len(classes)} classes:"
            classes = sorted(classes, key=lambda own: own.recall)[:_MOST_CLASSES_SHOWN]
        yield f"{'samples':>10} {'recall':>8} {'precision':>10}  class"
        for own in classes:
            precision, label = "-" if own.precision is None else f"{own.precision:.1%}", str(own.label)
            shown = label if label.isprintable() else repr(label)
            yield f"{own.n_samples:>10,} {own.recall:>8.1%} {precision:>10}  {shown}"
