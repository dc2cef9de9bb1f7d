"""A light pass before the sums: count the rows and classes, and draw the sample."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, job, tree_sum
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Span
from rvfldl_dask._maths.sample import Lottery, Sample, lowest
from rvfldl_dask._training.source import Portions

_SPAN_ROWS = 2**19  # the work is light and the sample is not, so spans are long


@dataclass(frozen=True)
class Survey:
    """The rows of positive weight: their number, the total weight of each class, and a sample."""

    n_rows: int
    class_totals: Array
    sample: Sample | None

    def __add__(self, other: "Survey") -> "Survey":
        samples = [part.sample for part in (self, other) if part.sample is not None]
        sample = sum(samples[1:], samples[0]) if samples else None
        return Survey(self.n_rows + other.n_rows, self.class_totals + other.class_totals, sample)


def held_out_size(n_features: int) -> int:
    """How many held-out rows are scored for the accuracy and the calibration."""
    return int(np.clip(2**24 // n_features, 1000, 10_000))


def survey_span(span: Span, factor: float, lottery: Lottery, size: int, n_classes: int) -> Survey:
    n_rows, totals, limit = 0, np.zeros(max(n_classes, 1)), np.iinfo(np.uint64).max
    parts: list[Sample] = []
    for block in span.blocks():
        block = block if block.weights.all() else block[block.weights > 0]
        n_rows += len(block)
        labels = block.labels if n_classes else None
        totals += block.weights.sum() if labels is None else np.bincount(labels, block.weights, n_classes)
        drawn = Sample(size, lottery.tickets(block.X), replace(block, labels=labels))
        parts.append(drawn[drawn.tickets <= limit])
        if sum(map(len, parts)) > 2 * size:
            parts = [lowest(size, parts)]
            limit = int(parts[0].tickets[-1]) if len(parts[0]) == size else limit
    return Survey(n_rows, totals * factor, lowest(size, parts).scaled(factor) if n_rows else None)


def survey(rows: Portions, lottery: Lottery, size: int, n_classes: int, executor: Executor) -> Survey:
    spans = rows.spans(executor.slots, _SPAN_ROWS)
    jobs = [job("sample-rows", survey_span, span, factor, lottery, size, n_classes) for span, factor in spans]
    return executor.run([tree_sum("merge-samples", jobs)], "Sampling rows")[0]


def first_survey(
    rows: Portions, seed: int, size: int, n_classes: int, executor: Executor
) -> tuple[Lottery, Survey, Sample]:
    """Survey with identities in float32, or in float64 if the rows differ only beyond float32's digits."""
    for lottery in (Lottery(seed), Lottery(seed, exact=True)):
        found = survey(rows, lottery, size, n_classes, executor)
        if found.sample is None:
            raise InputError("no rows are left to learn from: all are reserved for validation or weigh zero")
        if found.sample.clashes <= len(found.sample) // 10:
            break
    assert found.sample is not None
    return lottery, found, found.sample
