"""Report to Prefect from a thread, since its client retries a refused request for a minute."""

import logging
import threading
from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial

logger = logging.getLogger("rvfldl_dask")

_LAST_WAIT_SECONDS = 30.0


class Outbox:
    """Makes calls in the order given, each in its caller's Prefect context. A failure is a warning."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="rvfldl-outbox", daemon=True)
        self._thread.start()

    def put(self, call: Callable[[], object], replacing: str | None = None) -> None:
        """Return at once. Of the waiting calls with the same `replacing`, only the last is made."""
        with self._changed:
            self._waiting[replacing or object()] = partial(copy_context().run, _attempt, call)
            self._changed.notify()

    def close(self) -> None:
        """Wait a while for the calls that are left, and drop the rest."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_LAST_WAIT_SECONDS)
        if self._thread.is_alive():
            logger.warning("Prefect does not answer, so some of this run's artifacts are not saved")
            with self._changed:
                self._waiting.clear()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if not self._waiting:
                    return
                call = self._waiting.pop(next(iter(self._waiting)))
            call()


def _attempt(call: Callable[[], object]) -> None:
    try:
        call()
    except Exception as error:
        logger.warning("Cannot report to Prefect: %s", str(error).partition("\n")[0] or type(error).__name__)
