"""One run at a time in a workspace, across processes and machines. A killed run does not keep the lock."""

import json
import logging
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from rvfldl_dask._errors import RVFLDLError, StorageError
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import TEMPORARY, Location, MissingError, new_token

logger = logging.getLogger("rvfldl_dask")

LEASE_SECONDS = 600.0
_CLAIM_ATTEMPTS = 3


class BusyError(RVFLDLError):
    """Another run holds the lock."""


@contextmanager
def run_lock(workspace: str, name: str, lease: float = LEASE_SECONDS) -> Iterator[None]:
    """Hold the lock called `name`, or raise `BusyError` at once."""
    place = locate(workspace) / f"{name}.lock"
    with _lease(place, lease) if "://" in place.url else _file_lock(place):
        yield


def _busy(place: Location) -> BusyError:
    return BusyError(f"another run is at work and holds {place}")


@contextmanager
def _file_lock(place: Location) -> Iterator[None]:
    lock = FileLock(place.url)
    with place.explained("lock", OSError):
        Path(place.url).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise _busy(place) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: Location, seconds: float) -> Iterator[None]:
    """Object stores have no locks, so each run writes a claim, and goes on only if it sees no other."""
    claim, done = folder / new_token(), threading.Event()

    def renew() -> None:
        while not done.wait(seconds / 10):
            try:
                _write_claim(claim, seconds)
            except StorageError as error:
                logger.warning("Cannot renew the run lock: %s", error)

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        _claim(folder, claim, seconds)
        renewer.start()
        yield
    finally:
        done.set()
        if renewer.is_alive():
            renewer.join()
        claim.remove()


def _claim(folder: Location, claim: Location, seconds: float) -> None:
    for _ in range(_CLAIM_ATTEMPTS):
        _write_claim(claim, seconds)
        others = (folder / name for name in folder.names() if not TEMPORARY.fullmatch(name))
        if not any(_is_live(other) for other in others if other != claim):
            return
        # Two runs that start together see each other; after a random pause one comes first.
        claim.remove()
        time.sleep(random.uniform(0, 0.3))
    raise _busy(folder)


def _write_claim(claim: Location, seconds: float) -> None:
    holder = {"host": socket.gethostname(), "pid": psutil.Process().pid, "until": time.time() + seconds}
    claim.write(json.dumps(holder).encode(), replace=True)


def _is_live(claim: Location) -> bool:
    """Whether the claim's run may still be at work. A dead run's claim is removed."""
    try:
        holder = json.loads(bytes(claim.read()))
        gone = holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])
        live = not gone and holder["until"] > time.time()
    except MissingError:
        return False
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"{claim} is not a run lock; remove it") from None
    if not live:
        claim.remove()
    return live
