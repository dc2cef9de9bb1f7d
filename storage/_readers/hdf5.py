"""HDF5 files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers.files import File, is_remote
from rvfldl_dask.storage._readers.limits import MAX_LABEL_CHARACTERS, check_whole
from rvfldl_dask.storage._readers.stored import ReadRun, StoredArray, WholeArray, runs_of
from rvfldl_dask.storage._readers.types import Array


@contextmanager
def _open(file: File) -> Iterator[h5py.File]:
    if file.seekable and not is_remote(file.url):
        # Locks fail on some network disks, and nothing is written.
        with h5py.File(file.url, "r", locking=False) as root:
            yield root
    else:
        with file.open_random() as stream, h5py.File(stream, "r") as root:
            yield root


@dataclass(frozen=True)
class _Dataset:
    file: File
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    matlab: str | None  # MATLAB's class, in a .mat file

    @property
    def seekable(self) -> bool:
        return self.file.seekable

    @contextmanager
    def open(self, axis: int) -> Iterator[ReadRun]:
        with _open(self.file) as root:
            dataset = root[self.key]
            _require_values(dataset, f"{self.file.name}: {self.key}")
            if self.matlab is None:
                yield runs_of(dataset, axis)
            else:
                yield partial(self._read_matlab, root, dataset, axis)

    def _read_matlab(self, root: h5py.File, dataset: h5py.Dataset, axis: int, start: int, stop: int) -> Array:
        values = dataset[..., start:stop].T if axis == 0 else np.moveaxis(dataset[start:stop].T, -1, 0)
        if self.matlab == "char":
            return np.array([_characters(row).rstrip() for row in values])
        if self.matlab == "cell":
            return np.array([_cell(root[item]) for item in values.ravel()], dtype=object).reshape(
                values.shape
            )
        return values


def _require_values(dataset: h5py.Dataset, where: str) -> None:
    """HDF5 gives zeros for whatever was never written, as when a writer stopped half-way."""
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{where} keeps its values in other files, which are not read")
    if not dataset.id.get_storage_size():
        raise InputError(f"{where} is empty: no values were written to it")
    if dataset.chunks is not None:
        total = math.prod(
            -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        if (written := dataset.id.get_num_chunks()) < total:
            raise InputError(f"{where} is incomplete: only {written:,} of its {total:,} chunks were written")


def _class(item: Any) -> str:
    name = item.attrs.get("MATLAB_class", b"double")
    return name.decode() if isinstance(name, bytes) else str(name)


def _characters(codes: Array) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


def _cell(item: h5py.Dataset) -> str:
    if item.attrs.get("MATLAB_empty"):
        return ""
    if item.size > (MAX_LABEL_CHARACTERS if _class(item) == "char" else 1):
        raise InputError(f"the cell {item.name} holds {item.size:,} values, not a label")
    return _characters(item[()].ravel()) if _class(item) == "char" else label_text(item[()].item())


def _load_sparse(file: File, key: str, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import csc_array

    with _open(file) as root:
        group = root[key]
        check_whole(
            16 * group["data"].size, f"{file.name}: the sparse matrix {key}", "save it in several files"
        )
        matrix = csc_array(
            (group["data"][()], group["ir"][()].astype(np.int64), group["jc"][()].astype(np.int64)), shape
        )
    matrix.check_format()
    return matrix


def _describe(file: File, key: str, item: Any, matlab: bool) -> StoredArray | None:
    if not isinstance(item, h5py.Dataset):
        if not matlab or "MATLAB_sparse" not in item.attrs or "data" not in item:
            return None
        size = (int(item.attrs["MATLAB_sparse"]), item["jc"].size - 1)
        return WholeArray(size, item["data"].dtype, partial(_load_sparse, file, key, size))
    shape = item.shape or ()
    if not matlab:
        return _Dataset(file, key, shape, item.dtype, item.chunks, None)
    kind = _class(item)
    if item.attrs.get("MATLAB_empty"):
        return _Dataset(file, key, (0, 0), item.dtype, None, kind)
    if kind == "char":
        return _Dataset(file, key, shape[::-1][:1], np.dtype(str), None, kind)
    # MATLAB's string, categorical and table are opaque handles that merely look like numbers.
    dtype = np.dtype("V1") if "MATLAB_object_decode" in item.attrs else item.dtype
    return _Dataset(file, key, shape[::-1], dtype, item.chunks and item.chunks[::-1], kind)


def hdf5_arrays(file: File, matlab: bool = False) -> dict[str, StoredArray]:
    """Every array in the file. Links to other files are not followed."""
    arrays: dict[str, StoredArray] = {}

    def visit(key: str, item: Any) -> None:
        if "pandas_type" in item.attrs:
            raise InputError(f"{file.name} is a pandas HDF store, which may hold pickles; save it as Parquet")
        inside_sparse = key.rpartition("/")[0] in arrays
        if not key.startswith("#") and not inside_sparse and (array := _describe(file, key, item, matlab)):
            arrays[key] = array

    with _open(file) as root:
        root.visititems(visit)
    return arrays
