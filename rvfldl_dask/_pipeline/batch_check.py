"""Tell a batch from a world that has moved, which is learned, from a broken one, which is set aside."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import row_hashes, uniform
from rvfldl_dask._data.labels import positions
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Split
from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.training import train
from rvfldl_dask._pipeline.column_check import column_fault
from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._pipeline.published import Published, RegistryState, is_superseded
from rvfldl_dask._pipeline.samples import for_model, random_rows, runs_of_rows
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Scores, Skill, Supervised
from rvfldl_dask._tasks.reconstruction.scores import LOSSLESS_PSNR, ReconstructionScores, psnr
from rvfldl_dask.storage import Store

_PROBE = {"n_hidden": 500, "n_runs": 1, "keep_sums": False, "fit_dictionary": False}
_PROBE_SPLIT = 0.5
SAMPLE_ROWS, _SIMULATED_ROWS, _FEWEST_DICTIONARY_ROWS, _MOST_NEIGHBOURS = 5000, 2000, 20, 16
# The share of the expected association that sound rows keep. Later rows and new groups vary more.
_KEPT, _KEPT_IN_ORDER = 0.8, 0.5
_SIGNAL_Z, _SHORTFALL_Z, _INVERTED_Z = 2.5, 3.0, 5.0


@dataclass(frozen=True)
class BatchVerdict:
    """An unchecked batch is learned. `suspicion` is how far its labels fall short, in standard errors.

    `score` is the current model's on `n_rows` of the batch, if the check came to that.
    """

    outcome: Literal["accepted", "unchecked", "set aside"]
    reason: str
    suspicion: float = 0.0
    n_rows: int = 0
    score: float | None = None


def arriving(store: Store, registry: RegistryState) -> list[int]:
    """The batches that no model has learned, less those that an operator has put back."""
    versions = filter(None, (registry.current, registry.newest))
    learned = {number for version in versions for number in version.record.learned(store)}
    return [batch.number for batch in store.batches if batch.number not in learned and not batch.restored]


def check_batches(
    numbers: list[int], store: Store, current: Published | None, settings: GateSettings, executor: Executor
) -> dict[int, BatchVerdict]:
    """Judge the batches by the current model and its rows; without one for this store, by each other."""
    if current is None or not current.record.learned(store) or is_superseded(current, store):
        return _without_model(numbers, store, settings, executor)
    model, source = current.model, for_model(Source.of_store(store), current.model.schema)
    if mismatch := model.schema.mismatch(source.schema):
        return dict.fromkeys(numbers, BatchVerdict("unchecked", mismatch))
    if not model.task.supervised:
        scores = {number: model.evaluate(source.select([number]), executor) for number in numbers}
        return {number: _by_psnr(scores[number], current, settings) for number in numbers}
    source = model.spec.with_labels(source).labelled()
    lengths = [store.select([number]).n_samples for number in numbers]
    learned = source.select(
        batch.number for batch in store.batches if batch.number in current.record.learned(store)
    )
    runs = runs_of_rows(learned, int(median(lengths or [0])), executor) if learned.n_samples else []
    verdicts = {}
    for number in numbers:
        rows = random_rows(batch := model.reading(source.select([number])), SAMPLE_ROWS, executor)
        scored = scored_by(model, rows, batch.classes)
        verdict = _by_columns(rows, runs, source) or _by_labels(
            rows, scored, batch, model, settings, executor
        )
        score = model.task.score(scored) if len(scored) else None
        verdicts[number] = replace(verdict, n_rows=len(scored), score=score)
    return verdicts


def _by_columns(rows: Block, runs: Sequence[Block], source: Source) -> BatchVerdict | None:
    fault = column_fault(replace(rows, X=rows.X[:, : source.n_features]), runs, source.schema)
    return BatchVerdict("set aside", fault, math.inf) if fault else None


def scored_by(model: FittedModel, rows: Block, classes: Array | None) -> Block:
    """The model's outputs for the rows, less those of classes that it does not know."""
    if model.classes is not None and classes is not None:
        rows = rows.relabelled(positions(classes, model.classes)).labelled()
    return replace(rows, X=model.task.outputs(model.predictor, rows.X)) if len(rows) else rows


def _by_labels(
    rows: Block, scored: Block, source: Source, model: FittedModel, settings: GateSettings, executor: Executor
) -> BatchVerdict:
    """Sound labels follow the model's predictions, or else can be learned from the batch itself."""
    task = model.task
    assert isinstance(task, Supervised)
    if not len(scored):
        return BatchVerdict("unchecked", "it has no rows of a class that the model knows")
    # Rows that are much alike are harder to rank, which shows in labels drawn from the model's own beliefs.
    repeated = scored[np.arange(max(len(scored), _SIMULATED_ROWS)) % len(scored)]
    believed = task.association(task.simulated(repeated, np.random.default_rng(0)))
    usual, found = task.usual_association(model.record.skill), task.association(scored)
    if fault := task.label_fault(scored, usual, model.record.facts.held_out, settings):
        return BatchVerdict("set aside", fault, math.inf)
    if found is None or believed is None:
        return BatchVerdict("unchecked", "its labels or the predictions for it do not vary")
    expected = min(believed.value, 1.0 if usual is None else usual.value - usual.error)
    needed = expected * (_KEPT_IN_ORDER if model.split.is_ordered else _KEPT)

    def falls_short(skill: Skill) -> bool:
        is_chance = skill.value < _SIGNAL_Z * skill.error
        # The error is that of chance. A strong association varies less, once there are some dozens of rows.
        steadiness = math.sqrt(1 - min(expected**2, 0.5)) if skill.error < 0.2 else 1.0
        return skill.value < (expected if is_chance else needed) - _SHORTFALL_Z * steadiness * skill.error

    facts = f"{found.text}, where {task.association_text(expected)} is expected"
    suspicion = (expected - found.value) / found.error
    if found.value < -max(0.75 * expected, _INVERTED_Z * found.error):  # learnable, but against all before
        return BatchVerdict("set aside", f"its labels seem inverted: {facts}", suspicion)
    if not falls_short(found):
        if max(expected, found.value) < _SHORTFALL_Z * found.error:
            return BatchVerdict("unchecked", f"too few rows to judge: {facts}", suspicion)
        return BatchVerdict("accepted", facts, suspicion)
    learned = _learned_from(rows, source, executor)
    if (
        learned
        and learned.value > max(_SHORTFALL_Z * learned.error, expected / 2)
        and not falls_short(learned)
    ):
        return BatchVerdict(
            "accepted", f"{facts}; but part of it predicts the rest, with {learned.text}", suspicion
        )
    return BatchVerdict("set aside", f"its labels do not follow its columns: {facts}", suspicion)


def _probe(source: Source, executor: Executor) -> FittedModel:
    return train(make_spec("default", _PROBE, source.task_name), source, executor, split=Split())


def _learned_from(rows: Block, source: Source, executor: Executor) -> Skill | None:
    """How well a small model of some of these rows ranks the others. Copies stay on one side."""
    is_learned = uniform(row_hashes(rows.X, exact=True)) < _PROBE_SPLIT
    if not is_learned.any() or is_learned.all():
        return None
    try:
        probe = _probe(source.of_block(rows[is_learned]), executor)
    except InputError:
        return None
    assert isinstance(probe.task, Supervised)
    return probe.task.association(scored_by(probe, rows[~is_learned], source.classes))


def _by_psnr(found: Scores, current: Published, settings: GateSettings) -> BatchVerdict:
    assert isinstance(found, ReconstructionScores)
    if not isinstance(usual := current.validation, ReconstructionScores):
        return BatchVerdict("unchecked", "the current model has no validation score to compare with")
    if found.n_samples < _FEWEST_DICTIONARY_ROWS:
        return BatchVerdict("unchecked", f"too few rows to judge: {found.n_samples}")
    assert found.mse is not None and usual.data_range is not None
    # Both take the validation rows' peak: by its own, a batch in the wrong units would look sound.
    found = replace(found, psnr=psnr(found.mse, usual.data_range))
    drop = min(usual.figure, LOSSLESS_PSNR) - found.figure
    facts = f"{found.headline} on {found.n_samples} rows, where {usual.figure:.2f} dB is usual"
    return BatchVerdict("set aside" if drop > settings.batch_psnr_drop else "accepted", facts, drop)


def _without_model(
    numbers: list[int], store: Store, settings: GateSettings, executor: Executor
) -> dict[int, BatchVerdict]:
    """Hold a batch's columns against its neighbours', and its labels against a model of half the rows."""
    verdicts = dict.fromkeys(numbers, BatchVerdict("unchecked", "there is no model yet"))
    if store.task is None or len(store.batches) < 2:
        return verdicts
    source, order = Source.of_store(store).labelled(), [batch.number for batch in store.batches]
    size = max(SAMPLE_ROWS // len(order), 200)
    samples = {number: random_rows(source.select([number]), size, executor) for number in order}
    for number in numbers:
        nearest = sorted(order, key=lambda other: abs(other - number))[1 : 1 + _MOST_NEIGHBOURS]
        others = [samples[other] for other in nearest if len(samples[other])]
        if others[1:] and (verdict := _by_columns(samples[number], others, source)):
            verdicts[number] = verdict
    sound = [n for n in order if n not in verdicts or verdicts[n].outcome != "set aside"]
    try:
        probe = _probe(Source.of_store(store.select(sound), _PROBE_SPLIT).labelled(), executor)
    except InputError:
        return verdicts
    # The batches may be periods or places, of which some are harder than others.
    probe = replace(probe, record=replace(probe.record, split=Split("time")))
    halves = probe.reading(Source.of_store(store, _PROBE_SPLIT, inside=True).labelled())
    for number in sorted({*sound} & {*numbers}):
        rows = random_rows(halves.select([number]), SAMPLE_ROWS, executor, _PROBE_SPLIT)
        scored = scored_by(probe, rows, halves.classes)
        verdicts[number] = _by_labels(rows, scored, halves, probe, settings, executor)
    return verdicts
