"""Turn the columns that a format gives into features, labels and IDs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rvfldl_dask._stored import Array
from rvfldl_dask.storage._columns.inference import Column
from rvfldl_dask.storage._columns.values import as_numpy, cells_of, codes_of, whole
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers.labels import MISSING_LABEL, from_texts
from rvfldl_dask.storage._readers.screening import RawBlock
from rvfldl_dask.storage._readers.vectors import VectorColumn, from_lists, is_list

# Gives blocks whose features are the columns at these positions, in that order. Only text heeds the types.
TablePart = Callable[[Mapping[int, pa.DataType]], Iterator[RawBlock]]


@dataclass(frozen=True)
class LabelColumn:
    """One column of classes, or of lists. `decimal` is None unless it comes as cells of text."""

    position: int
    decimal: str | None = None
    gaps: frozenset[str] = frozenset({""})  # in lower case

    def convert(self, column: pa.Array) -> tuple[Array, dict[int, str]]:
        if is_list(column.type):
            return from_lists(column)
        encoded = column.dictionary_encode()
        distinct, places, cells = (
            encoded.dictionary.to_pylist(),
            codes_of(encoded),
            cells_of(encoded.dictionary),
        )
        absent = [-1, *(at for at, cell in enumerate(cells) if cell.lower() in self.gaps)]
        if self.decimal == ",":
            cells = [re.sub(r"^([+-]?[0-9]+),([0-9]+)$", r"\1.\2", cell) for cell in cells]
        if self.decimal or not distinct:
            found = from_texts(["0" if at in absent else cell for at, cell in enumerate(cells)] or ["0"])
        elif all(isinstance(label, int | float) for label in distinct):
            found = np.array(distinct)
        else:
            found = np.array([label_text(label)[:1000] for label in distinct], dtype=str)
        return found[places], dict.fromkeys(np.flatnonzero(np.isin(places, absent)).tolist(), MISSING_LABEL)


def number_matrix(columns: Sequence[pa.Array]) -> Array:
    """Columns of numbers in C order, in a dtype that holds them all. A null becomes NaN."""
    types = {column.type for column in columns}
    unsigned = (column for column in columns if len(types) > 1 and column.type == pa.uint64())
    if any((as_numpy(column) >= 2**63).any() for column in unsigned):  # Arrow would wrap it to int64
        columns = [column.cast(pa.float64(), safe=False) for column in columns]
    if not len(columns[0]):
        return np.empty((0, len(columns)), np.uint8)
    gaps = any(column.null_count for column in columns)  # allowing for them makes floats of integers
    return pa.record_batch(list(columns), [""] * len(columns)).to_tensor(null_to_nan=gaps).to_numpy()


def _weights(weight: Column, column: pa.Array, faults: dict[int, str]) -> Array:
    weights = as_numpy(weight.convert(column, faults)).astype(np.float64)
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0)).tolist():
        value = "missing" if np.isnan(weights[row]) else f"{weights[row]:g}"
        faults.setdefault(row, f"the weight in column {weight.title!r} is {value}, and must be 0 or more")
    return weights


@dataclass(frozen=True)
class TableConverter:
    """`ids` maps positions to names, and the `blank` columns must stay empty."""

    features: Sequence[Column] | VectorColumn
    labels: Sequence[Column] | LabelColumn
    ids: Mapping[int, str]
    blank: Sequence[int]
    weight: Sequence[Column]

    def blocks(self, part: TablePart) -> Iterator[RawBlock]:
        types = dict.fromkeys(self.blank, pa.null())
        for role in (self.features, self.labels, self.weight):
            if isinstance(role, Sequence):
                types |= {column.position: column.stored for column in role}
            else:
                types[role.position] = pa.dictionary(pa.int32(), pa.string())
        types |= dict.fromkeys(self.ids, pa.string())
        for block in part(types):
            yield self._convert(block, dict(zip(types, map(whole, block.features.columns), strict=True)))

    def _convert(self, block: RawBlock, columns: Mapping[int, pa.Array]) -> RawBlock:
        faults, labels, unlabelled = dict(block.faults), None, dict[int, str]()
        for at in (at for at in self.blank if columns[at].type != pa.null()):
            for row, cell in enumerate(cells_of(columns[at])):
                if cell:
                    faults[row] = f"{cell[:40]!r} stands in column {at}, which is empty in the first rows"
        features = self._features(columns, faults) if self.features else np.empty((block.n_rows, 0))
        if isinstance(self.labels, LabelColumn):
            labels, unlabelled = self.labels.convert(columns[self.labels.position])
        elif self.labels:
            labels = number_matrix([label.convert(columns[label.position], faults) for label in self.labels])
        ids = pa.table([columns[at] for at in self.ids], list(self.ids.values())) if self.ids else None
        weights = next((_weights(weight, columns[weight.position], faults) for weight in self.weight), None)
        faults = unlabelled | faults
        return replace(block, features=features, labels=labels, faults=faults, ids=ids, weights=weights)

    def _features(self, columns: Mapping[int, pa.Array], faults: dict[int, str]) -> Any:
        if isinstance(self.features, VectorColumn):
            X, misfits = self.features.convert(columns[self.features.position])
            faults |= misfits
            return X
        found = [column.convert(columns[column.position], faults) for column in self.features]
        if all(column.kind == "number" for column in self.features):
            return number_matrix(found)
        return pa.table(found, [str(column.title) for column in self.features])
