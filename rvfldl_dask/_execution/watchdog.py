"""Wait on a cluster without hanging. Dask itself waits for ever for a worker or a silent scheduler."""

import asyncio
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from distributed import Client

from rvfldl_dask._errors import ClusterError
from rvfldl_dask._execution.links import LONGEST_CUT, find_cuts, may_be_cut

logger = logging.getLogger("rvfldl_dask")
T = TypeVar("T")

_TICK = 0.1
_PROBE_INTERVAL = 1.0
_LINK_INTERVAL = 5.0
_PAUSED = (
    "Every worker is paused because its memory is nearly full. Give the workers more memory, "
    "or lower n_hidden, n_components or n_folds."
)


class Watchdog:
    """Runs the client's calls while asking the scheduler, once a second, which workers it has.

    `timeout` is the seconds to wait for the scheduler to answer, for enough workers, or (up to a minute)
    for a broken link to a worker.
    """

    def __init__(self, client: Client, timeout: float) -> None:
        self.client, self.timeout = client, timeout
        self.address = client.scheduler.address
        self.workers: dict[str, dict[str, Any]] = {}
        self._probe: Future[Any] | None = None
        self._since_answer = 0.0
        self._without_workers = 0.0
        self._link_probe: Future[str | None] | None = None
        self._since_link_probe = 0.0

    def call(
        self, start: Callable[[], Awaitable[T]], on_tick: Callable[[], object] = lambda: None, needs: int = 1
    ) -> T:
        """Await `start()` on the client's event loop. Meanwhile `needs` workers must be there."""
        pending, last = self._submit(start), time.monotonic()
        self._without_workers = self._since_link_probe = 0.0
        try:
            while not wait([pending], _TICK).done:
                # Capped, so that time for which this process was suspended does not count as a timeout.
                elapsed, last = min(time.monotonic() - last, 5 * _TICK), time.monotonic()
                self._check_scheduler(elapsed)
                self._check_workers(elapsed, needs)
                self._check_links(elapsed)
                on_tick()
            return pending.result()
        except Exception:
            self.require_connection()
            raise
        finally:
            pending.cancel()
            if self._link_probe is not None:
                self._link_probe.cancel()
                self._link_probe = None

    def await_workers(self, count: int = 1) -> None:
        """Return once `count` workers are there, with `workers` up to date."""

        async def poll() -> dict[str, dict[str, Any]]:
            if len(workers := await self._fetch_workers()) >= count:
                return workers
            logger.info("Waiting up to %g s for workers (%d of %d)", self.timeout, len(workers), count)
            # A cluster that has scaled itself down to nothing grows only when it has a task.
            demand = self.client.submit(int, key=f"wait-for-workers-{uuid.uuid4().hex}")
            try:
                while len(workers := await self._fetch_workers()) < count:
                    await asyncio.sleep(_TICK)
            finally:
                demand.release()
            return workers

        self.workers = self.call(poll, needs=count)

    async def _fetch_workers(self) -> dict[str, dict[str, Any]]:
        return (await self.client.scheduler.identity(n_workers=-1))["workers"]

    def _submit(self, start: Callable[[], Awaitable[T]]) -> Future[T]:
        async def run() -> T:
            return await start()

        self.require_connection()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)  # type: ignore[union-attr]

    def require_connection(self) -> None:
        if self.client.status != "running":
            raise ClusterError(f"The connection to the Dask scheduler at {self.address} was lost.") from None

    def _check_scheduler(self, elapsed: float) -> None:
        self.require_connection()
        self._since_answer += elapsed
        if self._probe is None:
            if self._since_answer >= min(_PROBE_INTERVAL, self.timeout / 4):
                self._probe = self._submit(self._fetch_workers)
        elif self._probe.done():
            probe, self._probe = self._probe, None
            if not probe.cancelled() and probe.exception() is None:
                for address in self.workers.keys() - probe.result().keys():
                    logger.info("Worker %s left; results that only it had will be computed again", address)
                self.workers, self._since_answer = probe.result(), 0.0
        if self._since_answer > self.timeout:
            raise ClusterError(
                f"The Dask scheduler at {self.address} has not answered for {self.timeout:g} s (timeout)."
            )

    def _check_links(self, elapsed: float) -> None:
        self._since_link_probe += elapsed
        seconds = min(self.timeout, LONGEST_CUT)
        if self._link_probe is None:
            is_due = self._since_link_probe >= min(_LINK_INTERVAL, seconds)
            if is_due and not self.address.startswith("inproc://") and may_be_cut(self.workers):
                self._link_probe = self._submit(lambda: find_cuts(self.client, seconds))
        elif self._link_probe.done():
            probe, self._link_probe, self._since_link_probe = self._link_probe, None, 0.0
            if not probe.cancelled() and probe.exception() is None and (cuts := probe.result()):
                raise ClusterError(
                    f"The network between the workers is broken: {cuts}. They all still report to the "
                    "scheduler, which would wait for ever. Open the workers' ports to each other and to the "
                    "scheduler, or stop the worker that is cut off."
                )

    def _check_workers(self, elapsed: float, needs: int) -> None:
        available = sum(map(_can_work, self.workers.values()))
        self._without_workers = self._without_workers + elapsed if available < needs else 0.0
        # While the scheduler does not answer, the list of workers may be out of date.
        if self._without_workers <= self.timeout or self._since_answer > 0:
            return
        if len(self.workers) >= needs:
            raise ClusterError(_PAUSED)
        found = f"only {len(self.workers)} of {needs} workers" if self.workers else "no workers"
        raise ClusterError(
            f"The Dask scheduler at {self.address} has had {found} for {self.timeout:g} s. "
            "Start workers, or raise timeout if they need longer. If workers exited, their logs say why."
        )


def _can_work(worker: dict[str, Any]) -> bool:
    """A paused worker that is still computing may yet free its memory."""
    return worker["status"] != "paused" or worker["metrics"].get("task_counts", {}).get("executing", 0) > 0
