"""Train on a store, and bring a model up to date with the store that it was trained on."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.base import origin
from rvfldl_dask._estimators.rvfldl import RVFLDLEstimator
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._training.source import StoreSource, by_batch
from rvfldl_dask._training.training import make_plan
from rvfldl_dask.storage import Store

_log = logging.getLogger("rvfldl_dask")

# Each batch that is summed apart hands over whole Gram matrices, which many small batches do not repay.
_MOST_BATCHES_APART = 64


@dataclass(frozen=True)
class UpdatePlan:
    """The batches that a model lacks, those it should forget, and why that takes a full training, if so."""

    new: list[int]
    withdrawn: list[int]
    retrain_reason: str | None


def train(
    estimator: Any, store: Store, executor: Executor, *, reserve: float = 0.0, checkpoint: str | None = None
) -> Any:
    """Fit the estimator on all rows but the reserve. Clear the checkpoint once the model is saved."""
    return estimator._fit_source(StoreSource(store, reserve), executor, checkpoint)


def describe_plan(estimator: Any, store: Store, executor: Executor) -> Iterator[str]:
    """What training would need, line by line. A job that cannot fit ends in the refusal."""
    source = StoreSource(store)
    estimator._check_source(source)
    if not isinstance(estimator, RVFLDLEstimator):
        from rvfldl_dask._margin import training as margin

        yield from margin.describe_plan(source, estimator._settings(0), executor)
        return
    plan = make_plan(source, estimator._settings(0, estimator.image_shape or source.image_shape))
    yield from plan.describe(executor)
    yield f"fits:    yes, {plan.lanes(executor) or executor.slots} tasks at once"


def _why_never(model: Any, store: Store) -> str | None:
    if not isinstance(model, RVFLDLEstimator):
        return f"{type(model).__name__} alternates over all rows and keeps no sums; retrain in full"
    if reason := model._fitted_settings().why_not_updatable():
        return reason
    if model._record["store_id"] != store.store_id:
        return "its sums were not taken from this store; retrain in full"
    if model._record["store_version"] > store.version:
        return "it has learned a later version of the store than this one; retrain in full"
    learned, held = model._record["batches"], {batch.number for batch in (*store.batches, *store.withdrawn)}
    if not held.issuperset(learned) or store.select(learned).data_version != model._record["data_version"]:
        return "the batches that it has learned are not those of this store; retrain in full"
    return None


def require_updatable(model: Any, store: Store) -> None:
    if reason := _why_never(model, store):
        raise InputError(f"the model cannot be updated exactly: {reason}")


def plan_update(model: Any, store: Store) -> UpdatePlan:
    live = [batch.number for batch in store.batches]
    learned = model._record["batches"] if model._record["store_id"] == store.store_id else []
    new, withdrawn = sorted({*live} - {*learned}), sorted({*learned} - {*live})
    reason = _why_never(model, store)
    if reason is None and (supplied := sorted({*withdrawn} & {*model._record["map_batches"]})):
        reason = f"the withdrawn batch {supplied[0]} supplied atoms, centres or the scaling"
    return UpdatePlan(new, withdrawn, reason)


def update(
    model: Any, store: Store, executor: Executor, *, decay: float | None = None, checkpoint: str | None = None
) -> Any:
    """Return a model that has learned the store's new batches and forgotten its withdrawn ones."""
    require_updatable(model, store)
    plan, model = plan_update(model, store), copy.copy(model)
    if decay is not None:
        model.set_params(decay=decay)._check_parameters()
    reserve, drawn_from = model._record["reserve"], list(model._record["map_batches"])
    if plan.retrain_reason:
        _log.info("Training in full, because %s.", plan.retrain_reason)
        fresh = clone(model).set_params(random_state=model._record["seed"])
        return train(fresh, store, executor, reserve=reserve, checkpoint=checkpoint)

    def portions(numbers: list[int], apart: bool) -> Any:
        source = StoreSource(store.select(numbers), reserve)
        return by_batch(source, model.decay, apart and len(numbers) <= _MOST_BATCHES_APART)

    whole = StoreSource(store, reserve)
    if plan.withdrawn:
        # Subtracting a batch would leave its rounding behind, so the others are summed again, cut as before.
        later = [batch.number for batch in store.batches if batch.number not in drawn_from]
        rows = portions(drawn_from, False).scaled(model.decay ** len(later))
        model._learn_more(whole, rows + portions(later, True) if later else rows, 0.0, executor, checkpoint)
    elif plan.new:
        source = StoreSource(store.select(plan.new), reserve)
        model._learn_more(
            source, portions(plan.new, True), model.decay ** len(plan.new), executor, checkpoint
        )
    model._record = {**model._record, **origin(whole)}
    return model
