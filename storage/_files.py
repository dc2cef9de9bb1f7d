"""Files in a folder or at an fsspec URL: atomic writes, and errors that name no credential."""

import errno
import os
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any, ClassVar

from rvfldl_dask._errors import RVFLDLError, StorageError

Url = str | os.PathLike[str]

TOKEN = r"\d{8}T\d{6}-[0-9a-f]{12}"
TEMPORARY = re.compile(rf"\..*{TOKEN}\.tmp")
# No write takes this long, so whatever is uncommitted at this age was left by a killed process.
ABANDONED_AFTER = timedelta(days=7)

_TOKEN_TIME = "%Y%m%dT%H%M%S"
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
# fsspec's memory:// shows a file before it is written, and its exclusive create is a test and then a write.
_IN_MEMORY = threading.RLock()
# A password may hold "/" and "@", but "host:9000/" is a port. Azure's "container@account" is no secret.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/|[/\\])\S*|(?<!abfs://)(?<!abfss://)[^\s/@]+)@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s=/]+=[^\s'\"]*?(?=[:,;.)]?(?:[\s'\"]|$))")
_SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT|API|S3)_KEY)(_ID)?$")


def redact(text: Url) -> str:
    """Blank the credentials in a URL or a message: user, password, query, and secrets in the environment."""
    text = _QUERY.sub(r"\1***", _USER.sub("***@", os.fspath(text)))
    for name, value in os.environ.items():
        if len(value) >= 12 and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return text


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def new_token() -> str:
    """A name that no other writer will choose, and that tells its age."""
    return f"{datetime.now(UTC):{_TOKEN_TIME}}-{secrets.token_hex(6)}"


def is_abandoned(name: str) -> bool:
    """Whether `name` is a token older than `ABANDONED_AFTER`."""
    if not re.fullmatch(TOKEN, name):
        return False
    made = datetime.strptime(name.partition("-")[0], _TOKEN_TIME).replace(tzinfo=UTC)
    return datetime.now(UTC) - made > ABANDONED_AFTER


class MissingError(StorageError):
    """A file is not there."""


class TakenError(StorageError):
    """An exclusive create found a file already there."""


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder. It pickles small, and prints without credentials."""

    root: str
    parts: tuple[str, ...] = ()
    # An upload that seems to have failed may still arrive, so what it refers to must not be cleared away.
    is_remote: ClassVar[bool] = False

    def __truediv__(self, name: str) -> "Location":
        return type(self)(self.root, (*self.parts, name))

    def __repr__(self) -> str:
        return redact(self.url)

    @property
    def url(self) -> str:
        """The full address, credentials included."""
        raise NotImplementedError

    def exists(self) -> bool:
        raise NotImplementedError

    def is_file(self) -> bool:
        raise NotImplementedError

    def names(self) -> list[str]:
        """The sorted names in this folder; none if it is missing or a file."""
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def read(self) -> bytes:
        raise NotImplementedError

    def open(self) -> IO[bytes]:
        """Open for reading."""
        raise NotImplementedError

    def put(self, *pieces: Any) -> None:
        """Write a file that nothing refers to yet. It is not atomic, and durable only after `sync`."""
        raise NotImplementedError

    def sync(self) -> None:
        """Make all that was `put` under this folder survive a power cut."""

    def writing(self, replace: bool = False) -> AbstractContextManager[IO[bytes]]:
        """A file that appears whole or not at all. Without `replace`, an existing one is a `TakenError`."""
        raise NotImplementedError

    def remove(self) -> None:
        """Delete this file or tree as far as possible. What stays behind does no harm, so nothing raises."""
        raise NotImplementedError

    def remove_if_empty(self) -> None:
        """Delete this folder if it holds no file."""

    def require_writable(self) -> None:
        """Fail now if this place plainly cannot be written, as far as that shows without writing."""

    def write(self, data: bytes, replace: bool = False) -> None:
        with self.writing(replace) as file:
            file.write(data)

    @contextmanager
    def explained(self, verb: str, caught: type[Exception] = Exception) -> Iterator[None]:
        """Turn a file system's error into a `StorageError`. The cause is cut off: it may hold credentials."""
        try:
            yield
        except (RVFLDLError, MemoryError):
            raise
        except caught as error:
            if verb == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
                raise MissingError(f"{self} is missing") from None
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise StorageError(f"cannot {verb} {self}: {redact(reason)}") from None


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

    def read(self) -> bytes:
        with self.explained("read"):
            return self.path.read_bytes()

    def open(self) -> IO[bytes]:
        with self.explained("read"):
            return self.path.open("rb")

    def put(self, *pieces: Any) -> None:
        with self.explained("write"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("wb") as file:
                file.writelines(pieces)
                if hasattr(os, "posix_fadvise"):
                    # Starts the write to disk now, so that `sync` has little left to wait for.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        with self.explained("write"):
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

    def require_writable(self) -> None:
        with self.explained("write"):
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise StorageError(f"cannot write {self}: {nearest} is a file")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise StorageError(f"cannot write {self}: no permission to write in {nearest}")


class _Remote(Location):
    is_remote = True

    @property
    def url(self) -> str:
        # In a chain such as "zip://a::s3://b" the path is in the first link, and it comes before a query.
        base, rest = re.findall(r"(?s)(.*?)(::\w+://.*|\?.*|$)", self.root)[0]
        return "/".join((base.rstrip("/"), *self.parts)) + rest if self.parts else self.root

    @contextmanager
    def _reached(self, verb: str) -> Iterator[tuple[Any, str]]:
        import fsspec

        with self.explained(verb):
            system, path = fsspec.url_to_fs(self.url)
            system.invalidate_cache()  # another process may have written since the last listing
            with _IN_MEMORY if system.protocol == "memory" else nullcontext():
                yield system, path.rstrip("/")

    def exists(self) -> bool:
        # Not `exists`: some file systems answer False to any failure, such as a refused login.
        with self._reached("read") as (system, path), suppress(FileNotFoundError):
            return bool(system.info(path))
        return False

    def is_file(self) -> bool:
        with self._reached("read") as (system, path), suppress(FileNotFoundError):
            return system.info(path)["type"] == "file"
        return False

    def names(self) -> list[str]:
        with self._reached("list") as (system, path), suppress(FileNotFoundError, NotADirectoryError):
            entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
            return sorted({entry.rpartition("/")[2] for entry in entries if entry != path})
        return []

    def size(self) -> int:
        with self._reached("read") as (system, path):
            return int(system.size(path))

    def read(self) -> bytes:
        with self._reached("read") as (system, path):
            return system.cat_file(path)

    def open(self) -> IO[bytes]:
        with self._reached("read") as (system, path):
            return system.open(path, "rb")

    @contextmanager
    def _target(self) -> Iterator[tuple[Any, str]]:
        with self._reached("write") as (system, path):
            # The asynchronous ones are object stores: they have no folders, and `makedirs` makes buckets.
            if not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield system, path

    def put(self, *pieces: Any) -> None:
        with self._target() as (system, path):
            system.pipe_file(path, b"".join(pieces))

    @contextmanager
    def writing(self, replace: bool = False) -> Iterator[IO[bytes]]:
        # An upload starts only once the content is whole: fsspec's open files commit even after an error.
        with self.explained("write", OSError), tempfile.TemporaryDirectory() as folder:
            spool = Path(folder, "upload")
            with spool.open("wb") as file:
                yield file
            with self._target() as (system, path):
                try:
                    system.put_file(str(spool), path, **({} if replace else {"mode": "create"}))
                except OSError as error:
                    # S3 answers the loser of a race with 409 or 412, which s3fs reports in several ways.
                    if not replace and (isinstance(error, FileExistsError) or self.exists()):
                        raise TakenError(f"{self} already exists") from None
                    raise

    def remove(self) -> None:
        with suppress(StorageError), self._reached("remove") as (system, path):
            for file in system.find(path):  # not `rm`, which would take "[" in a path for a pattern
                system.rm_file(file)
            if not system.async_impl:
                for folder in sorted({path, *system.find(path, withdirs=True)}, reverse=True):
                    system.rmdir(folder)

    def require_writable(self) -> None:
        with self._reached("write") as (system, path):
            if hasattr(system, "split_path") and not system.exists(bucket := system.split_path(path)[0]):
                raise StorageError(f"cannot write {self}: there is no bucket {redact(bucket)!r}")


def locate(url: Url | Location) -> Location:
    """A local path becomes absolute, so that a worker with another working folder finds it."""
    if isinstance(url, Location):
        return url
    text = re.sub(r"^(file|local)://", "", os.fspath(url))
    if not text:
        raise StorageError("the path is empty")
    if re.match(r"(\w+::)*[A-Za-z][\w+.-]+://", text):
        return _Remote(text)
    return _Local(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100  (`resolve` would follow links)


def require_vacant(place: Location, leftovers: str = "(?!)") -> None:
    """Refuse a place that holds anything but what a killed write leaves: names that match `leftovers`."""
    names = [name for name in place.names() if not TEMPORARY.fullmatch(name)]
    if place.is_file() or not all(re.fullmatch(leftovers, name) for name in names):
        raise StorageError(f"{place} already exists and is not empty; choose another path, or remove it")
    place.require_writable()
