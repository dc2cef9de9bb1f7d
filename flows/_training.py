"""The training flow: ingest, check, train or update, evaluate, gate, publish."""

from dataclasses import asdict
from functools import partial
from typing import Any

from prefect import flow
from prefect.states import Failed, State

from rvfldl_dask._errors import RVFLDLError
from rvfldl_dask._pipeline.outcome import verdict
from rvfldl_dask._pipeline.training_run import TrainingRun, check_places
from rvfldl_dask.flows._stages import Stages, completed, run_flow


class ModelRefused(RVFLDLError):
    """The gate kept the current model. `result` is what the flow would have returned."""

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result


@flow(name="rvfldl-training", persist_result=False)
def training_flow(config: str, retrain: bool = False) -> State[Any]:
    """Learn the data that has arrived, and publish the model if it passes the gate.

    Args:
        config: The path of a TOML config.
        retrain: Train in full, even if an update would do or nothing is new.
    """
    return run_flow(config, partial(_train, retrain=retrain))


def _train(stages: Stages, retrain: bool) -> State[Any]:
    task, show = stages.task, stages.artifacts
    task("check-config", partial(check_places, stages.config), (0, 0))()
    with stages.locked("training") as require_lock:
        run = TrainingRun(stages.config, stages.cluster, require_lock)
        arriving = task("ingest", run.ingest, (0, 10))()
        if arriving:
            verdicts = task("check-batches", run.check, (10, 20))(arriving)
            show.table(
                "batch-checks",
                "The check of each arriving batch",
                [{"batch": n, **asdict(v)} for n, v in verdicts.items()],
            )
        if run.outcome.ingested:
            task("watch-drift", run.watch_drift, (20, 20))()
        plan = task("plan", run.plan, (20, 20))(retrain)
        if plan.action != "nothing":
            model = task(plan.action, run.learn, (20, 85))(plan)
            show.folds(model)
            comparison = task("evaluate", run.evaluate, (85, 92))(model)
            decision = stages.gate(partial(run.gate, comparison), (92, 92))
            show.gate(decision, comparison)
            task("publish", run.publish, (92, 100))(model, decision)
            show.name_run(f"version-{run.outcome.version}" + "-refused" * (not decision.passed))
        show.table(
            "warnings", "What the owner should know", [{"warning": text} for text in run.outcome.warnings]
        )

    result = stages.scrub(run.outcome.values() | {"seconds": stages.seconds})
    if result["status"] == "refused":
        return Failed(name="Refused", message=verdict(result), data=ModelRefused(verdict(result), result))
    return completed(result["status"].capitalize(), verdict(result), result)
