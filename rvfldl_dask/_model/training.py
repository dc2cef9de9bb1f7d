"""Train a model, or let it learn more rows with its frozen feature map."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.ranges import ColumnRanges
from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize, first_sample, sample_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Backtest, Split, periods_of
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._method import Method, Trained, Training
from rvfldl_dask._model import checks
from rvfldl_dask._model.drift import Profile
from rvfldl_dask._model.fitted import FittedModel, Kept, Origin, Record
from rvfldl_dask._model.spec import FREE_IN_UPDATES, ModelSpec
from rvfldl_dask._model.splitting import find_split
from rvfldl_dask._model.text_fitting import fit_text, unread_texts
from rvfldl_dask._model.validation import LARGE_UPDATE, Arrival, Recent, first_validation
from rvfldl_dask._tasks.base import Task

_UNUSED = "this method cannot learn from rows without a label, and passed over them"
_FIRST_UNLABELLED = "some new rows have no label, and the model's first training had none such"


def describe_plan(spec: ModelSpec, source: Source, executor: Executor) -> Iterator[str]:
    """What training would need, line by line. A job that cannot fit ends in the refusal."""
    source = spec.prepare(source)
    classes = "" if source.classes is None else f", {len(source.classes):,} classes"
    yield f"data:    {source.n_samples:,} rows of {source.n_features:,} features{classes}"
    yield from spec.method(0, source.schema).plan(source).describe(executor)


def survey(
    spec: ModelSpec, source: Source, seed: int, executor: Executor, split: Split | None = None
) -> tuple[Source, SampledRows, Task, Split]:
    """Sample the rows, and find their task and, unless it is given, their split. The source heeds that."""
    sampling = spec.method(seed, source.schema).sampling(source)
    sampled = first_sample(source.labelled(), *sampling, executor)
    task = spec.task_type.start(source, sampled, spec.params)
    split = split or find_split(source, sampled, task, spec.params.get("time_column", "auto"))
    heeding = source.split_by(split)
    if heeding is not source and (source.reserve.fraction or heeding.has_groups):
        return survey(spec, heeding, seed, executor, split)
    return heeding, sampled, task, split


def train(
    spec: ModelSpec,
    source: Source,
    executor: Executor,
    checkpoint: str | None = None,
    split: Split | None = None,
) -> FittedModel:
    """Clear the checkpoint once the model is saved."""
    start, seed, source = time.perf_counter(), spec.seed(), spec.prepare(source).by_batch(spec.decay)
    method = spec.method(seed, source.schema)
    method.plan(source).concurrency(executor)
    source, sampled, task, split = survey(spec, source, seed, executor, split)
    text_columns = spec.params.get("text_columns", "auto") if task.supervised else ()
    if text := fit_text(source, sampled.sample, task, split, text_columns):
        source = source.with_text(text, True)
        sampled = first_sample(source.labelled(), *method.sampling(source), executor)
    training = Training.of(source, task, split, executor, checkpoint, start)
    state, n_rows, extremes = method.start(training, sampled), sampled.n_rows, sampled.extremes
    ranges, profile = sampled.ranges, Profile.of(source.schema, sampled, split)
    sample = sampled.sample if split.is_ordered else None
    del sampled  # its sample is large, and learning needs the room
    trained = method.learn(training, state)
    if sample is not None and trained.backtest is None:
        trained = _judged_in_order(trained, method, training, sample)
    origins = () if source.store is None else (Origin.of(source),)
    warnings = (
        *spec.warnings(source.schema),
        *unread_texts(source, text_columns),
        *checks.outliers(source, extremes, ranges, trained.facts.scaling),
        *task.warnings(source, extremes),
        *[_UNUSED] * (source.partly_labelled and not method.takes_unlabelled(state)),
    )
    record, recent = (
        Record(seed, n_rows, trained.facts, origins, not origins, warnings=warnings, split=split),
        None,
    )
    if task.supervised and (scored := trained.scored) is not None:
        validation = first_validation(scored, trained.backtest, split, source.schema, trained.task)
        record, recent = replace(record, validation=validation), Recent.of(scored, trained.backtest, task)
    return _fitted(spec, training, trained, record, ranges, profile, recent, start)


def _judged_in_order(trained: Trained, method: Method, training: Training, sample: Sample) -> Trained:
    """For a method whose held-out rows do not come last: train it once more, on the sample's earlier rows."""
    task, split = training.task, training.split
    if (backtest := Backtest.of(split, sample.rows, task.targets(sample.rows.labels))) is None:
        return trained
    periods = periods_of(split.places(sample.rows), backtest.starts)
    earlier, later = sample.rows[periods == 0], replace(sample.rows, numbers=periods)[periods > 0]
    if not task.weighted(earlier).weights.any():
        return trained
    with training.stage("backtest"):
        scored = replace(later, X=method.trial(training, earlier).scores(later.X))
    return replace(trained, task=trained.task.calibrated(scored), scored=scored, backtest=backtest)


def kept_for_update(model: FittedModel, spec: ModelSpec) -> Kept:
    """What an update under the spec's parameters goes on from. An error says why there can be none."""
    for name in spec.changed_from(model.spec):
        if name not in FREE_IN_UPDATES:
            was = model.spec.params[name]
            raise InputError(f"{name} was {was} when the sums were taken; to change it, train in full")
    if reason := model.method.why_not_updatable():
        raise InputError(f"the model cannot be updated exactly: {reason}")
    if model.kept is None:
        raise InputError("the model cannot be updated: its registry has deleted its sums; retrain in full")
    kept = model.kept()
    kept.task.require_unchanged(model.spec.params, spec.params)
    return kept


def find_misfit(model: FittedModel, source: Source, executor: Executor) -> str | None:
    """Why these rows call for a full training rather than an update, if they do."""
    source = model.reading(source)
    sampled = sample_rows(
        source.unlabelled(), RowHasher(0, exact=True), SampleSize(block_rows(source.n_features)), executor
    )
    kept = kept_for_update(model, model.spec)
    if model.spec.with_labels(source).partly_labelled:  # the ranges are those of the labelled rows alone
        return None if model.method.takes_unlabelled(kept.state) else _FIRST_UNLABELLED
    return checks.misfit(sampled.sample.rows, model.input_schema, kept.ranges, model.record.facts.scaling)


def learn_more(
    model: FittedModel, spec: ModelSpec, source: Source, keep: float, executor: Executor,
    checkpoint: str | None = None,
) -> FittedModel:  # fmt: skip
    """Add rows to the model's sums times `keep`, and solve again. With `keep` = 0 only the map remains."""
    start, before = time.perf_counter(), model.record
    model.schema.require(source.schema)
    kept, method = kept_for_update(model, spec), spec.method(before.seed, model.schema)
    task, source = kept.task.resume(spec.with_labels(source.split_by(before.split)), not keep, spec.params)
    source = replace(source, schema=model.schema.with_notations_of(source.schema)).with_text(model.text, True)
    sampled = sample_rows(source.labelled(), *method.sampling(source, kept.state), executor)
    if not sampled.n_rows and not keep:
        raise InputError("no rows are left to learn from: all are reserved for validation or weigh zero")
    task = task.including(sampled)
    training = Training.of(source, task, before.split, executor, checkpoint, start)
    if reason := checks.misfit(sampled.sample.rows, source.schema, kept.ranges, before.facts.scaling):
        warnings = [f"{reason}; an update cannot learn that well, so train in full"]
    else:
        warnings = checks.outliers(source, sampled.extremes, kept.ranges, before.facts.scaling)
    warnings += task.warnings(source, sampled.extremes)
    if source.partly_labelled and not method.takes_unlabelled(kept.state):
        warnings.append(f"{_FIRST_UNLABELLED}; an update passes over them, so train in full")
    state, n_rows = method.resume(kept.state, training, sampled, keep, kept.task), sampled.n_rows
    profile = model.profile.including(sampled, keep)
    moved = task.moved_outputs(kept.task)
    # Sums that lose rows give no backtest, so the scores of earlier updates must go on.
    recent = model.recent if keep or source.revision else None
    if recent and source.revision:
        come = source.of_view(source.revision.come).labelled()
        sampled = sample_rows(come, *method.sampling(source, kept.state), executor)
    arrival = Arrival.of(sampled, model.predictor, task, kept.task) if recent and sampled.n_rows else None
    del sampled
    record = replace(
        before,
        n_samples=n_rows + (before.n_samples if keep else 0),
        n_new_samples=n_rows,
        n_updates=before.n_updates + 1,
        other_rows=before.other_rows or source.store is None,
        warnings=tuple(warnings),
    )
    trained = method.learn(training, state)
    if trained.facts.map_version > before.facts.map_version:
        record = replace(
            record, origins=tuple(replace(own, map_batches=own.batches) for own in record.origins)
        )
    record, recent = _followed(
        training, trained, record, recent and recent.moved(moved, task.n_outputs), arrival
    )
    return _fitted(spec, training, trained, record, kept.ranges, profile, recent, start)


def _followed(
    training: Training, trained: Trained, record: Record, recent: Recent | None, arrival: Arrival | None
) -> tuple[Record, Recent | None]:
    """Add an update's score to the record, and bring the recent rows up to date."""
    split, task, validation = training.split, trained.task, record.validation
    if arrival and recent:
        validation = validation.including(
            arrival.period(split, training.source.schema, record.n_updates, recent, task)
        )
        recent = arrival.added_to(recent, split, record.n_samples, task)
    is_small = arrival is None or arrival.n_rows <= LARGE_UPDATE * record.n_samples
    follows = recent is not None and recent.parts and split.kind == "time" and is_small
    if task.supervised and trained.scored is not None and (not recent or (trained.backtest and not follows)):
        recent = Recent.of(trained.scored, trained.backtest, task)
    words = split.words if recent and recent.parts else Split().words
    return replace(record, validation=replace(validation, split=words)), recent


def solve_again(model: FittedModel, spec: ModelSpec, source: Source, executor: Executor) -> FittedModel:
    """The model of `source` under a spec that differs only in what acts after the sums."""
    start, kept = time.perf_counter(), kept_for_update(model, model.spec)
    source = spec.prepare(source).split_by(model.split).by_batch(spec.decay).with_text(model.text, True)
    training = Training.of(source, kept.task, model.split, executor, None, start)
    trained = spec.method(model.record.seed, model.schema).solve_again(training, kept.state)
    record = replace(model.record, warnings=())
    return _fitted(spec, training, trained, record, kept.ranges, model.profile, model.recent, start)


def _fitted(
    spec: ModelSpec, training: Training, trained: Trained, record: Record, ranges: ColumnRanges,
    profile: Profile, recent: Recent | None, start: float,
) -> FittedModel:  # fmt: skip
    task, facts, skill, warnings = trained.task, trained.facts, None, [*record.warnings]
    scored = trained.scored
    if recent is not None and recent.parts:
        task, scored = recent.calibrating(task)
    warnings += task.calibration_warnings()
    if scored is not None:
        skill = task.skill(scored)
        warnings += checks.lack_of_skill(skill, task)
        facts = replace(facts, held_out=task.score(scored))  # now with the threshold
        profile = profile.predicting(
            replace(scored, X=task.outcomes(scored.X)), training.source.classes is not None
        )
    seconds = time.perf_counter() - start
    record = replace(
        record,
        facts=facts,
        skill=skill,
        warnings=tuple(warnings),
        seconds=seconds,
        stage_seconds=training.seconds,
    )
    kept = None if trained.state is None else partial(Kept, trained.state, task, ranges)
    schema, text = training.source.own_schema, training.source.text
    return FittedModel(spec, schema, task, trained.predictor, record, kept, profile, recent, text)
