"""A classifier's scores, and how far they may fall before the gate refuses it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rvfldl_dask._stored import Array, from_values
from rvfldl_dask._tasks.base import UNPRINTED, Scores, Tolerances

_MOST_CLASSES_SHOWN = 30
_RARE = 0.4  # of an even share
METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
}
_DROPS = {"balanced_accuracy": 0.02, "roc_auc": 0.01, "average_precision": 0.03, "log_loss": 0.05}
Recalls = dict[str, tuple[float, int]]  # for each class's text, its recall and its number of rows


def rare_among(sizes: Mapping[str, float]) -> set[str]:
    """The classes with under two fifths of an even share: under 20% of the rows, where there are two."""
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


@dataclass(frozen=True)
class Curves:
    """For the rarest classes, each one's precisions and recalls; and their probabilities and true shares."""

    precision_recall: Mapping[str, tuple[Array, Array]]
    calibration: tuple[Array, Array]


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """`roc_auc` is the mean over the classes, each against the rest. `confusion` has (true, predicted, rows).

    `average_precision` is that of the rarer of two classes. It, `roc_auc` and `log_loss` leave out the rows
    of classes that the model does not know. `expected` has the rows that the model expects of each class.
    """

    accuracy: float | None
    balanced_accuracy: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    n_unknown_class: int = 0
    per_class: Sequence[ClassScore] = ()
    confusion: Sequence[tuple[Any, Any, int]] = ()
    baseline: TrivialScores | None = None
    expected: Mapping[str, float] = field(default_factory=dict, metadata=UNPRINTED)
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

    def recalls(self) -> Recalls:
        return {str(own.label): (own.recall, own.n_samples) for own in self.per_class}

    def details(self) -> dict[str, tuple[int, str]]:
        return {label: (n_rows, f"recall {recall:.2%}") for label, (recall, n_rows) in self.recalls().items()}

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

    def losses(self, current: Self, tolerances: Tolerances) -> Iterator[str]:
        """By default a rare class is judged by its ranking: its recall swings with the smallest shift."""
        metric, rare = tolerances.metric, rare_among(self.sizes)
        if metric == "accuracy" or (metric == "auto" and not (rare and self.roc_auc is not None)):
            yield from self._accuracy_losses(current, tolerances, spared=set())
            return
        if metric == "auto" and len(self.per_class) > 2:
            yield from self._accuracy_losses(current, tolerances, spared=rare)
        yield from self._metric_loss("roc_auc" if metric == "auto" else metric, current, tolerances)

    def _accuracy_losses(self, current: Self, tolerances: Tolerances, spared: set[str]) -> Iterator[str]:
        def fell(what: str, before: float, after: float, n_rows: int, key: str) -> Iterator[str]:
            # Counted in rows, so that a drop of exactly the tolerance does not depend on rounding.
            tolerance = getattr(tolerances, key)
            if round((before - after) * n_rows) > max(tolerances.slack_rows, tolerance * n_rows + 1e-9):
                yield f"{what} fell from {before:.2%} to {after:.2%} on {n_rows} rows ({key} = {tolerance:g})"

        yield from fell("accuracy", current.figure, self.figure, self.n_samples, "accuracy_drop")
        after = self.recalls()
        for label, (before, n_rows) in current.recalls().items():
            if label not in spared:
                yield from fell(
                    f"the recall of class {label!r}", before, after[label][0], n_rows, "class_drop"
                )

    def _metric_loss(self, metric: str, current: Self, tolerances: Tolerances) -> Iterator[str]:
        before, after, name = getattr(current, metric), getattr(self, metric), METRICS[metric]
        if before is None or after is None:
            yield f"the validation rows give no {name}, for want of the right classes (metric = {metric!r})"
            return
        drop = _DROPS[metric] if tolerances.metric_drop is None else tolerances.metric_drop
        if metric == "log_loss":
            loss, allowed = after - before, max(drop * before, tolerances.slack_rows / self.n_samples)
        else:  # about what one row of the rarest class is worth
            row = 1 / min(self.sizes.values()) / (1 if metric == "average_precision" else len(self.per_class))
            loss, allowed = before - after, max(drop, tolerances.slack_rows * row)
        if loss > allowed:
            change = f"{name} went from {before:.4f} to {after:.4f}"
            yield f"{change} on {self.n_samples} rows (metric_drop = {drop:g})"
