"""Apply a dictionary model to a source of rows, writing the result block by block where the rows are read."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.rules import AUTO, NOT_NEGATIVE, check_parameters
from rvfldl_dask._execution.jobs import Executor, Held, Job, job
from rvfldl_dask._maths import sparse_restoring as restoring
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Span, block_rows
from rvfldl_dask._training.source import Source, span_edges
from rvfldl_dask._workflow.inputs import open_input
from rvfldl_dask._workflow.masks import Mask
from rvfldl_dask._workflow.prediction import csv_cell, write_csv
from rvfldl_dask.storage._output import OutputArray, output_array
from rvfldl_dask.storage._readers import ReadOptions

Url = str | os.PathLike[str]

# These tasks hand nothing over, so short spans cost little and show progress.
_SPAN_ROWS = 8192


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


def _network(model: Any, command: str) -> Network:
    network = model._model
    if not isinstance(network, Network) or not hasattr(network.coder, "atoms"):
        raise InputError(f"{command} needs an RVFLDL model with the horseshoe or the sparse coder")
    restoring.require_norms(network)
    return network


def require_dictionary(model: Any) -> None:
    """Refuse a model that cannot reconstruct, before any work is done."""
    model._model.decode(model._model.encode(np.zeros((1, model.n_features_in_))))


def code_length(model: Any) -> int:
    return model._model.encode(np.zeros((1, model.n_features_in_))).shape[1]


def encoding(model: Any) -> Operation:
    return Operation("encode", model._model.encode, code_length(model), are_samples=False)


def reconstruction(model: Any, from_codes: bool = False) -> Operation:
    require_dictionary(model)
    function = model._model.decode if from_codes else partial(restoring.reconstruct, model._model)
    return Operation("reconstruct", function, model.n_features_in_)


def denoising(model: Any, noise: float | str = "auto") -> Operation:
    check_parameters({"noise": noise}, {"noise": NOT_NEGATIVE | AUTO})
    function = partial(restoring.denoise, _network(model, "denoise"), noise=noise)
    return Operation("denoise", function, model.n_features_in_)


def _inpaint(network: Network, value: float | None, X: Array, mask: Array | None, first_row: int) -> Array:
    missing = np.zeros(X.shape, bool) if value is None else np.asarray(value == X)
    return restoring.fill(
        network, restoring.blanked(X, missing if mask is None else missing | mask, first_row)
    )


def inpainting(model: Any, missing_value: float | None = None) -> Operation:
    function = partial(_inpaint, _network(model, "inpaint"), missing_value)
    return Operation("inpaint", function, model.n_features_in_, masked=True)


def open_codes(source: Url, options: ReadOptions, model: Any) -> Source:
    """Open codes that `encode` wrote, as rows of the code's length."""
    length = code_length(model)
    try:
        return open_input(
            source, options, SimpleNamespace(n_features_in_=length, _labelled=False, _record={})
        )
    except InputError as error:
        raise InputError(f"reading codes of length {length}: {error}") from None


def _write_span(operation: Operation, span: Span, out: OutputArray, start: int, bits: Array | None) -> int:
    def results() -> Iterator[Array]:
        row = 0
        for block in span.blocks():
            if not operation.masked:
                yield operation.function(block.X)
            else:
                own = bits if bits is None or len(bits) == 1 else bits[row : row + len(block)]
                mask = None if own is None else np.unpackbits(own, axis=1, count=operation.width).view(bool)
                yield operation.function(block.X, mask, start + row)
            row += len(block)

    return out.write(start, results())


def write_rows(
    model: Any, operation: Operation, source: Source, out: Url, executor: Executor, mask: Mask | None = None
) -> tuple[int, int]:
    """Write a zarr array with a row for each of the source's, all or nothing, and return its shape."""
    if not source.n_samples:
        raise InputError(f"there are no rows to {operation.name}")
    shape = (source.n_samples, operation.width)
    dtype = np.dtype(getattr(model._model, "dtype", np.float64))
    if operation.masked:  # the values that are not missing must come back exactly
        dtype = np.result_type(dtype, source.dtype)
    attributes = {"operation": operation.name}
    if operation.are_samples:
        names = getattr(model, "feature_names_in_", None)
        facts = {
            "image_shape": model._record["image_shape"],
            "feature_names": None if names is None else list(names),
        }
        attributes |= {name: value for name, value in facts.items() if value is not None}
    spans = source.spans(executor.slots, _SPAN_ROWS)
    edges = span_edges(source.n_samples, source.n_features, executor.slots, _SPAN_ROWS)
    shared = Held(operation, "model")
    with output_array(out, shape, dtype, attributes) as array:

        def jobs() -> Iterator[Job]:
            for span, (start, stop) in zip(spans, pairwise(edges), strict=True):
                bits = None if mask is None else np.packbits(mask.rows(start, stop), axis=1)
                yield job(f"{operation.name}-rows", _write_span, shared, span, array, start, bits)

        sum(executor.stream(jobs(), operation.name.capitalize(), len(spans)))
    return shape


@dataclass(frozen=True)
class _ErrorWriter:
    model: Any
    named: bool

    @property
    def columns(self) -> list[str]:
        return [*["file"] * self.named, "error"]

    def lines(self, X: Array, names: Sequence[str] | None) -> list[str]:
        errors = [f"{error:.8g}" for error in restoring.squared_errors(self.model, X)] if len(X) else []
        if not self.named:
            return errors
        return [
            f"{csv_cell(name)},{error}" for name, error in zip(names or [""] * len(X), errors, strict=True)
        ]


def write_errors(model: Any, source: Url, out: Url, executor: Executor, options: ReadOptions) -> int:
    """Write each sample's mean squared reconstruction error as CSV, and return how many."""
    writer_for, step = partial(_ErrorWriter, model._model), block_rows(model.n_features_in_)
    return write_csv(model, source, out, executor, options, writer_for, step, "Scoring")
