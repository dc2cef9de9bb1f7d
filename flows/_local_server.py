"""A Prefect server on loopback, in a process of its own. It can start before Prefect is imported.

Prefect's own temporary server has no scheduler, outlives a parent that is killed, and dies of the same
Ctrl-C as the flow that still has to report to it.
"""

import json
import os
import subprocess
import sys
import threading
from functools import cached_property

from rvfldl_dask._errors import RVFLDLError
from rvfldl_dask.flows import _server_hooks
from rvfldl_dask.flows._server_hooks import HOST

_DEFAULT_PORT = 4200
_START_TIMEOUT = 300.0  # the first start creates the database, which is slow on a busy machine


class PrefectError(RVFLDLError):
    """The Prefect server cannot be started or reached."""


def without_proxy(host: str) -> dict[str, str]:
    """Variables that exempt a host: Prefect's clients would send even this machine's requests to a proxy."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = exempt if exempt == "*" else ",".join(filter(None, [exempt, host]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


class LocalServer:
    """A server on the database in PREFECT_HOME. With `scheduler` it has one, and its UI."""

    def __init__(self, scheduler: bool = False, port: int | None = None) -> None:
        self.scheduler, self.port = scheduler, port
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Return at once. Loading takes seconds, which the caller can spend on its own imports."""
        if self._process is None:
            usual = [_DEFAULT_PORT, 0] if self.scheduler else [0]
            ports = map(str, usual if self.port is None else [self.port])
            self._process = subprocess.Popen(
                [sys.executable, "-P", _server_hooks.__file__, "full" if self.scheduler else "api", *ports],
                env=os.environ | without_proxy(HOST),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        return self._process

    @cached_property
    def url(self) -> str:
        """That of its API, once it answers."""
        process = self.start()
        assert process.stdout is not None
        (timer := threading.Timer(_START_TIMEOUT, process.kill)).start()
        try:
            line = next((line for line in process.stdout if line.startswith((b'{"url"', b'{"error"'))), None)
        finally:
            timer.cancel()
        if line is None:
            raise PrefectError(
                f"the Prefect server stopped as it started, or took over {_START_TIMEOUT:g} s. If its "
                "database belongs to another version of Prefect, set PREFECT_HOME to a new folder"
            )
        if "error" in (answer := json.loads(line)):
            raise PrefectError(answer["error"])
        return answer["url"]

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.communicate()
