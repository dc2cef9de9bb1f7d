"""Eliminate the cells' nodes from the ridge problem, and substitute the shared solution back.

The Gram matrix is a block arrow: a cell's nodes are zero on all other cells' rows. So each cell is factored
alone, and leaves a Schur complement on the shared features F and the targets Y.
"""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._linalg.ridge import noise_floor
from rvfldl_dask._linalg.triangular import inverse_factor, multiply_in_place, whiten_in_place
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells
from rvfldl_dask._tables.feature_map import TableMember
from rvfldl_dask._tables.metric_learning import innovations, period_slices
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.shared_solve import SharedSolution, SharedSystem

# The largest weight over the penalty, up to which float32 leaves a cell's solution three or four digits.
_FLOAT32_RATIO = 2e4


@dataclass(frozen=True)
class Scoring:
    """Which points are scored, and the period of each point. Those never fall from one point to the next.

    If all are 0, each scored point is left out alone. Otherwise it is predicted from the earlier periods.
    """

    is_scored: Array
    periods: Array

    @property
    def n_periods(self) -> int:
        return int(self.periods[-1])


@dataclass(frozen=True)
class Eliminated:
    """A group of cells, solved for every column of [F | Y] as if it were the target.

    Attributes
    ----------
    response : (nodes, width) array, the nodes' weights for each column
    places, weights : the held-out points in these cells
    unexplained : (held-out, width) array, what their cell leaves of each column
    slack : 1 less their leverage within their cell
    later, periods : in a backtest, the whitened rows of each period after the first, which `system` leaves
        out; and the held-out points' periods
    """

    system: SharedSystem
    response: Array
    places: Array
    weights: Array
    unexplained: Array
    slack: Array
    later: tuple[Array, ...] = ()
    periods: Array | None = None

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in (self.system.gram, self.response, self.unexplained, *self.later))


@dataclass(frozen=True)
class SolvedCells:
    """The weights of some cells' nodes; the residual and 1 less the leverage of their held-out points."""

    node_weights: Array
    places: Array
    residuals: Array
    slack: Array


def eliminate_from_rows(run: RunCells, numbers: range, points: Points, scoring: Scoring) -> Eliminated:
    """For cells in which every point is a node: the dual form, which needs neither sums nor whitening.

    The leading rows of a cell's factor are the factor of its earlier points, so a backtest needs no other.
    """
    group = run.group(numbers)
    member, places = group.member, group.centres
    rows, periods = points[places], scoring.periods[places]
    codes, roots = group.encode(rows.X), np.sqrt(rows.weights).astype(group.dtype)
    response = member.shared.design(codes, rows.targets)
    response *= roots[:, None]
    gram, slack = np.zeros((response.shape[1],) * 2), np.ones(len(rows))
    later, forward = [[response[:0]] for _ in range(scoring.n_periods)], [response[:0]]
    for nodes in group.slices():
        factor = _dual_factor(member, codes[nodes], rows.weights[nodes])
        block = multiply_in_place(factor, response[nodes].astype(factor.dtype, copy=False))
        for part in period_slices(periods[nodes]):
            if period := periods[nodes][part.start]:
                later[period - 1].append(block[part].copy())
                forward.append(innovations(factor, block, part)[scoring.is_scored[places[nodes][part]]])
            else:
                gram += block[part].T @ block[part]
        response[nodes] = multiply_in_place(factor, block, transposed=True)
        slack[nodes] = np.einsum("ij,ij->j", factor, factor)
    held = np.flatnonzero(scoring.is_scored[places])
    unexplained = (np.concatenate(forward) if later else response[held]) / roots[held, None]
    response *= (roots / member.penalty)[:, None]
    system = SharedSystem(gram, np.diagonal(gram).copy(), len(rows))
    scored = (places[held], rows.weights[held], unexplained, slack[held])
    return Eliminated(system, response, *scored, tuple(map(np.concatenate, later)), periods[held])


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
    system = SharedSystem(gram, magnitude, sums.n_rows)
    if not member.has_cells:
        return Eliminated(system, response, places, rows.weights, unexplained, slack)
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
    return Eliminated(system, response, places, rows.weights, unexplained, slack)


def _primal_factor(gram: Array, penalty: float, dtype: str) -> Array:
    penalty = max(penalty, 4 * noise_floor(np.diagonal(gram), dtype))
    gram[np.diag_indices(len(gram))] += penalty
    return inverse_factor(gram)


def shared_part(eliminated: Eliminated) -> SharedSystem:
    system, earlier = eliminated.system, []
    gram = system.gram
    for rows in eliminated.later:
        earlier.append(gram)
        gram = gram + rows.T @ rows
    return (
        replace(system, gram=gram, magnitude=np.diagonal(gram), earlier=tuple(earlier)) if earlier else system
    )


def substitute(eliminated: Eliminated, solution: SharedSolution) -> SolvedCells:
    """Each cell fits Y - F w, which is a combination of the columns that it has been solved for."""
    width, n_outputs = solution.weights.shape
    combination = np.vstack([-solution.weights, np.eye(n_outputs)])
    unexplained = eliminated.unexplained
    node_weights = eliminated.response @ combination.astype(eliminated.response.dtype)
    if solution.earlier:
        residuals = unexplained[:, width:].astype(np.float64)
        for period, weights in enumerate(solution.earlier, 1):
            inside = eliminated.periods == period
            residuals[inside] -= unexplained[inside, :width] @ weights
        return SolvedCells(node_weights, eliminated.places, residuals, np.ones(len(residuals)))
    whitened = whiten_in_place(
        unexplained[:, :width].copy(), np.require(solution.factor, unexplained.dtype, ["C", "A"])
    )
    leverage = np.einsum("ij,ij->i", whitened, whitened) * eliminated.weights
    return SolvedCells(
        node_weights, eliminated.places, unexplained @ combination, eliminated.slack - leverage
    )
