"""Run a flow once, or on its schedule, as the command line does."""

import asyncio
import logging
import signal
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType

from rvfldl_dask._errors import InputError
from rvfldl_dask._pipeline.config import Config, Timing, load_notify
from rvfldl_dask._pipeline.notify import Notice, send
from rvfldl_dask.flows._frame import ModelRefused, on_end
from rvfldl_dask.flows._local_server import LocalServer, PrefectError
from rvfldl_dask.flows._prediction import prediction_flow
from rvfldl_dask.flows._server import prefect_server
from rvfldl_dask.flows._training import training_flow
from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._location import redact

logger = logging.getLogger("rvfldl_dask")

_RECONNECT_SECONDS = 30


def run_once(flow: Flow[..., Any], config: Path, local: LocalServer, **parameters: Any) -> dict[str, Any]:
    """Return the flow's result, also after a refusal by the gate, or if Prefect could not record its end."""
    ends: list[Any] = []
    watching = on_end.set(ends.append)
    try:
        with prefect_server(local):
            try:
                state = flow(str(config), **parameters, return_state=True)
                if not ends:  # Prefect ended the run itself, as when it is cancelled
                    raise PrefectError(f"the run ended as {state.name}: {state.message}")
            except httpx.HTTPError as error:
                if not ends:
                    raise PrefectError(f"the Prefect server did not start the run: {error}") from None
                logger.warning("Prefect did not record the end of the run: %s", redact(str(error)))
    except PrefectError as error:
        if notify := load_notify(config):  # a block is kept by Prefect, so only a webhook can tell
            notice = Notice("failed", flow.name, "", config.name, redact(str(error)), [])
            send(notice, notify, lambda *_: None)
        raise
    finally:
        on_end.reset(watching)
    if isinstance(end := ends[-1], ModelRefused):
        end = end.result
    if isinstance(end, Exception):
        raise end
    return end


def serve(config: Config, port: int | None = None) -> None:
    """Run the config's flows on their schedules until a signal comes. An outage of Prefect is waited out."""
    planned, served = deployments(config), False
    while True:
        try:
            with prefect_server(LocalServer(scheduler=True, port=port)):
                # One run at a time: a run that comes due during another waits its turn.
                runner = Runner(limit=1)
                for deployment in planned:
                    runner.add_deployment(deployment)
                    logger.info("Serving the deployment '%s/%s'", deployment.flow_name, deployment.name)
                served = True
                asyncio.run(runner.start())
            return
        except (KeyboardInterrupt, TerminationSignal):
            return
        except Exception as error:
            if not served and isinstance(error, httpx.HTTPError):
                raise PrefectError(f"the Prefect server did not take the deployment: {error}") from None
            if not served:
                raise
            logger.error("Lost Prefect (%s); trying again in %d s", redact(str(error)), _RECONNECT_SECONDS)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        time.sleep(_RECONNECT_SECONDS)


def deployments(config: Config) -> list[RunnerDeployment]:
    """A deployment for each flow that the config describes. Its only parameter is the config's path."""
    # Two configs of one name must not replace each other's deployment.
    stem = "".join(letter if letter.isalnum() else "-" for letter in config.path.stem)
    name = f"{stem}-{digest(str(config.path))[:6]}"
    flows: list[tuple[Any, Timing]] = []
    if config.data is not None:
        flows.append((training_flow, config.schedule))
    if config.predict is not None:
        flows.append((prediction_flow, config.predict))
    return [
        flow.to_deployment(
            name,
            schedules=_schedules(timing),
            parameters={"config": str(config.path)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow, timing in flows
    ]


def _schedules(timing: Timing) -> list[Schedule]:
    if timing.cron is not None:
        try:
            return [Cron(timing.cron, timezone=timing.timezone)]
        except ValueError:
            raise InputError(f"Prefect does not understand the cron {timing.cron!r}") from None
    if timing.interval is not None:
        return [Interval(timing.interval, anchor_date=datetime.now(UTC), timezone=timing.timezone)]
    return []
