"""What a worker does around each job."""

import ctypes
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from dask.sizeof import sizeof
from distributed import get_worker

from rvfldl_dask._errors import ClusterError, StorageError
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._execution.dask_hooks import hide_failure_log
from rvfldl_dask._version import __version__

PROGRESS_TOPIC = "rvfldl-progress"
# glibc keeps what was freed between arrays that live on, some 100 MB for each thread of a Gram pass.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_TRIM_AFTER_SECONDS = 1.0  # after a shorter job, mapping its memory again would cost a noticeable time

_all_cores = threading.Lock()
_blas_thread = ThreadPoolExecutor(1, "rvfldl-blas")
_checked_tokens: deque[str] = deque(maxlen=100)
_registered_types: set[type] = set()


def version_error(who: str, found: str, expected: str) -> ClusterError:
    return ClusterError(
        f"{who} has rvfldl-dask {found}, but this machine has {expected}. "
        "Install the same version on the scheduler and on every worker."
    )


@dataclass(frozen=True)
class Requirements:
    """What a worker needs: the driver's version of this package, and its stores as (URL, version, id)."""

    version: str
    stores: tuple[tuple[str, int, str], ...] = ()
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def unmet(self, address: str) -> ClusterError | None:
        """Why this worker cannot take jobs, if it cannot. The stores are read once in each process."""
        if self.version != __version__:
            return version_error(f"Worker {address}", __version__, self.version)
        if self.token not in _checked_tokens:
            for store in self.stores:
                if reason := _why_unreadable(*store):
                    return ClusterError(
                        f"Worker {address} cannot read the store. {reason} Workers read their own rows, "
                        "so the store must be at the same path on every machine, or at a URL."
                    )
            _checked_tokens.append(self.token)
        return None


def _why_unreadable(url: str, version: int, store_id: str) -> str | None:
    from rvfldl_dask.storage import Store

    try:
        store = Store.open(url, version)
        store.check_readable()
    except StorageError as error:
        return f"{str(error).rstrip('.')}."
    return None if store.store_id == store_id else "It finds a different store at that address."


@dataclass
class TaskSettings:
    """How the jobs of one graph run. `bar` names the progress bar that they report to.

    For a worker `in_process`, the driver sets the BLAS threads; with `all_cores`, jobs take turns on them.
    """

    requirements: Requirements
    in_process: bool
    bar: str | None = None
    all_cores: bool = False


@dataclass(frozen=True)
class WorkerTask:
    """A job's function, with the checks and limits that it needs on a worker."""

    function: Callable[..., Any]
    settings: TaskSettings

    def __call__(self, *args: Any) -> Any:
        worker, start = get_worker(), time.monotonic()
        try:
            # Checked here too, since a worker that joins late gets jobs before the driver hears of it.
            if error := self.settings.requirements.unmet(worker.address):
                raise error
            with self._cores():
                result = self.function(*args)
        except Exception:
            hide_failure_log(worker.get_current_task())
            raise
        if _malloc_trim and time.monotonic() - start > _TRIM_AFTER_SECONDS:
            _malloc_trim(0)
        _register_sizeof(result)
        if self.settings.bar:
            worker.log_event(PROGRESS_TOPIC, self.settings.bar)
        return result

    def _cores(self) -> AbstractContextManager[Any]:
        if self.settings.all_cores:
            return _all_cores
        return nullcontext() if self.settings.in_process else _shared_blas_limit()


@contextmanager
def _shared_blas_limit() -> Iterator[None]:
    """threadpoolctl obeys only the thread that set a limit, so one thread sets and lifts it for all jobs."""
    limit = single_threaded_blas()
    _blas_thread.submit(limit.__enter__).result()
    try:
        yield
    finally:
        _blas_thread.submit(limit.__exit__, None, None, None).result()


def _register_sizeof(result: Any) -> None:
    """Dask sizes any dataclass at 48 bytes, and would then neither spill sums nor avoid moving them."""
    if isinstance(result, list | tuple):
        for item in result[:8]:
            _register_sizeof(item)
    elif is_dataclass(result) and type(result) not in _registered_types:
        _registered_types.add(type(result))
        sizeof.register(type(result), _size_of_fields)


def _size_of_fields(value: Any) -> int:
    parts = [getattr(value, item.name) for item in fields(value)]
    for part in parts:
        _register_sizeof(part)
    return sum(map(sizeof, parts))
