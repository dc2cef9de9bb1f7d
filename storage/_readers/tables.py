"""Read any table, whichever format holds it: infer its schema, and give each column its kind."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage import _columns
from rvfldl_dask.storage._columns import CATEGORY, ColumnKind, Parse, as_numpy, conform_column, whole
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers import cells
from rvfldl_dask.storage._readers.cells import PADDING, InferredColumn, infer_cells
from rvfldl_dask.storage._readers.columns import InferredSchema, Roles, choose_roles
from rvfldl_dask.storage._readers.labels import MISSING_LABEL, LabelPlan, from_texts
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.screening import RawBlock, ScreenedPart
from rvfldl_dask.storage._readers.types import Array, Expected, Reading
from rvfldl_dask.storage._readers.vectors import VectorColumn, from_lists, is_list, is_vector

# Gives blocks whose features are the columns asked for, in that order. Only text heeds the types.
TablePart = Callable[[Mapping[int, pa.DataType]], Iterator[RawBlock]]
_NUMBER: ColumnKind = "number"
_KINDS: dict[str, ColumnKind] = {"text": "category", "time": "time"}


@dataclass(frozen=True)
class TableFile:
    """`head` has each column's first values: cells of text with this `decimal` mark, or an Arrow array."""

    name: str
    format: str
    names: Sequence[str] | None
    head: Sequence[Any]
    parts: Sequence[TablePart]
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    n_rows: int | None = None
    index_columns: Sequence[int] = ()
    label_column: int | None = None  # where the format's custom puts the labels

    def scan(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns of the whole file, a block at a time."""
        for part in self.parts if columns else ():
            for block in part(dict.fromkeys(columns, pa.string())):
                yield [whole(column) for column in block.features.columns]


@dataclass(frozen=True)
class _Constants:
    """A part with further columns of one value each, as Hive's folders give."""

    part: TablePart
    values: Mapping[int, str]

    def __call__(self, types: Mapping[int, pa.DataType]) -> Iterator[RawBlock]:
        own = {column: of for column, of in types.items() if column not in self.values}
        for block in self.part(own or {0: pa.string()}):
            found, n_rows = dict(zip(own, block.features.columns, strict=False)), block.features.num_rows
            columns = [found[at] if at in own else pa.repeat(self.values[at], n_rows) for at in types]
            yield replace(block, features=pa.table(columns, list(map(str, types))))


def with_partitions(table: TableFile, levels: Mapping[str, Sequence[str]]) -> TableFile:
    """Add a column for each key. Its values in the whole source show its kind; the file's own comes first."""
    levels = {key: values for key, values in levels.items() if key not in (table.names or ())}
    if not levels or table.names is None:
        return table
    own = {len(table.names) + at: values[0] for at, values in enumerate(levels.values())}
    parts = [_Constants(part, own) for part in table.parts]
    # One word makes a key a category, since a folder's name is no typing mistake.
    head = [[cell for cell in some if cells.cell_type(cell) == "text"] or some for some in levels.values()]
    return replace(table, names=(*table.names, *levels), head=(*table.head, *head), parts=parts)


def _infer(head: Any, decimal: str | None) -> InferredColumn:
    if not isinstance(head, pa.Array):
        return infer_cells(head, decimal or ".")
    if (kind := _columns.kind_of_column(head)) is None:
        return InferredColumn("other", np.empty(0), plain=head.type)
    if kind != "number":
        texts = ["" if value is None else str(value)[:100] for value in head.to_pylist()]
        hidden = {"time": "dates", "fraction": "numbers"}.get(infer_cells(texts[:200]).look)
        remark = (
            f"holds {hidden} as text, and is read as categories" if hidden and kind == "category" else None
        )
        return InferredColumn("text" if kind == "category" else "time", np.array(texts), remark=remark)
    values = as_numpy(conform_column(head, kind)[0]).astype(np.float64)
    return InferredColumn("empty" if np.isnan(values).all() else cells.look_of(values), values)


def _infer_schema(table: TableFile, options: ReadOptions, expected: Expected) -> InferredSchema:
    """A named column that starts empty is followed until it has values, unless its kind is known."""
    columns = [_infer(head, table.decimal) for head in table.head]
    schema = InferredSchema(table.name, table.names, columns, table.index_columns, table.label_column)
    known = {*options.ignore_columns, *(expected.feature_names or ())} - set(expected.empty_columns)
    empty = [
        at for at, column in enumerate(columns) if column.look == "empty" and schema.title(at) not in known
    ]
    empty = [at for at in empty if at not in schema.blank and isinstance(table.head[at], pa.Array | tuple)]
    for arrays in table.scan(empty):
        for at, array in zip(empty, arrays, strict=True):
            if columns[at].look == "empty" and table.decimal:
                texts = (text.strip(PADDING) for text in array.unique().to_pylist())
                later = [text for text in texts if text.lower() not in cells.MISSING][:2000]
                columns[at] = infer_cells(later, table.decimal) if later else columns[at]
            elif columns[at].look == "empty":
                columns[at] = _infer(array.drop_null(), None)
        if all(columns[at].look != "empty" for at in empty):
            break
    return schema


def _time_parser(table: TableFile, schema: InferredSchema, at: int, options: ReadOptions) -> Parse:
    """Dates such as 01/02/2024 are followed until one shows which number is the day."""
    if options.day_first is not None:
        return partial(cells.time, day_first=options.day_first)
    first = [str(value) for value in schema.columns[at].values.tolist()]
    orders, later = cells.day_orders(first), table.scan([at])
    while len(orders) > 1 and (arrays := next(later, None)):
        orders = cells.day_orders(filter(None, arrays[0].unique().to_pylist())) or orders
    if len(orders) > 1:
        raise InputError(
            f"{table.name}: in column {schema.title(at)!r}, {next(filter(None, first))!r} could start with "
            "the day or the month; give --day-first or --no-day-first"
        )
    return partial(cells.time, day_first=orders.pop() if orders else None)


def column_labels(
    column: pa.Array, text: InferredColumn | None = None, decimal: str | None = None
) -> tuple[Array, dict[int, str]]:
    """A column's classes, and the rows that have none. `text` describes a column of cells, if it is one."""
    if is_list(column.type):
        return from_lists(column)
    encoded = column.dictionary_encode()
    distinct, places = encoded.dictionary.to_pylist() or [0], _columns.codes_of(encoded)
    absent = [-1]
    if text is not None:
        distinct = [str(cell).strip(PADDING) for cell in distinct]
        if decimal == ",":
            distinct = [re.sub(r"^([+-]?[0-9]+),([0-9]+)$", r"\1.\2", cell) for cell in distinct]
        # NA may be a class anywhere, but among numbers NaN is how numpy and pandas say that there is none.
        absent += [
            at
            for at, cell in enumerate(distinct)
            if not cell or (text.look != "text" and cell.lower() == "nan")
        ]
        found = from_texts(["0" if at in absent else cell for at, cell in enumerate(distinct)])
    elif all(isinstance(label, int | float) for label in distinct):
        found = np.array(distinct)
    else:
        found = np.array([label_text(label)[:1000] for label in distinct], dtype=str)
    return found[places], dict.fromkeys(np.flatnonzero(np.isin(places, absent)).tolist(), MISSING_LABEL)


def _matrix(columns: Sequence[pa.Array]) -> Array:
    """Columns of numbers in C order, in a dtype that holds them all. A null becomes NaN."""
    types = {column.type for column in columns}
    unsigned = (column for column in columns if column.type == pa.uint64() and len(types) > 1)
    if any((as_numpy(column) >= 2**63).any() for column in unsigned):  # Arrow would wrap it to int64
        columns = [column.cast(pa.float64(), safe=False) for column in columns]
    if not len(columns[0]):
        return np.empty((0, len(columns)), np.uint8)
    # Allowing for nulls makes floats of integers.
    gaps = any(column.null_count for column in columns)
    return pa.record_batch(list(columns), [""] * len(columns)).to_tensor(null_to_nan=gaps).to_numpy()


@dataclass(frozen=True)
class _Conversion:
    """How a table's columns become features, labels and IDs. All mappings go by a column's position."""

    roles: Roles
    titles: Sequence[str | int]
    kinds: dict[int, ColumnKind]
    parsers: dict[int, Parse | None]
    types: dict[int, pa.DataType]
    classes: Callable[[pa.Array], tuple[Array, dict[int, str]]] | None
    vector: VectorColumn | None
    typed: bool

    def blocks(self, part: TablePart) -> Iterator[RawBlock]:
        for block in part(self.types):
            yield self._convert(block, dict(zip(self.types, map(whole, block.features.columns), strict=True)))

    def _convert(self, block: RawBlock, columns: dict[int, pa.Array]) -> RawBlock:
        roles, faults = self.roles, dict[int, str]()
        ids = pa.table([columns[at] for at in roles.ids], [str(self.titles[at]) for at in roles.ids])
        labels, unlabelled = self.classes(columns[roles.labels[0]]) if self.classes else (None, {})
        for at in roles.blank:
            for row, cell in enumerate(
                columns[at].to_pylist() if columns[at].null_count < len(columns[at]) else ()
            ):
                if str(cell or "").strip(PADDING):
                    faults[row] = f"{cell[:40]!r} stands in column {at}, which is empty in the first rows"
        for at, kind in self.kinds.items():
            if kind == "number" and self.types[at] == columns[at].type != pa.string():
                continue
            found, bad = conform_column(columns[at], kind, self.parsers[at])
            for row in bad:
                cell = str(columns[at][row].as_py()).strip(PADDING)
                hint = "--decimal" if kind == "number" and cells.is_number(cell) else "--categorical"
                hint = f" (see {hint})" if at in roles.features else ""
                faults.setdefault(row, f"{cell[:40]!r} in column {self.titles[at]!r} is not a {kind}{hint}")
            columns[at] = found
        if roles.labels and not self.classes:
            labels = _matrix([columns[at] for at in roles.labels])
        features: Any = [columns[at] for at in roles.features]
        if self.vector:
            features, wrong = self.vector.decode(features[0])
            faults |= wrong
        elif self.typed:
            features = pa.table(features, [str(self.titles[at]) for at in roles.features])
        else:
            features = _matrix(features)
        return RawBlock(
            features,
            labels,
            block.place,
            unlabelled | faults | block.faults,
            None,
            ids if roles.ids else None,
        )


def _plan_labels(
    table: TableFile, schema: InferredSchema, roles: Roles, options: ReadOptions, expected: Expected
) -> LabelPlan:
    columns = [schema.columns[at] for at in roles.labels]
    titles = [schema.title(at) for at in roles.labels]

    def samples() -> Iterator[Array]:
        looks = {column.look for column in columns}
        if looks == {"whole"}:
            yield np.concatenate([column.values for column in columns])
        for arrays in table.scan(roles.labels) if looks - {"whole"} == {"fraction"} else ():
            pairs = zip(arrays, columns, strict=True)
            yield _matrix([conform_column(array, "number", column.parse)[0] for array, column in pairs])

    source = (
        f"column {titles[0]!r}"
        if len(titles) == 1
        else f"columns {titles[0]!r} to {titles[-1]!r}"
        if titles
        else None
    )
    width = len(titles)
    if width == 1 and columns[0].look == "other" and is_list(columns[0].plain):
        width = from_lists(table.head[roles.labels[0]])[0].shape[1]
    plan = LabelPlan.choose(source, samples(), options, expected, width)
    named = (
        table.names is not None and len(titles) == width and not all(str(title).isdigit() for title in titles)
    )
    if plan.task == "regression":
        for at, column in zip(roles.labels, columns, strict=True):
            if column.look in ("text", "time") and table.decimal:
                raise InputError(
                    f"{table.name}: column {schema.title(at)!r} holds {column.look}, "
                    "and regression needs numbers"
                )
        return replace(plan, names=tuple(map(str, titles))) if named and not expected.target_names else plan
    if len(titles) < 2:
        return plan
    prefixes = {match[0] if (match := re.match(r".*?[_=. -]|\D+(?=\d+$)", str(t))) else "" for t in titles}
    cut = len(prefixes.pop()) if len(prefixes) == 1 else 0
    names = tuple(str(title)[cut:] or str(title) for title in titles) if named else None
    return replace(plan, source=f"one-hot {source}", names=names)


def read_table(table: TableFile, options: ReadOptions, expected: Expected) -> Reading:
    schema = _infer_schema(table, options, expected)
    vectors = [at for at, head in enumerate(table.head) if isinstance(head, pa.Array) and is_vector(head)]
    roles = choose_roles(schema, options, expected, vectors)
    plan, notes = _plan_labels(table, schema, roles, options, expected), [*table.notes, *roles.notes]
    vector = (
        VectorColumn.of(table.head[roles.features[0]], table.name, options, expected)
        if roles.features[0] in vectors
        else None
    )
    kinds: dict[int, ColumnKind] = (
        {}
        if vector
        else {
            at: "category" if at in roles.categorical else _KINDS.get(schema.columns[at].look, "number")
            for at in roles.features
        }
    )
    empty = [at for at in kinds if schema.columns[at].look == "empty" and at not in roles.categorical]
    if len(kinds) == expected.n_features:
        for at, kind in zip(kinds, expected.column_kinds or [_NUMBER] * len(kinds), strict=True):
            if at in roles.categorical and kind != "category":
                raise InputError(
                    f"column {schema.title(at)!r} is --categorical, but {expected.owner} has it as a {kind}"
                )
            kinds[at] = kinds[at] if str(schema.title(at)) in expected.empty_columns else kind
    for at, kind in kinds.items():
        remark = schema.columns[at].remark
        if at in empty and expected.n_features is None:
            remark = "is empty, and is taken for numbers (see --categorical and --ignore-column)"
        if remark and kind == _KINDS.get(schema.columns[at].look, "number"):
            notes.append(f"column {schema.title(at)!r} {remark}")
    column_kinds = tuple(kinds.values()) if set(kinds.values()) - {"number"} else None

    classes = None
    if len(roles.labels) == 1 and (
        plan.task == "classification" or schema.columns[roles.labels[0]].look == "other"
    ):
        text = None if isinstance(table.head[roles.labels[0]], pa.Array) else schema.columns[roles.labels[0]]
        classes = partial(
            column_labels, text=text and replace(text, values=np.empty(0)), decimal=table.decimal
        )
    else:
        kinds |= dict.fromkeys(roles.labels, "number")
    parsers: dict[int, Parse | None] = {}
    types = dict.fromkeys([*roles.features, *roles.labels], CATEGORY) | dict.fromkeys(roles.blank, pa.null())
    for at, kind in kinds.items():
        column = schema.columns[at]
        parsers[at] = column.parse or partial(cells.number, decimal=table.decimal or ".")
        if kind == "time":
            parsers[at], types[at] = _time_parser(table, schema, at, options), pa.string()
        elif kind == "number":
            types[at] = column.plain or pa.string()
    types |= dict.fromkeys(roles.ids, pa.string())
    titles = [schema.title(at) for at in range(len(schema.columns))]
    conversion = _Conversion(roles, titles, kinds, parsers, types, classes, vector, column_kinds is not None)
    places = None if vector else [titles[at] for at in roles.features]
    parts = tuple(
        ScreenedPart(
            partial(conversion.blocks, part), table.name, options.on_error, plan, places, bool(table.decimal)
        )
        for part in table.parts
    )
    label = titles[roles.labels[0]] if len(roles.labels) == 1 else None
    reading = Reading(
        table.name,
        table.format,
        vector.width if vector else len(roles.features),
        parts,
        feature_names=None if vector else roles.feature_names,
        image_shape=vector.image_shape if vector else None,
        n_samples=table.n_rows,
        notes=tuple(notes),
        column_kinds=column_kinds,
        label_column=label if isinstance(label, str) else None,
        id_columns=tuple(str(titles[at]) for at in roles.ids),
        sparse=bool(vector and vector.sparse),
        empty_columns=tuple(str(titles[at]) for at in empty),
    )
    return plan.describe(reading)
