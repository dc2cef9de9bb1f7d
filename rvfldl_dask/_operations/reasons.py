"""The columns that contribute most to each prediction, with their values, for files and reports."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rvfldl_dask._data.encoding import CategoryNames
from rvfldl_dask._model.explanation import Explainer
from rvfldl_dask._operations.table_files import text_column
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._columns.category import category_names
from rvfldl_dask.storage._readers import Table
from rvfldl_dask.storage._schema import Schema


@dataclass(frozen=True)
class Reasons:
    """Each of shape (n, reasons), the largest contribution first. A missing value is None."""

    columns: Array
    values: Array
    contributions: Array

    @classmethod
    def of(
        cls, X: Array, contributions: Array, count: int, schema: Schema, names: CategoryNames
    ) -> "Reasons":
        """`contributions` are those of one output, with the baseline last."""
        chosen = np.argsort(-np.abs(contributions[:, :-1]), axis=1, kind="stable")[:, :count]
        values, kinds = np.take_along_axis(X, chosen, axis=1), schema.kinds[chosen]
        texts = np.empty(chosen.shape, object)
        for kind in np.unique(kinds):
            texts[kinds == kind] = value_texts(values[kinds == kind], kind, names)
        titles = np.array(column_titles(schema), object)
        return cls(titles[chosen], texts, np.take_along_axis(contributions, chosen, axis=1))


@dataclass(frozen=True)
class ReasonColumns:
    """What `predict --explain` writes of each target: `count` reasons, and the baseline."""

    explainer: Explainer
    schema: Schema
    count: int

    @property
    def names(self) -> list[str]:
        parts = ("column", "value", "contribution")
        return [
            *(f"reason{rank + 1}_{part}" for rank in range(self.count) for part in parts),
            "reason_baseline",
        ]

    def compute(self, X: Array, table: Table, classes: Array | None) -> Iterator[pa.Array]:
        """With the place of each row's class among more than two, only that class is explained."""
        found = self.explainer(X)
        if classes is not None:
            found = np.take_along_axis(found, classes[:, None, None], axis=2)
        texts = category_names(table.features) if isinstance(table.features, pa.Table) else table.vocabulary
        for contributions in found.transpose(2, 0, 1):
            reasons = Reasons.of(X, contributions, self.count, self.schema, lambda _: texts or {})
            for rank in range(self.count):
                yield text_column(reasons.columns[:, rank])
                yield pa.array(reasons.values[:, rank], pa.string())
                yield pa.array(reasons.contributions[:, rank])
            yield pa.array(contributions[:, -1])


def column_titles(schema: Schema) -> list[str]:
    return list(schema.feature_names or map(schema.column, range(schema.n_features)))


def value_texts(values: Array, kind: str, names: CategoryNames) -> list[str | None]:
    """What values of X stand for: a category's text, a time in ISO 8601, or a number in its fewest digits."""
    if kind == "category":
        return [*map(names(values[~np.isnan(values)].tolist()).get, values.tolist())]
    if kind == "time":
        times = np.datetime_as_string(np.rint(values * 1e6).astype("M8[us]"), "auto")
        return [None if text == "NaT" else text for text in times.tolist()]
    numbers = values.astype(np.promote_types(values.dtype, np.float32))
    return pa.array(numbers, from_pandas=True).cast(pa.string()).to_pylist()
