"""The fidelity term, F1 = |X - SD|^2 + lambda1 |S|^2, with atoms D of norm at most 1."""

from dataclasses import dataclass, fields

import numpy as np

from rvfldl_dask._maths.lapack import solve_positive
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import BLOCK_ROWS, Block
from rvfldl_dask._maths.scaling import unit_rows


@dataclass(frozen=True)
class CodeSums:
    """Weighted sums over rows: S'S, S'X, the codes, |X|^2 and 1; and how many rows there are."""

    gram: Array
    cross: Array
    total: Array
    energy: float
    mass: float
    n_rows: int

    def __add__(self, other: "CodeSums") -> "CodeSums":
        return CodeSums(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


def code_sums(rows: Block, codes: Block) -> CodeSums:
    """What the atoms' step and F1 need to know of these rows."""
    size = codes.X.shape[1]
    gram, cross = np.zeros((size, size)), np.zeros((size, rows.X.shape[1]))
    for part, coded in zip(rows.split(BLOCK_ROWS), codes.split(BLOCK_ROWS), strict=True):
        roots = np.sqrt(part.weights)[:, None]
        weighted = coded.X * roots
        gram += weighted.T @ weighted
        cross += (weighted * roots).T @ part.X
    energy = rows.weights @ np.einsum("ij,ij->i", rows.X, rows.X)
    return CodeSums(gram, cross, rows.weights @ codes.X, energy, rows.weights.sum(), len(rows))


@dataclass(frozen=True)
class Dictionary:
    """Atoms of shape (K, p), and the penalty on their codes."""

    atoms: Array
    lambda1: float

    def value(self, sums: CodeSums) -> float:
        """F1."""
        fit = np.vdot(sums.gram @ self.atoms - 2 * sums.cross, self.atoms)
        return float(sums.energy + fit + self.lambda1 * np.trace(sums.gram))

    def code_gradient(self, rows: Array, codes: Array) -> Array:
        """The gradient of F1 in each code, for a row of weight 1 (eq. 49)."""
        return 2 * ((codes @ self.atoms - rows) @ self.atoms.T + self.lambda1 * codes)

    def code_curvature(self) -> Array:
        """Half the Hessian of F1 in a code."""
        return self.atoms @ self.atoms.T + self.lambda1 * np.eye(len(self.atoms))

    def ridge_map(self) -> Array:
        """The (p, K) matrix that takes a row to the code that minimises F1."""
        return solve_positive(self.code_curvature(), self.atoms).T

    def refitted(self, sums: CodeSums) -> "Dictionary":
        """Move each atom in turn to its best place in the unit ball, which never raises F1."""
        atoms, usage = self.atoms.copy(), sums.gram.diagonal()
        for index in np.flatnonzero(usage > 1e-14 * usage.max()).tolist():
            atom = atoms[index] - atom_gradient(atoms, sums, index) / (2 * usage[index])
            atoms[index] = atom / max(np.sqrt(atom @ atom), 1)
        return Dictionary(atoms, self.lambda1)


def atom_gradient(atoms: Array, sums: CodeSums, index: int) -> Array:
    """The gradient of F1 in one atom."""
    return 2 * (sums.gram[index] @ atoms - sums.cross[index])


def ridge_codes(ridge_map: Array, rows: Block, unit: bool = False) -> Block:
    """The codes that new samples would get; with `unit`, brought to length 1."""
    codes = rows.X @ ridge_map
    return Block(unit_rows(codes) if unit else codes, rows.labels, rows.weights)
