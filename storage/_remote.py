"""Files at an fsspec URL. Passing faults are retried, and no refusal is taken for a missing file."""

import logging
import random
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from inspect import signature
from itertools import count
from pathlib import Path
from typing import IO, Any

import fsspec
import fsspec.config

from rvfldl_dask._errors import RVFLDLError, StorageError
from rvfldl_dask.storage._location import Location, MissingError, Result, TakenError, reason, redact

logger = logging.getLogger("rvfldl_dask")

RETRY_SECONDS = 30.0
SILENCE_SECONDS = 60.0  # a download has no time limit while bytes flow
_PASSING_STATUS = (408, 409, 429, 500, 502, 503, 504)
# By name, since the clients are optional: Python's own, then aiohttp's, botocore's and Azure's.
_PASSING_ERRORS = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"),
    *("HTTPClientError", "IncompleteReadError", "ResponseParserError"),
    *("ServiceRequestError", "ServiceResponseError"),
}
# fsspec's memory:// shows a file before it is written, and its exclusive create is a test and then a write.
_IN_MEMORY = threading.RLock()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error. aiohttp, Azure, gcsfs and botocore each keep it in another place."""
    for cause in _causes(error):
        # aiohttp's own `code` is 400 for an answer that was cut short.
        names = ["code"] if type(cause).__module__.startswith("gcsfs") else ["status", "status_code"]
        found = [getattr(cause, name, None) for name in names]
        if isinstance(response := getattr(cause, "response", None), dict):
            found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        if statuses := [status for status in found if isinstance(status, int) and 400 <= status < 600]:
            return statuses[0]
    return None


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        return status in _PASSING_STATUS
    names = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    return bool(names & _PASSING_ERRORS) and not any("SSL" in name for name in names)


def _unmasked(error: BaseException) -> BaseException:
    """fsspec's web client raises `FileNotFoundError` for every failure, with the true one as its cause."""
    cause = error.__cause__
    if not isinstance(error, FileNotFoundError) or cause is None or _status(cause) in (404, 410):
        return error
    from_client = _status(cause) or _may_pass(cause) or type(cause).__module__.startswith("aiohttp")
    return cause if from_client else error


@cache
def _client_options(protocol: str) -> dict[str, Any]:
    """aiohttp's defaults ignore the environment's proxies, and end any download after five minutes."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=None, sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    configured = fsspec.config.conf.get(protocol, {}).get("client_kwargs", {})
    return {"client_kwargs": {"trust_env": True, "timeout": timeout, **configured}}


class Remote(Location):
    is_remote = True

    @property
    def url(self) -> str:
        # In a chain such as "zip://a::s3://b" the path is in the first link, and it comes before a query.
        base, rest = re.findall(r"(?s)(.*?)(::\w+://.*|\?.*|$)", self.root)[0]
        return "/".join((base.rstrip("/"), *self.parts)) + rest if self.parts else self.root

    def request(self, verb: str, call: Callable[[Any, str], Result], retry: bool = True) -> Result:
        deadline = None
        with self.explained(verb):
            for attempt in count():
                try:
                    return self._call(call)
                except RVFLDLError:
                    raise
                except Exception as caught:
                    error = _unmasked(caught)
                if not (retry and _may_pass(error)):
                    break
                if deadline is None:
                    deadline = time.monotonic() + RETRY_SECONDS
                    logger.warning("Cannot %s %s, so trying again: %s", verb, self, reason(error))
                if (left := deadline - time.monotonic()) <= 0:
                    tried = f"tried for {RETRY_SECONDS:g} s"
                    raise StorageError(f"cannot {verb} {self}: {reason(error)} ({tried})")
                time.sleep(min(random.uniform(0.1, 0.2) * 2 ** min(attempt, 5), left))
            raise error

    def _call(self, call: Callable[[Any, str], Result]) -> Result:
        url = self.url
        options = {web: _client_options(web) for web in re.findall(r"(?:^|::)(https?)://", url)}
        system, path = fsspec.url_to_fs(url, **options)
        system.invalidate_cache()  # another process may have written since the last listing
        with _IN_MEMORY if system.protocol == "memory" else nullcontext():
            return call(system, path if options else path.rstrip("/"))

    def _info(self) -> dict[str, Any] | None:
        """Not fsspec's `exists`: some file systems answer False to any failure, such as a refused login."""

        def info(system: Any, path: str) -> dict[str, Any]:
            try:
                return system.info(path)
            except PermissionError:
                # Where a policy allows listing under a prefix alone, S3 may answer 403 for a missing key.
                if path in system.ls(path, detail=False):
                    raise
                return {"type": "directory"}

        with suppress(MissingError):
            return self.request("read", info)
        return None

    def exists(self) -> bool:
        return self._info() is not None

    def is_file(self) -> bool:
        return (self._info() or {}).get("type") == "file"

    def names(self) -> list[str]:
        def names(system: Any, path: str) -> list[str]:
            with suppress(FileNotFoundError, NotADirectoryError):
                entries = (entry.rstrip("/") for entry in system.ls(path, detail=False))
                return sorted({entry.rpartition("/")[2] for entry in entries if entry != path.rstrip("/")})
            return []

        return self.request("list", names)

    def size(self) -> int | None:
        return self.request("read", lambda system, path: system.size(path))

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        def read(system: Any, path: str) -> bytes:
            if stop is None and not start:  # s3fs would first ask for the size
                return system.cat_file(path, **_s3_concurrency(system, "_cat_file", 1))
            try:
                data = system.cat_file(path, start=start, end=stop)
            except Exception as error:
                if _status(error) == 416:  # the file ends before `start`
                    return b""
                raise
            return data[start:stop] if stop is not None and len(data) > stop - start else data

        return b"" if start == stop else self.request("read", read)

    def has_ranges(self) -> bool:
        def probe(system: Any, path: str) -> bool:
            with suppress(ValueError), system.open(path, cache_type="none") as file:
                file.seek(1)
                return len(file.read(1)) == 1
            return False

        return not self.url.startswith("http") or self.request("read", probe)

    def _upload(self, call: Callable[[Any, str], object]) -> None:
        def upload(system: Any, path: str) -> None:
            # The asynchronous ones are object stores: they have no folders, and `makedirs` makes buckets.
            if not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            call(system, path)

        self.request("write", upload)

    def put(self, *pieces: Any) -> None:
        self._upload(lambda system, path: system.pipe_file(path, b"".join(pieces)))

    @contextmanager
    def putting(self) -> Iterator[Callable[[Any], object]]:
        def write(data: Any) -> None:
            with self.explained("write"):
                file.write(data)

        with self.writing(replace=True) as file:
            yield write

    @contextmanager
    def writing(self, replace: bool = False) -> Iterator[IO[bytes]]:
        def upload(system: Any, path: str) -> None:
            options = _s3_concurrency(system, "_put_file", 2)  # each part is 50 MB of memory
            if not replace:
                try:
                    return system.put_file(str(spool), path, mode="create", **options)
                except Exception as error:
                    unsupported = _status(error) in (400, 501) or isinstance(error, NotImplementedError)
                    if _may_pass(error) and not isinstance(error, FileExistsError):
                        raise
                    # S3 answers the loser of a race with 412, which s3fs reports in several ways.
                    if isinstance(error, FileExistsError) or self.exists():
                        raise TakenError(f"{self} already exists") from None
                    if not unsupported:
                        raise
            system.put_file(str(spool), path, **options)
            if not replace:
                _warn_of_one_writer(redact(self.root.partition("://")[0]))

        # An upload starts only once the content is whole: fsspec's open files commit even after an error.
        with self.explained("write", OSError), tempfile.TemporaryDirectory() as folder:
            spool = Path(folder, "upload")
            with spool.open("wb") as file:
                yield file
            self._upload(upload)

    def remove(self) -> None:
        def remove(system: Any, path: str) -> None:
            for file in system.find(path):  # not `rm`, which would take "[" in a path for a pattern
                system.rm_file(file)
            if not system.async_impl:
                for folder in sorted({path, *system.find(path, withdirs=True)}, reverse=True):
                    system.rmdir(folder)

        with suppress(StorageError):
            self.request("remove", remove, retry=False)

    def require_writable(self) -> None:
        def check(system: Any, path: str) -> None:
            if hasattr(system, "split_path"):
                try:
                    system.info(bucket := system.split_path(path)[0])
                except FileNotFoundError:
                    message = f"cannot write {self}: there is no bucket {redact(bucket)!r}"
                    raise StorageError(message) from None
                except Exception:
                    return  # a policy may allow a prefix alone, and any true fault shows at the first write

        self.request("write", check)


def _s3_concurrency(system: Any, method: str, limit: int) -> dict[str, int]:
    """s3fs's methods have gained this argument one by one."""
    takes = "s3" in system.protocol and "max_concurrency" in signature(getattr(system, method)).parameters
    return {"max_concurrency": limit} if takes else {}


@cache
def _warn_of_one_writer(protocol: str) -> None:
    logger.warning("This %s server has no conditional writes, so let one writer work at a time", protocol)
