"""Chunks of zarr v3 arrays with the codecs `bytes` and `crc32c`, as single files.

zarr writes the metadata and can read these arrays. The chunks bypass it, because it reads a missing chunk
as zeros, copies each one several times, and syncs nothing.
"""

from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._documents import Document, damaged
from rvfldl_dask.storage._files import Location, MissingError

METADATA = "zarr.json"
CHUNKS = "c"


def default_chunk_rows(row_bytes: int) -> int:
    """4096 rows, which is one block of training, halved until a chunk is at most 16 MiB."""
    return min(4096, 1 << max((2**24 // max(row_bytes, 1)).bit_length() - 1, 0))


def array_metadata(
    shape: Sequence[int], chunk_rows: int, dtype: Any, attributes: Document | None = None
) -> bytes:
    """The `zarr.json` of an array in full-width chunks. The dtype `str` means UTF-8 text of any length."""
    import zarr
    from zarr.codecs import Crc32cCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=tuple(shape),
        chunks=(chunk_rows, *shape[1:]),
        dtype=dtype,
        compressors=Crc32cCodec(),
        attributes=attributes,
        zarr_format=3,
    )
    return files[METADATA].to_bytes()


def chunk_file(array: Location, index: int, ndim: int) -> Location:
    return array / "/".join((CHUNKS, str(index), *"0" * (ndim - 1)))


def as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """The values in C order and little-endian, without a copy where they already are."""
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def write_chunk(file: Location, data: NDArray[np.uint8]) -> int:
    """Write the bytes and their checksum, and return the checksum."""
    checksum = google_crc32c.value(data)
    file.put(data.data, checksum.to_bytes(4, "little"))
    return checksum


def read_chunk(file: Location, expected: int | None = None) -> NDArray[np.uint8]:
    """The bytes of a chunk, read-only. `expected` also catches a sound chunk that is in the wrong place."""
    try:
        data = np.frombuffer(file.read(), np.uint8)
    except MissingError:
        raise StorageError(f"the chunk {file} is missing") from None
    checksum = google_crc32c.value(data[:-4])
    if checksum.to_bytes(4, "little") != data[-4:].tobytes() or expected not in (None, checksum):
        raise damaged(f"the chunk {file}")
    return data[:-4]
