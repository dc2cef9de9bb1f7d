"""Reach the configured Prefect server, or else run one on loopback for as long as it is needed."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.process import environment_restored
from rvfldl_dask.flows._local_server import LocalServer, PrefectError, without_proxy
from rvfldl_dask.flows._prefect_hooks import drain_workers, is_not_ui_link
from rvfldl_dask.flows._server_hooks import HOST, STOP_TIMEOUT
from rvfldl_dask.storage._location import redact

logger = logging.getLogger("rvfldl_dask")


@contextmanager
def prefect_server(local: LocalServer) -> Iterator[None]:
    """Make Prefect usable inside the block. `local` serves unless a server is configured."""
    configured = get_current_settings().api.url
    host = urlsplit(configured).hostname if configured else HOST
    with closing(local), environment_restored("no_proxy", "NO_PROXY"):
        if host in (HOST, "localhost", "::1"):
            os.environ.update(without_proxy(host))
        if configured:
            if local.port is not None:
                raise InputError("--port is for a server started here, but PREFECT_API_URL names another")
            _require_answer(configured)
            yield
            return
        logger.info("Starting a Prefect server, as PREFECT_API_URL is not set")
        with temporary_settings({PREFECT_API_URL: local.url}):
            if local.scheduler:
                logger.info("Prefect UI: %s", local.url.removesuffix("/api"))
            else:
                logging.getLogger("prefect.flow_runs").addFilter(is_not_ui_link)
            try:
                yield
            finally:
                drain_workers(STOP_TIMEOUT)


def _require_answer(url: str) -> None:
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error is not None:
        raise PrefectError(
            f"the Prefect server at {redact(url)} does not answer ({error}). Start it, or unset "
            "PREFECT_API_URL to use an embedded one"
        )
