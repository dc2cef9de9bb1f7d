"""A plain zarr array that tasks fill by row range. It opens only once it is complete."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._chunks import (
    CHUNKS,
    METADATA,
    array_metadata,
    as_bytes,
    chunk_file,
    default_chunk_rows,
    read_chunk,
    write_chunk,
)
from rvfldl_dask.storage._documents import Document
from rvfldl_dask.storage._files import locate, require_vacant
from rvfldl_dask.storage._location import TOKEN, Location, Url, new_token
from rvfldl_dask.storage._segments import Array

_UNFINISHED = "unfinished"


@dataclass(frozen=True)
class OutputArray:
    """Pickles small. Tasks write ranges of rows that together cover the array, in any order.

    A chunk has one writer: where a range starts or ends inside one, the piece is put aside, and the pieces
    are joined at the end.
    """

    place: Location
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int
    token: str

    def write(self, start: int, blocks: Iterable[Array]) -> int:
        """Write consecutive blocks from row `start` on, and return their number of rows. It may run twice."""
        chunk = np.zeros((self.chunk_rows, *self.shape[1:]), self.dtype)
        first = row = start
        for block in blocks:
            if block.shape[1:] != self.shape[1:] or row + len(block) > self.shape[0]:
                raise StorageError(f"{block.shape} rows at row {row} do not fit an output of {self.shape}")
            while len(block):
                offset = row % self.chunk_rows
                piece, block = np.split(block, [self.chunk_rows - offset])
                chunk[offset : offset + len(piece)] = piece
                row += len(piece)
                if row % self.chunk_rows == 0:
                    self._flush(chunk, first, row)
                    first = row
        if row > first:
            self._flush(chunk, first, row)
        (self._scratch / "ranges" / f"{start}-{row}").put(b"")
        return row - start

    @property
    def _scratch(self) -> Location:
        return self.place / f"{_UNFINISHED}-{self.token}"

    def _flush(self, chunk: Array, start: int, stop: int) -> None:
        index, offset = divmod(start, self.chunk_rows)
        if stop - start == self.chunk_rows:
            write_chunk(chunk_file(self.place, index, len(self.shape)), as_bytes(chunk))
        else:
            piece = chunk[offset : offset + stop - start]
            write_chunk(self._scratch / "pieces" / f"{start}-{stop}", as_bytes(piece))

    def _ranges(self, folder: str) -> list[tuple[int, ...]]:
        return sorted(tuple(map(int, name.split("-"))) for name in (self._scratch / folder).names())

    def _finish(self, attributes: Document | None) -> None:
        if not (self._scratch / "owner").exists():
            raise StorageError(f"another job has taken over {self.place}")
        covered = 0
        for start, stop in (*self._ranges("ranges"), (self.shape[0], self.shape[0])):
            if start != covered:
                fault = "never written" if start > covered else "written by two tasks"
                raise StorageError(f"row {min(start, covered)} of {self.place} was {fault}")
            covered = stop
        chunk = np.zeros((self.chunk_rows, *self.shape[1:]), self.dtype)
        for start, stop in self._ranges("pieces"):
            index, offset = divmod(start, self.chunk_rows)
            piece = read_chunk(self._scratch / "pieces" / f"{start}-{stop}").view(self.dtype)
            chunk[offset : offset + stop - start] = piece.reshape(-1, *self.shape[1:])
            if stop % self.chunk_rows == 0 or stop == self.shape[0]:
                chunk[offset + stop - start :] = 0
                write_chunk(chunk_file(self.place, index, len(self.shape)), as_bytes(chunk))
        (self.place / CHUNKS).sync()
        (self.place / METADATA).write(array_metadata(self.shape, self.chunk_rows, self.dtype, attributes))
        self._scratch.remove()


def require_free_output(url: Url) -> None:
    """Refuse a path that holds anything but an output array that was never finished."""
    place, scratch = locate(url), f"{_UNFINISHED}-{TOKEN}"
    unfinished = any(name.startswith(_UNFINISHED) for name in place.names())
    require_vacant(place, f"{scratch}|{CHUNKS}" if unfinished else scratch)


@contextmanager
def output_array(
    url: Url, shape: Sequence[int], dtype: Any, attributes: Document | None = None
) -> Iterator[OutputArray]:
    """Give an array to fill. Its `zarr.json` is written on leaving; after an error nothing is left."""
    require_free_output(url)
    place, kind = locate(url), np.dtype(dtype).newbyteorder("<")
    existed = place.exists()
    rows = min(default_chunk_rows(prod(shape[1:]) * kind.itemsize), max(shape[0], 1))
    output = OutputArray(place, tuple(map(int, shape)), kind, int(rows), new_token())
    for name in place.names():  # sorted, so the chunks go before the folder that marks them as leftovers
        (place / name).remove()
    try:
        (output._scratch / "owner").put(b"")
        yield output
        output._finish(attributes)
    except BaseException:
        if (output._scratch / "owner").exists() and not (place / METADATA).exists():
            (place / CHUNKS).remove()
        output._scratch.remove()
        if not existed:
            place.remove_if_empty()
        raise
