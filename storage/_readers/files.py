"""Open a source file, local or remote, plain or compressed."""

import errno
import io
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from xopen import xopen

from rvfldl_dask._errors import InputError, RVFLDLError, StorageError
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import Location, MissingError, RangedStream, reason, redact

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_PAGE = 2**16


def is_remote(url: str) -> bool:
    return "://" in url


def shown(url: str) -> str:
    """An address for messages: in valid Unicode, without credentials, and short if below this folder."""
    if is_remote(url):
        return redact(url)
    path, here = Path(url), Path.cwd()
    short = str(path.relative_to(here)) if path != here and path.is_relative_to(here) else url
    return short.encode(errors="backslashreplace").decode()


def is_zarr(url: str) -> bool:
    if url.startswith(("http://", "https://")) and ".zarr" not in url:
        return False  # some servers answer every address
    return any((locate(url) / marker).exists() for marker in ZARR_MARKERS)


@contextmanager
def error_context(name: str) -> Iterator[None]:
    """Name the file in a library's error. A stream's fault is a `StorageError`, and a parser's is not."""
    try:
        yield
    except (FileNotFoundError, MissingError):
        raise InputError(f"{name} does not exist") from None
    except ModuleNotFoundError as error:
        raise InputError(f"reading {name} needs the package {error.name}; install it") from None
    except (RVFLDLError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise StorageError(f"cannot read {name}: {reason(error)}") from error
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{name} is damaged or cut short: {cause}") from error


class _PageCache:
    """Keeps on disk what is fetched while a remote file is inspected, so that no part fetches it again."""

    def __init__(self, place: Location) -> None:
        self.place, self.size = place, place.size() or 0
        self.ranged, self.filling = self.size > 0 and place.has_ranges(), True
        self._start()

    def _start(self) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="rvfldl-source-")
        os.close(descriptor)
        weakref.finalize(self, Path(self.path).unlink, missing_ok=True)
        self.pages: set[int] = set()
        if not self.ranged:
            self.place.request("read", lambda system, path: system.get_file(path, self.path))

    def open(self, buffer: int) -> IO[bytes]:
        if not os.access(self.path, os.R_OK | os.W_OK):  # this copy has travelled to another machine
            self._start()
        raw = RangedStream(self._fetch, self.size) if self.ranged else io.FileIO(self.path)
        return io.BufferedReader(raw, buffer)

    def _fetch(self, start: int, stop: int) -> bytes:
        """As many of these bytes as are all kept, or all not."""
        pages = range(start // _PAGE, -(-stop // _PAGE))
        kept = pages[0] in self.pages
        end = next((page for page in pages if (page in self.pages) != kept), pages.stop)
        stop = min(stop, end * _PAGE)
        if not (kept or (self.filling and shutil.disk_usage(self.path).free > 2**30)):
            return self.place.read(start, stop)
        with Path(self.path).open("r+b") as file:
            if not kept:
                file.seek(pages[0] * _PAGE)
                file.write(self.place.read(pages[0] * _PAGE, min(end * _PAGE, self.size)))
                file.flush()
                self.pages.update(range(pages[0], end))
            file.seek(start)
            return file.read(stop - start)


@dataclass(frozen=True, eq=False)
class File:
    """A file's address and packing. It pickles small, and each reader opens it for itself."""

    url: str
    name: str
    size: int
    cache: _PageCache | None = None
    packed: bool = False
    member: str | None = None

    @classmethod
    @contextmanager
    def inspected(cls, url: str) -> Iterator["File"]:
        """The file, for the time that it takes to plan its reading. A zip of one file stands for that one."""
        with error_context(shown(url)):
            cache = _PageCache(locate(url)) if is_remote(url) else None
            file = cls(url, shown(url), cache.size if cache else Path(url).stat().st_size, cache)
            with file._raw(_PAGE) as raw, xopen(raw, "rb", threads=0) as stream:
                file, start = replace(file, packed=stream is not raw), stream.read(4)
            members = file.members() if start == b"PK\3\4" else []
            yield file.inside(members[0]) if len(members) == 1 and not members[0].endswith(".npy") else file
            if cache:
                cache.filling = False

    @property
    def seekable(self) -> bool:
        """Whether reading can start anywhere at no cost, so that tasks can share the file."""
        return not self.packed and (self.cache is None or self.cache.ranged)

    def members(self) -> list[str]:
        """The files in a zip archive, less those that macOS adds."""
        with self.open_random() as stream, zipfile.ZipFile(stream) as archive:
            return [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]

    def inside(self, member: str) -> "File":
        return replace(self, packed=True, member=member)

    def head(self, size: int) -> bytes:
        with self.open(buffer=_PAGE) as stream:
            return stream.read(size)

    def _raw(self, buffer: int) -> IO[bytes]:
        # By descriptor, since xopen would believe a name, and browsers unpack files without renaming them.
        flags = os.O_RDONLY | getattr(os, "O_BINARY", 0)
        return self.cache.open(buffer) if self.cache else os.fdopen(os.open(self.url, flags), "rb")

    @contextmanager
    def open(self, buffer: int = 2**20) -> Iterator[IO[bytes]]:
        """The unpacked bytes, to be read in order. A remote file is fetched `buffer` bytes ahead."""
        with ExitStack() as stack:
            stream = stack.enter_context(self._raw(buffer))
            if self.packed:
                stream = stack.enter_context(xopen(stream, "rb", threads=0))
            if self.member is not None:
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(self.member))
            yield stream

    @contextmanager
    def open_random(self, local: bool = False) -> Iterator[IO[bytes]]:
        """The unpacked bytes, to be read in any order: from a temporary copy if need be."""
        if not (self.packed or (local and self.cache)):
            with self.open(buffer=512) as stream:
                yield stream
            return
        with self.open() as stream, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, 2**20)
            copy.seek(0)
            yield copy
