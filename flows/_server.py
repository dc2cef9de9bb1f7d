"""Reach the configured Prefect server, or else run one on loopback for as long as it is needed.

Prefect's own temporary server has no scheduler, outlives a parent that is killed, and dies of the same
Ctrl-C as the flow that still has to report to it.
"""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from filelock import FileLock
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from rvfldl_dask._errors import InputError, RVFLDLError

logger = logging.getLogger("rvfldl_dask")

HOST = "127.0.0.1"
USUAL_PORT = 4200
START_TIMEOUT = 300.0  # the first start creates the database, which is slow on a busy machine
_STOP_TIMEOUT = 15.0

# Run with -c, so that the server imports nothing of ours. It stops when its parent's pipe closes.
_PROGRAM = """
import sys, threading, uvicorn
from prefect.server.api.server import create_app

app = create_app(ephemeral=sys.argv[3] == "brief", final=True)
config = uvicorn.Config(app, sys.argv[1], int(sys.argv[2]), log_level="error", timeout_graceful_shutdown=2)
server = uvicorn.Server(config)

def stop_with_parent():
    sys.stdin.read()
    server.should_exit = True

threading.Thread(target=stop_with_parent, daemon=True).start()
server.run()
"""


class PrefectError(RVFLDLError):
    """The Prefect server cannot be started or reached."""


@contextmanager
def prefect_server(scheduler: bool = False, port: int | None = None) -> Iterator[None]:
    """Make Prefect usable inside the block. With `scheduler`, a server started here has one, and its UI."""
    configured = get_current_settings().api.url
    if configured:
        if port is not None:
            raise InputError("--port is for a server started here, but PREFECT_API_URL names another")
        _require_answer(configured)
        yield
        return
    with local_server(scheduler, port) as url, temporary_settings({PREFECT_API_URL: url}):
        if not scheduler:
            logging.getLogger("prefect.flow_runs").addFilter(_is_no_link_to_the_ui)
        try:
            yield
        finally:
            # Logs and task states are sent in the background, and would otherwise find the server gone.
            APILogWorker.drain_all(timeout=_STOP_TIMEOUT)
            EventsWorker.drain_all(timeout=_STOP_TIMEOUT)


def _is_no_link_to_the_ui(record: logging.LogRecord) -> bool:
    """A server that lasts for one run has no UI."""
    return not str(record.msg).startswith("View at ")


@contextmanager
def local_server(scheduler: bool, port: int | None = None) -> Iterator[str]:
    """Run a server on the database in PREFECT_HOME, and give the URL of its API."""
    settings = get_current_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    logger.info("Starting a Prefect server, as PREFECT_API_URL is not set")
    process = None
    try:
        # Two first starts at once would both create the database's tables.
        with FileLock(settings.home / "rvfldl-server.lock"):
            port = _choose_port(port, scheduler)
            url = f"http://{HOST}:{port}/api"
            own = {
                "PREFECT_API_URL": url,
                "PREFECT_SERVER_API_HOST": HOST,
                "PREFECT_SERVER_API_PORT": str(port),
            }
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, HOST, str(port), "full" if scheduler else "brief"],
                env=os.environ | settings.to_environment_variables(exclude_unset=True) | own,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            _wait_until_up(
                process, url, max(START_TIMEOUT, settings.server.ephemeral.startup_timeout_seconds)
            )
        if scheduler:
            logger.info("Prefect UI: http://%s:%d", HOST, port)
        yield url
    finally:
        if process is not None:
            _stop(process)


def _choose_port(asked: int | None, scheduler: bool) -> int:
    wishes = [asked] if asked is not None else [USUAL_PORT, 0] if scheduler else [0]
    for wish in wishes:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, wish))
            except (OSError, OverflowError) as error:
                problem = f"cannot start a Prefect server on port {wish}: {error}"
            else:
                return probe.getsockname()[1]
    raise PrefectError(problem)


def _wait_until_up(process: subprocess.Popen[bytes], url: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None:
            try:
                if client.get(f"{url}/health").is_success:
                    return
            except httpx.TransportError:
                pass
            if time.monotonic() > deadline:
                raise PrefectError(f"the Prefect server did not start within {timeout:g} s")
            time.sleep(0.1)
    raise PrefectError(
        f"the Prefect server stopped as it started. If its database in {get_current_settings().home} belongs "
        "to another version of Prefect, set PREFECT_HOME to a new folder"
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _require_answer(url: str) -> None:
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error is not None:
        raise PrefectError(
            f"the Prefect server at {url} does not answer ({error}). Start it, or unset PREFECT_API_URL "
            "to use an embedded one"
        )
