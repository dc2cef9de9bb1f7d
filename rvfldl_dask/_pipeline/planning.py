"""Decide what a run has to do, from the store and the registry alone: a kill leaves nothing to repair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.migration import why_mislabelled
from rvfldl_dask._model.updating import plan_update
from rvfldl_dask._pipeline.config import Config
from rvfldl_dask._pipeline.published import Cadence, Published, RegistryState
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._documents import digest


@dataclass(frozen=True)
class RunPlan:
    """`refused` is a version that the gate has refused for this very data; `new` are the batches to add."""

    action: Literal["train", "update", "nothing"]
    reason: str
    refused: int | None = None
    new: Sequence[int] = ()


def plan(
    config: Config, store: Store, registry: RegistryState, now: datetime, retrain: bool = False
) -> RunPlan:
    """Choose between a full training, an update, and leaving things as they are."""
    if not store.batches:
        raise InputError("every batch of the store is withdrawn, so there are no rows to learn from")
    if not store.n_samples and store.n_waiting()[0]:
        return RunPlan("nothing", "every row waits for its label")
    if retrain:
        return RunPlan("train", "a full training was asked for")
    current, newest = registry.current, registry.newest
    if current is not None and _is_result_of(current, config, store):
        return RunPlan("nothing", f"version {current.version} has learned all the data")
    if newest is not None and _is_result_of(newest, config, store):
        # The same work would give the same model, and would undo an operator's rollback.
        if newest.passed:
            return RunPlan("nothing", f"version {newest.version} has this data, but it was not left current")
        if newest.run.get("terms") == gate_terms(config, current):
            return RunPlan(
                "nothing", f"the gate refused version {newest.version} for this data", newest.version
            )
    if current is None:
        lost = registry.current_number
        return RunPlan("train", f"version {lost} is damaged" if lost else "there is no current model")
    if changed := _changed_settings(current, config, store):
        return RunPlan("train", f"the settings changed: {', '.join(changed)}")
    if due := _retrain_due(config, newest or current, now):
        return RunPlan("train", due)
    difference = plan_update(current.model, store)
    if difference.retrain_reason:
        return RunPlan("train", f"version {current.version} cannot be updated: {difference.retrain_reason}")
    return RunPlan("update", str(difference), new=difference.new)


def gate_terms(config: Config, current: Published | None) -> str:
    """A hash of what a decision rests on besides the new model. If it changes, a refusal is tried again."""
    validation = config.written.get("data", {}).get("validation")
    exported = ["file without rows"] * (config.model.onnx and not config.model.onnx_exact)
    return digest([vars(config.gate), validation, current and current.version, *exported])


def cadence(action: str, newest: Published | None, now: datetime, stated: float | None) -> Cadence:
    """When the last full training was, and the updates since, for the record of a version made `now`.

    A refused training counts too: otherwise it would stay due, and block updates, night after night.
    """
    if action == "train" or newest is None:
        return Cadence(now.isoformat(), 0, stated)
    before = newest.cadence or Cadence(now.isoformat(), 0)
    return replace(before, updates=before.updates + 1)


def _retrain_due(config: Config, newest: Published, now: datetime) -> str | None:
    schedule, before = config.schedule, newest.cadence
    if before is None:
        return None
    last = datetime.fromisoformat(before.trained_in_full)
    # Runs start a little earlier or later each night; without the margin "7d" would often take eight days.
    if schedule.retrain_every is not None and now - last >= 0.98 * schedule.retrain_every:
        return f"retrain_every has passed since the full training of {last:%Y-%m-%d %H:%M} UTC"
    if schedule.max_updates is not None and before.updates >= schedule.max_updates:
        return f"max_updates = {schedule.max_updates} is reached"
    return None


def _is_result_of(version: Published, config: Config, store: Store) -> bool:
    origin = version.record.origin(store)
    if origin is None or origin.data_version != store.data_version:
        return False
    return not _changed_settings(version, config, store) and not why_mislabelled(
        version.spec, version.record, store
    )


def _changed_settings(version: Published, config: Config, store: Store) -> list[str]:
    spec = config.model.spec(Source.of_store(store).task_name)
    if spec.estimator != version.spec.estimator:
        return ["the estimator"]
    other_split = version.record.validation_fraction != config.training_data().split_fraction
    return spec.changed_from(version.spec) + ["validation_fraction"] * other_split
