"""An array inside a file, read a run of samples at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rvfldl_dask.storage._readers.types import Array

# Takes a start and a stop, and gives those samples along the first axis. Calls follow on from one another.
ReadRun = Callable[[int, int], Array]


class StoredArray(Protocol):
    """`axis` is 0 or -1: the axis along which the samples lie."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of the pieces that are unpacked whole, if there are such."""

    @property
    def seekable(self) -> bool:
        """Whether reading can start at any sample at no cost."""

    def open(self, axis: int) -> AbstractContextManager[ReadRun]: ...


def is_vector(shape: tuple[int, ...]) -> bool:
    return sum(size != 1 for size in shape) <= 1


def runs_of(array: Any, axis: int) -> ReadRun:
    """Read from anything that takes numpy's slices, be it dense or sparse."""
    if hasattr(array, "tocsr"):
        rows = (array if axis == 0 else array.T).tocsr()
        rows.check_format()  # `toarray` trusts the indices
        return lambda start, stop: rows[start:stop].toarray()
    if axis == 0:
        return lambda start, stop: np.asarray(array[start:stop])
    return lambda start, stop: np.moveaxis(np.asarray(array[..., start:stop]), -1, 0)


@dataclass(frozen=True)
class WholeArray:
    """An array that its library can only load whole. `load` is called by the task that reads it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Any]
    chunks = None
    seekable = False

    @contextmanager
    def open(self, axis: int) -> Iterator[ReadRun]:
        yield runs_of(self.load(), axis)
