"""Check each arriving batch before it is learned: a bad one moves a model too little for the gate."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from scipy.special import bdtr

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_estimator
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._training.source import StoreSource
from rvfldl_dask._workflow.config import GateSettings
from rvfldl_dask._workflow.evaluation import evaluate
from rvfldl_dask._workflow.gate import LOSSLESS_PSNR, Scores, psnr, recalls
from rvfldl_dask._workflow.published import Published, Standing
from rvfldl_dask._workflow.training import train
from rvfldl_dask.storage import Store

FALSE_ALARM = 0.001  # the chance that a batch just at the limit is set aside
FEWEST_PSNR_ROWS = 20
_PRIOR_ROWS = 10  # a class with few validation rows is taken to be much like the others
_PROBE = {"n_hidden": 500, "n_runs": 1, "keep_sums": False, "fit_dictionary": False}
_PROBE_RESERVE = 0.5


@dataclass(frozen=True)
class Verdict:
    """What the check made of one batch. An unchecked batch is learned."""

    batch: int
    outcome: Literal["accepted", "unchecked", "set aside"]
    reason: str


@dataclass(frozen=True)
class Usual:
    """How well sound rows are classified: overall, and each class's recall with its number of rows."""

    accuracy: float
    recalls: dict[str, tuple[float, int]]

    def expected(self, mix: dict[str, int]) -> tuple[float, float]:
        """The accuracy to expect on so many rows of each class, and its standard error."""
        total, mean, variance = sum(mix.values()), 0.0, 0.0
        for label, count in mix.items():
            recall, n_rows = self.recalls.get(label, (0.0, 0))
            recall = (recall * n_rows + self.accuracy * _PRIOR_ROWS) / (n_rows + _PRIOR_ROWS)
            mean += recall * count / total
            variance += (count / total) ** 2 * recall * (1 - recall) / (n_rows + _PRIOR_ROWS)
        return mean, math.sqrt(variance)


def judge_accuracy(batch: int, found: dict[str, tuple[float, int]], usual: Usual, drop: float) -> Verdict:
    """Set a batch aside only if chance cannot explain how far it is below the usual for its classes."""
    mix = {label: n_rows for label, (_, n_rows) in found.items()}
    if not (n_rows := sum(mix.values())):
        return Verdict(batch, "unchecked", "all its classes are new")
    right = round(sum(recall * count for recall, count in found.values()))
    expected, error = usual.expected(mix)
    limit = max(expected - drop - error, 0.0)
    facts = f"accuracy {right / n_rows:.1%} on {n_rows} rows, where {expected:.1%} is usual"
    if bdtr(right, n_rows, limit) < FALSE_ALARM:
        return Verdict(batch, "set aside", facts)
    if bdtr(0, n_rows, limit) >= FALSE_ALARM:
        return Verdict(batch, "unchecked", f"too few rows to judge: {facts}")
    return Verdict(batch, "accepted", facts)


def judge_psnr(batch: int, found: Scores, usual: Scores, drop: float) -> Verdict:
    """Set a batch aside if the dictionary reconstructs it far worse than its validation rows."""
    if found["n_samples"] < FEWEST_PSNR_ROWS:
        return Verdict(batch, "unchecked", f"too few rows to judge: {found['n_samples']}")
    # Both take the validation rows' peak: by its own, a batch in the wrong units would look sound.
    peak = 20 * math.log10(usual["data_range"])
    level = peak - 10 * math.log10(found["mse"]) if found["mse"] else math.inf
    facts = f"PSNR {level:.2f} dB on {found['n_samples']} rows, where {psnr(usual):.2f} dB is usual"
    sound = level >= min(psnr(usual), LOSSLESS_PSNR) - drop
    return Verdict(batch, "accepted" if sound else "set aside", facts)


def arriving(store: Store, standing: Standing) -> list[int]:
    """The batches that no model has learned, less those that an operator has put back."""
    versions = (version for version in (standing.current, standing.newest) if version is not None)
    learned = {number for version in versions for number in version.learned(store.store_id)}
    return [batch.number for batch in store.batches if batch.number not in learned and not batch.restored]


def check_batches(
    numbers: list[int], store: Store, current: Published | None, settings: GateSettings, executor: Executor
) -> list[Verdict]:
    """Judge the batches by the current model; without one for this store, by each other."""
    if current is None or not current.learned(store.store_id):
        return list(_without_model(numbers, store, settings, executor))
    model, validated = current.model, current.record.get("metrics") or {}

    def scores(number: int) -> Scores:
        return evaluate(model, StoreSource(store.select([number])), executor, known_only=True)

    if "psnr" in validated:
        return [judge_psnr(n, scores(n), validated, settings.batch_psnr_drop) for n in numbers]
    accuracy = current.summary.get("held_out_accuracy") or validated.get("accuracy")
    if accuracy is None:
        return _unchecked(numbers, f"version {current.version} has no validation score to compare with")
    usual = Usual(accuracy, recalls(validated))
    return [judge_accuracy(n, recalls(scores(n)), usual, settings.batch_accuracy_drop) for n in numbers]


def _unchecked(numbers: Iterable[int], reason: str) -> list[Verdict]:
    return [Verdict(number, "unchecked", reason) for number in numbers]


def _without_model(
    numbers: list[int], store: Store, settings: GateSettings, executor: Executor
) -> list[Verdict]:
    """A small model learns half of all rows; each batch's other half is held against the other batches'."""
    if store.classes is None or len(store.batches) < 2:
        return _unchecked(numbers, "there is no model yet")
    try:
        probe = train(make_estimator("default", _PROBE, True), store, executor, reserve=_PROBE_RESERVE)
    except InputError as error:
        return _unchecked(numbers, f"there is no model yet, and {error}")
    found = {}
    for batch in store.batches:
        half = StoreSource(store.select([batch.number]), _PROBE_RESERVE, reserved=True)
        found[batch.number] = recalls(evaluate(probe, half, executor, known_only=True))
    verdicts: dict[int, Verdict] = {}
    while True:
        # Bad batches lower the standard for each other, so the rest are judged again without them.
        latest = [v for v in _against_each_other(found, settings.batch_accuracy_drop) if v.batch in numbers]
        verdicts |= {verdict.batch: verdict for verdict in latest}
        if not (bad := [verdict.batch for verdict in latest if verdict.outcome == "set aside"]):
            return [verdicts[number] for number in numbers]
        found = {number: scores for number, scores in found.items() if number not in bad}


def _against_each_other(found: dict[int, Any], drop: float) -> Iterator[Verdict]:
    rows, right = Counter[str](), Counter[str]()
    for scores in found.values():
        for label, (recall, n_rows) in scores.items():
            rows[label] += n_rows
            right[label] += round(recall * n_rows)
    for number, scores in found.items():
        others = {}
        for label, (recall, n_rows) in scores.items():
            if n_others := rows[label] - n_rows:
                others[label] = ((right[label] - round(recall * n_rows)) / n_others, n_others)
        if not others:
            yield Verdict(number, "unchecked", "there is no model yet, and no other batch has its classes")
            continue
        overall = sum(recall * n for recall, n in others.values()) / sum(n for _, n in others.values())
        yield judge_accuracy(number, {label: scores[label] for label in others}, Usual(overall, others), drop)
