"""A source of rows: what its columns are, which batches it stands for, and how tasks get at it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rvfldl_dask._data.blocks import Block, CategoryNames, Partition
from rvfldl_dask._data.labels import positions
from rvfldl_dask._data.partitions import PARTITION_ROWS, ArrayRows, StoreRows
from rvfldl_dask._data.reserve import Reserve
from rvfldl_dask._data.split import Split
from rvfldl_dask._data.text import TextEncoder, names_among
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa

    from rvfldl_dask.storage import Store

# Each batch that is summed apart hands over whole Gram matrices, which many small batches do not repay.
_MOST_BATCHES_APART = 64


def id_text(ids: "pa.Table | None", files: Sequence[str] | None, row: int) -> str:
    """A row's IDs and file, as far as it has them."""
    named = {} if ids is None else ids.slice(row, 1).to_pylist()[0]
    texts = [f"{name} {value}" for name, value in named.items() if value is not None]
    return ", ".join(filter(None, [*texts, files[row] if files else ""]))


@dataclass(frozen=True)
class Revision:
    """Views of a store: the rows that have `gone` since an earlier version, and those that have `come`."""

    gone: "Store"
    come: "Store"


@dataclass(frozen=True)
class Source:
    """Rows to learn from or to score. Its blocks' labels are always indices into its own `classes`.

    Attributes
    ----------
    parts : the rows, each part with a factor on its weights
    store : the batches that it stands for, if it is a store's
    steps : applied to each block as it is read
    vocabulary : the texts of its categories, where no store has them
    read_classes : the classes that labels are read in, where a step turns them into something else
    find_ids : gives the IDs or files of numbered rows, where no store has them
    partly_labelled : whether some rows' labels are `UNLABELLED`
    revision : in an update that is given all rows, how they differ from those that the model has learned
    text : appends its derived columns after all steps; with `is_learned`, as for rows that are being learned
    """

    schema: Schema
    dtype: np.dtype[Any]
    classes: Array | None
    parts: tuple[tuple[ArrayRows | StoreRows, float], ...]
    store: "Store | None" = None
    reserve: Reserve = field(default_factory=Reserve)
    steps: tuple[Callable[[Block], Block], ...] = ()
    vocabulary: Mapping[float, str] = field(default_factory=dict)
    read_classes: Array | None = None
    partly_labelled: bool = False
    find_ids: Callable[[Sequence[int]], list[str]] | None = None
    revision: Revision | None = None
    text: TextEncoder | None = None
    is_learned: bool = False

    @classmethod
    def of_rows(cls, rows: ArrayRows, schema: Schema | None = None) -> "Source":
        return cls(schema or Schema(rows.X.shape[1]), rows.X.dtype, rows.classes, ((rows, 1.0),))

    @classmethod
    def of_store(cls, store: "Store", validation_fraction: float = 0.0, inside: bool = False) -> "Source":
        """A store's rows outside its reserve, or `inside` it."""
        schema = store.schema
        split = Split("group", name=schema.group_column) if schema.group_column else Split()
        reserve = Reserve(validation_fraction, inside, split)
        return cls(
            schema,
            store.dtype,
            store.classes,
            ((StoreRows(store, reserve), 1.0),),
            store,
            reserve,
            partly_labelled=store.n_unlabelled > 0,
        )

    @property
    def n_samples(self) -> int:
        return sum(rows.n_samples for rows, _ in self.parts)

    @property
    def n_features(self) -> int:
        return self.schema.n_features

    @property
    def own_schema(self) -> Schema:
        """Without the columns that `text` derives."""
        return self.text.narrowed(self.schema) if self.text else self.schema

    @property
    def n_outputs(self) -> int:
        return len(self.schema.target_names or ()) if self.classes is None else len(self.classes)

    @property
    def task_name(self) -> str:
        """What its labels are for."""
        return (
            "classification"
            if self.classes is not None
            else "regression"
            if self.n_outputs
            else "reconstruction"
        )

    @property
    def stores(self) -> list["Store"]:
        """What workers must be able to read."""
        return [] if self.store is None else [self.store]

    @property
    def in_memory(self) -> bool:
        return all(type(rows) is ArrayRows for rows, _ in self.parts)

    @property
    def version(self) -> str | None:
        """Changes whenever the rows or their weights do; None if that cannot be known."""
        return None if self.store is None else repr([(rows.version, factor) for rows, factor in self.parts])

    @property
    def has_groups(self) -> bool:
        """Whether its blocks have `groups`."""
        if self.store is None:
            return all(isinstance(rows, ArrayRows) and rows.groups is not None for rows, _ in self.parts)
        return self.reserve.split.name in self.store.schema.id_columns

    def split_by(self, split: Split) -> "Source":
        """A store's rows with the groups and the reserve of this split."""
        reserve = replace(self.reserve, split=split.reserving)
        if self.store is None or reserve == self.reserve:
            return self
        parts = (
            (replace(rows, reserve=reserve), factor)
            for rows, factor in self.parts
            if isinstance(rows, StoreRows)
        )
        return replace(self, reserve=reserve, parts=tuple(parts))

    def no_rows(self) -> Block:
        labels: Array | None = np.zeros((0, self.n_outputs)) if self.classes is None else np.zeros(0, np.intp)
        labels = None if self.task_name == "reconstruction" else labels
        return Block(np.zeros((0, self.n_features), self.dtype), labels, np.zeros(0), np.zeros(0, np.int64))

    def of_block(self, rows: Block) -> "Source":
        """Rows in memory, with this source's columns and classes."""
        return Source.of_rows(
            ArrayRows(rows.X, rows.labels, self.classes, rows.weights, rows.groups), self.schema
        )

    def mapped(self, step: Callable[[Block], Block], **changes: Any) -> "Source":
        """The rows after one more step, which may bring `changes` to the source's fields."""
        return replace(self, steps=(*self.steps, step), **changes)

    def with_text(self, text: TextEncoder | None, is_learned: bool = False) -> "Source":
        """The rows with this encoder's derived columns, in place of any other's."""
        schema = text.widened(self.own_schema) if text else self.own_schema
        return replace(self, schema=schema, text=text, is_learned=is_learned)

    def labelled(self) -> "Source":
        """Without the rows that have no label."""
        return self.mapped(Block.labelled, partly_labelled=False) if self.partly_labelled else self

    def without_class(self, label: Any) -> "Source":
        """The rows of this class, if there is one, become unlabelled."""
        if (
            self.classes is None
            or label is None
            or (place := positions(np.array([label]), self.classes)[0]) < 0
        ):
            return self
        return replace(self, classes=np.delete(self.classes, place), partly_labelled=True)

    def unlabelled(self) -> "Source":
        return self.mapped(
            partial(replace, labels=None),
            classes=None,
            schema=replace(self.schema, target_names=None, task=None),
            partly_labelled=False,
        )

    def category_names(self, keys: Iterable[float]) -> dict[float, str]:
        """The text of each of these hashes that the source's categories have."""
        if self.store is not None:
            return self.store.category_names(keys)
        return names_among(self.vocabulary, keys)

    def select(self, numbers: Iterable[int]) -> "Source":
        """These batches of the store alone."""
        assert self.store is not None
        return self.of_view(self.store.select(numbers))

    def of_view(self, store: "Store") -> "Source":
        """Other rows of the same store, with this source's classes, reserve and steps."""
        return replace(self, parts=((StoreRows(store, self.reserve), 1.0),), store=store)

    def by_batch(self, decay: float, together: Collection[int] | None = None) -> "Source":
        """Discount each batch of a store by `decay` for every later one.

        Batches other than those `together` (by default all) become parts of their own, whose sums round the
        same way whichever others are learned with them.
        """
        if self.store is None:
            return self
        numbers = [batch.number for batch in self.store.batches]
        apart = numbers if decay != 1 else [] if together is None else sorted({*numbers} - {*together})
        groups = [[n] for n in apart] if decay != 1 or len(apart) <= _MOST_BATCHES_APART else [apart]
        groups = [group for group in (sorted({*numbers} - {*apart}), *groups) if group]
        rows = [StoreRows(self.store.select(group), self.reserve) for group in groups]
        return replace(self, parts=tuple((own, decay ** (len(rows) - n)) for n, own in enumerate(rows, 1)))

    def partitions(self, threads: int, size: int = PARTITION_ROWS) -> list[Job | Persisted]:
        """Cut the rows, in order, into about equal partitions of at most `size` that keep `threads` busy."""
        found: list[Job | Persisted] = []
        first_row, text = 0, self.text and Persisted(self.text, "model")
        for rows, factor in self.parts:
            steps, classes = self.steps, self.read_classes if self.classes is None else self.classes
            if classes is not None and rows.classes is not None and rows.classes is not classes:
                steps = (partial(Block.relabelled, positions=positions(rows.classes, classes)), *steps)
            for read, names in rows.readers(first_row, threads, min(size, PARTITION_ROWS) if text else size):
                if isinstance(read, Job):  # a Dask frame's chunks have their derived columns already
                    found.append(job("prepare-rows", Partition, read, steps, factor))
                elif text:
                    plain = Partition(read, steps, factor)
                    args = (
                        Persisted(plain, "rows"),
                        Persisted(names or self._names_in(plain), "texts"),
                        self.is_learned,
                    )
                    found.append(job("prepare-rows", TextEncoder.of_partition, text, *args))
                else:
                    found.append(Persisted(Partition(read, steps, factor), "rows"))
            first_row += rows.n_samples
        return found

    def _names_in(self, partition: Partition) -> CategoryNames:
        """So that a task gets no texts but those of its own rows."""
        assert self.text is not None
        keys = (key for block in partition.blocks() for key in self.text.keys(block.X))
        return partial(names_among, self.category_names(keys))

    def jobs(self, name: str, function: Callable[..., Any], executor: Executor, *args: Any) -> list[Job]:
        """A job for each partition, which calls `function(partition, *args)`. The arguments are sent once."""
        shared = [Persisted(value, "model") for value in args]
        return [job(name, function, partition, *shared) for partition in self.partitions(executor.threads)]

    def row_names(self, numbers: Sequence[int]) -> list[str]:
        """Each row's IDs or file; failing those, its place."""
        if self.find_ids:
            return self.find_ids(numbers)
        if self.store is None:
            return [self.row(number) for number in numbers]
        slices = (self.store.slice(number, number + 1) for number in numbers)
        return [
            id_text(own.ids(), own.names(), 0) or self.row(n) for n, own in zip(numbers, slices, strict=True)
        ]

    def row(self, number: int) -> str:
        """A row, as messages name it."""
        for store in (rows.store for rows, _ in self.parts if isinstance(rows, StoreRows)):
            if number < store.n_samples:
                return store.row_name(number)
            number -= store.n_samples
        return f"row {number}"
