"""The stages of a training run, in order. Each may be repeated after a failure, and none needs Prefect."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._export import Export, require_exportable, to_onnx
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.format import write_model
from rvfldl_dask._model.training import find_misfit, train
from rvfldl_dask._model.updating import update, with_history
from rvfldl_dask._pipeline import batch_check, history, planning
from rvfldl_dask._pipeline.arrivals import ingest_arrivals, list_arrivals, log_some, warn
from rvfldl_dask._pipeline.batch_check import BatchVerdict
from rvfldl_dask._pipeline.comparison import compare_on_files, compare_on_split, held_out_loss
from rvfldl_dask._pipeline.config import Config
from rvfldl_dask._pipeline.gate import Comparison, Decision, Suspect, decide
from rvfldl_dask._pipeline.learnable import learnable
from rvfldl_dask._pipeline.outcome import Expected, Outcome
from rvfldl_dask._pipeline.published import (
    ONNX_FILE,
    Published,
    RegistryState,
    is_superseded,
    versions_with_erased_rows,
)
from rvfldl_dask._pipeline.scrubbing import recorded_config
from rvfldl_dask._pipeline.served import served_score
from rvfldl_dask._stored import plain
from rvfldl_dask._version import __version__
from rvfldl_dask.storage import Registry, Store, withdraw
from rvfldl_dask.storage._checkpoint import Checkpoint
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._keys import RowCounts
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._location import new_token
from rvfldl_dask.storage._readers import NoFilesError, list_units
from rvfldl_dask.storage._readers.files import shown

logger = logging.getLogger("rvfldl_dask")


def check_places(config: Config, may_be_empty: bool = False) -> None:
    """Refuse now what a run could only fail on later. With `may_be_empty`, data may have yet to arrive."""
    data = config.training_data()
    Registry(config.model.output).require_usable()
    if data.validation is not None and kind_of(data.validation.source) != "store":
        try:
            list_units(data.validation.source, data.validation.options)
        except InputError as error:
            raise InputError(f"[data] validation: {error}") from None
    if data.source is None:
        Store.open(data.store)
    elif kind_of(data.store) != "store":
        try:
            list_arrivals(data.source, data.batch_per_folder)
        except NoFilesError:
            if not may_be_empty:
                raise


class TrainingRun:
    """One run of a config. The caller holds the run lock, and closes the cluster.

    `require_lock` raises if the lock has been lost. It is called before each change that others would see.
    """

    _store: Store
    _versions: RegistryState
    _export: Export | None = None

    def __init__(
        self, config: Config, cluster: LazyCluster, require_lock: Callable[[], None] = lambda: None
    ) -> None:
        self.config, self.cluster, self._require_lock = config, cluster, require_lock
        self.outcome = Outcome(shown(config.model.output))
        self._warn = partial(warn, self.outcome.warnings)
        self._data, self._registry = config.training_data(), Registry(config.model.output)
        self._checkpoint = (locate(config.model.workspace) / "checkpoints").url
        self._learnable = partial(learnable, window=config.model.window)
        self._started, self._token = datetime.now(UTC), new_token()
        self._verdicts: dict[int, BatchVerdict] = {}

    def ingest(self) -> list[int]:
        """Append the files that have arrived, and return the batches that await their check."""
        added, problems = ingest_arrivals(self._data, self.config.model.workspace, self.cluster.here())
        self.outcome.ingested += [source.batch.number for source in added]
        for problem in problems:
            self._warn(problem)
        if counts := str(sum((source.counts for source in added), RowCounts())):
            self.outcome.notes.append(f"Of the new rows: {counts}")
        self.open_store()
        if left := versions_with_erased_rows(self._registry, self._store):
            listed = ", ".join(map(str, left))
            self._warn(f"Erased rows may be left in model versions {listed}; run `rvfldl erase` again")
        for version, damage in self._versions.damage.items():
            self._warn(f"Version {version} cannot be loaded, so it counts as none: {damage}")
        arriving = batch_check.arriving(self._store, self._versions) if self.config.gate.check_batches else []
        arriving = [number for number in arriving if self._store.select([number]).n_samples]
        # What a damaged version had learned is not known, and must not be put on trial again.
        return [n for n in arriving if not self._versions.damage or n in self.outcome.ingested]

    def open_store(self, only_learned: bool = False) -> Store:
        """The run keeps to these batches, so that one added meanwhile is not learned unchecked."""
        store, self._versions = Store.open(self._data.store), RegistryState.of(self._registry)
        if only_learned and (current := self._versions.current) and current.record.learned(store):
            store = store.select(current.record.learned(store) & {batch.number for batch in store.batches})
        self._store = self._learnable(store)
        return self._store

    def score_served(self) -> None:
        """Hold the predictions that were written against the labels that this run has brought."""
        assert self.config.predict is not None
        new = self._store.select(set(self.outcome.ingested) - set(self.outcome.set_aside))
        self.outcome.served = served_score(new, self.config.predict.output)
        if self.outcome.served:
            self.outcome.notes.append(str(self.outcome.served))

    def check(self, batches: list[int]) -> dict[int, BatchVerdict]:
        """Withdraw the batches that are broken."""
        store, current = self._store, self._versions.current
        verdicts = batch_check.check_batches(
            batches, store, current, self.config.gate, self.cluster.workers(store)
        )
        sources = {batch.number: shown(batch.source) for batch in store.batches}
        aside, others = [], []
        for number, verdict in verdicts.items():
            name = f"Batch {number} ({sources[number]})"
            if verdict.outcome == "set aside":
                self._require_lock()
                withdraw(self._data.store, number, f"set aside by the flow: {verdict.reason}")
                self._warn(f"{name} is set aside: {verdict.reason}")
                aside.append(number)
            else:
                others.append(f"{name} is {verdict.outcome}: {verdict.reason}")
        log_some(others, "batches are not set aside")
        if aside:  # the rows that they had replaced are back
            rest = set(sources) - set(aside)
            reopened = Store.open(self._data.store)
            rest &= {batch.number for batch in reopened.batches}
            self._store = self._learnable(reopened.select(rest))
        self.outcome.set_aside, self._verdicts = aside, verdicts
        self._note_set_aside(aside)
        return verdicts

    def _note_set_aside(self, aside: list[int]) -> None:
        """Keep this check's result for the next. After two in a row, the feed itself is likely broken."""
        place = locate(self.config.model.workspace) / "set-aside.txt"
        earlier = {*map(int, place.read().split())} - set(aside) if place.exists() else set()
        if aside and earlier & {batch.number for batch in self._store.withdrawn}:
            self.outcome.blocked = (
                f"Batches were set aside twice running, last {', '.join(map(str, aside))}. Mend the data; or "
                "if it is sound, put them back with `rvfldl withdraw --undo`."
            )
        place.write(" ".join(map(str, aside)).encode(), replace=True)

    def watch_drift(self) -> None:
        """Compare each batch that this run added and kept with the current model's training rows."""
        current, store, gate = self._versions.current, self._store, self.config.gate
        if current is None or current.model.schema.mismatch(Source.of_store(store).schema):
            return
        for batch in (batch for batch in store.batches if batch.number in self.outcome.ingested):
            counts = current.model.count(Source.of_store(store.select([batch.number])), self.cluster.here())
            if drift := current.model.drift(counts, gate.drift_limit, gate.drift_ignore):
                self._warn(f"Batch {batch.number} ({shown(batch.source)}) shows {drift}")

    def plan(self, retrain: bool = False) -> planning.RunPlan:
        plan = planning.plan(self.config, self._store, self._versions, self._started, retrain)
        current = self._versions.current
        if plan.action == "update" and current is not None and (damage := current.damage_to_sums()):
            self._warn(f"Version {current.version} still predicts, but it cannot be updated: {damage}")
            plan = planning.RunPlan("train", f"the sums of version {current.version} are damaged")
        if plan.action != "nothing":
            executor = self.cluster.workers(self._store)
            self.outcome.history = history.scored_history(
                self._store, self._versions, self._verdicts, executor
            )
        elif current is not None:
            self.outcome.history = current.history
        if plan.new and current is not None:
            reason = find_misfit(current.model, Source.of_store(self._store.select(plan.new)), executor)
            reason = reason or history.why_behind(self._store, self._versions, self.outcome.history, executor)
            plan = planning.RunPlan("train", reason) if reason else plan
        self.outcome.action, self.outcome.reason = plan.action, plan.reason
        if current is not None:
            self.outcome.current, self.outcome.expected = current.version, Expected.of(current.model)
            self.outcome.validation = current.validation
            self.outcome.validation_rows = current.run.get("validation_rows", "the validation rows")
        if plan.refused is not None:
            self._warn(f"The newest data is not being served, as the gate refused version {plan.refused}")
        logger.info("Next: %s (%s)", plan.action, plan.reason)
        return plan

    def learn(self, plan: planning.RunPlan) -> FittedModel:
        """Train or update. What a killed run had summed is picked up from its checkpoint."""
        store, current = self._store, self._versions.current
        source = Source.of_store(store, self._data.split_fraction)
        executor = self.cluster.workers(store, always=plan.action == "train")
        if self.config.model.onnx:
            require_exportable(self.config.model.spec(source.task_name))
        if plan.action == "update" and current is not None:
            model = update(
                current.model, current.model.spec, source, executor, self._checkpoint, self._learnable
            )
        else:
            model = train(self.config.model.spec(source.task_name), source, executor, self._checkpoint)
            model = with_history(model, current.model, source, executor) if current else model
        for text in model.record.warnings:
            self._warn(text)
        return model

    def _exported(self, model: FittedModel) -> Export | None:
        if self.config.model.onnx and self._export is None:
            self._export = to_onnx(model, self.config.model.onnx_exact)
            self.outcome.notes.append(str(self._export.scores))
        return self._export

    def _compare(self, model: FittedModel, current: Published | None) -> Comparison:
        store, data, gate = self._store, self._data, self.config.gate
        if data.validation is not None:
            executor = self.cluster.workers() if self.config.cluster.is_local else self.cluster.here()
            return compare_on_files(model, current, data.validation, store, gate, executor)
        if data.split_fraction:
            executor = self.cluster.workers(store)
            return compare_on_split(model, current, store, data.split_fraction, gate, executor)
        return Comparison(None, held_out=model.record.skill)

    def evaluate(self, model: FittedModel) -> Comparison:
        store, current, gate = self._store, self._versions.current, self.config.gate
        current = None if current is None or is_superseded(current, store) else current
        comparison = self._compare(model, current)
        if (export := self._exported(model)) and export.model is not model:
            file = self._compare(export.model, current and current.as_exported())
            comparison = replace(comparison, file=file)
        # A broken batch spoils its share of the validation rows too, where the new model then seems better.
        if current and not gate.check_batches and (loss := held_out_loss(model, current.model, gate)):
            restored = {batch.number for batch in store.batches if batch.restored}
            for number, verdict in self._new_since_current().items():
                if verdict.outcome == "set aside" and number not in restored:
                    losses = (*comparison.losses, f"{loss}, and batch {number} is broken")
                    return replace(comparison, losses=losses)
        return comparison

    def _new_since_current(self) -> dict[int, BatchVerdict]:
        """The check of the batches that the current model has not learned, the most suspect first."""
        current, store = self._versions.current, self._store
        if current is None or not (learned := current.record.learned(store)) or is_superseded(current, store):
            return {}
        new = [batch.number for batch in store.batches if batch.number not in learned]
        found = batch_check.check_batches(new, store, current, self.config.gate, self.cluster.workers(store))
        return dict(sorted(found.items(), key=lambda item: -item[1].suspicion))

    def gate(self, comparison: Comparison) -> Decision:
        decision = decide(comparison, self.config.gate)
        if not decision.passed:
            sources = {batch.number: shown(batch.source) for batch in self._store.batches}
            found = self._new_since_current()
            decision = replace(
                decision, suspects=tuple(Suspect(n, sources[n], found[n].reason) for n in found)
            )
        self.outcome.gate, self.outcome.validation = decision, comparison.new
        self.outcome.validation_rows = comparison.rows or None
        return decision

    def publish(self, model: FittedModel, decision: Decision) -> int:
        """Add the model as a version. It becomes current, in the same atomic step, only if it passed."""
        outcome = self.outcome
        # An earlier attempt may have failed after its version was committed.
        ours = (
            v.version for v in self._registry.versions(lenient=True) if v.record.get("run") == self._token
        )
        outcome.version = next(ours, None) or self._add(model, decision)
        outcome.status = "published" if decision.passed else "refused"
        outcome.current = self._registry.current()
        outcome.expected = Expected.of(model)
        Checkpoint(self._checkpoint).clear()
        if self.config.model.keep is None:
            self._registry.drop_old_sums()
        else:
            outcome.pruned += self._registry.prune(self.config.model.keep)
            for version in outcome.pruned:
                logger.info("Deleted version %d (keep = %d)", version, self.config.model.keep)
        return outcome.version

    def _add(self, model: FittedModel, decision: Decision) -> int:
        current, outcome, export = self._versions.current, self.outcome, self._exported(model)

        def save(url: str) -> None:
            write_model(model, url)
            if export:
                (locate(url) / ONNX_FILE).write(export.contents)
            self._require_lock()
            if self._registry.current() != self._versions.current_number:
                raise InputError(
                    "the current version was changed during the run, so the gate's answer is out of date; "
                    "nothing was published, and the next run starts from the version that is current now"
                )

        stated = model.record.facts.held_out
        record = {
            "action": outcome.action,
            "reason": outcome.reason,
            "config": recorded_config(self.config),
            "data_version": self._store.data_version,
            "seed": model.record.seed,
            "package_version": __version__,
            "metrics": outcome.validation and outcome.validation.as_json(),
            "validation_rows": outcome.validation_rows,
            "history": plain(outcome.history),
            "gate": {**asdict(decision), "against": current and current.version},
            "terms": planning.gate_terms(self.config, current),
            "cadence": asdict(planning.cadence(outcome.action, self._versions.newest, self._started, stated)),
            "onnx_without_rows": export is not None and export.model is not model,
            "run": self._token,
        }
        return self._registry.add(save, record, promote=decision.passed)
