"""Named arrays in one `.npz` file, with a checksummed index and no pickle."""

import errno
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from rvfldl_dask._errors import RVFLDLError, StorageError
from rvfldl_dask.storage._documents import Document, decode, digest, encode
from rvfldl_dask.storage._location import DamagedError, Location, reason, redact

Arrays = dict[str, NDArray[Any]]
_INDEX = "index.json"


def _checksum(array: NDArray[Any]) -> str:
    if array.flags.f_contiguous and not array.flags.c_contiguous:  # `.npy` keeps this order, so spare a copy
        return "F" + _checksum(array.T)
    values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return digest([array.dtype.str, array.shape, xxhash.xxh3_128_hexdigest(values.data)])


def write_archive(place: Location, arrays: Mapping[str, Any], meta: Document, replace: bool = False) -> str:
    """Write atomically, and return a checksum of all the arrays."""
    checksums = {}
    with place.writing(replace) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            if array.dtype.hasobject:
                raise StorageError(f"the array {name!r} holds Python objects, which cannot be stored")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            checksums[name] = _checksum(array)
        archive.writestr(_INDEX, encode("arrays", {"meta": meta, "arrays": checksums}))
    return digest(checksums)


def read_archive(place: Location, checksum: str | None = None) -> tuple[Document, Arrays]:
    arrays = {}
    try:
        with place.open() as file, zipfile.ZipFile(file) as archive:
            index = decode("arrays", archive.read(_INDEX), place)
            for name in index["arrays"]:
                with archive.open(f"{name}.npy") as member:
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
    except (RVFLDLError, MemoryError):
        raise
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a broken file
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL is a bad offset
            raise StorageError(f"cannot read {place}: {reason(error)}") from None
        raise DamagedError(f"{place} is damaged or unreadable: {redact(str(error))}") from None
    found = {name: _checksum(array) for name, array in arrays.items()}
    if found != index["arrays"] or checksum not in (None, digest(found)):
        raise DamagedError(f"{place} is damaged: it does not match its checksum")
    return index["meta"], arrays
