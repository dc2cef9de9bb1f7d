"""Turn pandas, Polars, Arrow and Dask frames into the matrix that a store of the same table would give."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._data.partitions import ArrayRows, is_dask
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.text import TextEncoder, names_among
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._columns.category import category_names
from rvfldl_dask.storage._columns.inference import HEAD_ROWS, TYPED_FIELDS
from rvfldl_dask.storage._columns.kinds import conformed_matrix
from rvfldl_dask.storage._frames import TypedFrame, as_arrow
from rvfldl_dask.storage._schema import Schema


def _typed(frame: Any, known: Schema, rest: Callable[[], Iterable[Any]] = tuple) -> TypedFrame:
    table = as_arrow(frame)
    named = not hasattr(frame, "iloc") or all(isinstance(name, str) for name in frame.columns)
    names = tuple(table.column_names) if named else None
    return TypedFrame(table, known.feature_names if known.n_features else names, known, rest=rest)


def table_matrix(table: pa.Table, text: TextEncoder | None, is_learned: bool = False) -> Array:
    """A table of conformed columns as a model with this encoder sees it."""
    if text is None:
        return conformed_matrix(table)
    names = category_names(table.select([column.column for column in text.columns]))
    return text.extended(conformed_matrix(table), partial(names_among, names), is_learned)


def frame_matrix(
    frame: Any, schema: Schema, text: TextEncoder | None = None, is_learned: bool = False
) -> Array:
    return table_matrix(_typed(frame, schema).conformed(), text, is_learned)


def _dask_matrix(frame: Any, schema: Schema, text: TextEncoder | None, is_learned: bool = False) -> Any:
    convert = partial(frame_matrix, schema=schema, text=text, is_learned=is_learned)
    return by_partition(frame, convert, ((text.widened(schema) if text else schema).n_features,), np.float64)


def _updated(known: Schema, found: Schema) -> Schema:
    return replace(known, **{name: getattr(found, name) for name in TYPED_FIELDS})


def schema_of_numbers(frame: Any) -> Schema:
    """Of a pandas frame of plain numbers, whose first rows show all but which columns stay empty."""
    head = frame.iloc[:HEAD_ROWS]
    if (np.abs(head.to_numpy()) < 2**53).all():  # neither gaps nor long codes
        return Schema(frame.shape[1], notations=())
    return _typed(head, Schema(), lambda: [frame]).schema


def read_frame(frame: Any, known: Schema, text: TextEncoder | None = None) -> tuple[Any, Schema]:
    """The frame's matrix, and the known schema with what the frame adds. A Dask frame gives a Dask array."""
    if not is_dask(frame):
        typed = _typed(frame, known)
        return table_matrix(typed.conformed(), text), _updated(known, typed.schema)

    def parts() -> Iterable[Any]:
        return (part.compute() for part in frame.partitions)

    first = next(filter(len, parts()), frame._meta)
    schema = _updated(known, _typed(first, known, parts).schema)
    return _dask_matrix(frame, schema, text), schema


def _vocabulary(frame: Any, schema: Schema) -> dict[float, str]:
    return category_names(_typed(frame, schema).conformed("category"))


def _category_names(frame: Any, schema: Schema, keys: Collection[float]) -> dict[float, str]:
    names = _vocabulary(frame, schema)
    return {key: text for key, text in names.items() if key in keys}


@dataclass(frozen=True)
class FrameSource(Source):
    """Rows that came from a `frame`, which has the texts of their categories."""

    frame: Any = None
    all_names: Callable[[], Mapping[float, str]] = dict

    @classmethod
    def of_frame(cls, frame: Any, rows: ArrayRows, schema: Schema) -> "FrameSource":
        all_names = cache(partial(_vocabulary, frame, schema))
        return cls(schema, rows.X.dtype, rows.classes, ((rows, 1.0),), frame=frame, all_names=all_names)

    def category_names(self, keys: Iterable[float]) -> dict[float, str]:
        """It reads a Dask frame once more."""
        if not is_dask(self.frame):
            return names_among(self.all_names(), keys)
        import dask

        find = partial(_category_names, schema=self.own_schema, keys=set(keys))
        found = dask.compute(*map(dask.delayed(find), self.frame.to_delayed()))
        return {key: text for names in found for key, text in names.items()}

    def with_text(self, text: TextEncoder | None, is_learned: bool = False) -> Source:
        """Each partition of a Dask frame derives the columns from its own texts."""
        source, [(rows, factor)] = super().with_text(text, is_learned), self.parts
        if not is_dask(self.frame) or not (text or self.text):
            return source
        assert isinstance(rows, ArrayRows)
        X = _dask_matrix(self.frame, self.own_schema, text, is_learned)
        return replace(source, parts=((replace(rows, X=X), factor),))


def by_partition(frame: Any, convert: Callable[[Any], Array], row_shape: tuple[int, ...], dtype: Any) -> Any:
    """A Dask array of the converted partitions. `to_dask_array` miscounts those that Dask fuses."""
    import dask
    import dask.array as da

    parts = frame.to_delayed()
    shared = dask.delayed(convert, pure=False, traverse=False)  # it may hold a vocabulary
    converted = (dask.delayed(call)(shared, part) for part in parts)
    pairs = zip(converted, dask.compute(*map(dask.delayed(len), parts)), strict=True)
    return da.concatenate([da.from_delayed(rows, (n_rows, *row_shape), dtype) for rows, n_rows in pairs])
