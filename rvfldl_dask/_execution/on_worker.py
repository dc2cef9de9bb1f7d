"""What a worker does around each job."""

import logging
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
from rvfldl_dask._execution.heap import trim_heap
from rvfldl_dask._version import __version__

PROGRESS_TOPIC = "rvfldl-progress"
# After a shorter job, the page faults of mapping its memory again would show in the time.
_TRIM_AFTER_SECONDS = 1.0

_all_cores = threading.Lock()
_blas_keeper = ThreadPoolExecutor(1, "rvfldl-blas")
_met: deque[str] = deque(maxlen=100)
_failed_keys: deque[Any] = deque(maxlen=1000)
_sized: set[type] = set()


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
        if self.token not in _met:
            for store in self.stores:
                if reason := _why_unreadable(*store):
                    return ClusterError(
                        f"Worker {address} cannot read the store. {reason} Workers read their own rows, "
                        "so the store must be at the same path on every machine, or at a URL."
                    )
            _met.append(self.token)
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
class Conditions:
    """How the jobs of one graph run. `bar` names the progress bar that they report to.

    For a worker `in_process`, the driver sets the BLAS threads; with `all_cores`, jobs take turns on them.
    """

    requirements: Requirements
    in_process: bool
    bar: str | None = None
    all_cores: bool = False


@dataclass(frozen=True)
class Supervised:
    """A job's function, with the checks and limits that it needs on a worker."""

    function: Callable[..., Any]
    conditions: Conditions

    def __call__(self, *args: Any) -> Any:
        worker, start = get_worker(), time.monotonic()
        try:
            # Checked here too, since a worker that joins late gets jobs before the driver hears of it.
            if error := self.conditions.requirements.unmet(worker.address):
                raise error
            with self._cores():
                result = self.function(*args)
        except Exception:
            _failed_keys.append(worker.get_current_task())
            logging.getLogger("distributed.worker").addFilter(_not_reported_by_driver)
            raise
        if time.monotonic() - start > _TRIM_AFTER_SECONDS:
            trim_heap()
        _teach_size(result)
        if self.conditions.bar:
            worker.log_event(PROGRESS_TOPIC, self.conditions.bar)
        return result

    def _cores(self) -> AbstractContextManager[Any]:
        if self.conditions.all_cores:
            return _all_cores
        return nullcontext() if self.conditions.in_process else _one_blas_thread()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """threadpoolctl heeds only the thread that set a limit, so one thread sets and lifts it for all jobs."""
    limit = single_threaded_blas()
    _blas_keeper.submit(limit.__enter__).result()
    try:
        yield
    finally:
        _blas_keeper.submit(limit.__exit__, None, None, None).result()


def _not_reported_by_driver(record: logging.LogRecord) -> bool:
    """The driver raises a job's error itself; Dask's own record adds the arguments, URLs and all."""
    return not (
        str(record.msg).startswith("Compute Failed")
        and isinstance(record.args, tuple)
        and record.args[0] in _failed_keys
    )


def _teach_size(result: Any) -> None:
    """Dask takes any dataclass for 48 bytes, and would then neither spill sums nor avoid moving them."""
    if isinstance(result, list | tuple):
        for item in result[:8]:
            _teach_size(item)
    elif is_dataclass(result) and type(result) not in _sized:
        _sized.add(type(result))
        sizeof.register(type(result), _size_of_fields)


def _size_of_fields(value: Any) -> int:
    parts = [getattr(value, item.name) for item in fields(value)]
    for part in parts:
        _teach_size(part)
    return sum(map(sizeof, parts))
