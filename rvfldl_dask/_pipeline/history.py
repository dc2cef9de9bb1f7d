"""Score each batch before it is learned, and tell when updates have fallen behind."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rvfldl_dask._data.blocks import join
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._pipeline.batch_check import SAMPLE_ROWS, BatchVerdict, scored_by
from rvfldl_dask._pipeline.published import BatchScore, Published, RegistryState
from rvfldl_dask._pipeline.samples import for_model, random_rows, runs_of_rows
from rvfldl_dask.storage import Store

_MOST_ENTRIES = 1000
# A series whose cells are frozen has room in its sums for only half its first span more.
_GROWTH, _GROWTH_WHEN_FROZEN = 3.0, 1.5
_N_RECENT, _BEHIND = 3, 1.25
# Fewer new rows than this share of the map's own would give much the same map, however stormy their days.
_ENOUGH_SINCE, _NEW_LEVELS = 0.1, 0.2


def scored_history(
    store: Store, registry: RegistryState, verdicts: Mapping[int, BatchVerdict], executor: Executor
) -> list[BatchScore]:
    """The registry's history of the store's batches, and the current model's score on those that it lacks.

    A batch that was checked has its score among the `verdicts`.
    """
    current, live = registry.current, {batch.number for batch in store.batches}
    if current is None or not current.record.learned(store):
        return []
    model, known = current.model, (registry.newest and registry.newest.history) or current.history
    source = for_model(Source.of_store(store), model.schema)
    if not model.task.supervised or model.schema.mismatch(source.schema):
        return []
    source = model.reading(model.spec.with_labels(source).labelled())
    history = [entry for entry in known if entry.batch in live]
    if not current.record.learned(store) <= live:  # a new batch may bring back the rows of a withdrawn one
        return history
    for number in sorted(live - current.record.learned(store) - {entry.batch for entry in history}):
        if number in verdicts:
            n_rows, score = verdicts[number].n_rows, verdicts[number].score
        else:
            rows = random_rows(source.select([number]), SAMPLE_ROWS, executor)
            scored = scored_by(model, rows, source.classes)
            n_rows, score = len(scored), model.task.score(scored) if len(scored) else None
        if score is not None:
            history.append(BatchScore(number, current.version, n_rows, score, model.record.facts.held_out))
    return history[-_MOST_ENTRIES:]


def why_behind(
    store: Store, registry: RegistryState, history: Sequence[BatchScore], executor: Executor
) -> str | None:
    """Why a full training should take the place of an update, if it should."""
    current, newest = registry.current, registry.newest
    if current is None or newest is None or (origin := current.record.origin(store)) is None:
        return None
    if not newest.passed and newest.cadence and not newest.cadence.updates:
        return None  # one has just been refused, and must not block the updates
    source = Source.of_store(store).unlabelled()
    drawn = source.select(origin.map_batches)
    since = source.select(batch.number for batch in store.batches if batch.number not in origin.map_batches)
    is_frozen = current.record.facts.map_version and current.record.split.kind == "time"
    if store.n_samples > (_GROWTH_WHEN_FROZEN if is_frozen else _GROWTH) * drawn.n_samples:
        return f"the rows grew from {drawn.n_samples:,} to {store.n_samples:,} since the map was drawn"
    if since.n_samples < _ENOUGH_SINCE * drawn.n_samples:
        return None
    return _new_levels(drawn, since, executor) or _worse_scores(newest, history[-_N_RECENT:])


def _new_levels(drawn: Source, since: Source, executor: Executor) -> str | None:
    if not len(columns := np.flatnonzero(drawn.schema.kinds == "category").tolist()):
        return None
    known, new = (
        join([rows.no_rows(), *runs_of_rows(rows, rows.n_samples, executor)]).X for rows in (drawn, since)
    )
    for at in columns if len(known) and len(new) else ():
        keys, counts = np.unique(known[:, at], return_counts=True)
        share = np.mean(~np.isin(new[:, at], keys) & ~np.isnan(new[:, at]))
        # The share of levels seen once is what any sample lacks (Good-Turing).
        if share - np.sum(counts == 1) / len(known) > _NEW_LEVELS + 1 / math.sqrt(len(new)):
            column = drawn.schema.column(at)
            return f"{share:.0%} of the rows since the last full training have new levels in {column}"
    return None


def _worse_scores(newest: Published, recent: Sequence[BatchScore]) -> str | None:
    cadence = newest.cadence
    if cadence is None or cadence.stated is None or min(cadence.updates + 1, len(recent)) < _N_RECENT:
        return None
    errors, stated = np.array([entry.score for entry in recent]), cadence.stated
    n_rows = np.array([entry.n_rows for entry in recent])
    if newest.spec.task_type.higher_is_better:
        errors, stated = 1 - errors, 1 - stated
        chance = np.sqrt((stated + 1 / n_rows) / n_rows)
    else:
        chance = stated / np.sqrt(2 * n_rows)
    if (errors > _BEHIND * stated + chance).all():
        return f"the errors on the last {_N_RECENT} batches were over {_BEHIND:g} times the stated one"
    return None
