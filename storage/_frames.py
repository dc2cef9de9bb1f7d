"""pandas, Polars and Arrow tables, typed as a file of the same table would be."""

import numbers
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.inference import HEAD_ROWS, Typing
from rvfldl_dask.storage._columns.values import whole
from rvfldl_dask.storage._schema import Notation, Schema


def _from_pandas(column: Any) -> pa.Array:
    dtype = str(column.dtype) if column.dtype.kind == "O" or hasattr(column.dtype, "fill_value") else ""
    if dtype.startswith("Sparse"):
        column = column.sparse.to_dense()
    elif dtype.startswith("period"):
        column = column.dt.start_time
    elif dtype == "category" and column.dtype.categories.dtype.kind == "O":  # such as the intervals of `cut`
        codes = column.array.codes
        return pa.DictionaryArray.from_arrays(codes, list(map(str, column.dtype.categories)), codes < 0)
    if not dtype.startswith("interval"):
        with suppress(pa.ArrowException, OverflowError):
            # Arrow is slow to inspect a series, but `values` would lose a time's zone.
            return whole(pa.array(column if column.dtype.kind == "M" else column.values, from_pandas=True))
    # Objects of several types, such as 7 and "7b", or a Decimal and a float.
    types = set(map(type, column.dropna()))
    if types != {int} and all(issubclass(of, numbers.Real | Decimal) for of in types):
        return pa.array(column.to_numpy(float, na_value=float("nan")), from_pandas=True)
    return whole(pa.array(column.astype(str).where(column.notna(), None), from_pandas=True))


def as_arrow(frame: Any) -> pa.Table:
    """Also of a dict of columns. pandas's index is left out, and binary that is UTF-8 becomes text."""
    if hasattr(frame, "iloc"):
        table = pa.table([_from_pandas(column) for _, column in frame.items()], list(map(str, frame.columns)))
    else:
        if hasattr(frame, "collect_schema"):  # Polars, whose widest integers Arrow lacks
            import polars

            wide = {name: polars.Decimal(38, 0) for name, of in frame.schema.items() if "Int128" in str(of)}
            frame = frame.cast(wide) if wide else frame
        try:
            table = pa.table(frame)
        except (ValueError, TypeError, pa.ArrowException) as error:
            raise InputError(f"this is not a table with one type for each column: {error}") from None
    for at in (at for at, of in enumerate(table.schema.types) if "binary" in str(of)):
        with suppress(pa.ArrowException):
            table = table.set_column(at, table.field(at).name, table[at].cast(pa.large_string()))
    return table


class TypedFrame:
    """A table whose columns are settled. They are features all, and go by position unless they have `names`.

    Parameters
    ----------
    known : the schema of the store or model that the rows are for
    categorical : the names of columns that are categories whatever they hold
    rest : gives the pandas frames that come after this one, in case its values leave something open
    """

    def __init__(
        self,
        table: pa.Table,
        names: tuple[str, ...] | None,
        known: Schema,
        categorical: Collection[str] = (),
        rest: Callable[[], Iterable[Any]] = tuple,
    ) -> None:
        self._arrays, self._rest = list(map(whole, table.columns)), rest
        heads = [array[:HEAD_ROWS] for array in self._arrays] if len(table) > HEAD_ROWS else self._arrays
        typing = Typing("X", heads, self._scan, known, Notation(), None)
        titles: dict[int, str | int] = dict(enumerate(names or table.column_names))
        declared = {at: "category" for at, title in titles.items() if title in categorical}
        try:
            self._columns = typing.features(titles, names is not None, declared)
        except InputError as error:  # its advice is a flag, which frames lack
            cause = str(error).removeprefix("X: ").partition("; ")[0]
            raise InputError(f"{cause}; convert the column to numbers, times or a category") from None
        self.schema = typing.schema(self._columns, names)

    def conformed(self, kind: str | None = None) -> pa.Table:
        """The columns, or those of one kind, in their kinds' own types. A bad value is an `InputError`."""
        columns = [column for column in self._columns if kind in (None, column.kind)]
        faults: dict[int, str] = {}
        arrays = [column.convert(self._arrays[column.position], faults) for column in columns]
        for row in sorted(faults)[:1]:
            fault = re.sub(r" \(see [^(]*\)$|; see --[^(]*(?=\)$)", "", faults[row])
            raise InputError(f"row {row} (counted from 0): {fault}")
        return pa.Table.from_arrays(arrays, [str(column.title) for column in columns])

    def _scan(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        yield [self._arrays[at] for at in columns]
        for frame in self._rest():
            some = as_arrow(frame.iloc[:, list(columns)])
            yield list(map(whole, some.columns))
