"""Whether a batch is classified so much worse than sound rows that chance cannot explain it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scipy.special import bdtr

from rvfldl_dask._tasks.base import BatchVerdict
from rvfldl_dask._tasks.classification.scores import Recalls

FALSE_ALARM = 0.001  # the chance that a batch just at the limit is set aside
_PRIOR_ROWS = 10  # a class with few validation rows is taken to be much like the others


@dataclass(frozen=True)
class Baseline:
    """How well sound rows are classified: overall, and by class."""

    accuracy: float
    recalls: Recalls

    def expected(self, mix: dict[str, int]) -> tuple[float, float]:
        """The accuracy to expect on so many rows of each class, and its standard error."""
        total, mean, variance = sum(mix.values()), 0.0, 0.0
        for label, count in mix.items():
            recall, n_rows = self.recalls.get(label, (0.0, 0))
            recall = (recall * n_rows + self.accuracy * _PRIOR_ROWS) / (n_rows + _PRIOR_ROWS)
            mean += recall * count / total
            variance += (count / total) ** 2 * recall * (1 - recall) / (n_rows + _PRIOR_ROWS)
        return mean, math.sqrt(variance)

    def judge(self, found: Recalls, drop: float) -> BatchVerdict:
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


def against_each_other(found: Mapping[int, Recalls], drop: float) -> Iterator[tuple[int, BatchVerdict]]:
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
        yield number, Baseline(overall, others).judge({label: recalls[label] for label in others}, drop)
