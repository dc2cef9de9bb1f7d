"""The table network's parameters, its limits, and the sizes that follow from the number of rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._data.hashing import uniform
from rvfldl_dask._data.sources import Source
from rvfldl_dask._stored import Array, from_values, stored

HELD_OUT_ONE_IN = 5
FEW_ROWS = 3000  # up to here, one cell holds every row
_VERY_FEW_ROWS = 1000
_MOST_SHARED_NODES = 320
_MOST_ROWS_IN_FLOAT64 = 1000
_MOST_KEPT_VALUES = 2**25


@stored("table-limits")
@dataclass(frozen=True)
class TableLimits:
    """Numbers of distinct rows at which the model changes its form.

    Attributes
    ----------
    node_rows : up to here every row is a local node, and cells are solved from their rows
    n_nodes : the local nodes of one run beyond that, in cells of `nodes_per_cell`, solved from their sums
    kept_rows : fewer rows are kept in place of their sums, and each solve draws its cells from them. From
        here on the cells are frozen and their sums are kept, so that an update costs the new rows only.
    cell_rows : the least size of a full cell whose rows are all nodes
    """

    node_rows: int = 300_000
    n_nodes: int = 160_000
    kept_rows: int = 1_000_000
    nodes_per_cell: int = 384
    cell_rows: int = 800
    nodes_per_task: int = 6000
    held_out_rows: int = 10_000

    def rows_per_cell(self, n_rows: int) -> int:
        """A row's cost grows with the square of its cell's size, so a small table can afford larger cells."""
        return int(self.cell_rows * max(1.0, np.sqrt(45_000 / n_rows)))


def shared_nodes(n_rows: int) -> int:
    return min(_MOST_SHARED_NODES, -(-n_rows // 25))


@stored("table-view")
@dataclass(frozen=True)
class View:
    """What a run's metrics are learned from.

    Leave-one-out flatters the rows on which a metric was learned. So each run spares the rows in one part of
    the hashes' range, and only those are used to judge it.

    Attributes
    ----------
    name : "plain" weighs and mixes the smooth values, "binned" weighs the steps, and "even" weighs the smooth
        values alike. The last learns too little to spare any row.
    part, n_parts : the spared part
    """

    name: str
    part: int = 0
    n_parts: int = 1

    def spares(self, hashes: Array) -> Array:
        return (uniform(hashes) * self.n_parts).astype(np.intp) == self.part


def choose_views(n_rows: int, has_steps: bool, n_runs: int | None = None) -> list[View]:
    """The view of each run. Runs of one view share their metrics, and differ in their centres and cells."""
    names = ["plain", "binned"] if has_steps else ["plain"]
    if n_rows <= _VERY_FEW_ROWS:  # every row must help to judge, and averaging steadies metrics from few rows
        views = [View(name, part, 3) for part in range(3) for name in names]
        views.insert(len(names), View("even"))
    elif n_rows <= FEW_ROWS:
        views = [*(View(name, 0, 2 + n_rows // 1000) for name in names), View("even")]
    else:
        views = [View(name, 0, HELD_OUT_ONE_IN) for name in names] + [View("even")] * (not has_steps)
        views *= 2
    return [views[run % len(views)] for run in range(n_runs or min(len(views), most_runs(n_rows)))]


def most_runs(n_rows: int) -> int:
    """Further runs gain little on many rows, so a model that grows drops its last ones."""
    return 7 if n_rows <= 2 * FEW_ROWS else 4 if n_rows <= 100_000 else 2


USUAL_LIMITS = TableLimits()


@dataclass(frozen=True)
class TableSettings:
    """The estimators' parameters that the table network has, with None for "auto"."""

    seed: int
    n_runs: int | None = None
    n_folds: int = 3
    dtype: str | None = None
    mu1: float | None = None
    mu2: float | None = None
    fit_dictionary: bool = True
    keep_sums: bool = True
    monotonic_cst: Mapping[str, int] | Sequence[int] | None = None

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "TableSettings":
        return from_values(cls, {name: value for name, value in params.items() if not _is_auto(value)})

    def limits(self, source: Source) -> TableLimits:
        """The usual limits, lowered for wide rows or many outputs so that the kept rows stay under 300 MB."""
        usual, room = USUAL_LIMITS, _MOST_KEPT_VALUES // (source.n_features + source.n_outputs)
        return replace(
            usual,
            node_rows=min(usual.node_rows, room // 2),
            n_nodes=min(usual.n_nodes, room // 3),
            kept_rows=min(usual.kept_rows, room),
        )

    def products(self, n_rows: int) -> str:
        """The dtype of the products."""
        return self.dtype or ("float64" if n_rows <= _MOST_ROWS_IN_FLOAT64 else "float32")


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
