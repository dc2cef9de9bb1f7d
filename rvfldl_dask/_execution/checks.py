"""Check, before work starts, that the cluster can do it. Dask checks only its own packages."""

import asyncio
from pkgutil import resolve_name
from typing import Any

from rvfldl_dask._errors import ClusterError
from rvfldl_dask._execution.on_worker import Requirements, version_error
from rvfldl_dask._execution.watchdog import Watchdog
from rvfldl_dask._version import __version__

# Looked up by a function of the standard library, which a process without this package can still run.
_VERSION = "rvfldl_dask:__version__"


def check_scheduler(watchdog: Watchdog) -> None:
    """The scheduler unpickles the graph, so it needs this package too."""
    try:
        found = watchdog.call(lambda: watchdog.client.run_on_scheduler(resolve_name, _VERSION), needs=0)
    except (ImportError, AttributeError) as error:
        found = error
    _check_version(f"The scheduler at {watchdog.address}", found)


def check_workers(watchdog: Watchdog, requirements: Requirements) -> None:
    """Raise ClusterError for the first worker that lacks this version or cannot read a store."""
    for address, found in _ask_workers(watchdog, resolve_name, _VERSION).items():
        _check_version(f"Worker {address}", found)
    if requirements.stores:
        for error in _ask_workers(watchdog, _unmet, requirements).values():
            if error is not None:
                raise error


def _ask_workers(watchdog: Watchdog, *call: Any) -> dict[str, Any]:
    answers = watchdog.call(lambda: watchdog.client.run(*call, on_error="return"))
    # A worker that dies during the check is not an error.
    return {address: answer for address, answer in sorted(answers.items()) if not isinstance(answer, OSError)}


def _check_version(who: str, found: str | Exception) -> None:
    if isinstance(found, Exception):
        raise ClusterError(f"{who} cannot import rvfldl-dask ({found}). Install version {__version__} there.")
    if found != __version__:
        raise version_error(who, found, __version__)


async def _unmet(requirements: Requirements, dask_worker: Any) -> ClusterError | None:
    # In a thread, because a slow store must not stop the worker's heartbeat.
    return await asyncio.to_thread(requirements.unmet, dask_worker.address)
