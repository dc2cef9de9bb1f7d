"""Whether a batch does so much worse than sound rows that chance cannot explain it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from scipy.special import bdtr, pdtr

from rvfldl_dask._tasks.base import BatchVerdict, Tolerances
from rvfldl_dask._tasks.classification.scores import ClassificationScores, Recalls, rare_among

FALSE_ALARM = 0.001  # the chance that a batch just at the limit is set aside
_STANDARD_ERRORS = 2.5
_SHORTFALL = 3  # a class may be so many times rarer than the model expects, and half that if it is absent
_PRIOR_ROWS = 10  # a class with few validation rows is taken to be much like the others


@dataclass(frozen=True)
class Baseline:
    """How well sound rows are classified and ranked, and the shares of their classes."""

    accuracy: float
    recalls: Recalls
    roc_auc: float | None
    shares: Mapping[str, float]

    def judge(
        self, found: ClassificationScores, tolerances: Tolerances, among: Recalls | None = None
    ) -> BatchVerdict:
        """By accuracy, of the classes in `among` if given; and by ranking too, where a class is rare."""
        metric, recalls = tolerances.batch_metric, found.recalls()
        recalls = recalls if among is None else {label: recalls[label] for label in among}
        verdict = self._by_accuracy(recalls, tolerances.batch_accuracy_drop)
        if metric == "accuracy" or not recalls or (metric == "auto" and not rare_among(self.shares)):
            return verdict
        if metric == "auto" and verdict.outcome == "set aside":
            return verdict
        return self._by_shortfall(found) or self._by_ranking(found, tolerances.batch_metric_drop) or verdict

    def _by_shortfall(self, found: ClassificationScores) -> BatchVerdict | None:
        """A batch may lack a class, but not while its rows look as if they had their usual share of it."""
        rare = rare_among(self.shares)
        for label in sorted(rare):
            expected = min(found.expected.get(label, 0.0), self.shares[label] * found.n_samples)
            count = found.sizes.get(label, 0)
            if pdtr(count, expected / (_SHORTFALL if count else _SHORTFALL / 2)) < 2 * FALSE_ALARM / len(
                rare
            ):
                facts = f"{count} of its {found.n_samples} rows are of class {label!r}"
                return BatchVerdict("set aside", f"{facts}, where the model expects about {expected:.0f}")
        return None

    def _by_ranking(self, found: ClassificationScores, drop: float) -> BatchVerdict | None:
        if self.roc_auc is None or found.roc_auc is None or found.skill is None:
            return None
        # The error of an AUC of 0.5, which is the largest, shrinks about as a proportion's does.
        limit = max(self.roc_auc - drop, 0.5)
        error = found.skill.error * math.sqrt(limit * (1 - limit))
        facts = f"ROC AUC {found.roc_auc:.3f} on {found.n_samples} rows, where {self.roc_auc:.3f} is usual"
        if found.roc_auc < limit - _STANDARD_ERRORS * error:
            return BatchVerdict("set aside", facts)
        if limit - _STANDARD_ERRORS * error < 0.5:
            return BatchVerdict("unchecked", f"too few rows to judge: {facts}")
        return BatchVerdict("accepted", facts)

    def expected(self, mix: dict[str, int]) -> tuple[float, float]:
        """The accuracy to expect on so many rows of each class, and its standard error."""
        total, mean, variance = sum(mix.values()), 0.0, 0.0
        for label, count in mix.items():
            recall, n_rows = self.recalls.get(label, (0.0, 0))
            recall = (recall * n_rows + self.accuracy * _PRIOR_ROWS) / (n_rows + _PRIOR_ROWS)
            mean += recall * count / total
            variance += (count / total) ** 2 * recall * (1 - recall) / (n_rows + _PRIOR_ROWS)
        return mean, math.sqrt(variance)

    def _by_accuracy(self, found: Recalls, drop: float) -> BatchVerdict:
        mix = {label: n_rows for label, (_, n_rows) in found.items()}
        if not (n_rows := sum(mix.values())):
            return BatchVerdict("unchecked", "all its classes are new")
        right = round(sum(recall * count for recall, count in found.values()))
        expected, error = self.expected(mix)
        limit = max(expected - drop - error, 0.0)
        facts = f"accuracy {right / n_rows:.1%} on {n_rows} rows, where {expected:.1%} is usual"
        if bdtr(right, n_rows, limit) < FALSE_ALARM:
            return BatchVerdict("set aside", facts)
        if bdtr(0, n_rows, limit) >= FALSE_ALARM:
            return BatchVerdict("unchecked", f"too few rows to judge: {facts}")
        return BatchVerdict("accepted", facts)


def against_each_other(
    scores: Mapping[int, ClassificationScores], shares: Mapping[str, float], tolerances: Tolerances
) -> Iterator[tuple[int, BatchVerdict]]:
    found = {number: own.recalls() for number, own in scores.items()}
    rows, right = Counter[str](), Counter[str]()
    for recalls in found.values():
        for label, (recall, n_rows) in recalls.items():
            rows[label] += n_rows
            right[label] += round(recall * n_rows)
    for number, recalls in found.items():
        others = {}
        for label, (recall, n_rows) in recalls.items():
            if n_others := rows[label] - n_rows:
                others[label] = ((right[label] - round(recall * n_rows)) / n_others, n_others)
        if not others:
            yield (
                number,
                BatchVerdict("unchecked", "there is no model yet, and no other batch has its classes"),
            )
            continue
        overall = sum(recall * n for recall, n in others.values()) / sum(n for _, n in others.values())
        aucs = [own.roc_auc for other, own in scores.items() if other != number and own.roc_auc is not None]
        baseline = Baseline(overall, others, median(aucs) if aucs else None, shares)
        yield number, baseline.judge(scores[number], tolerances, among=others)
