"""What every reader is given, and the rows that it returns."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._columns.kinds import conformed_matrix
from rvfldl_dask.storage._location import redact
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._schema import Schema

logger = logging.getLogger("rvfldl_dask")


@dataclass(frozen=True, kw_only=True)
class Expected(Schema):
    """The schema of the model or store that the rows are for. It settles what a file leaves open.

    Attributes
    ----------
    classes : its labels as text
    split : the pair to take from a container with a training and a test pair, unless the user chose
    labels : "ignored" reads no labels, as prediction needs none
    adapt : whether to resize image files to `image_shape` and pass over columns that it lacks, unasked
    owner : how messages name it
    """

    classes: tuple[str, ...] | None = None
    split: Literal["train", "test"] = "train"
    labels: Literal["read", "ignored"] = "read"
    adapt: bool = False
    owner: str = "the store"

    @classmethod
    def of(cls, schema: Schema, **more: Any) -> "Expected":
        return cls(**vars(schema.schema) | more)

    def keeps_unlabelled(self, options: ReadOptions) -> bool:
        """In a store with a key, a row waits for its label."""
        return bool(options.key_columns or self.key_columns) and not self.adapt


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
        Otherwise an Arrow table whose columns are as their kinds' `conform` gives them.
    labels : (n,) array of bool, integers, floats or str, or None. Text gives integers when all of the
        table's labels are plain whole numbers, so labels of different tables are matched by their text.
        For regression, (n, n_targets) of float64. A missing label is masked, or NaN.
    names : (n,) array of str, the files that the rows come from, or None
    skipped : the rows that were set aside
    ids : the ID columns as the source gives them, or None
    weights : (n,) array of float64, finite and not negative, or None
    vocabulary : the texts of its categories' keys, if it is a store's matrix and they are wanted
    """

    features: Any
    labels: Array | None = None
    names: Array | None = None
    skipped: tuple[Skipped, ...] = ()
    ids: pa.Table | None = None
    weights: Array | None = None
    vocabulary: dict[float, str] | None = None

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.features, "nnz")

    @property
    def by_row(self) -> dict[str, Any]:
        """The fields that have a value for each row, and are not None."""
        names = ("features", "labels", "names", "ids", "weights")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def __getitem__(self, rows: slice | Array) -> Self:
        def taken(values: Any) -> Any:
            by_number = isinstance(values, pa.Table) and not isinstance(rows, slice)
            return values.take(rows) if by_number else values[rows]

        return replace(self, **{name: taken(values) for name, values in self.by_row.items()})

    @cached_property
    def X(self) -> Array:
        """The features as the dense matrix that models see."""
        if isinstance(self.features, pa.Table):
            return conformed_matrix(self.features)
        return self.features if isinstance(self.features, np.ndarray) else self.features.toarray()


@dataclass(frozen=True)
class SkipLog:
    """How many rows were read and skipped, and the first 100 of the skipped."""

    n_kept: int = 0
    n_skipped: int = 0
    first: tuple[Skipped, ...] = ()

    @classmethod
    def of(cls, table: Table) -> "SkipLog":
        return cls() + cls(table.n_rows, len(table.skipped), table.skipped)

    def __add__(self, other: "SkipLog") -> "SkipLog":
        first = (*self.first, *other.first)[:100]
        return SkipLog(self.n_kept + other.n_kept, self.n_skipped + other.n_skipped, first)

    def report(self, name: str) -> None:
        """Log the first skipped rows, and refuse a source that has no others."""
        for skipped in self.first[:20]:
            logger.warning("Skipped %s", skipped)
        if self.first[20:]:
            logger.warning("Skipped %d rows in all", self.n_skipped)
        self.require_rows(name)

    def require_rows(self, name: str) -> None:
        if not self.n_kept:
            cause = f" that can be used; the first fault: {self.first[0]}" if self.first else ""
            raise InputError(redact(f"{name} has no rows{cause}"))
