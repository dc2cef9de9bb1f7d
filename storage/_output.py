"""A plain zarr array that tasks fill chunk by chunk. It opens only once it is complete."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rvfldl_dask._errors import StorageError
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._chunks import CHUNKS, METADATA, array_metadata, as_bytes, chunk_file, write_chunk
from rvfldl_dask.storage._documents import Document
from rvfldl_dask.storage._files import locate, require_vacant
from rvfldl_dask.storage._location import TOKEN, Location, Url, new_token

_UNFINISHED = "unfinished"


@dataclass(frozen=True)
class OutputArray:
    """Pickles small, so that a task can write its own rows."""

    place: Location
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    def write(self, start: int, rows: Array) -> None:
        """Write the chunk that starts at this row. It may run twice."""
        chunk = np.zeros((self.chunk_rows, *self.shape[1:]), self.dtype)
        if start % len(chunk) or rows.shape != chunk[: self.shape[0] - start].shape:
            raise StorageError(f"{rows.shape} rows at row {start} do not fit a chunk of {self.place}")
        chunk[: len(rows)] = rows
        write_chunk(chunk_file(self.place, start // len(chunk), chunk.ndim), as_bytes(chunk))

    @contextmanager
    def filling(self, attributes: Document | None = None) -> Iterator[None]:
        """Its `zarr.json` is written on leaving; after an error nothing is left."""
        place = self.place
        require_free_output(place.url)
        existed, owner = place.exists(), place / f"{_UNFINISHED}-{new_token()}"
        for name in place.names():  # sorted, so the chunks go before the file that marks them as leftovers
            (place / name).remove()
        try:
            owner.put(b"")
            yield
            if not owner.exists():
                raise StorageError(f"another job has taken over {place}")
            if len((place / CHUNKS).names()) * self.chunk_rows < self.shape[0]:
                raise StorageError(f"some rows of {place} were never written, or the workers do not share it")
            (place / CHUNKS).sync()
            (place / METADATA).write(array_metadata(self.shape, self.chunk_rows, self.dtype, attributes))
        finally:
            if owner.exists() and not (place / METADATA).exists():
                (place / CHUNKS).remove()
            owner.remove()
            if not existed:
                place.remove_if_empty()


def require_free_output(url: Url) -> None:
    """Refuse a path that holds anything but an output array that was never finished."""
    place, mark = locate(url), f"{_UNFINISHED}-{TOKEN}"
    unfinished = any(name.startswith(_UNFINISHED) for name in place.names())
    require_vacant(place, f"{mark}|{CHUNKS}" if unfinished else mark)
