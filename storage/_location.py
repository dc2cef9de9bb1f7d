"""The one way to a file, local or remote: atomic writes, and errors that name no credential.

A fault of the disk, the network or the server is a `StorageError`. Of those, only a `MissingError` says that
a file is not there.
"""

import errno
import io
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import IO, Any, ClassVar, TypeVar

from rvfldl_dask._errors import RVFLDLError, StorageError

Url = str | os.PathLike[str]
Result = TypeVar("Result")

TOKEN = r"\d{8}T\d{6}-[0-9a-f]{12}"
TEMPORARY = re.compile(rf"\..*{TOKEN}\.tmp")
# No write takes this long, so whatever is uncommitted at this age was left by a killed process.
ABANDONED_AFTER = timedelta(days=7)

_TOKEN_TIME = "%Y%m%dT%H%M%S"
# A password may hold "/" and "@", but "host:9000/" is a port. Azure's "container@account" is no secret.
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/|[/\\])\S*|(?<!abfs://)(?<!abfss://)[^\s/@]+)@")
# On the web any "?" starts a query. Elsewhere it may be a pattern's, so a query is known by its "=".
_QUERY = re.compile(r"(https?://[^\s?]*\?|://[^\s?]*\?(?=[^\s=/]+=))[^\s'\"]+?(?=[:,;.)]?(?:[\s'\"]|$))")
_SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|(ACCESS|ACCOUNT|API|S3)_KEY)(_ID)?$")


def redact(text: Url) -> str:
    """Blank the credentials in a URL or a message: user, password, query, and secrets in the environment."""
    text = _QUERY.sub(r"\1***", _USER.sub("***@", os.fspath(text)))
    for name, value in os.environ.items():
        if len(value) >= 12 and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, "***")
    return text


def without_query(url: str) -> str:
    """What names a file. A query may be a signed token, which is a secret and changes from day to day."""
    found = _QUERY.search(url)
    return url[: found.end(1) - 1] if found else url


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


class DamagedError(StorageError):
    """A file was read, and is not what was written. Trying again cannot help."""


class TakenError(StorageError):
    """An exclusive create found a file already there."""


class NoSpaceError(StorageError):
    """The disk is full, or a quota is used up."""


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

    def size(self) -> int | None:
        """None where a web server does not state it."""
        raise NotImplementedError

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """These bytes in one request; fewer if the file ends first."""
        raise NotImplementedError

    def has_ranges(self) -> bool:
        """Whether reading can start anywhere. Some web servers send only whole files."""
        return True

    def open(self, buffer: int = 2**20) -> IO[bytes]:
        """Open for reading. Up to `buffer` bytes are fetched ahead."""
        return io.BufferedReader(RangedStream(self.read, self.size() or 0), buffer)

    def request(self, verb: str, call: Callable[[Any, str], Result]) -> Result:
        """`call(fsspec's file system, path)`, for what this class lacks. It may be called more than once."""
        raise NotImplementedError

    def put(self, *pieces: Any) -> None:
        """Write a file that nothing refers to yet. It is not atomic, and durable only after `sync`."""
        with self.putting() as write:
            for piece in pieces:
                write(piece)

    def putting(self) -> AbstractContextManager[Callable[[Any], object]]:
        """As `put`, for a file that is too large for memory: gives a function that adds bytes to it."""
        raise NotImplementedError

    def sync(self) -> None:
        """Make this file, or all that was `put` under this folder, survive a power cut."""

    def writing(self, replace: bool = False) -> AbstractContextManager[IO[bytes]]:
        """A file that appears whole or not at all. Without `replace`, an existing one is a `TakenError`."""
        raise NotImplementedError

    def remove(self) -> None:
        """Delete this file or tree as far as possible. What stays behind does no harm, so nothing raises."""
        raise NotImplementedError

    def remove_if_empty(self) -> None:
        """Delete this folder if it holds no file."""

    def is_full(self) -> bool:
        """After a `NoSpaceError`: whether it was bytes that ran out, so that freeing some will help."""
        return False

    def truncate(self) -> None:
        """Free this file's bytes and keep its name, as far as possible."""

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
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            raise (NoSpaceError if full else StorageError)(f"cannot {verb} {self}: {reason(error)}") from None


class RangedStream(io.RawIOBase):
    """Fetches just what is asked, by `fetch(start, stop)`, which may give only its first part.

    fsspec's own read-ahead fetches a block for each small read, and so a Parquet file many times over.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        stop = min(self._position + len(view), self._size)
        data = self._fetch(self._position, stop) if stop > self._position else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(2**24), b""))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def reason(error: BaseException) -> str:
    return redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)
