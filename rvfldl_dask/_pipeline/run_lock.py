"""One run at a time in a workspace, across processes and machines. A killed run does not keep the lock."""

import json
import logging
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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


class LockLostError(RVFLDLError):
    """This run no longer holds the lock, and another may have taken it."""


@contextmanager
def run_lock(workspace: str, name: str, lease: float = LEASE_SECONDS) -> Iterator[Callable[[], None]]:
    """Hold the lock called `name`, or raise `BusyError` at once.

    Gives a function that raises `LockLostError` unless the lock is still held.
    """
    place = locate(workspace) / f"{name}.lock"
    with _lease(place, lease) if place.is_remote else _file_lock(place) as require_held:
        yield require_held


def _busy(place: Location) -> BusyError:
    return BusyError(f"another run is at work and holds {place}")


def _lost(place: Location, why: str) -> LockLostError:
    return LockLostError(f"this run has lost the lock {place}, which {why}, so it publishes nothing")


@contextmanager
def _file_lock(place: Location) -> Iterator[Callable[[], None]]:
    lock, file = FileLock(place.url), Path(place.url)
    with place.explained("lock", OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise _busy(place) from None
        locked = file.stat()

    def require_held() -> None:
        if not (file.exists() and os.path.samestat(file.stat(), locked)):
            raise _lost(place, "was removed")

    try:
        yield require_held
    finally:
        lock.release()


@contextmanager
def _lease(folder: Location, seconds: float) -> Iterator[Callable[[], None]]:
    """Object stores have no locks, so each run writes a claim, and goes on only if it sees no other."""
    claim, done = _Claim(folder, seconds), threading.Event()

    def keep_renewing() -> None:
        with suppress(LockLostError):
            while not done.wait(seconds / 10):
                try:
                    claim.renew()
                except StorageError as error:
                    logger.warning("Cannot renew the run lock: %s", error)

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    try:
        claim.take()
        renewer.start()
        yield claim.renew
    finally:
        done.set()
        if renewer.is_alive():
            renewer.join()
        claim.file.remove()


class _Claim:
    """A file that names its process, and the time until which it holds."""

    def __init__(self, folder: Location, seconds: float) -> None:
        self._folder, self._seconds, self.file = folder, seconds, folder / new_token()
        self._until = 0.0
        self._renewing = threading.Lock()

    def take(self) -> None:
        for _ in range(_CLAIM_ATTEMPTS):
            self._until = self._write()
            others = (self._folder / name for name in self._folder.names() if not TEMPORARY.fullmatch(name))
            if not any(_is_live(other) for other in others if other != self.file):
                return
            # Two runs that start together see each other; after a random pause one comes first.
            self.file.remove()
            time.sleep(random.uniform(0, 0.3))
        raise _busy(self._folder)

    def renew(self) -> None:
        """A claim that has lapsed is never revived: another run may have come, and even gone, since."""
        with self._renewing:
            if time.time() < self._until:
                if not self.file.exists():
                    raise _lost(self._folder, "was removed")
                until = self._write()
                if time.time() < self._until:
                    self._until = until
                    return
                self.file.remove()
            raise _lost(self._folder, f"could not be renewed for {self._seconds:g} s")

    def _write(self) -> float:
        process, until = psutil.Process(), time.time() + self._seconds
        holder = {"host": socket.gethostname(), "pids": _pid_space(), "pid": process.pid, "until": until}
        self.file.write(json.dumps(holder).encode(), replace=True)
        return until


def _pid_space() -> str:
    """Equal only where process IDs mean the same. Containers may share a host name, but not their IDs."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return str(psutil.boot_time())


def _is_live(claim: Location) -> bool:
    """Whether the claim's run may still be at work. A dead run's claim is removed."""
    try:
        holder = json.loads(bytes(claim.read()))
        is_here = (holder["host"], holder.get("pids")) == (socket.gethostname(), _pid_space())
        live = holder["until"] > time.time() and not (is_here and not psutil.pid_exists(holder["pid"]))
    except MissingError:
        return False
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"{claim} is not a run lock; remove it") from None
    if not live:
        claim.remove()
    return live
