"""Solve for the direct links and shared nodes, once every cell has been reduced onto them.

Each column's links, and the nodes, have a penalty of their own. The penalties maximise the evidence (MacKay's
fixed point). That needs the sums alone, so an update chooses them again without reading a row.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from rvfldl_dask._linalg.ridge import noise_floor
from rvfldl_dask._linalg.triangular import inverse_factor
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.code import TableCode

_ROUNDS = 10
_FIRST_PENALTY, _LEAST_PENALTY, _VAST_PENALTY = 1.0, 1e-5, 1e30
# So many degrees of freedom draw each penalty to this one. They are not drawn to each other, or one column
# with sharp steps would let all the others fit noise.
_PRIOR_FREEDOM, _PRIOR_PENALTY = 0.3, 10.0


@dataclass(frozen=True)
class SharedSystem:
    """The Schur complement of some cells' nodes in the Gram matrix of [F | Y], in float64.

    `magnitude` is the diagonal of the largest sum that went into it, which tells its rounding. In a backtest,
    `earlier` holds the same for the rows before each period.
    """

    gram: Array
    magnitude: Array
    n_rows: int
    earlier: tuple[Array, ...] = ()

    def __add__(self, other: "SharedSystem") -> "SharedSystem":
        earlier = tuple(map(np.add, self.earlier, other.earlier))
        return SharedSystem(
            self.gram + other.gram, self.magnitude + other.magnitude, self.n_rows + other.n_rows, earlier
        )

    def __sizeof__(self) -> int:
        return self.gram.nbytes * (1 + len(self.earlier))


@dataclass(frozen=True)
class SharedSolution:
    """The weights on F, the penalty on each, and the inverse factor of the penalised system.

    `earlier` holds the weights that the rows before each period give.
    """

    weights: Array
    penalties: Array
    factor: Array
    earlier: tuple[Array, ...] = ()

    def __sizeof__(self) -> int:
        return self.factor.nbytes


def penalty_groups(code: TableCode, n_nodes: int) -> Array:
    """Numbers the links and nodes that share a penalty. The numbers stay the same as the code grows."""
    return np.concatenate([1 + code.groups(), np.zeros(n_nodes, np.intp)])


def solve_shared(
    system: SharedSystem, groups: Array, dtype: str, penalty: float | None, damping: Array | None = None,
    signs: Array | None = None,
) -> SharedSolution:  # fmt: skip
    """With a `penalty`, all links and shared nodes have that one. `damping` multiplies each group's own.

    `signs` are those that the links' weights for the last output may have, or 0 for either.
    """
    floor = max(_LEAST_PENALTY, noise_floor(system.magnitude[: len(groups)] + 1e-30, dtype))
    solution = solve_penalised(system.gram, np.full(len(groups), penalty or _FIRST_PENALTY), floor)
    for _ in range(_ROUNDS if penalty is None else 0):
        solution = solve_penalised(system.gram, _likelier_penalties(system, groups, solution), floor)
    if damping is not None and penalty is None:
        factors = np.append(damping, 1.0)[groups.clip(max=len(damping))]
        solution = solve_penalised(system.gram, solution.penalties * factors, floor)
    if signs is not None:
        solution = _with_signs(system.gram, solution, signs, floor)
    earlier = (solve_penalised(gram, solution.penalties, floor).weights for gram in system.earlier)
    return replace(solution, earlier=tuple(earlier))


def _with_signs(gram: Array, free: SharedSolution, signs: Array, floor: float) -> SharedSolution:
    """Bounded least squares finds the weights that must be zero, and a vast penalty holds them there."""
    bound = np.flatnonzero(signs)
    whitening = inverse_factor(free.factor[:, bound].T @ free.factor[:, bound])
    sizes = nnls(whitening * signs[bound], whitening @ free.weights[bound, -1], maxiter=100 * len(bound))[0]
    penalties = free.penalties.copy()
    penalties[bound[sizes == 0]] = _VAST_PENALTY
    solution = solve_penalised(gram, penalties, floor)
    # The first of two classes mirrors the second, and rounding must not give either a wrong sign.
    wanted = np.outer(signs[bound], [-1, 1][-solution.weights.shape[1] :])
    solution.weights[bound] = wanted * (wanted * solution.weights[bound]).clip(0)
    return solution


def _likelier_penalties(system: SharedSystem, groups: Array, solution: SharedSolution) -> Array:
    weights, factor, width = solution.weights, solution.factor, len(solution.weights)
    energy, cross = np.trace(system.gram[width:, width:]), system.gram[:width, width:]
    noise = max(energy - np.vdot(weights, cross), 1e-9 * energy, 1e-30) / max(system.n_rows - 1, 1)
    freedom = (1 - solution.penalties * np.einsum("ij,ij->j", factor, factor)[:-1]).clip(0)
    size = np.square(weights[:-1]).sum(axis=1) / noise
    freedom, size = (np.bincount(groups, values)[groups] for values in (freedom, size))
    return (freedom + _PRIOR_FREEDOM) / (size + _PRIOR_FREEDOM / _PRIOR_PENALTY)


def solve_penalised(gram: Array, penalties: Array, floor: float) -> SharedSolution:
    width = len(penalties) + 1
    while True:
        penalties, matrix = penalties.clip(floor), gram[:width, :width].copy()
        matrix[np.diag_indices(width)] += np.append(penalties, 0.0)
        try:
            factor = inverse_factor(matrix)
            return SharedSolution(factor.T @ (factor @ gram[:width, width:]), penalties, factor)
        except np.linalg.LinAlgError:
            # The floor is an estimate, and a Schur complement of float32 sums can be rounded more.
            if floor > np.trace(gram):
                raise
            floor *= 10
