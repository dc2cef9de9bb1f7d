"""Cut an array, a Dask array or a store into partitions that tasks read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from rvfldl_dask._data.blocks import Block, CategoryNames, block_rows, rebatch, refuse_infinity
from rvfldl_dask._data.reserve import Reserve
from rvfldl_dask._execution.jobs import Chunk, Job, job
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._schema import Schema

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store
    from rvfldl_dask.storage._slices import StoreSlice

# A partial Gram matrix is large, so a task covers many rows before it hands one over.
PARTITION_ROWS = 32768
_LIGHT_WORK_ROWS = 2**19  # a pass that asks for partitions this long does little more than read them
_FEWEST_VALUES = 2**15
_MOST_DASK_VALUES = 2**25

Reader = Callable[[], Iterable[Block]]
# For each partition, what reads it; and what gives the texts of its keys, if it brings them along.
Readers = Iterator[tuple[Reader | Job, CategoryNames | None]]


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def partition_edges(n_samples: int, n_features: int, threads: int, size: int) -> list[int]:
    """Offsets of equal partitions of at most `size` rows: a multiple of `threads`, but for tiny data.

    With 0 threads, all but the last have exactly `size` rows.
    """
    if not threads:
        return [*range(0, n_samples, size), n_samples]
    count = -(-n_samples // (size * threads)) * threads
    worthwhile = max(n_samples * n_features // _FEWEST_VALUES, -(-n_samples // size))
    count = max(1, min(count, worthwhile, n_samples))
    return [n_samples * index // count for index in range(count + 1)]


def _array_blocks(
    first_row: int, X: Any, labels: Array | None, weights: Array | None, groups: Array | None
) -> Iterator[Block]:
    step = block_rows(X.shape[1])
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        part = X[rows].toarray() if sparse.issparse(X) else X[rows]
        factors = np.ones(len(part)) if weights is None else weights[rows]
        numbers = first_row + start + np.arange(len(part))
        yield Block(part, _cut(labels, rows), factors, numbers, _cut(groups, rows))


def _cut(column: Any, rows: slice) -> Any:
    return None if column is None else column[rows]


@dataclass(frozen=True)
class ArrayRows:
    """A numpy array or a CSR matrix that has been checked. `labels` are indices into `classes`."""

    X: Any
    labels: Any = None
    classes: Array | None = None
    weights: Any = None
    groups: Array | None = None
    version = None

    @property
    def columns(self) -> tuple[Any, ...]:
        return self.X, self.labels, self.weights, self.groups

    @property
    def n_samples(self) -> int:
        return self.X.shape[0]

    def readers(self, first_row: int, threads: int, size: int) -> Readers:
        for start, stop in pairwise(partition_edges(self.n_samples, self.X.shape[1], threads, size)):
            parts = (_cut(column, slice(start, stop)) for column in self.columns)
            yield partial(_array_blocks, first_row + start, *parts), None


def checked_chunk(X: Any, first_row: int) -> Array:
    """A chunk of a Dask array as a dense one."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    refuse_infinity(X, first_row)
    return X


def _chunk_reader(first_row: int, X: Any, *columns: Array | None) -> Reader:
    return partial(_array_blocks, first_row, checked_chunk(X, first_row), *columns)


class DaskRows(ArrayRows):
    """A Dask array. Labels and weights may be Dask or numpy arrays."""

    def readers(self, first_row: int, threads: int, size: int) -> Readers:
        import dask.array as da

        # Unlike a store's, these partitions sit in memory whole.
        size = max(1, min(size, _MOST_DASK_VALUES // self.X.shape[1]))
        edges = partition_edges(self.n_samples, self.X.shape[1], threads, size)

        def chunks(column: Any) -> list[Any]:
            if column is None or isinstance(column, np.ndarray):
                return [None if column is None else column[start:stop] for start, stop in pairwise(edges)]
            cut = da.rechunk(column, (tuple(np.diff(edges).tolist()), -1)[: column.ndim], method="tasks")
            graph = dict(cut.__dask_graph__())
            return [Chunk(graph, (cut.name, index, 0)[: 1 + cut.ndim]) for index in range(len(edges) - 1)]

        for start, *parts in zip(edges[:-1], *map(chunks, self.columns), strict=True):
            yield job("read-rows", _chunk_reader, first_row + start, *parts), None


def _nearest(boundaries: list[int], edges: list[int]) -> list[int]:
    """Move each edge to the nearest boundary. Edges that meet become one."""
    places = np.rint(np.interp(edges, boundaries, np.arange(len(boundaries)))).astype(int)
    return [boundaries[at] for at in np.unique(places)] if boundaries[-1] else edges


def _store_blocks(
    first_row: int, rows: "StoreSlice", schema: Schema, reserve: Reserve, sides: Array | None
) -> Iterator[Block]:
    def blocks() -> Iterator[Block]:
        split, start = reserve.split, 0
        weights = rows.weights() if schema.weight_column else None
        groups = rows.id_hashes([split.name]) if split.name and split.name in schema.id_columns else None
        keys = rows.id_hashes(schema.key_columns) if schema.key_columns and reserve.fraction else None
        for X, labels in rows.read():
            at, start = slice(start, start + len(X)), start + len(X)
            factors = np.ones(len(X)) if weights is None else weights[at]
            block = Block(X, labels, factors, first_row + np.arange(at.start, at.stop), _cut(groups, at))
            yield reserve.select(block, schema, _cut(keys, at), _cut(sides, at))

    return rebatch(blocks(), block_rows(schema.n_features))


@dataclass(frozen=True)
class StoreRows:
    """A store's rows on one side of its reserve. `n_samples` is an upper bound; a partition may be empty."""

    store: "Store"
    reserve: Reserve

    @property
    def n_samples(self) -> int:
        return self.store.n_samples

    @property
    def classes(self) -> Array | None:
        return self.store.classes

    @property
    def version(self) -> str:
        return f"{self.store.data_version}:{self.reserve}"

    def readers(self, first_row: int, threads: int, size: int) -> Readers:
        width = self.store.n_features
        edges = partition_edges(self.n_samples, width, threads, size)
        # A chunk on an edge is read twice. That is worth it for equal partitions, unless the work is light.
        if size >= _LIGHT_WORK_ROWS:
            edges = _nearest(self.store.boundaries(), edges)
        sides = self.reserve.sides_of_repeats(self.store)
        for start, stop in pairwise(edges):
            rows = self.store.slice(start, stop)
            how = self.store.schema, self.reserve, _cut(sides, slice(start, stop))
            yield partial(_store_blocks, first_row + start, rows, *how), rows.category_names
