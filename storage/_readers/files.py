"""Open a source file, local or remote, plain or compressed."""

import bz2
import errno
import gzip
import io
import lzma
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from rvfldl_dask._errors import InputError, RVFLDLError, StorageError
from rvfldl_dask.storage._files import redact

_MAGIC = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\3\4": "zip"}
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_remote(url: str) -> bool:
    return "://" in url


def shown(url: str) -> str:
    """An address as messages give it: without credentials, and short if it is below the current folder."""
    if is_remote(url):
        return redact(url)
    path, here = Path(url), Path.cwd()
    return str(path.relative_to(here)) if path != here and path.is_relative_to(here) else url


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.core.url_to_fs(url) if is_remote(url) else (fsspec.filesystem("file"), url)
    except (ImportError, ValueError) as error:
        raise InputError(f"cannot open {shown(url)}: {error}") from None


def is_zarr(url: str) -> bool:
    if url.startswith(("http://", "https://")) and ".zarr" not in url:
        return False  # some servers answer every address
    fs, path = filesystem(url)
    return any(fs.exists(f"{path}/{marker}") for marker in ZARR_MARKERS)


def is_system_fault(error: Exception) -> bool:
    """Whether a retry may cure it, as it may a lost connection, but never a damaged file."""
    if type(error).__module__.partition(".")[0] in ("aiohttp", "botocore"):
        return True
    if isinstance(error, TimeoutError | PermissionError | ConnectionError):
        return True
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


@contextmanager
def blame(name: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an error that names the file."""
    try:
        yield
    except (RVFLDLError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist") from None
    except Exception as error:
        if is_system_fault(error):
            raise StorageError(f"cannot read {name}: {redact(str(error))}") from error
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{name} is damaged or cut short: {cause}") from error


@dataclass(frozen=True)
class File:
    """A file's address and packing. It pickles small, and each reader opens it for itself."""

    url: str
    name: str
    size: int | None = None
    compression: str | None = None
    member: str | None = None
    ranged: bool = True  # false where a web server sends only whole files

    @classmethod
    def at(cls, url: str) -> "File":
        """Look at the file. Compression is told by content, since names are often wrong."""
        file = cls(url, shown(url))
        with blame(file.name):
            fs, path = filesystem(url)
            file = replace(file, size=fs.size(path), ranged=not url.startswith("http") or _ranged(fs, path))
            start = file.head(10)
            if start[:3] == b"BZh" and start[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
                return replace(file, compression="bz2")
            packing = next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None)
            if packing != "zip":
                return replace(file, compression=packing)
            members = file.members()
            if len(members) == 1 and not members[0].endswith(".npy"):
                return file.inside(members[0])
            return file

    @property
    def seekable(self) -> bool:
        """Whether reading can start anywhere at no cost, so that tasks can share the file."""
        return self.compression is None and self.ranged and self.size is not None

    def members(self) -> list[str]:
        """The files in a zip archive, less those that macOS adds."""
        with self.open_random() as stream, zipfile.ZipFile(stream) as archive:
            return [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]

    def inside(self, member: str) -> "File":
        return replace(self, compression="zip", member=member)

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[IO[bytes]]:
        """The unpacked bytes from `offset` on, to be read in order."""
        with ExitStack() as stack:
            stream = self._unpack(stack)
            if self.seekable:
                stream.seek(offset)
            else:
                while offset and (passed := stream.read(min(offset, 2**20))):
                    offset -= len(passed)
            yield stream

    @contextmanager
    def open_random(self, local: bool = False) -> Iterator[IO[bytes]]:
        """The unpacked bytes, to be read in any order: from a temporary copy if need be."""
        with ExitStack() as stack:
            stream = stack.enter_context(self.open())
            if not self.seekable or (local and is_remote(self.url)):
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy, 2**20)
                copy.seek(0)
                stream = copy
            yield stream

    def _unpack(self, stack: ExitStack) -> IO[bytes]:
        enter = stack.enter_context
        if self.compression == "zip":
            packed = enter(replace(self, compression=None).open_random())
            return enter(enter(zipfile.ZipFile(packed)).open(self.member or ""))
        stream: Any
        if is_remote(self.url):
            fs, path = filesystem(self.url)
            stream = enter(fs.open(path) if self.ranged else fs.open(path, block_size=0))
            stream = stream if self.ranged else io.BufferedReader(_Plain(stream))
        else:
            stream = enter(Path(self.url).open("rb"))  # noqa: SIM115
        if self.compression == "zstd":
            import pyarrow

            return enter(io.BufferedReader(_Plain(pyarrow.CompressedInputStream(stream, "zstd"))))
        openers: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open}
        return enter(openers[self.compression](stream)) if self.compression else stream


class _Plain(io.RawIOBase):
    """Lets `BufferedReader` fill whole reads from a stream that may return less than it is asked for."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)


def _ranged(fs: Any, path: str) -> bool:
    try:
        with fs.open(path, cache_type="none") as stream:
            stream.seek(1)
            return len(stream.read(1)) == 1
    except ValueError:
        return False
