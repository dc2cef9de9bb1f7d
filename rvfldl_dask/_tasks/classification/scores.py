"""A classifier's scores, from counts that add up over blocks in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax

from rvfldl_dask._data.blocks import Block, block_rows
from rvfldl_dask._stored import Array, from_values
from rvfldl_dask._tasks.base import Scores, Skill, Tolerances
from rvfldl_dask.storage._labels import label_text

_MOST_CLASSES_SHOWN = 30
Recalls = dict[str, tuple[float, int]]  # for each class's text, its recall and its number of rows


@dataclass(frozen=True)
class ClassScore:
    label: Any
    n_samples: int
    recall: float
    precision: float | None = None


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """`roc_auc` is the mean over the classes, each against the rest. `confusion` has (true, predicted, rows).

    `average_precision` is that of the rarer of two classes. It, `roc_auc` and `log_loss` leave out the rows
    of classes that the model does not know.
    """

    accuracy: float | None
    balanced_accuracy: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    n_unknown_class: int = 0
    per_class: Sequence[ClassScore] = ()
    confusion: Sequence[tuple[Any, Any, int]] = ()

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return from_values(cls, values, per_class=[ClassScore(**entry) for entry in values["per_class"]])

    @property
    def figure(self) -> float:
        return self.accuracy or 0.0

    @property
    def headline(self) -> str:
        return f"accuracy {self.figure:.2%}"

    def recalls(self) -> Recalls:
        return {str(own.label): (own.recall, own.n_samples) for own in self.per_class}

    def details(self) -> dict[str, tuple[int, str]]:
        return {label: (n_rows, f"recall {recall:.2%}") for label, (recall, n_rows) in self.recalls().items()}

    def describe(self) -> Iterator[str]:
        yield f"accuracy: {self.accuracy:.2%} (mean over classes: {self.balanced_accuracy:.2%})"
        ranking = {
            "ROC AUC": self.roc_auc,
            "average precision": self.average_precision,
            "log loss": self.log_loss,
        }
        yield from (f"{name}: {value:.4f}" for name, value in ranking.items() if value is not None)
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
        def fell(what: str, before: float, after: float, n_rows: int, key: str) -> Iterator[str]:
            # Counted in rows, so that a drop of exactly the tolerance does not depend on rounding.
            tolerance = getattr(tolerances, key)
            if round((before - after) * n_rows) > max(tolerances.slack_rows, tolerance * n_rows + 1e-9):
                yield f"{what} fell from {before:.2%} to {after:.2%} on {n_rows} rows ({key} = {tolerance:g})"

        yield from fell("accuracy", current.figure, self.figure, self.n_samples, "accuracy_drop")
        after = self.recalls()
        for label, (before, n_rows) in current.recalls().items():
            yield from fell(f"the recall of class {label!r}", before, after[label][0], n_rows, "class_drop")


@dataclass(frozen=True)
class Tally:
    """Counts over rows, whose labels may go beyond the model's classes.

    Attributes
    ----------
    pairs : rows for each true and predicted class
    odds : (2, classes, bins) array, histograms of each class's log odds on the others' rows, and on its own
    loss : the sum of the log losses
    """

    pairs: Counter[tuple[int, int]]
    odds: Array
    loss: float

    @classmethod
    def none(cls, n_classes: int) -> "Tally":
        n_bins = int(np.clip(2**17 // n_classes, 64, 2**14))
        return cls(Counter(), np.zeros((2, n_classes, n_bins), np.int64), 0.0)

    @classmethod
    def of(cls, scored: Block, temperature: float) -> "Tally":
        assert scored.labels is not None
        pairs = Counter(zip(scored.labels.tolist(), scored.X.argmax(axis=1).tolist(), strict=True))
        odds, loss = cls.none(scored.X.shape[1]).odds, 0.0
        _, n_classes, n_bins = odds.shape
        for part in scored[scored.labels < n_classes].split(block_rows(16 * n_classes)):
            logs = log_softmax(part.X.astype(np.float64) / temperature, axis=1)
            log_odds = logs - np.log(np.maximum(-np.expm1(logs), 1e-300))
            bins = np.minimum((np.tanh(log_odds / 8) + 1) * (n_bins / 2), n_bins - 1).astype(np.intp)
            own = np.arange(len(part)), part.labels
            bins += n_bins * np.arange(n_classes)
            bins[own] += n_bins * n_classes
            odds += np.bincount(bins.ravel(), minlength=odds.size).reshape(odds.shape)
            loss -= float(logs[own].sum())
        return cls(pairs, odds, loss)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.pairs + other.pairs, self.odds + other.odds, self.loss + other.loss)

    def skill(self) -> Skill | None:
        """From the ROC AUC, which is 0.5 for chance however rare a class is."""
        others, own = self.odds[:, self.odds.any(axis=2).all(axis=0)].astype(np.float64)
        if not (n_classes := len(own)):
            return None
        n_others, n_own = others.sum(axis=1), own.sum(axis=1)
        auc = float(np.mean((own * (others.cumsum(axis=1) - others / 2)).sum(axis=1) / (n_own * n_others)))
        variance = np.mean((n_own + n_others + 1) / (3 * n_own * n_others)) / max(n_classes - 1, 1)
        text = (
            f"ROC AUC {auc:.3f} on {n_own.sum():,.0f} rows, where always giving the commonest class has 0.5"
        )
        return Skill(2 * auc - 1, float(np.sqrt(variance)), text)

    def _average_precision(self) -> float | None:
        sizes = self.odds[1].sum(axis=1)
        if len(sizes) != 2 or not sizes.all():
            return None
        others, own = self.odds[:, int(sizes[1] <= sizes[0]), ::-1]
        return float(own @ (own.cumsum() / np.maximum((own + others).cumsum(), 1)) / own.sum())

    def scores(self, classes: Array, known_only: bool) -> ClassificationScores:
        """Rows of an unknown class count as wrong, or with `known_only` not at all."""
        n_known, skill = int(self.odds[1].sum()), self.skill()
        pairs = {pair: n for pair, n in self.pairs.items() if pair[0] < self.odds.shape[1] or not known_only}
        labels = [c if isinstance(c, bool | int | float | str) else label_text(c) for c in classes]
        actual, chosen = Counter[int](), Counter[int]()
        for (true, predicted), count in pairs.items():
            actual[true] += count
            chosen[predicted] += count
        right = {place: pairs.get((place, place), 0) for place in sorted(actual)}
        per_class = [
            ClassScore(labels[c], actual[c], n / actual[c], n / chosen[c] if chosen[c] else None)
            for c, n in right.items()
        ]
        return ClassificationScores(
            actual.total(),
            accuracy=sum(right.values()) / actual.total() if actual else None,
            balanced_accuracy=float(np.mean([own.recall for own in per_class])) if actual else None,
            roc_auc=None if skill is None else (skill.value + 1) / 2,
            average_precision=self._average_precision(),
            log_loss=self.loss / n_known if n_known else None,
            n_unknown_class=self.pairs.total() - n_known,
            per_class=per_class,
            confusion=[(labels[true], labels[guess], pairs[true, guess]) for true, guess in sorted(pairs)],
            skill=skill,
        )
