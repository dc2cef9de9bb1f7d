"""Decide what a run has to do, from the store and the registry alone: a kill leaves nothing to repair."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.base import _plain
from rvfldl_dask._workflow.config import Config
from rvfldl_dask._workflow.published import Published, Standing
from rvfldl_dask._workflow.training import plan_update
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._documents import digest


@dataclass(frozen=True)
class Plan:
    """`refused` is the version that the gate has already refused for this very data, if any."""

    action: Literal["train", "update", "nothing"]
    reason: str
    refused: int | None = None


def plan(config: Config, store: Store, standing: Standing, now: datetime, retrain: bool = False) -> Plan:
    """Choose between a full training, an update, and leaving things as they are."""
    if not store.batches:
        raise InputError("every batch of the store is withdrawn, so there are no rows to learn from")
    if retrain:
        return Plan("train", "a full training was asked for")
    current, newest = standing.current, standing.newest
    if current is not None and _is_result_of(current, config, store):
        return Plan("nothing", f"version {current.version} has learned all the data")
    if newest is not None and _is_result_of(newest, config, store):
        # The same work would give the same model, and would undo an operator's rollback.
        if newest.record.get("gate", {}).get("passed", True):
            return Plan("nothing", f"version {newest.version} has this data, but it was not left current")
        if newest.record.get("terms") == gate_terms(config, current):
            return Plan("nothing", f"the gate refused version {newest.version} for this data", newest.version)
    if current is None:
        return Plan("train", "there is no current model")
    if changed := _changed_settings(current, config, store):
        return Plan("train", f"the settings changed: {', '.join(changed)}")
    if due := _retrain_due(config, newest or current, now):
        return Plan("train", due)
    difference = plan_update(current.model, store)
    if difference.retrain_reason:
        return Plan("train", f"version {current.version} cannot be updated: {difference.retrain_reason}")
    changes = [
        f"{word} {'batch' if len(numbers) == 1 else 'batches'} {', '.join(map(str, numbers))}"
        for word, numbers in (("new", difference.new), ("withdrawn", difference.withdrawn))
        if numbers
    ]
    return Plan("update", "; ".join(changes))


def gate_terms(config: Config, current: Published | None) -> str:
    """A hash of what a decision rests on besides the new model. If it changes, a refusal is tried again."""
    validation = config.written.get("data", {}).get("validation")
    return digest([vars(config.gate), validation, current and current.version])


def cadence(action: str, newest: Published | None, now: datetime) -> dict[str, Any]:
    """When the last full training was, and the updates since, for the record of a version made `now`.

    A refused training counts too: otherwise it would stay due, and block updates, night after night.
    """
    if action == "train" or newest is None:
        return {"trained_in_full": now.isoformat(), "updates": 0}
    before = newest.record.get("cadence", {})
    return {
        "trained_in_full": before.get("trained_in_full", now.isoformat()),
        "updates": before.get("updates", 0) + 1,
    }


def _retrain_due(config: Config, newest: Published, now: datetime) -> str | None:
    schedule, before = config.schedule, newest.record.get("cadence")
    if before is None:
        return None
    last = datetime.fromisoformat(before["trained_in_full"])
    # Runs start a little earlier or later each night; without the margin "7d" would often take eight days.
    if schedule.retrain_every is not None and now - last >= 0.98 * schedule.retrain_every:
        return f"retrain_every has passed since the full training of {last:%Y-%m-%d %H:%M} UTC"
    if schedule.max_updates is not None and before["updates"] >= schedule.max_updates:
        return f"max_updates = {schedule.max_updates} is reached"
    return None


def _is_result_of(version: Published, config: Config, store: Store) -> bool:
    same_rows = version.summary["data_version"] == store.data_version
    return same_rows and not _changed_settings(version, config, store)


def _changed_settings(version: Published, config: Config, store: Store) -> list[str]:
    estimator, summary = config.model.estimator(store.classes is not None), version.summary
    if type(estimator).__name__ != summary["estimator"]:
        return ["the estimator"]
    wanted = _plain(estimator.get_params(deep=False))
    changed = [name for name, value in wanted.items() if summary["params"].get(name, value) != value]
    return changed + ["validation_fraction"] * (summary["reserve"] != config.training_data().reserve)
