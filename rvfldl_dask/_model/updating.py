"""Bring a model up to date with a store: learn its new rows, and forget those that are no longer current."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import SampleSize, sample_rows
from rvfldl_dask._data.sources import Revision, Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.fitted import FittedModel, Origin, Record
from rvfldl_dask._model.migration import why_mislabelled
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._model.training import learn_more, train
from rvfldl_dask._model.validation import LARGE_UPDATE, SCORED_ROWS, Arrival
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._location import MissingError

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store

logger = logging.getLogger("rvfldl_dask")

View = Callable[["Store"], "Store"]
_COLUMN_GROWTH = 3  # of the share of rows that have a late column, since the map was drawn


@dataclass(frozen=True)
class UpdatePlan:
    """The batches that a model lacks, those it should forget, and why that takes a full training, if so.

    `revised` says that the rows of its other batches have changed: by a correction, a withdrawal or a window.
    """

    new: list[int]
    withdrawn: list[int]
    revised: bool
    retrain_reason: str | None

    def __str__(self) -> str:
        changes = [
            f"{word} {'batch' if len(numbers) == 1 else 'batches'} {', '.join(map(str, numbers))}"
            for word, numbers in (("new", self.new), ("withdrawn", self.withdrawn))
            if numbers
        ]
        return "; ".join(changes + ["earlier rows have changed"] * self.revised)


def _why_never(model: FittedModel, store: "Store") -> str | None:
    if reason := model.method.why_not_updatable():
        return reason
    if model.kept is None:
        return "its registry has deleted its sums; retrain in full"
    if (origin := model.record.origin(store)) is None:
        return "its sums were not taken from this store; retrain in full"
    if reason := model.schema.mismatch(store.schema):
        return f"{reason}; retrain in full"
    if origin.store_version > store.version:
        return "it has learned a later version of the store than this one; retrain in full"
    if not {batch.number for batch in (*store.batches, *store.withdrawn)}.issuperset(origin.batches) or (
        origin.store_version == store.version
        and store.select(origin.batches).data_version != origin.data_version
    ):
        return "the batches that it has learned are not those of this store; retrain in full"
    return None


def _why_redraw(origin: Origin, store: "Store", withdrawn: set[int]) -> str | None:
    """Why the feature map itself must go. A corrected row may stay in it, as a centre that is no row's."""
    if origin.store_version < store.erased_in:
        return "rows were erased that it may hold"
    if supplied := withdrawn.intersection(origin.map_batches):
        return f"the withdrawn batch {min(supplied)} supplied atoms, centres or the scaling"
    now = store.n_rows_by_column()
    if (late := now < store.n_samples).any():
        drawn = store.select(origin.map_batches)
        then = drawn.n_rows_by_column()
        for at in np.flatnonzero(late & (now * drawn.n_samples > _COLUMN_GROWTH * then * store.n_samples)):
            return f"{store.schema.column(int(at))} has grown from {then[at]:,} rows to {now[at]:,}"
    return None


def require_updatable(model: FittedModel, store: "Store") -> None:
    if reason := _why_never(model, store):
        raise InputError(f"the model cannot be updated exactly: {reason}")


def plan_update(model: FittedModel, store: "Store") -> UpdatePlan:
    live, learned = {batch.number for batch in store.batches}, model.record.learned(store)
    reason = _why_never(model, store) or why_mislabelled(model.spec, model.record, store)
    origin = model.record.origin(store)
    revised = False
    if reason is None and origin:
        reason = _why_redraw(origin, store, learned - live)
        # Withdrawn batches give their rows as they were stored, which is as they were learned unless masked.
        revised = store.select(learned).data_version != origin.data_version
    return UpdatePlan(sorted(live - learned), sorted(learned - live), revised, reason)


def _revision(model: FittedModel, origin: Origin, store: "Store", view: View) -> Revision | None:
    """How the rows differ from those learned, if those can still be found and none has changed its side."""
    if model.split.repeats and origin.validation_fraction and not store.schema.key_columns:
        return None
    try:
        learned = view(store.open(store.url, origin.store_version).select(origin.batches))
    except MissingError:
        return None
    if learned.data_version != origin.data_version or learned.feature_names != store.feature_names:
        return None
    return Revision(learned.without(store), store.without(learned))


def update(
    model: FittedModel,
    spec: ModelSpec,
    source: Source,
    executor: Executor,
    checkpoint: str | None = None,
    view: View = lambda store: store,
) -> FittedModel:
    """Return a model that has learned each current row of the source's store once, and no other.

    `view` gives the part of a version of the store that is learned, such as a window.
    """
    store, record = source.store, model.record
    assert store is not None
    origin = record.origin(store)
    if origin is None:
        model = learn_more(
            model, spec, source.by_batch(spec.decay), spec.decay ** len(store.batches), executor
        )
        return _with_origins(model, (*model.record.origins, _origin(source, model, record, ())))
    require_updatable(model, store)
    plan = plan_update(model, store)
    whole = replace(Source.of_store(store, origin.validation_fraction), classes=source.classes)
    if (plan.retrain_reason or plan.withdrawn or plan.revised) and (record.other_rows or record.origins[1:]):
        raise InputError(
            "the model cannot be updated exactly: its rows must be summed again, and some of them came from "
            "elsewhere than this store; retrain in full"
        )
    if plan.retrain_reason:
        logger.info("Training in full, because %s.", plan.retrain_reason)
        return train(spec.with_params(random_state=record.seed), whole, executor, checkpoint)
    if plan.withdrawn or plan.revised:
        # Subtracting a batch would leave its rounding behind, so the others are summed again, cut as before.
        # Only frozen cells, whose sums take long, may subtract the rows that were revised.
        if (
            not plan.withdrawn
            and spec.decay == 1
            and record.facts.map_version
            and not record.facts.n_unlabelled
        ):
            whole = replace(whole, revision=_revision(model, origin, store, view))
        model = learn_more(
            model, spec, whole.by_batch(spec.decay, origin.map_batches), 0.0, executor, checkpoint
        )
    elif (new := whole.select(plan.new).by_batch(spec.decay, ())).n_samples:
        model = learn_more(model, spec, new, spec.decay ** len(plan.new), executor, checkpoint)
    else:
        model = replace(model, record=replace(record, warnings=()))
    now = _origin(whole, model, record, origin.map_batches)
    origins = (now if other.store_id == now.store_id else other for other in model.record.origins)
    return _with_origins(model, tuple(origins))


def with_history(model: FittedModel, earlier: FittedModel, source: Source, executor: Executor) -> FittedModel:
    """A full training, judged and calibrated as an update of `earlier` would be: by the recent batches.

    They were predicted before they were learned, whereas its own backtest's periods also served to tune it.
    """
    store, recent, task = source.store, earlier.recent, model.task
    assert store is not None
    if recent is None or model.recent is None or not _continues(model, earlier, store):
        return model
    new = source.select({batch.number for batch in store.batches} - earlier.record.learned(store))
    if new.n_samples > LARGE_UPDATE * store.n_samples:
        return model
    recent = recent.moved(task.moved_outputs(earlier.task), task.n_outputs)
    new = earlier.reading(model.spec.with_labels(new).labelled())
    sampled = sample_rows(new, RowHasher(0, exact=True), SampleSize(SCORED_ROWS), executor)
    if sampled.n_rows and (arrival := Arrival.of(sampled, earlier.predictor, task, earlier.task)):
        recent = arrival.added_to(recent, model.split, model.record.n_samples, task)
    parts = recent.parts
    if isinstance(earlier.task, Regression):  # each training scales the targets anew
        parts = tuple(replace(part, X=task.targets(earlier.task.unscaled(part.X))) for part in parts)
    recent = replace(model.recent, parts=parts)
    task, scored = recent.calibrating(task)
    facts = replace(model.record.facts, held_out=task.score(scored))
    record = replace(model.record, facts=facts, skill=task.skill(scored))
    kept = model.kept and partial(replace, model.kept(), task=task)
    return replace(model, task=task, record=record, kept=kept, recent=recent)


def _continues(model: FittedModel, earlier: FittedModel, store: "Store") -> bool:
    """Whether it is the same kind of model of the same series, in which no learned row has changed."""
    origin = earlier.record.origin(store)
    if (
        origin is None
        or not (earlier.recent and earlier.recent.parts)
        or origin.store_version < store.erased_in
    ):
        return False
    return (
        model.split.kind == "time"
        and model.split == earlier.split
        and type(model.predictor) is type(earlier.predictor)
        and type(model.task) is type(earlier.task)
        and not model.spec.changed_from(earlier.spec)
        and not earlier.schema.mismatch(model.schema)
        and {batch.number for batch in store.batches}.issuperset(origin.batches)
        and store.select(origin.batches).data_version == origin.data_version
    )


def _origin(source: Source, updated: FittedModel, before: Record, map_batches: Sequence[int]) -> Origin:
    map_grew = updated.record.facts.map_version > before.facts.map_version
    return Origin.of(source, None if map_grew else map_batches)


def _with_origins(model: FittedModel, origins: tuple[Origin, ...]) -> FittedModel:
    return replace(model, record=replace(model.record, origins=origins))
