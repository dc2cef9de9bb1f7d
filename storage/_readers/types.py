"""What every reader is given and what it returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from rvfldl_dask.storage._columns import Array, ColumnKind, conformed_matrix

TaskName = Literal["classification", "regression"]


@dataclass(frozen=True)
class Expected:
    """What the model or store that the rows are for already knows. It settles what a file leaves open.

    Attributes
    ----------
    n_features, feature_names : the columns to deliver; named columns are picked and ordered by name
    image_shape : the shape of its images
    classes : its labels as text
    split : the pair to take from a container with a training and a test pair, unless the user chose
    labels : "ignored" reads no labels, as prediction needs none
    adapt : whether to resize image files to `image_shape` and pass over columns that it lacks, unasked
    owner : how messages name it
    column_kinds : its columns' kinds; None, where `n_features` is known, means that all are numbers
    label_column, target_names : the columns that it took its classes or its numeric targets from
    task, id_columns : its task, and the names of its ID columns
    empty_columns : the features that have had no value yet, so that their kinds are open
    """

    n_features: int | None = None
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    classes: tuple[str, ...] | None = None
    split: Literal["train", "test"] = "train"
    labels: Literal["read", "ignored"] = "read"
    adapt: bool = False
    owner: str = "the store"
    column_kinds: tuple[ColumnKind, ...] | None = None
    label_column: str | None = None
    task: TaskName | None = None
    target_names: tuple[str, ...] | None = None
    id_columns: tuple[str, ...] = ()
    empty_columns: tuple[str, ...] = ()


NOTHING_EXPECTED = Expected()


@dataclass(frozen=True)
class Skipped:
    """A row or file that was set aside.

    `position` counts the rows of its table that come before it; `name` is what `Table.names` would have held.
    """

    where: str
    reason: str
    position: int = 0
    name: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {self.reason}"


@dataclass(frozen=True)
class Table:
    """Consecutive rows that are in memory together. There may be none, if all were skipped.

    Attributes
    ----------
    features : one of three forms, the same for all tables of a source. Where all columns are numbers, an
        (n, n_features) C-ordered array with NaN for gaps, or a SciPy CSR array. Text gives the narrowest
        dtype that holds the values read so far, so within a part the dtype may widen; it never narrows.
        Otherwise an Arrow table whose columns are as `_columns.conform` gives them.
    labels : (n,) array of bool, integers, floats or str, or None. Text gives integers when all of the
        table's labels are plain whole numbers, so labels of different tables are matched by their text.
        For regression, (n, n_targets) of float64. Where some rows have no label, it is a masked array.
    names : (n,) array of str, the files that the rows come from, or None
    skipped : the rows that were set aside
    ids : the ID columns as the source gives them, or None
    """

    features: Any
    labels: Array | None = None
    names: Array | None = None
    skipped: tuple[Skipped, ...] = ()
    ids: pa.Table | None = None

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @cached_property
    def X(self) -> Array:
        """The features as the dense matrix that models see."""
        if isinstance(self.features, pa.Table):
            return conformed_matrix(self.features)
        return self.features if isinstance(self.features, np.ndarray) else self.features.toarray()


class Part(Protocol):
    """A run of a unit's rows that one task converts. It pickles small, and opens its own files."""

    def tables(self) -> Iterator[Table]:
        """The rows in order, in tables of bounded size. Bad input raises `InputError`."""


@dataclass(frozen=True)
class Reading:
    """What a unit was understood to hold, and the parts that deliver it, in order.

    `labels_from` says in words where the labels are, such as "column 'digit'"; it is None without labels.
    `n_samples` is known only where the format states it. `notes` are choices that the user should hear of.
    `column_kinds` is None where all are numbers, and `task` without labels. `label_column` names the one
    column of labels, if a header does; `target_names` has a name for each target of a regression.
    """

    name: str
    format: str
    n_features: int
    parts: tuple[Part, ...]
    labels_from: str | None = None
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    n_samples: int | None = None
    notes: tuple[str, ...] = ()
    column_kinds: tuple[ColumnKind, ...] | None = None
    label_column: str | None = None
    task: TaskName | None = None
    target_names: tuple[str, ...] | None = None
    id_columns: tuple[str, ...] = ()
    sparse: bool = False
    empty_columns: tuple[str, ...] = ()

    def tables(self) -> Iterator[Table]:
        """All parts' tables, one after another."""
        for part in self.parts:
            yield from part.tables()
