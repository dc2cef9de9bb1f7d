"""Sources of rows: an array in memory, a Dask array or a store, each cut into spans that tasks read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import gcd
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import sparse

from rvfldl_dask._execution.jobs import Chunk, Held, Job, job
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block, block_rows, identities, rebatch, require_finite, uniform

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store

# A partial Gram matrix is large, so a task covers many rows before it hands one over.
SPAN_ROWS = 32768
_FEWEST_SPAN_VALUES = 2**15
_MOST_DASK_SPAN_VALUES = 2**25


class Source(Protocol):
    """Rows to learn from or to score. Blocks carry labels as indices into `classes`."""

    n_samples: int
    n_features: int
    dtype: np.dtype[Any]
    classes: Array | None
    feature_names: tuple[str, ...] | None
    image_shape: tuple[int, ...] | None
    version: str | None  # changes whenever the rows do; None if that cannot be known

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[Job | Held]:
        """Cut the rows, in order, into about equal spans that keep `slots` tasks busy."""


def gram_span_rows(n_folds: int) -> int:
    """The most rows in a task of the Gram pass. It hands over a matrix for each group, so more need more."""
    return min(SPAN_ROWS // 2 * (n_folds + 1), 2**18)


def slots_a_draw(slots: int, n_draws: int) -> int:
    """Draws fill the slots together, so each needs fewer spans, and fewer partial sums to hold and add."""
    return slots // gcd(slots, n_draws)


def span_edges(n_samples: int, n_features: int, slots: int, span_rows: int) -> list[int]:
    """Offsets of equal spans of at most `span_rows` rows: a multiple of `slots`, unless the data is tiny."""
    count = -(-n_samples // (span_rows * slots)) * slots
    worthwhile = max(n_samples * n_features // _FEWEST_SPAN_VALUES, -(-n_samples // span_rows))
    count = max(1, min(count, worthwhile, n_samples))
    return [n_samples * index // count for index in range(count + 1)]


@dataclass(frozen=True)
class _ArraySpan:
    X: Any
    labels: Array | None
    weights: Array | None

    def blocks(self) -> Iterator[Block]:
        step = block_rows(self.X.shape[1])
        for start in range(0, self.X.shape[0], step):
            rows = slice(start, start + step)
            X = self.X[rows].toarray() if sparse.issparse(self.X) else self.X[rows]
            weights = np.ones(len(X)) if self.weights is None else self.weights[rows]
            yield Block(X, None if self.labels is None else self.labels[rows], weights)


class ArraySource:
    """A numpy array or a CSR matrix, known to be finite."""

    def __init__(
        self,
        X: Any,
        labels: Any = None,
        classes: Array | None = None,
        weights: Any = None,
        feature_names: tuple[str, ...] | None = None,
        image_shape: tuple[int, ...] | None = None,
    ) -> None:
        self._columns = (X, labels, weights)
        self.n_samples: int = X.shape[0]
        self.n_features: int = X.shape[1]
        self.dtype: np.dtype[Any] = X.dtype
        self.classes, self.feature_names, self.image_shape = classes, feature_names, image_shape
        self.version: str | None = None

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[Job | Held]:
        X, labels, weights = self._columns

        def cut(column: Any, start: int, stop: int) -> Any:
            return None if column is None else column[start:stop]

        edges = pairwise(span_edges(self.n_samples, self.n_features, slots, span_rows))
        return [Held(_ArraySpan(cut(X, *at), cut(labels, *at), cut(weights, *at)), "rows") for at in edges]


def _checked_span(first_row: int, X: Any, labels: Array | None, weights: Array | None) -> _ArraySpan:
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    require_finite(X, first_row)
    return _ArraySpan(X, labels, weights)


class DaskSource(ArraySource):
    """A Dask array. Labels and weights may be Dask or numpy arrays."""

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[Job | Held]:
        import dask.array as da

        # Unlike a store's, these spans sit in memory whole.
        span_rows = max(1, min(span_rows, _MOST_DASK_SPAN_VALUES // self.n_features))
        edges = span_edges(self.n_samples, self.n_features, slots, span_rows)

        def chunks(column: Any) -> list[Any]:
            if column is None:
                return [None] * (len(edges) - 1)
            if isinstance(column, np.ndarray):
                return [column[start:stop] for start, stop in pairwise(edges)]
            cut = da.rechunk(column, (tuple(np.diff(edges).tolist()), -1)[: column.ndim], method="tasks")
            graph = dict(cut.__dask_graph__())
            return [Chunk(graph, (cut.name, index, 0)[: 1 + cut.ndim]) for index in range(len(edges) - 1)]

        parts = zip(edges[:-1], *map(chunks, self._columns), strict=True)
        return [job("read-rows", _checked_span, *part) for part in parts]


@dataclass(frozen=True)
class _StoreSpan:
    rows: Any
    n_features: int
    reserve: float
    reserved: bool

    def blocks(self) -> Iterator[Block]:
        blocks = (self._select(Block(X, labels, np.ones(len(X)))) for X, labels in self.rows.read())
        return rebatch(blocks, block_rows(self.n_features))

    def _select(self, block: Block) -> Block:
        if not self.reserve and not self.reserved:
            return block
        return block[(uniform(identities(block.X, exact=True)) < self.reserve) == self.reserved]


class StoreSource:
    """A store's rows, less a stable reserve for validation; with `reserved`, that reserve alone.

    Whether a row is reserved follows from its values, not from a seed, so no model that was trained with
    the same fraction has seen it. With a reserve, `n_samples` is an upper bound and a span may be empty.
    """

    def __init__(self, store: "Store", reserve: float = 0.0, reserved: bool = False) -> None:
        self.store, self.reserve, self.reserved = store, reserve, reserved
        self.n_samples: int = store.n_samples
        self.n_features: int = store.n_features
        self.dtype: np.dtype[Any] = np.dtype(store.dtype)
        self.classes: Array | None = store.classes
        self.feature_names = None if store.feature_names is None else tuple(store.feature_names)
        self.image_shape = None if store.image_shape is None else tuple(store.image_shape)
        self.version: str | None = f"{store.data_version}:{reserve}:{reserved}"

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[Job | Held]:
        # Equal spans matter more than whole chunks: a chunk on an edge is merely read twice.
        edges = pairwise(span_edges(self.n_samples, self.n_features, slots, span_rows))
        slices = (self.store.slice(start, stop) for start, stop in edges)
        return [
            Held(_StoreSpan(rows, self.n_features, self.reserve, self.reserved), "rows") for rows in slices
        ]


@dataclass(frozen=True)
class Portions:
    """The rows of one pass: sources, each with a factor on its rows' weights."""

    parts: tuple[tuple[Source, float], ...]

    def __add__(self, other: "Portions") -> "Portions":
        return Portions(self.parts + other.parts)

    def scaled(self, by: float) -> "Portions":
        return Portions(tuple((source, factor * by) for source, factor in self.parts))

    @property
    def version(self) -> str | None:
        if any(source.version is None for source, _ in self.parts):
            return None
        return repr([(source.version, factor) for source, factor in self.parts])

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[tuple[Job | Held, float]]:
        """Each span with its factor. A source is cut the same way whatever stands beside it."""
        return [(span, factor) for source, factor in self.parts for span in source.spans(slots, span_rows)]


def by_batch(source: Source, decay: float, apart: bool = False) -> Portions:
    """Discount each batch of a store by `decay` for every later one.

    Batches that are summed `apart` round the same way whichever others are learned with them.
    """
    if not isinstance(source, StoreSource) or (decay == 1 and not apart):
        return Portions(((source, 1.0),))
    numbers = [batch.number for batch in source.store.batches]
    return Portions(
        tuple(
            (StoreSource(source.store.select([number]), source.reserve), decay ** (len(numbers) - 1 - place))
            for place, number in enumerate(numbers)
        )
    )
