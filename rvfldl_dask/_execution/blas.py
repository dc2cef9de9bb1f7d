"""Share the cores between job threads and BLAS threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (scipy brings a BLAS of its own, which must be loaded to be limited)
from dask.system import CPU_COUNT
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def available_threads() -> int:
    """The cores to use: as many as BLAS is allowed, so that OMP_NUM_THREADS and joblib's limits hold."""
    return min([CPU_COUNT, *(library["num_threads"] for library in _libraries().info())])


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Give BLAS one thread. The limit is process-wide, so the last user to leave lifts it."""
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_libraries().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
