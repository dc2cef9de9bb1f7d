"""Files on a local disk, and the way from any path or URL to its `Location`."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._location import (
    TEMPORARY,
    Location,
    Result,
    TakenError,
    Url,
    new_token,
)

_WRITEBACK_BYTES = 2**22
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def _sync(path: str | Path) -> None:
    if os.name == "posix":  # elsewhere a read-only descriptor cannot be synced
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network mounts cannot sync folders
                raise
        finally:
            os.close(descriptor)


class _Local(Location):
    """Uses pathlib, since fsspec reads "*", "[" and "::" in a path as syntax and does not sync."""

    @property
    def path(self) -> Path:
        return Path(self.root, *self.parts)

    @property
    def url(self) -> str:
        return str(self.path)

    def exists(self) -> bool:
        with self.explained("read"):
            return self.path.exists()

    def is_file(self) -> bool:
        with self.explained("read"):
            return self.path.exists() and not self.path.is_dir()

    def names(self) -> list[str]:
        with self.explained("list"), suppress(FileNotFoundError, NotADirectoryError):
            return sorted(entry.name for entry in self.path.iterdir())
        return []

    def size(self) -> int:
        with self.explained("read"):
            return self.path.stat().st_size

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        with self.explained("read"), self.path.open("rb") as file:
            if start:
                file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def open(self, buffer: int = 2**20) -> IO[bytes]:
        with self.explained("read"):
            return self.path.open("rb")

    def request(self, verb: str, call: Callable[[Any, str], Result]) -> Result:
        import fsspec

        with self.explained(verb):
            return call(fsspec.filesystem("file"), self.url)

    @contextmanager
    def putting(self) -> Iterator[Callable[[Any], object]]:
        started = 0

        def start_writeback() -> None:
            """Start the write to disk now, so that `sync` has little left to wait for."""
            nonlocal started
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), started, 0, os.POSIX_FADV_DONTNEED)
            started = file.tell()

        def write(data: Any) -> None:
            with self.explained("write"):
                file.write(data)
                if file.tell() - started >= _WRITEBACK_BYTES:
                    start_writeback()

        with self.explained("write"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = self.path.open("wb")
        try:
            yield write
            with self.explained("write"):
                file.flush()
                start_writeback()
                file.close()
        finally:
            with suppress(OSError):
                file.close()

    def sync(self) -> None:
        with self.explained("write"):
            if self.path.is_file():
                _sync(self.path)
            for folder, _, files in os.walk(self.path, topdown=False):
                for name in (*files, ""):
                    _sync(Path(folder, name))
            for parent in self.path.parents[: len(self.parts)]:
                _sync(parent)

    @contextmanager
    def writing(self, replace: bool = False) -> Iterator[IO[bytes]]:
        temporary = self.path.with_name(f".{self.path.name[:50]}.{new_token()}.tmp")
        try:
            with self.explained("write", OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with temporary.open("wb") as file:
                    yield file
                _sync(temporary)
                if replace:
                    temporary.replace(self.path)
                else:
                    self._claim(temporary)
                _sync(self.path.parent)
        finally:
            with suppress(OSError):
                temporary.unlink()

    def _claim(self, temporary: Path) -> None:
        try:
            self.path.hardlink_to(temporary)  # unlike a rename, a link never replaces
        except OSError as error:
            if os.path.lexists(self.path):
                raise TakenError(f"{self} already exists") from None
            if error.errno not in _NO_HARD_LINKS:
                raise
            temporary.rename(self.path)

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def is_full(self) -> bool:
        probe = self.path / f".{new_token()}.tmp"
        try:
            probe.touch()  # an empty file needs no bytes, so this passes where a quota of them is used up
            probe.unlink()
        except OSError:
            return shutil.disk_usage(self.path).free < 2**22
        return True

    def truncate(self) -> None:
        with suppress(OSError):
            os.truncate(self.path, 0)

    def require_writable(self) -> None:
        with self.explained("write"):
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise StorageError(f"cannot write {self}: {nearest} is a file")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise StorageError(f"cannot write {self}: no permission to write in {nearest}")


def locate(url: Url | Location) -> Location:
    """A local path becomes absolute, so that a worker with another working folder finds it."""
    if isinstance(url, Location):
        return url
    text = re.sub(r"^(file|local)://", "", os.fspath(url))
    if not text:
        raise StorageError("the path is empty")
    if re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", text):
        from rvfldl_dask.storage._remote import Remote

        return Remote(text)
    return _Local(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100  (`resolve` would follow links)


def require_new_file(url: Url) -> Location:
    """The place for an output, refused before any work if it is taken or cannot be written."""
    place = locate(url)
    if place.exists():
        raise TakenError(f"{place} already exists; choose another path, or remove it")
    place.require_writable()
    return place


def require_vacant(place: Location, leftovers: str = "(?!)") -> None:
    """Refuse a place that holds anything but what a killed write leaves: names that match `leftovers`."""
    names = [name for name in place.names() if not TEMPORARY.fullmatch(name)]
    if place.is_file() or not all(re.fullmatch(leftovers, name) for name in names):
        raise StorageError(f"{place} already exists and is not empty; choose another path, or remove it")
    place.require_writable()


def remove_for_good(place: Location) -> None:
    """As `Location.remove`, for an erasure, which must not end while anything is left."""
    place.remove()
    if place.exists():
        raise StorageError(f"cannot delete {place}, which may hold erased rows; mend that, and erase again")
