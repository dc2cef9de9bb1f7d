"""Text files as blocks of whole lines in UTF-8, whatever their encoding and line ends."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.files import File
from rvfldl_dask.storage._readers.limits import MAX_LINE_BYTES, PART_BYTES

_HEAD_BYTES = 2**18
_HEAD_LINES = 12
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Extent:
    """The lines that start in a range of bytes. `line` is the first one's number, if it has been counted."""

    start: int
    stop: int | None = None
    line: int | None = None


@dataclass(frozen=True)
class Text:
    """A text file. Offsets count bytes of UTF-8; `recode` says that the file itself is something else."""

    file: File
    encoding: str = "utf-8"
    recode: bool = False
    note: str | None = None

    @classmethod
    def of(cls, file: File, encoding: str | None) -> "Text":
        start = file.head(_HEAD_BYTES)
        marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        found = marked or (encoding and codecs.lookup(encoding).name) or _guess_encoding(start, file.name)
        note = (
            "not UTF-8, so read as Windows-1252 (--encoding chooses)"
            if found == "cp1252" != encoding
            else None
        )
        return cls(file, found, found != "utf-8" or re.search(rb"\r[^\n]", start) is not None, note)

    def head(self, skip: int = 0) -> list[bytes]:
        """The first lines with their ends: `skip` of them, and then enough to judge the file by."""
        lines: list[bytes] = []
        size = 0
        for _, block in self.blocks(Extent(0), _HEAD_BYTES, quoted=True):
            lines += block.splitlines(keepends=True)
            size += len(block) if len(lines) > skip else 0
            if size > MAX_LINE_BYTES * 2 or (size > _HEAD_BYTES // 2 and len(lines) >= skip + _HEAD_LINES):
                break
        return lines

    def extents(self, start: int, line: int, count_lines: bool) -> list[Extent]:
        """Share out the text from `start` on. Lines are counted now only if many will be asked for."""
        size = self.file.size or 0
        count = -(-(size - start) // PART_BYTES)
        if self.recode or not self.file.seekable or count < 2:
            return [Extent(start, None, line)]
        edges = [start]
        with self.file.open_random() as stream:
            for index in range(1, count):
                stream.seek(start + (size - start) * index // count)
                edges.append(stream.tell() + len(stream.readline(MAX_LINE_BYTES + 1)))
        extents = []
        for first, stop in pairwise(sorted({*edges, size})):
            extents.append(Extent(first, stop, line if count_lines or first == start else None))
            line += self._count_lines(first, stop) if count_lines else 0
        return extents

    def line_at(self, offset: int) -> int:
        """The number of the line that starts here, from 1. It reads all before it, so it is for errors."""
        return 1 + self._count_lines(0, offset)

    def blocks(self, extent: Extent, size: int, quoted: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield runs of whole lines with their offsets. With `quoted`, runs end outside quotes."""
        offset, rest = extent.start, b""
        left = None if extent.stop is None else extent.stop - extent.start
        with self._open(extent.start) as read:
            while fresh := read(size if left is None else min(size, left)):
                left = None if left is None else left - len(fresh)
                if len(rest) + (fresh.find(b"\n") + 1 or len(fresh)) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{self.file.name}, line {self.line_at(offset)}: longer than the limit of "
                        f"{MAX_LINE_BYTES // 2**20} MiB for a line"
                    )
                end = fresh.rfind(b"\n") + 1
                if quoted and end:
                    end = _outside_quotes(rest, fresh, end)
                if not end:
                    rest += fresh
                    continue
                block, rest = b"".join((rest, memoryview(fresh)[:end])), fresh[end:]
                yield offset, block
                offset += len(block)
        if rest:
            yield offset, rest

    def _count_lines(self, start: int, stop: int) -> int:
        count = 0
        with self._open(start) as read:
            while start < stop and (data := read(min(2**22, stop - start))):
                count, start = count + data.count(b"\n"), start + len(data)
        return count

    @contextmanager
    def _open(self, offset: int) -> Iterator[Callable[[int], bytes]]:
        if not self.recode:
            with self.file.open(offset) as stream:
                yield stream.read
            return
        with self.file.open() as stream:
            reader, waiting = io.TextIOWrapper(stream, self.encoding), bytearray()

            def read(size: int) -> bytes:
                try:
                    while len(waiting) < size and (text := reader.read(size)):
                        waiting.extend(text.encode())
                except UnicodeError as error:
                    raise InputError(
                        f"{self.file.name} is not {self.encoding} text ({error}); give its --encoding"
                    ) from None
                data = bytes(waiting[:size])
                del waiting[:size]
                return data

            read(offset)
            yield read


def _outside_quotes(before: bytes, data: bytes, end: int) -> int:
    """Move a cut back to a line's end that no quoted value spans. A stray quote leaves it where it is."""
    if b'"' not in data and b'"' not in before:
        return end
    cut, quotes = end, before.count(b'"') + data.count(b'"', 0, end)
    for _ in range(1000):
        if not quotes % 2:
            return cut
        if not cut:
            break
        earlier = data.rfind(b"\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - data.count(b'"', earlier, cut)
    return end


def _guess_encoding(start: bytes, name: str) -> str:
    if b"\0" in start:
        even, odd = start[0::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 4 and min(even, odd) <= len(start) / 100:
            return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\0-\x08\x0e-\x19\x1c-\x1f]", start[:4096])) > len(start[:4096]) / 50:
        raise InputError(
            f"{name} is in no format that can be read: delimited text, LIBSVM, Parquet, .npy, .npz, IDX, "
            "HDF5, .mat, zarr or images"
        )
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError as error:
        # Western text has lone accented letters. Runs of them mean another script, and no guess is safe.
        if re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", start):
            line = start.count(b"\n", 0, error.start) + 1
            raise InputError(f"{name}, line {line}: the text is not UTF-8; give its --encoding") from None
        return "cp1252"
    return "utf-8"


class LineNumbers:
    """Line numbers for the blocks of an extent, counted from the file's start only when one is asked for."""

    def __init__(self, text: Text, extent: Extent, eager: bool) -> None:
        self._text, self._eager = text, eager
        self._offset, self._line = extent.start, extent.line

    def at(self, offset: int, block: bytes) -> Callable[[], int]:
        """Call for each block in turn. The result gives the number of the block's first line."""
        if self._eager and self._line is not None and offset == self._offset:
            line = self._line
            self._offset, self._line = offset + len(block), line + block.count(b"\n")
            return lambda: line
        return lambda: self._text.line_at(offset)
