"""An array inside a file, read a run of samples at a time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

# Takes a start and a stop, and gives those samples along the first axis. Calls follow on from one another.
ReadRun = Callable[[int, int], Any]


class StoredArray:
    """`chunks` is the shape of the pieces that are unpacked whole, if there are such. `seekable` says that
    reading can start at any sample at no cost, and `sparse` that runs come as CSR."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    seekable: bool
    sparse = False

    def open(self, axis: int) -> AbstractContextManager[ReadRun]:
        """`axis` is 0 or -1: the axis along which the samples lie."""
        raise NotImplementedError


@dataclass(frozen=True)
class Container:
    """A format's name and its arrays. A lone array has the key ""."""

    format: str
    arrays: Mapping[str, StoredArray]


def is_vector(shape: tuple[int, ...]) -> bool:
    return sum(size != 1 for size in shape) <= 1


def runs_of(array: Any, axis: int) -> ReadRun:
    """Read from anything that takes numpy's slices, be it dense or sparse."""
    if hasattr(array, "tocsr"):
        from scipy.sparse import csr_array

        if hasattr(array, "check_format"):
            array.check_format()  # SciPy trusts the indices
        rows = csr_array(array if axis == 0 else array.T)
        return lambda start, stop: rows[start:stop]
    if axis == 0:
        return lambda start, stop: np.asarray(array[start:stop])
    return lambda start, stop: np.moveaxis(np.asarray(array[..., start:stop]), -1, 0)


@dataclass(frozen=True)
class WholeArray(StoredArray):
    """An array that its library can only load whole. `load` is called by the task that reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Any]
    sparse: bool = False
    chunks = None
    seekable = False

    @contextmanager
    def open(self, axis: int) -> Iterator[ReadRun]:
        yield runs_of(self.load(), axis)


class _Unpacked(StoredArray):
    def __init__(self, packed: StoredArray, scale: float, offset: float, gaps: list[Any]) -> None:
        self._packed, self._scale, self._offset, self._gaps = packed, scale, offset, gaps
        self.shape, self.chunks, self.seekable = packed.shape, packed.chunks, packed.seekable
        self.dtype = packed.dtype if packed.dtype.kind == "f" else np.dtype(np.float64)

    @contextmanager
    def open(self, axis: int) -> Iterator[ReadRun]:
        def unpack(values: Any) -> Any:
            return np.where(
                np.isin(values, self._gaps), np.nan, values.astype(self.dtype) * self._scale + self._offset
            )

        with self._packed.open(axis) as read:
            yield lambda start, stop: unpack(read(start, stop))


def unpacked(array: StoredArray, attributes: Mapping[str, Any]) -> StoredArray:
    """The values that an array stands for under the CF conventions, which netCDF and xarray follow."""

    def numbers(*keys: str) -> list[Any]:
        found = (value for key in keys for value in np.ravel(attributes.get(key, ())))
        return [value for value in found if isinstance(value, np.number)]

    scale = numbers("scale_factor")
    offset = numbers("add_offset")
    gaps = numbers("_FillValue", "missing_value")
    if array.dtype.kind not in "iuf" or not (scale or offset or gaps):
        return array
    return _Unpacked(array, float((*scale, 1)[0]), float((*offset, 0)[0]), gaps)
