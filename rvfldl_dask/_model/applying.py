"""Apply a function of rows, such as a model's predictions, to a source or to a Dask array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from rvfldl_dask._data.blocks import BLOCK_ROWS, Partition
from rvfldl_dask._data.partitions import PARTITION_ROWS, ArrayRows, checked_chunk, is_dask
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._stored import Array

# Such rows would make one task, which takes longer to schedule than a row takes to predict.
_MOST_VALUES_AT_ONCE = 2**15


def _stack(parts: list[Any]) -> Any:
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _apply_to_partition(partition: Partition, function: Callable[[Array], Any]) -> Any:
    return _stack([function(block.X) for block in partition.blocks()])


def apply_to_source(
    function: Callable[[Array], Any], source: Source, executor: Executor, size: int = PARTITION_ROWS
) -> Any:
    """Call `function` on each block, in tasks of at most `size` rows, and stack the results."""
    shared, parts = Persisted(function, "model"), source.partitions(executor.threads, size)
    return _stack(executor.run([job("apply-model", _apply_to_partition, part, shared) for part in parts]))


def _apply_to_chunk(X: Any, function: Callable[[Array], Any], block_info: Any = None) -> Any:
    X = checked_chunk(X, block_info[0]["array-location"][0][0])
    return function(X) if len(X) else function(np.zeros((1, X.shape[1]), X.dtype))[:0]


def apply_to_matrix(function: Callable[[Array], Any], X: Any, size: int = PARTITION_ROWS) -> Any:
    """The same for a numpy or CSR matrix. A Dask matrix gives a lazy Dask array."""
    if isinstance(X, np.ndarray) and X.size <= _MOST_VALUES_AT_ONCE and len(X) <= min(size, BLOCK_ROWS):
        return function(X)
    if not is_dask(X):
        return apply_to_source(function, Source.of_rows(ArrayRows(X)), LocalExecutor(), size)
    import dask

    X = X.rechunk({1: -1})
    example = function(np.zeros((1, X.shape[1]), X.dtype))
    return X.map_blocks(
        _apply_to_chunk,
        dask.delayed(function, pure=False, traverse=False),
        chunks=(X.chunks[0], *((size,) for size in example.shape[1:])),
        drop_axis=[1] if example.ndim == 1 else [],
        new_axis=[2] if example.ndim == 3 else [],
        meta=example[:0],
    )
