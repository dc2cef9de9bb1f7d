"""The stages of a training run, in order. Each may be repeated after a failure, and none needs Prefect."""

import logging
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask._version import __version__
from rvfldl_dask._workflow import planning, screening, training
from rvfldl_dask._workflow.arrivals import ingest_arrivals, list_arrivals
from rvfldl_dask._workflow.comparison import compare_on_files, compare_on_reserve
from rvfldl_dask._workflow.config import Config
from rvfldl_dask._workflow.gate import Comparison, Decision, decide
from rvfldl_dask._workflow.outcome import Outcome
from rvfldl_dask._workflow.published import Standing
from rvfldl_dask._workflow.run_cluster import RunCluster
from rvfldl_dask._workflow.scrubbing import recorded_config
from rvfldl_dask.storage import Registry, Store, withdraw
from rvfldl_dask.storage._checkpoint import Checkpoint
from rvfldl_dask.storage._files import locate, new_token
from rvfldl_dask.storage._kinds import kind_of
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
    """One run of a config. The caller holds the run lock, and closes the cluster."""

    _store: Store
    _standing: Standing

    def __init__(self, config: Config, cluster: RunCluster) -> None:
        self.config, self.cluster = config, cluster
        self.outcome = Outcome(shown(config.model.output))
        self._data, self._registry = config.training_data(), Registry(config.model.output)
        self._checkpoint = (locate(config.model.workspace) / "checkpoints").url
        self._started, self._token = datetime.now(UTC), new_token()

    def ingest(self) -> list[int]:
        """Append the files that have arrived, and return the batches that await their check."""
        added, problems = ingest_arrivals(self._data, self.config.model.workspace, self.cluster.here())
        self.outcome.ingested += added
        for problem in problems:
            self._warn(str(problem))
        # The run keeps to this version, so that a batch added meanwhile is not learned unchecked.
        self._store, self._standing = Store.open(self._data.store), Standing.of(self._registry)
        return screening.arriving(self._store, self._standing) if self.config.gate.check_batches else []

    def check(self, batches: list[int]) -> list[screening.Verdict]:
        """Withdraw the batches that are far below the usual."""
        store, current = self._store, self._standing.current
        verdicts = screening.check_batches(
            batches, store, current, self.config.gate, self.cluster.workers(store)
        )
        sources = {batch.number: shown(batch.source) for batch in store.batches}
        aside = []
        for verdict in verdicts:
            name = f"Batch {verdict.batch} ({sources[verdict.batch]})"
            if verdict.outcome == "set aside":
                withdraw(self._data.store, verdict.batch, f"set aside by the flow: {verdict.reason}")
                self._warn(f"{name} is set aside: {verdict.reason}")
                aside.append(verdict.batch)
            else:
                logger.info("%s is %s: %s", name, verdict.outcome, verdict.reason)
        self._store, self.outcome.set_aside = store.select(set(sources) - set(aside)), aside
        return verdicts

    def plan(self, retrain: bool = False) -> planning.Plan:
        plan = planning.plan(self.config, self._store, self._standing, self._started, retrain)
        self.outcome.action, self.outcome.reason = plan.action, plan.reason
        if (current := self._standing.current) is not None:
            self.outcome.current, self.outcome.validation = current.version, current.record.get("metrics")
            self.outcome.held_out_accuracy = current.summary.get("held_out_accuracy")
        if plan.refused is not None:
            self._warn(f"The newest data is not being served, as the gate refused version {plan.refused}")
        logger.info("Next: %s (%s)", plan.action, plan.reason)
        return plan

    def learn(self, plan: planning.Plan) -> Any:
        """Train or update. What a killed run had summed is picked up from its checkpoint."""
        store, current = self._store, self._standing.current
        if plan.action == "update":
            assert current is not None
            return training.update(
                current.model, store, self.cluster.workers(store), checkpoint=self._checkpoint
            )
        estimator = self.config.model.estimator(store.classes is not None)
        executor, reserve = self.cluster.workers(store), self._data.reserve
        return training.train(estimator, store, executor, reserve=reserve, checkpoint=self._checkpoint)

    def evaluate(self, model: Any) -> Comparison:
        store, current, data = self._store, self._standing.current, self._data
        if data.validation is not None:
            executor = self.cluster.workers() if self.config.cluster.is_local else self.cluster.here()
            return compare_on_files(model, current, data.validation, store, executor)
        if data.reserve:
            return compare_on_reserve(model, current, store, data.reserve, self.cluster.workers(store))
        return Comparison(None)

    def gate(self, comparison: Comparison) -> Decision:
        decision = decide(comparison, self.config.gate)
        self.outcome.gate, self.outcome.validation = decision, comparison.new
        return decision

    def publish(self, model: Any, decision: Decision) -> int:
        """Add the model as a version. It becomes current, in the same atomic step, only if it passed."""
        outcome, summary = self.outcome, model._summary()
        # An earlier attempt may have failed after its version was committed.
        ours = (v.version for v in self._registry.versions() if v.record.get("run") == self._token)
        outcome.version = next(ours, None) or self._add(model, summary, decision)
        outcome.status = "published" if decision.passed else "refused"
        outcome.current, outcome.held_out_accuracy = (
            self._registry.current(),
            summary.get("held_out_accuracy"),
        )
        Checkpoint(self._checkpoint).clear()
        if self.config.model.keep is not None:
            outcome.pruned += self._registry.prune(self.config.model.keep)
            for version in outcome.pruned:
                logger.info("Deleted version %d (keep = %d)", version, self.config.model.keep)
        return outcome.version

    def _add(self, model: Any, summary: dict[str, Any], decision: Decision) -> int:
        current, outcome = self._standing.current, self.outcome
        baseline = None if current is None else current.version

        def save(url: str) -> None:
            model.save(url)
            if self._registry.current() != baseline:
                raise InputError(
                    "the current version was changed during the run, so the gate's answer is out of date; "
                    "nothing was published, and the next run starts from the version that is current now"
                )

        record = {
            "action": outcome.action,
            "reason": outcome.reason,
            "config": recorded_config(self.config),
            "data_version": summary["data_version"],
            "seed": summary["seed"],
            "package_version": __version__,
            "metrics": outcome.validation,
            "gate": {**asdict(decision), "against": baseline},
            "terms": planning.gate_terms(self.config, current),
            "cadence": planning.cadence(outcome.action, self._standing.newest, self._started),
            "run": self._token,
        }
        return self._registry.add(save, record, promote=decision.passed)

    def _warn(self, text: str) -> None:
        if text not in self.outcome.warnings:
            self.outcome.warnings.append(text)
            logger.warning("%s", text)
