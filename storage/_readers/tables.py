"""Read any table, whichever format holds it: give each column its role and its kind."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.inference import TYPED_FIELDS, Column, Typing
from rvfldl_dask.storage._columns.time import SERIAL
from rvfldl_dask.storage._columns.values import MISSING, as_numpy, whole
from rvfldl_dask.storage._labels import label_text, with_twins
from rvfldl_dask.storage._limits import table_rows
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.columns import FileColumns
from rvfldl_dask.storage._readers.conversion import LabelColumn, TableConverter, TablePart
from rvfldl_dask.storage._readers.labels import LabelPlan
from rvfldl_dask.storage._readers.roles import RoleChooser, Roles
from rvfldl_dask.storage._readers.screening import Part, RawBlock, Reading
from rvfldl_dask.storage._readers.types import Array, Expected
from rvfldl_dask.storage._readers.vectors import VectorColumn, from_lists, is_list, is_vector
from rvfldl_dask.storage._schema import Notation
from rvfldl_dask.storage._words import plain


@dataclass(frozen=True)
class TableFile:
    """`head` has each column's first values: cells of text, or an Arrow array.

    `decimal` is None unless the format has settled the cells' mark. Only text and sheets have a `delimiter`.
    """

    name: str
    format: str
    names: Sequence[str] | None
    head: Sequence[Any]
    parts: Sequence[TablePart]
    decimal: str | None = None
    notes: tuple[str, ...] = ()
    index_columns: Sequence[int] = ()
    label_column: int | None = None  # where the format's custom puts the labels
    delimiter: str | None = None

    def scan(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns of the whole file, a block at a time."""
        for part in self.parts:
            for block in part(dict.fromkeys(columns, pa.string())):
                yield [whole(column) for column in block.features.columns]


def held_blocks(
    load: Callable[[], tuple[TableFile, RawBlock]], columns: Collection[int]
) -> Iterator[RawBlock]:
    """The part of a format that is loaded whole, as one block of all its columns."""
    _, rows = load()
    return replace(rows, features=rows.features.select(list(columns))).split(table_rows(8 * len(columns)))


def _with_constants(
    part: TablePart, values: Mapping[int, str], types: Mapping[int, pa.DataType]
) -> Iterator[RawBlock]:
    real = {column: of for column, of in types.items() if column not in values}
    for block in part(real or {0: pa.string()}):
        found, n_rows = dict(zip(real, block.features.columns, strict=False)), block.n_rows
        columns = [found[at] if at in real else pa.repeat(values[at], n_rows) for at in types]
        yield replace(block, features=pa.table(columns, list(map(str, types))))


def with_constants(table: TableFile, values: Mapping[str, str], heads: Mapping[str, list[str]]) -> TableFile:
    """Add or replace columns that have one value throughout. `heads` show their kinds."""
    if table.names is None or not values:
        return table
    names = [*table.names, *(name for name in values if name not in table.names)]
    constants = {names.index(name): value for name, value in values.items()}
    head = [heads[name] if name in values else table.head[at] for at, name in enumerate(names)]
    parts = [partial(_with_constants, part, constants) for part in table.parts]
    return replace(table, names=names, head=head, parts=parts)


@dataclass(frozen=True)
class _LabelPlanner:
    """Settles what a table's labels are for, and how they are read."""

    table: TableFile
    file: FileColumns
    typing: Typing
    positions: list[int]
    options: ReadOptions
    expected: Expected

    def numbers(self) -> list[Column]:
        settled, numbered = self.expected.task == "regression", enumerate(self.positions)
        return [self.typing.column(at, self.file.title(at), "number", -2 - n, settled) for n, at in numbered]

    def samples(self) -> Iterator[Array]:
        """Numbers are followed to count them, unless they start as few classes do or are padded codes."""
        first = self.file.columns[self.positions[0]]
        looks = {self.file.columns[at].look for at in self.positions}
        cells = () if isinstance(first.head, pa.Array) else first.head
        if looks == {"whole"} and (self.expected.task or any(re.match(r"0\d", cell) for cell in cells)):
            return
        if looks == {"whole"} and len(np.unique(first.values)) <= min(20, len(first.values) / 2):
            yield first.values
            return
        columns = self.numbers() if looks <= {"whole", "fraction"} else []
        for arrays in self.table.scan(self.positions) if columns else ():
            yield np.column_stack([as_numpy(c.convert(a, {})) for c, a in zip(columns, arrays, strict=True)])

    def plan(self) -> tuple[LabelPlan, list[Column] | LabelColumn]:
        expected, titles = self.expected, [self.file.title(at) for at in self.positions]
        if not titles and expected.task and expected.keeps_unlabelled(self.options):
            return LabelPlan("nowhere", expected.task, expected.classes or (), expected.target_names), []
        if not titles:
            return LabelPlan(), []
        at = self.positions[0]
        head, look = self.table.head[at], self.file.columns[at].look
        lists = isinstance(head, pa.Array) and is_list(head.type)
        source = f"columns {titles[0]!r} to {titles[-1]!r}" if titles[1:] else f"column {titles[0]!r}"
        width = from_lists(head)[0].shape[1] if lists else len(titles)
        of_classes = bool(re.search(r"label|class|^\d+$", plain(str(titles[0]))))
        plan = LabelPlan.choose(source, self.samples(), self.options, expected, width, of_classes)
        if lists or (plan.task == "classification" and width == 1):
            # NA may be a class among words, but among numbers it says that there is none.
            gaps = frozenset({""}) if look == "category" else MISSING - {*map(str.lower, plan.known)}
            decimal = None if isinstance(head, pa.Array) else self.typing.mark.decimal or "."
            return plan, LabelColumn(at, decimal, gaps)
        numbered = all(isinstance(title, int) or re.fullmatch(r"\d{1,3}", title) for title in titles)
        names = None if numbered else tuple(map(str, titles))
        if plan.task == "classification":
            plan = replace(plan, source=f"one-hot {source}", names=names and _one_hot_classes(names))
        elif look in ("category", "time") and not isinstance(head, pa.Array):
            raise InputError(f"{self.table.name}: {source} holds text, and regression needs numbers")
        elif names and not expected.target_names:
            plan = replace(plan, names=names)
        return plan, self.numbers()


def _one_hot_classes(names: Sequence[str]) -> tuple[str, ...]:
    prefixes = {match[0] if (match := re.match(r".*?[_=. -]|\D+(?=\d+$)", name)) else "" for name in names}
    cut = len(prefixes.pop()) if len(prefixes) == 1 else 0
    return tuple(name[cut:] or name for name in names)


def _first_classes(head: Any, labels: LabelColumn) -> tuple[str, ...]:
    cells = map(label_text, head.drop_null().to_pylist()) if isinstance(head, pa.Array) else head
    return tuple(sorted(cell for cell in set(cells) if cell.lower() not in labels.gaps))


def _features(file: FileColumns, typing: Typing, roles: Roles, expected: Expected) -> list[Column]:
    declared, names = dict.fromkeys(roles.categorical, "category"), roles.schema.feature_names
    for at in file.looking(() if expected.n_features else roles.clock, "whole", "fraction"):
        if all(SERIAL.fullmatch(str(value)) for value in file.columns[at].values if value == value):
            declared[at] = "time"
    titles = dict(zip(roles.features, names or map(file.title, roles.features), strict=True))
    return typing.features(titles, names is not None, declared)


def _sampled(table: TableFile, typing: Typing, known: Collection[str | int]) -> FileColumns:
    """A named column that starts empty is followed to its values, unless it is `known`."""
    positions = range(len(table.head))
    file = FileColumns(table.name, table.names, [*map(typing.sample, positions)], table.index_columns)
    typing.follow([at for at in positions if file.title(at) not in known and at not in file.blank])
    return replace(file, columns=[*map(typing.sample, positions)], label_column=table.label_column)


def read_table(table: TableFile, options: ReadOptions, expected: Expected) -> Reading:
    ignored, known = {*options.ignore_columns}, expected.feature_names or ()
    if expected.adapt and (gaps := {name: "" for name in known if name in ignored}):
        table = with_constants(table, gaps, {name: [""] for name in gaps})  # a model needs all its features
        options = replace(options, ignore_columns=tuple(ignored - {*gaps}))
    given = Notation(table.decimal or options.decimal, day_first=options.day_first)
    typing = Typing(table.name, table.head, table.scan, expected, given, table.delimiter)
    file = _sampled(table, typing, {*ignored, *known})
    vectors = [at for at, head in enumerate(table.head) if isinstance(head, pa.Array) and is_vector(head)]
    roles = RoleChooser(file, options, expected).choose(vectors)
    plan, labels = _LabelPlanner(table, file, typing, roles.labels, options, expected).plan()
    classes = _first_classes(table.head[labels.position], labels) if isinstance(labels, LabelColumn) else ()
    plan = replace(plan, known=with_twins(plan.known, {*classes}))
    weighted = bool(expected.weight_column)
    weight = [typing.column(at, file.title(at), "number", -1, weighted) for at in roles.weight]
    reading = Reading(**vars(roles.schema), name=table.name, format=table.format, classes=classes)
    features: list[Column] | VectorColumn
    if roles.features and (first := roles.features[0]) in vectors:
        features = vector = VectorColumn.of(first, table.head[first], table.name, options, expected)
        titles, reading = None, replace(reading, feature_names=None, sparse=vector.sparse)
        reading = replace(reading, n_features=vector.width, image_shape=vector.shape)
    else:
        features = _features(file, typing, roles, expected)
        found, titles = typing.schema(features, reading.feature_names), [column.title for column in features]
        reading = replace(reading, **{name: getattr(found, name) for name in TYPED_FIELDS})
    ids = dict(zip(roles.ids, reading.id_columns, strict=True))
    blocks = TableConverter(features, labels, ids, roles.blank, weight).blocks
    unlabelled = () if plan.task and expected.keeps_unlabelled(options) else None
    how = table.name, options.on_error, titles, bool(table.delimiter), unlabelled
    parts = tuple(Part(partial(blocks, part), *how) for part in table.parts)
    label = file.title(roles.labels[0]) if len(roles.labels) == 1 else None
    reading = replace(reading, parts=parts, notes=(*table.notes, *roles.notes, *typing.notes))
    return replace(reading, label_column=label if isinstance(label, str) else None).labelled(plan)
