"""Check each arriving batch before it is learned: a bad one moves a model too little for the gate."""

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.training import train
from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._pipeline.published import Published, RegistryState, is_superseded
from rvfldl_dask._tasks.base import BatchVerdict, Scores, Usual
from rvfldl_dask.storage import Store

_PROBE = {"n_hidden": 500, "n_runs": 1, "keep_sums": False, "fit_dictionary": False}
_PROBE_SPLIT = 0.5


def arriving(store: Store, registry: RegistryState) -> list[int]:
    """The batches that no model has learned, less those that an operator has put back."""
    versions = filter(None, (registry.current, registry.newest))
    learned = {number for version in versions for number in version.record.learned(store)}
    return [batch.number for batch in store.batches if batch.number not in learned and not batch.restored]


def check_batches(
    numbers: list[int], store: Store, current: Published | None, settings: GateSettings, executor: Executor
) -> dict[int, BatchVerdict]:
    """Judge the batches by the current model; without one for this store, by each other."""
    if current is None or not current.record.learned(store) or is_superseded(current, store):
        return _without_model(numbers, store, settings, executor)
    model = current.model
    usual = Usual(current.validation, current.record.facts.held_out, current.record.skill)
    found = _scores(numbers, store, model, executor)
    return {number: model.task.judge_batch(found[number], usual, settings) for number in numbers}


def _scores(numbers: list[int], store: Store, model: FittedModel, executor: Executor) -> dict[int, Scores]:
    return {n: model.evaluate(Source.of_store(store.select([n])), executor, lenient=True) for n in numbers}


def suspects(store: Store, current: Published, executor: Executor) -> list[tuple[int, str]]:
    """The batches that are new since the current model, the most suspect first, and how it does on each."""
    model, learned = current.model, current.record.learned(store)
    if not learned or model.schema.mismatch(Source.of_store(store).schema):
        return []
    found = _scores(
        [batch.number for batch in store.batches if batch.number not in learned], store, model, executor
    )
    ranked = sorted(found, key=lambda number: -model.task.suspicion(found[number]))
    return [(n, found[n].headline if found[n].n_samples else "no row that it can score") for n in ranked]


def _without_model(
    numbers: list[int], store: Store, settings: GateSettings, executor: Executor
) -> dict[int, BatchVerdict]:
    """A small model learns half of all rows; each batch's other half is held against the other batches'."""
    if store.task is None or len(store.batches) < 2:
        return dict.fromkeys(numbers, BatchVerdict("unchecked", "there is no model yet"))
    try:
        probe = train(
            make_spec("default", _PROBE, store.task), Source.of_store(store, _PROBE_SPLIT), executor
        )
    except InputError as error:
        return dict.fromkeys(numbers, BatchVerdict("unchecked", f"there is no model yet, and {error}"))
    halves = {
        b.number: Source.of_store(store.select([b.number]), _PROBE_SPLIT, inside=True) for b in store.batches
    }
    found = {number: probe.evaluate(half, executor, lenient=True) for number, half in halves.items()}
    verdicts: dict[int, BatchVerdict] = {}
    while True:
        # Bad batches lower the standard for each other, so the rest are judged again without them.
        verdicts |= probe.task.judge_batches(found, settings)
        if not (bad := {n for n in numbers if n in found and verdicts[n].outcome == "set aside"}):
            return {number: verdicts[number] for number in numbers}
        found = {number: scores for number, scores in found.items() if number not in bad}
