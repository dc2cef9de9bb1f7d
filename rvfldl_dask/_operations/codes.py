"""Apply a dictionary model to a source of rows, writing the result block by block where the rows are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._data.blocks import Partition, block_rows, join
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.parameters import check_parameters
from rvfldl_dask._operations.inputs import open_rows
from rvfldl_dask._operations.scoring import write_results
from rvfldl_dask._rvfldl import restoring
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.restoring import as_flags
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.reconstruction import reconstruct, squared_errors
from rvfldl_dask.storage._chunks import default_chunk_rows
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import Url
from rvfldl_dask.storage._output import OutputArray
from rvfldl_dask.storage._readers import ReadOptions, Table
from rvfldl_dask.storage._readers.types import Expected


@dataclass(frozen=True)
class Operation:
    """What to do to each block of rows. If `masked`, `function` also takes its mask and first row's number.

    `width` is that of a result's row; `are_samples` says that it is a sample rather than a code.
    """

    name: str
    function: Callable[..., Array]
    width: int
    are_samples: bool = True
    masked: bool = False


def require_dictionary(model: FittedModel) -> None:
    """Refuse a model that cannot reconstruct, before any work is done."""
    reconstruct(model.predictor, np.zeros((1, model.input_schema.n_features)))


def encoding(model: FittedModel) -> Operation:
    return Operation("encode", model.predictor.encode, model.predictor.n_components, are_samples=False)


def reconstruction(model: FittedModel, from_codes: bool = False) -> Operation:
    require_dictionary(model)
    function = model.predictor.decode if from_codes else partial(reconstruct, model.predictor)
    return Operation("reconstruct", function, model.schema.n_features)


def denoising(model: FittedModel, noise: float | str = "auto") -> Operation:
    check_parameters({"noise": noise})
    function = partial(restoring.denoise, restoring.restoring_network(model.predictor), noise=noise)
    return Operation("denoise", function, model.schema.n_features)


def _inpaint(network: Network, value: float | None, X: Array, mask: Array | None, first_row: int) -> Array:
    missing = np.zeros(X.shape, bool) if value is None else np.asarray(value == X)
    return restoring.fill(
        network, restoring.blanked(X, missing if mask is None else missing | mask, first_row)
    )


def inpainting(model: FittedModel, missing_value: float | None = None) -> Operation:
    function = partial(_inpaint, restoring.restoring_network(model.predictor), missing_value)
    return Operation("inpaint", function, model.schema.n_features, masked=True)


def open_codes(source: Url, options: ReadOptions, model: FittedModel) -> Source:
    """Open codes that `encode` wrote, as rows of the code's length."""
    length = model.predictor.n_components
    try:
        return open_rows(
            source, options, Expected(length, split="test", labels="ignored", adapt=True, owner="the model")
        )
    except InputError as error:
        raise InputError(f"reading codes of length {length}: {error}") from None


def _write_chunk(
    operation: Operation, partition: Partition, out: OutputArray, start: int, mask: Array | None
) -> None:
    X = join(partition.blocks()).X
    result = operation.function(X, mask, start) if operation.masked else operation.function(X)
    out.write(start, result[:, : operation.width])


def write_rows(
    model: FittedModel, operation: Operation, source: Source, out: Url, executor: Executor, mask: Any = None
) -> tuple[int, int]:
    """Write a zarr array with a row for each of the source's, all or nothing, and return its shape."""
    if not source.n_samples:
        raise InputError(f"there are no rows to {operation.name}")
    shape = (source.n_samples, operation.width)
    dtype = np.dtype(getattr(model.predictor, "dtype", np.float64))
    if operation.masked:  # the values that are not missing must come back exactly
        dtype = np.result_type(dtype, source.dtype)
    attributes: dict[str, Any] = {"operation": operation.name}
    if operation.are_samples:
        facts = {"image_shape": model.schema.image_shape, "feature_names": model.schema.feature_names}
        attributes |= {name: value for name, value in facts.items() if value is not None}
    row_bytes = dtype.itemsize * max(operation.width, source.n_features)
    step = min(default_chunk_rows(row_bytes), -(-source.n_samples // executor.threads))
    array, shared = OutputArray(locate(out), shape, dtype, step), Persisted(operation, "model")
    is_table = source.schema.column_kinds is not None  # codes never are
    partitions = (model.reading(source) if is_table else source).partitions(0, step)

    def jobs() -> Iterator[Job]:
        for start, partition in zip(range(0, source.n_samples, step), partitions, strict=True):
            flags = None if mask is None else as_flags(mask[start : start + step]).reshape(-1, shape[1])
            yield job(f"{operation.name}-rows", _write_chunk, shared, partition, array, start, flags)

    with array.filling(attributes):
        list(executor.stream(jobs(), operation.name.capitalize(), len(partitions)))
    return shape


@dataclass(frozen=True)
class _ErrorColumns:
    predictor: Predictor
    step: int

    @property
    def names(self) -> list[str]:
        return ["error"]

    def compute(self, X: Array, table: Table) -> tuple[list[pa.Array], None]:
        return [pa.array(squared_errors(self.predictor, X) if len(X) else np.zeros(0))], None


def write_errors(model: FittedModel, source: Url, out: Url, executor: Executor, options: ReadOptions) -> int:
    """Write each sample's mean squared reconstruction error, and return how many."""
    columns = _ErrorColumns(model.predictor, block_rows(model.schema.n_features))
    return write_results(model, columns, source, out, executor, options, "Scoring").n_rows
