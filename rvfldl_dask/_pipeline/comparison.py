"""Score the new model and the current one on the same rows, which neither has learned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rvfldl_dask._data.hashing import row_hashes
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Persisted
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.inputs import open_input
from rvfldl_dask._pipeline.config import Files, GateSettings
from rvfldl_dask._pipeline.gate import Comparison
from rvfldl_dask._pipeline.paired import paired_losses
from rvfldl_dask._pipeline.published import Published
from rvfldl_dask._pipeline.samples import for_model, random_rows
from rvfldl_dask._tasks.base import score_text
from rvfldl_dask._tasks.reconstruction.scores import LOSSLESS_PSNR
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._readers.files import shown

_PAIRED_ROWS, _RECENT_ROWS, _FEWEST_LATER = 20_000, 5000, 30


def _against(
    current: Published | None, model: FittedModel, scored: Comparison, rows: Source, paired: Source,
    settings: GateSettings, executor: Executor,
) -> Comparison:  # fmt: skip
    """Add the current model's scores on `rows`, and the tolerances that the new one breaks on `paired`."""
    if current is None:
        return scored
    old = current.model
    if type(old.task) is not type(model.task):
        return replace(scored, obstacle=f"one is {old.task.noun} and the other is {model.task.noun}")
    try:
        scored = replace(scored, current=old.evaluate(for_model(rows, old.schema), executor))
    except InputError as error:
        return replace(scored, obstacle=str(error))
    if not model.task.supervised:
        return replace(scored, losses=tuple(_psnr_loss(scored, settings)))
    if not paired.n_samples:
        return scored
    paired = model.spec.with_labels(paired).labelled()
    sample = random_rows(paired, _PAIRED_ROWS, executor, paired.reserve.fraction or 1.0)
    if model.split.clock is not None and model.recent and old.recent:
        later = sample[model.split.places(sample) > max(model.recent.latest, old.recent.latest)]
        sample = later if len(later) >= _FEWEST_LATER else sample
    losses = (
        paired_losses(model, old, sample, paired.classes, settings, paired.category_names)
        if len(sample)
        else ()
    )
    return replace(scored, losses=tuple(losses))


def _psnr_loss(scored: Comparison, settings: GateSettings) -> Iterator[str]:
    new, old, drop = scored.new, scored.current, settings.psnr_drop
    if new and old and min(old.figure, LOSSLESS_PSNR) - new.figure > drop:
        change = f"PSNR fell from {old.figure:.2f} dB to {new.figure:.2f} dB"
        yield f"{change} on {new.n_samples} rows (psnr_drop = {drop:g})"


def held_out_loss(model: FittedModel, current: FittedModel, settings: GateSettings) -> str | None:
    """Whether the score that the model states is worse than the current one's by more than the tolerance."""
    was, now, metric = current.record.facts.held_out, model.record.facts.held_out, model.task.held_out_metric
    if was is None or now is None or metric != current.task.held_out_metric:
        return None
    if metric == "accuracy" and now >= was - settings.accuracy_drop:
        return None
    if metric != "accuracy" and now <= was * (1 + settings.rmse_rise):
        return None
    return f"held out, it has {score_text(metric, now)} where the current model had {score_text(metric, was)}"


def compare_on_files(
    model: FittedModel, current: Published | None, validation: Files, store: Store, settings: GateSettings,
    executor: Executor,
) -> Comparison:  # fmt: skip
    """Compare on the config's validation data."""
    try:
        rows = open_input(validation.source, validation.options, model)
        _require_unlearned(rows, store)
        new = Comparison(
            model.evaluate(rows, executor), held_out=model.record.skill, rows="the validation data"
        )
    except InputError as error:
        raise InputError(f"[data] validation: {error}") from None
    return _against(current, model, new, rows, rows, settings, executor)


def compare_on_split(
    model: FittedModel, current: Published | None, store: Store, fraction: float, settings: GateSettings,
    executor: Executor,
) -> Comparison:  # fmt: skip
    """Compare on the store's validation split; in a series, on that of the rows that came last."""
    numbers, words, latest = {batch.number for batch in store.batches}, model.split.words, store
    later = numbers - current.record.learned(store) if current else set()
    if model.split.kind == "time":
        n_latest = max(_RECENT_ROWS / fraction, store.select(later).n_samples)
        latest = store.where(np.arange(store.n_samples) >= store.n_samples - n_latest)
        words = "random rows, which are easier than later ones"
    rows = shared = paired = Source.of_store(latest, fraction, inside=True).split_by(model.split)
    # A row's side follows from its values, so with other columns the reserve is another.
    has_other_columns = (
        current is not None and current.model.schema.feature_names != model.schema.feature_names
    )
    if current is not None:
        # A smaller reserve lies inside a larger one.
        smaller = min(fraction, current.record.validation_fraction or fraction)
        seen = current.record.seen_reserve(store, model.split)
        if has_other_columns:
            seen = current.record.learned(store)
        shared = Source.of_store(latest, smaller, inside=True).split_by(model.split)
        is_known = current.record.validation_fraction or seen
        shared = paired = shared.select(numbers - seen if is_known else ())
        # Among rows that it has learned, a model that copies its neighbours wins. Tomorrow it does not.
        has_changed = model.spec.estimator != current.spec.estimator or model.spec.changed_from(current.spec)
        if model.split.kind == "time" and later and not has_changed:
            paired = shared.select(later)
    scored = Comparison(None, held_out=model.record.skill, rows=words)
    if shared.n_samples and (new := model.evaluate(shared, executor)).n_samples:
        return _against(current, model, replace(scored, new=new), shared, paired, settings, executor)
    new = model.evaluate(rows, executor)
    obstacle = "no reserved row is new to both models" if current and not has_other_columns else None
    return replace(scored, new=new if new.n_samples else None, obstacle=obstacle)


def _require_unlearned(rows: Source, store: Store) -> None:
    """Catch the commonest leak without a pass over the store: validation data that is also ingested."""
    if rows.store is not None and rows.store.store_id == store.store_id:
        raise InputError("it is the store that the model learns from")
    partition = rows.partitions(1)[0]
    assert isinstance(partition, Persisted)
    first = row_hashes(next(partition.value.blocks()).X)
    for batch in store.batches:
        if batch.n_samples == rows.n_samples:
            theirs = row_hashes(next(store.select([batch.number]).slice(0, len(first)).read())[0])
            if np.array_equal(theirs, first[: len(theirs)]):
                raise InputError(
                    f"it has the rows of batch {batch.number} ({shown(batch.source)}), which the model "
                    "learns; name other data, or use validation_fraction"
                )
