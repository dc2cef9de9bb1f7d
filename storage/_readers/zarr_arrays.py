"""Other people's zarr arrays and groups, in format 2 or 3."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.files import ZARR_MARKERS, filesystem, shown
from rvfldl_dask.storage._readers.stored import ReadRun, StoredArray, runs_of


@dataclass(frozen=True)
class _ZarrArray:
    url: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    seekable = True

    @contextmanager
    def open(self, axis: int) -> Iterator[ReadRun]:
        _refuse_pickles(self.url)
        yield runs_of(zarr.open_array(self.url, mode="r"), axis)


def _refuse_pickles(url: str) -> None:
    """A codec named in the metadata runs as soon as a chunk is read."""
    fs, path = filesystem(url)
    for marker in ZARR_MARKERS[:2]:
        if fs.exists(f"{path}/{marker}"):
            metadata = json.loads(fs.cat_file(f"{path}/{marker}"))
            codecs = [metadata.get(key) for key in ("compressor", "filters", "codecs")]
            if "pickle" in json.dumps(codecs).lower():
                raise InputError(f"{shown(url)} holds pickled Python objects, which are never loaded")


def _is_group(url: str) -> bool:
    fs, path = filesystem(url)
    if fs.exists(f"{path}/zarr.json"):
        return json.loads(fs.cat_file(f"{path}/zarr.json")).get("node_type") == "group"
    return not fs.exists(f"{path}/.zarray")


def zarr_arrays(url: str) -> dict[str, StoredArray]:
    """A group's arrays by their paths, or a lone array under the key ""."""
    _refuse_pickles(url)
    if not _is_group(url):
        array = zarr.open_array(url, mode="r")
        return {"": _ZarrArray(url, array.shape, array.dtype, array.chunks)}
    fs, path = filesystem(url)
    arrays: dict[str, StoredArray] = {}
    for child in sorted(entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)):
        if child not in ZARR_MARKERS and any(
            fs.exists(f"{path}/{child}/{marker}") for marker in ZARR_MARKERS
        ):
            arrays |= {
                f"{child}/{key}".rstrip("/"): array for key, array in zarr_arrays(f"{url}/{child}").items()
            }
    return arrays
