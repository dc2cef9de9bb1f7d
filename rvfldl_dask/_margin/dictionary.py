"""The fidelity term, F1 = |X - SD|^2 + lambda1 |S|^2, with atoms D of norm at most 1."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from rvfldl_dask._data.blocks import BLOCK_ROWS, Block
from rvfldl_dask._data.scaling import unit_rows
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._linalg.sums import Sums
from rvfldl_dask._stored import Array


def code_sums(rows: Block, codes: Block) -> Sums:
    """What the atoms' step and F1 need to know of these rows."""
    starts = range(0, len(rows) or 1, BLOCK_ROWS)
    parts = (slice(start, start + BLOCK_ROWS) for start in starts)
    return reduce(add, (Sums.of(codes.X[at], rows.X[at], rows.weights[at]) for at in parts))


@dataclass(frozen=True)
class Dictionary:
    """Atoms of shape (K, p), and the penalty on their codes."""

    atoms: Array
    lambda1: float

    def value(self, sums: Sums) -> float:
        """F1."""
        return sums.squared_error(self.atoms) + self.lambda1 * float(np.trace(sums.square))

    def code_gradient(self, rows: Array, codes: Array) -> Array:
        """The gradient of F1 in each code, for a row of weight 1 (eq. 49)."""
        return 2 * ((codes @ self.atoms - rows) @ self.atoms.T + self.lambda1 * codes)

    def code_curvature(self) -> Array:
        """Half the Hessian of F1 in a code."""
        return self.atoms @ self.atoms.T + self.lambda1 * np.eye(len(self.atoms))

    def ridge_map(self) -> Array:
        """The (p, K) matrix that takes a row to the code that minimises F1."""
        return solve_positive(self.code_curvature(), self.atoms).T

    def refitted(self, sums: Sums) -> "Dictionary":
        """Move each atom in turn to its best place in the unit ball, which never raises F1."""
        atoms, usage = self.atoms.copy(), sums.square.diagonal()
        for index in np.flatnonzero(usage > 1e-14 * usage.max()).tolist():
            atom = atoms[index] - atom_gradient(atoms, sums, index) / (2 * usage[index])
            atoms[index] = atom / max(np.sqrt(atom @ atom), 1)
        return Dictionary(atoms, self.lambda1)


def atom_gradient(atoms: Array, sums: Sums, index: int) -> Array:
    """The gradient of F1 in one atom."""
    return 2 * (sums.square[index] @ atoms - sums.products[index])


def ridge_codes(ridge_map: Array, rows: Block, unit: bool = False) -> Block:
    """The codes that new samples would get; with `unit`, brought to length 1."""
    codes = rows.X @ ridge_map
    return Block(unit_rows(codes) if unit else codes, rows.labels, rows.weights)
