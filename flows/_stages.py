"""What the flows share: the frame around a run, and a stage as a Prefect task that retries."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import FailedRun
from prefect.states import Completed, Failed, State

from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._pipeline.config import Config, load_config, load_notify
from rvfldl_dask._pipeline.gate import Decision
from rvfldl_dask._pipeline.run_lock import BusyError, run_lock
from rvfldl_dask._pipeline.scrubbing import Scrubber
from rvfldl_dask.flows._artifacts import Artifacts
from rvfldl_dask.flows._logs import RunError, forwarded_logs, storable
from rvfldl_dask.flows._outbox import Outbox
from rvfldl_dask.flows._telling import tell

P = ParamSpec("P")
T = TypeVar("T")

# Set by a caller that wants a run's result or error even if Prefect cannot record its end.
on_end: ContextVar[Callable[[Any], object]] = ContextVar("on_end", default=lambda data: None)


class Stages:
    """A run's config, cluster and artifacts, and the time that each stage took."""

    def __init__(self, config: Config, scrub: Scrubber, outbox: Outbox) -> None:
        self.config, self.scrub = config, scrub
        self.artifacts = Artifacts(scrub, outbox)
        self.cluster = LazyCluster(config.cluster, self.artifacts.progress, self.artifacts.dashboard)
        self.seconds: dict[str, float] = {}

    def task(self, name: str, function: Callable[P, T], percent: tuple[float, float]) -> Callable[P, T]:
        """Make a stage a task. `percent` is the part of the run's progress that it fills."""

        @wraps(function)
        def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
            start = time.perf_counter()
            try:
                return function(*args, **kwargs)
            except Exception as error:
                failure = storable(error, self.scrub)
            finally:
                self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start
            self.cluster.close()  # it may be what failed, so a retry starts a fresh one
            raise failure

        self.artifacts.advance(*percent, name)
        as_task = task(
            name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=self.config.schedule.retries,
            retry_delay_seconds=self.config.schedule.retry_delay.total_seconds(),
            retry_condition_fn=_may_pass,
        )
        return as_task(attempt)

    def gate(self, decide: Callable[[], Decision], percent: tuple[float, float]) -> Decision:
        """A task that ends as Refused, a failed state, unless the model passes. The run goes on."""
        decisions: list[Decision] = []

        def judge() -> State[Any]:
            decisions.append(decision := decide())
            message = self.scrub("; ".join(decision.reasons))
            return Completed(message=message) if decision.passed else Failed(name="Refused", message=message)

        with suppress(FailedRun):
            self.task("gate", judge, percent)()
        return decisions[-1]

    @contextmanager
    def locked(self, lock: str) -> Iterator[Callable[[], None]]:
        """As `run_lock`. However the block ends, the cluster is closed and the times are shown."""
        with run_lock(self.config.model.workspace, lock) as require_lock, closing(self.cluster):
            try:
                yield require_lock
            finally:
                rows = [{"stage": name, "seconds": round(value, 2)} for name, value in self.seconds.items()]
                self.artifacts.table("stage-times", "The time of each stage", rows)
            self.artifacts.advance(100, 100, "done")


def _may_pass(task: Task[..., Any], task_run: Any, state: State[Any]) -> bool:
    return state.name != "Refused" and not (isinstance(state.data, RunError) and state.data.lasting)


def run_flow(config: str, body: Callable[[Stages], State[Any]]) -> State[Any]:
    """Run a flow's body on a config file. A failure becomes a state whose message names the cause."""
    scrub, notify = Scrubber(), load_notify(config)
    with forwarded_logs(scrub), closing(Outbox()) as outbox:
        try:
            settings = load_config(config)
            scrub.learn(settings)
            state = body(Stages(settings, scrub, outbox))
        except BusyError as error:
            message = scrub(str(error))
            state = Completed(name="Skipped", message=message, data={"status": "skipped", "reason": message})
        except Exception as error:
            failure = storable(error, scrub)
            state = Failed(message=str(failure), data=failure)
        on_end.get()(state.data)
        if notify is not None:
            tell(state, config, notify)
        return state


def completed(name: str, message: str, result: dict[str, Any]) -> State[Any]:
    """A run that left something out says so in its state's name, which the list of runs shows."""
    if warnings := result["warnings"]:
        more = f" (and {len(warnings) - 1} more)" if warnings[1:] else ""
        name, message = f"{name}WithWarnings", f"{message} {warnings[0]}{more}"
    return Completed(name=name, message=message, data=result)
