"""Counts that add up over blocks in bounded memory, and the classifier's scores that follow from them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, log_softmax

from rvfldl_dask._data.blocks import Block, block_rows
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Skill
from rvfldl_dask._tasks.classification.scores import ClassificationScores, ClassScore, Curves, TrivialScores
from rvfldl_dask.storage._labels import label_text

_ODDS_SCALE = 8  # the histograms' bins are even in tanh(log odds / this)
_MOST_CURVES = 5
_CALIBRATION_EDGES = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])


@dataclass(frozen=True)
class Tally:
    """Weighted counts over rows, whose labels may go beyond the model's classes.

    Attributes
    ----------
    rows, pairs : the number of rows, and their weight, for each true and predicted class
    odds : (2, classes, bins) array, histograms of each class's log odds on the others' rows, and on its own
    squares : (classes,) array, the sum of the squared weights of each class's rows
    loss : the sum of the log losses
    """

    rows: Counter[tuple[int, int]]
    pairs: Counter[tuple[int, int]]
    odds: Array
    squares: Array
    loss: float

    @classmethod
    def none(cls, n_classes: int) -> "Tally":
        n_bins = int(np.clip(2**17 // n_classes, 64, 2**14))
        return cls(Counter(), Counter(), np.zeros((2, n_classes, n_bins)), np.zeros(n_classes), 0.0)

    @classmethod
    def of(cls, scored: Block, predicted: Array, logits: Callable[[Array], Array]) -> "Tally":
        assert scored.labels is not None
        keys = list(zip(scored.labels.tolist(), predicted.tolist(), strict=True))
        pairs = Counter[tuple[int, int]]()
        for key, weight in zip(keys, scored.weights.tolist(), strict=True):
            pairs[key] += weight
        none = cls.none(scored.X.shape[1])
        odds, squares, loss = none.odds, none.squares, 0.0
        _, n_classes, n_bins = odds.shape
        for part in scored[scored.labels < n_classes].split(block_rows(16 * n_classes)):
            logs = log_softmax(logits(part.X), axis=1)
            log_odds = logs - np.log(np.maximum(-np.expm1(logs), 1e-300))
            bins = np.minimum((np.tanh(log_odds / _ODDS_SCALE) + 1) * (n_bins / 2), n_bins - 1).astype(
                np.intp
            )
            own = np.arange(len(part)), part.labels
            bins += n_bins * np.arange(n_classes)
            bins[own] += n_bins * n_classes
            odds += np.bincount(bins.ravel(), part.weights.repeat(n_classes), odds.size).reshape(odds.shape)
            squares += np.bincount(part.class_indices, part.weights**2, n_classes)
            loss -= float(part.weights @ logs[own])
        return cls(Counter(keys), pairs, odds, squares, loss)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def skill(self) -> Skill | None:
        """From the ROC AUC, which is 0.5 for chance however rare a class is."""
        others, own = self.odds[:, ranked := self.odds.any(axis=2).all(axis=0)]
        if not (n_classes := len(own)):
            return None
        n_others, n_own = others.sum(axis=1), own.sum(axis=1)
        auc = float(np.mean((own * (others.cumsum(axis=1) - others / 2)).sum(axis=1) / (n_own * n_others)))
        # Under unequal weights, n rows are worth (sum w)^2 / sum w^2.
        squares = self.squares[ranked]
        n_others, n_own = n_others**2 / (squares.sum() - squares).clip(1e-300), n_own**2 / squares
        variance = np.mean((n_own + n_others + 1) / (3 * n_own * n_others)) / max(n_classes - 1, 1)
        text = f"ROC AUC {auc:.3f} on {self.rows.total():,} rows"
        return Skill(2 * auc - 1, float(np.sqrt(variance)), text)

    def _rarest(self) -> list[int]:
        """The classes that get curves: the rarer of two, and otherwise the rarest few."""
        sizes = self.odds[1].sum(axis=1)
        order = [at for at in np.argsort(-sizes, kind="stable")[::-1].tolist() if 0 < sizes[at] < sizes.sum()]
        return order[: 1 if len(sizes) == 2 else _MOST_CURVES]

    def _precision_recall(self, place: int) -> tuple[Array, Array]:
        """At each threshold that finds more rows of the class."""
        others, own = self.odds[:, place, ::-1]
        found = own.cumsum()[own > 0]
        return found / (own + others).cumsum()[own > 0], found / own.sum()

    def _calibration(self, places: list[int]) -> tuple[Array, Array]:
        """The mean probability and the true share, in each bin that holds five rows or more."""
        others, own = self.odds[:, places].sum(axis=1)
        chances = expit(_ODDS_SCALE * np.arctanh((2 * np.arange(len(own)) + 1) / len(own) - 1))
        bins, rows = np.digitize(chances, _CALIBRATION_EDGES), own + others
        sizes, said, were = (np.bincount(bins, values) for values in (rows, rows * chances, own))
        shown = sizes >= 5 * self.pairs.total() / self.rows.total() - 1e-9
        return said[shown] / sizes[shown], were[shown] / sizes[shown]

    def scores(self, classes: Array, known_only: bool, costs: Array | None) -> ClassificationScores:
        """Rows of an unknown class count as wrong, or with `known_only` not at all. `costs` are by class."""
        n_known, skill, rarest = float(self.odds[1].sum()), self.skill(), self._rarest()
        pairs = {pair: n for pair, n in self.pairs.items() if pair[0] < self.odds.shape[1] or not known_only}
        labels = [c if isinstance(c, bool | int | float | str) else label_text(c) for c in classes]
        n_unknown = sum(n for (true, _), n in self.rows.items() if true >= self.odds.shape[1])
        actual, chosen, sizes = Counter[int](), Counter[int](), Counter[int]()
        for (true, predicted), count in pairs.items():
            actual[true] += count
            chosen[predicted] += count
            sizes[true] += self.rows[true, predicted]
        if not actual:
            return ClassificationScores(0, None, n_unknown_class=n_unknown)
        right = {place: pairs.get((place, place), 0) for place in sorted(actual)}
        per_class = [
            ClassScore(labels[c], sizes[c], n / actual[c], n / chosen[c] if chosen[c] else None)
            for c, n in right.items()
        ]
        curves = {label_text(labels[place]): self._precision_recall(place) for place in rarest}
        shares, binary = self.odds[1].sum(axis=1) / (n_known or 1), self.odds.shape[1] == 2 and bool(rarest)
        precision, recall = next(iter(curves.values()), (np.zeros(0), np.zeros(0)))
        mean_cost = trivial_cost = None
        if costs is not None:
            at_stake = np.array([actual[c] for c in range(len(costs))]) * costs / actual.total()
            mean_cost = float(sum((actual[c] - n) * costs[c] for c, n in right.items()) / actual.total())
            trivial_cost = float(at_stake.sum() - at_stake[:2].max())
        return ClassificationScores(
            sizes.total(),
            accuracy=sum(right.values()) / actual.total(),
            balanced_accuracy=float(np.mean([own.recall for own in per_class])),
            roc_auc=None if skill is None else (skill.value + 1) / 2,
            average_precision=float(precision @ np.diff(recall, prepend=0)) if binary else None,
            log_loss=self.loss / n_known if n_known else None,
            mean_cost=mean_cost,
            n_unknown_class=n_unknown,
            per_class=per_class,
            confusion=[
                (labels[true], labels[guess], self.rows[true, guess]) for true, guess in sorted(pairs)
            ],
            baseline=TrivialScores(
                accuracy=max(actual.values()) / actual.total(),
                balanced_accuracy=1 / len(actual),
                roc_auc=None if skill is None else 0.5,
                average_precision=float(shares.min()) if binary else None,
                log_loss=float(entr(shares).sum()) if n_known else None,
                mean_cost=trivial_cost,
            ),
            skill=skill,
            curves=Curves(curves, self._calibration(rarest), shares[rarest]) if rarest else None,
        )
