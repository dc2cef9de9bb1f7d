"""A trained table network: all that prediction needs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._errors import InputError
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.blending import bend
from rvfldl_dask._tables.cells import Cells, no_cells, rows_by_cell
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.dictionary import TableDictionary
from rvfldl_dask._tables.feature_map import TableMap, TableMember
from rvfldl_dask._tables.kernel import KernelNodes
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.solving import SolvedRun

_BLOCK_ROWS = 4096
_MOST_NORM = 150.0  # of a cell's weights. Float32 then rounds outputs by about 2e-4.


@stored("table-run")
@dataclass(frozen=True)
class TableRun:
    """One run's nodes. `node_weights`, in the order of `cells.members`, include the run's `share`."""

    member: TableMember
    cells: Cells
    node_weights: Array
    share: float

    @property
    def cancels(self) -> bool:
        """Whether wide nodes have such large weights of both signs that float32 would show in their sum."""
        return bool(np.square(self.node_weights).sum() > _MOST_NORM**2 * len(self.cells))


@stored("table-network")
@dataclass(frozen=True)
class TableNetwork:
    """The blend of the runs. Its methods take and give rows in the input's units, and compute in `dtype`.

    Attributes
    ----------
    head : has a row for each entry of [x, g_1(x), ..., g_r(x)], where g_i are run i's shared nodes
    centres : the training rows at which the runs' local nodes lie; without cells, a few rows as examples
    knee : of `bend`, which turns class outputs into scores
    """

    code: TableCode
    runs: tuple[TableRun, ...]
    head: Layer
    centres: Array
    restorer: TableDictionary | None
    knee: float | None
    dtype: str
    link: Link | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def n_components(self) -> int:
        return len(self.code)

    @property
    def dictionary(self) -> Layer | None:
        """With a row for each of the head's."""
        if self.restorer is None:
            return None
        atoms = self.restorer.atoms
        n_nodes = len(self.head.weights) - len(atoms.weights)
        return Layer(np.pad(atoms.weights, ((0, n_nodes), (0, 0))), atoms.intercept)

    def encode(self, X: Array) -> Array:
        """The codes x, of shape (n, K)."""
        return in_blocks(lambda part: self.code.encode(part, self.dtype), X)

    def decode(self, codes: Array) -> Array:
        """Restore the numeric columns from codes. Categories come out as NaN."""
        if self.restorer is None:
            raise InputError("the model was trained with fit_dictionary=False, so it has no dictionary")
        return self.restorer.decode(codes)

    def scores(self, X: Array) -> Array:
        """Of shape (n, outputs)."""
        return bend(self.outputs(X), self.knee)

    def outputs(self, X: Array, training: bool = False) -> Array:
        """The ridge problem's estimates of its targets. See `TableCode.encode` for `training`."""
        return in_blocks(lambda part: self._outputs(part, training), X, _BLOCK_ROWS)

    @cached_property
    def links(self) -> Layer:
        """The head's rows for the code itself."""
        return Layer(self.head.weights[: len(self.code)].astype(self.dtype), self.head.intercept)

    def shared_weights(self, number: int) -> Array:
        """The head's rows for one run's shared nodes."""
        start = len(self.code) + sum(len(run.member.shared) for run in self.runs[:number])
        return self.head.weights[start : start + len(self.runs[number].member.shared)]

    def _outputs(self, X: Array, training: bool) -> Array:
        codes = self.code.encode(X, self.dtype, training)
        out = self.links(codes)
        for number, run in enumerate(self.runs):
            if not run.share:
                continue
            member, (nodes, weights) = run.member, self.nodes(number, None)
            out += nodes.activate(member.shared.metric.embed(codes)) @ weights
            if not member.has_cells:
                continue
            embedded = member.local.embed(codes)
            for cell, rows in rows_by_cell(run.cells.locate(member.positions(codes))):
                nodes, weights = self.nodes(number, cell)
                out[rows] += nodes.activate(embedded[rows]) @ weights
        return self.finished(codes, out)

    def finished(self, codes: Array, sums: Array) -> Array:
        """The outputs, from the sums of the links and nodes."""
        if self.code.monotone is not None:
            # Rounding differs from row to row. This takes it off, so that a level curve is level.
            sums = sums.astype(np.float32).astype(np.float64)
        return sums if self.link is None else self.link.outputs(self.link.pilot(codes), sums)

    @cached_property
    def _placed(self) -> dict[tuple[int, int | None], tuple[KernelNodes, Array]]:
        """Embedded centres are many times the size of their rows, so they are neither saved nor sent."""
        return {}

    def nodes(self, number: int, cell: int | None) -> tuple[KernelNodes, Array]:
        """The nodes of a run's cell, or with None its shared ones, and their weights."""
        if (number, cell) not in self._placed:
            run = self.runs[number]
            if cell is None:
                metric, centres = run.member.shared.metric, run.member.shared.centres.astype(self.dtype)
                weights = self.shared_weights(number).astype(self.dtype)
            else:
                metric, own = run.member.local, run.cells.nodes(cell)
                codes = self.code.encode(self.centres[run.cells.members[own]], self.dtype, True, metric.stop)
                centres, weights = metric.embed(codes), run.node_weights[own]
            self._placed[number, cell] = metric.nodes_to_predict(centres, weights), weights
        return self._placed[number, cell]


def blend_runs(
    feature_map: TableMap, solved: Sequence[SolvedRun], shares: Array
) -> tuple[tuple[TableRun, ...], Layer]:
    """The runs' local nodes, and one layer over the links and all their shared nodes."""
    runs, parts = [], []
    for member, run, share in zip(feature_map.members, solved, shares.tolist(), strict=False):
        parts.append(member.shared.unwhitened(run.shared_weights * share))
        centres = member.shared.centres.astype(feature_map.dtype)
        member = replace(member, shared=replace(member.shared, centres=centres, whitening=np.zeros((0, 0))))
        cells = run.cells if member.has_cells else no_cells()
        runs.append(TableRun(member, cells, run.node_weights[: len(cells.members)] * share, share))
    links, hidden, intercepts = zip(*parts, strict=True)
    return tuple(runs), Layer(np.concatenate([np.sum(links, axis=0), *hidden]), np.sum(intercepts, axis=0))
