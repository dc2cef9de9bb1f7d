"""Eliminate the cells' nodes from the ridge problem, and substitute the shared solution back.

The Gram matrix is a block arrow: a cell's nodes are zero on all other cells' rows. So each cell is factored
alone, and leaves a Schur complement on the shared features F and the targets Y.
"""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._linalg.ridge import noise_floor
from rvfldl_dask._linalg.triangular import inverse_factor, multiply_in_place, whiten_in_place
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells
from rvfldl_dask._tables.feature_map import TableMember
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.shared_solve import SharedSolution, SharedSystem

# The largest weight over the penalty, up to which float32 leaves a cell's solution three or four digits.
_FLOAT32_RATIO = 2e4


@dataclass(frozen=True)
class Eliminated:
    """A group of cells, solved for every column of [F | Y] as if it were the target.

    Attributes
    ----------
    response : (nodes, width) array, the nodes' weights for each column
    places, weights : the held-out points in these cells
    unexplained : (held-out, width) array, what their cell leaves of each column
    slack : 1 less their leverage within their cell
    """

    system: SharedSystem
    response: Array
    places: Array
    weights: Array
    unexplained: Array
    slack: Array

    def __sizeof__(self) -> int:
        return self.system.gram.nbytes + self.response.nbytes + self.unexplained.nbytes


@dataclass(frozen=True)
class SolvedCells:
    """The weights of some cells' nodes; the residual and 1 less the leverage of their held-out points."""

    node_weights: Array
    places: Array
    residuals: Array
    slack: Array


def eliminate_from_rows(run: RunCells, numbers: range, points: Points, n_held_out: int) -> Eliminated:
    """For cells in which every point is a node: the dual form, which needs neither sums nor whitening."""
    group = run.group(numbers)
    member, places = group.member, group.centres
    rows = points[places]
    codes, roots = group.encode(rows.X), np.sqrt(rows.weights).astype(group.dtype)
    response = member.shared.design(codes, rows.targets)
    response *= roots[:, None]
    gram, slack = np.zeros((response.shape[1],) * 2), np.empty(len(rows))
    for nodes in group.slices():
        factor = _dual_factor(member, codes[nodes], rows.weights[nodes])
        block = multiply_in_place(factor, response[nodes].astype(factor.dtype, copy=False))
        gram += block.T @ block
        response[nodes] = multiply_in_place(factor, block, transposed=True)
        slack[nodes] = np.einsum("ij,ij->j", factor, factor)
    held = np.flatnonzero(places < n_held_out)
    unexplained = response[held] / roots[held, None]
    response *= (roots / member.penalty)[:, None]
    system = SharedSystem(gram, np.diagonal(gram).copy(), len(rows))
    return Eliminated(system, response, places[held], rows.weights[held], unexplained, slack[held])


def _dual_factor(member: TableMember, codes: Array, weights: Array) -> Array:
    """The inverse factor of I + D K D / penalty, where D holds the roots of the weights."""
    if weights.max() > _FLOAT32_RATIO * member.penalty:
        codes = codes.astype(np.float64, copy=False)
    embedded, roots = member.local.embed(codes), np.sqrt(weights / member.penalty).astype(codes.dtype)
    matrix = member.local.activate(embedded, embedded)
    matrix *= roots
    matrix *= roots[:, None]
    matrix[np.diag_indices(len(matrix))] += 1
    try:
        return inverse_factor(matrix)
    except np.linalg.LinAlgError:
        if codes.dtype == np.float64:
            raise
        return _dual_factor(member, codes.astype(np.float64), weights)


def eliminate_from_sums(
    run: RunCells, numbers: range, centres: Array, sums: CellSums, held_out: Points, cells: Array
) -> Eliminated:
    """For cells with more rows than nodes. `cells` tells where each held-out point lies."""
    group = run.group(numbers)
    member, gram = group.member, sums.shared_gram()
    magnitude, response = np.diagonal(gram).copy(), np.hstack([sums.cross, sums.by_target])
    places = np.flatnonzero((cells >= group.cells.start) & (cells < group.cells.stop))
    rows = held_out[places]
    codes = group.encode(rows.X)
    unexplained, slack = member.shared.design(codes, rows.targets), np.ones(len(rows))
    embedded = member.local.embed(group.encode(centres[group.centres]))
    for cell, nodes, own in zip(group.cells, group.slices(), sums.cell_grams(group), strict=True):
        whitening = member.local.whitening(embedded[nodes]).astype(group.dtype, copy=False)
        factor = _primal_factor(own, member.penalty, group.dtype).astype(group.dtype, copy=False)
        block = multiply_in_place(factor, response[nodes])
        gram -= block.T @ block
        multiply_in_place(factor, block, transposed=True)
        if len(inside := np.flatnonzero(cells[places] == cell)):
            hidden = member.local.activate(member.local.embed(codes[inside]), embedded[nodes])
            hidden = whiten_in_place(hidden, whitening)
            unexplained[inside] -= hidden @ block
            slack[inside] -= rows.weights[inside] * np.square(whiten_in_place(hidden, factor)).sum(axis=1)
        multiply_in_place(whitening, block, transposed=True)
    return Eliminated(
        SharedSystem(gram, magnitude, sums.n_rows), response, places, rows.weights, unexplained, slack
    )


def _primal_factor(gram: Array, penalty: float, dtype: str) -> Array:
    penalty = max(penalty, 4 * noise_floor(np.diagonal(gram), dtype))
    gram[np.diag_indices(len(gram))] += penalty
    return inverse_factor(gram)


def shared_part(eliminated: Eliminated) -> SharedSystem:
    return eliminated.system


def substitute(eliminated: Eliminated, solution: SharedSolution) -> SolvedCells:
    """Each cell fits Y - F w, which is a combination of the columns that it has been solved for."""
    width, n_outputs = solution.weights.shape
    combination = np.vstack([-solution.weights, np.eye(n_outputs)])
    unexplained = eliminated.unexplained
    whitened = whiten_in_place(
        unexplained[:, :width].copy(), np.require(solution.factor, unexplained.dtype, ["C", "A"])
    )
    leverage = np.einsum("ij,ij->i", whitened, whitened) * eliminated.weights
    node_weights = eliminated.response @ combination.astype(eliminated.response.dtype)
    return SolvedCells(
        node_weights, eliminated.places, unexplained @ combination, eliminated.slack - leverage
    )
