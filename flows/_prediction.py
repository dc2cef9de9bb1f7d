"""The batch-prediction flow."""

from typing import Any

from prefect import flow
from prefect.states import State

from rvfldl_dask._pipeline.prediction_run import PredictionRun
from rvfldl_dask.flows._stages import Stages, completed, run_flow


@flow(name="rvfldl-prediction", persist_result=False)
def prediction_flow(config: str) -> State[Any]:
    """Label each new file with the registry's current model.

    Args:
        config: The path of a TOML config that has a [predict] table.
    """
    return run_flow(config, _predict)


def _predict(stages: Stages) -> State[Any]:
    run = PredictionRun(stages.config, stages.cluster)
    stages.task("check-config", run.check, (0, 0))()
    with stages.locked("prediction"):
        units = stages.task("find-files", run.find, (0, 5))()
        if units:
            stages.task("load-model", run.load, (5, 10))()
        for done, unit in enumerate(units):
            stages.task(
                "predict", run.predict, (10 + 90 * done / len(units), 10 + 90 * (done + 1) / len(units))
            )(unit)
        stages.artifacts.table("predictions", "The files that this run wrote", run.written)
        stages.artifacts.table(
            "warnings", "What the owner should know", [{"warning": w} for w in run.warnings]
        )

    status = "predicted" if run.written else "unchanged"
    result = stages.scrub({"status": status, "written": run.written, "warnings": run.warnings})
    return completed(status.capitalize(), f"Files written: {len(run.written)}.", result)
