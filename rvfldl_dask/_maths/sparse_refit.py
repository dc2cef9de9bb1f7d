"""One round of dictionary learning on a block of rows: code them, sum, and refit the atoms by eq. 4.3."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rvfldl_dask._maths.horseshoe import HorseshoeCoder
from rvfldl_dask._maths.lapack import solve_positive
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.scaling import unit_rows
from rvfldl_dask._maths.sparse import SparseCoder

LinearCoder = HorseshoeCoder | SparseCoder

_CANDIDATE_ROWS = 2048


@dataclass(frozen=True)
class RoundSums:
    """Weighted sums over rows y with codes x, in float64.

    Attributes
    ----------
    gram : (K, K) array, X'X
    cross : (K, d) array, X'Y
    uses : (K,) array, how many codes hold each atom
    energy : |Y|^2
    weight : the rows' total weight
    """

    gram: Array
    cross: Array
    uses: Array
    energy: float
    weight: float

    def __add__(self, other: "RoundSums") -> "RoundSums":
        return RoundSums(
            self.gram + other.gram,
            self.cross + other.cross,
            self.uses + other.uses,
            self.energy + other.energy,
            self.weight + other.weight,
        )

    def error(self, atoms: Array) -> float:
        """The mean squared error of a value, when these codes are decoded with `atoms`."""
        squares = self.energy - np.vdot(atoms, 2 * self.cross - self.gram @ atoms)
        return max(float(squares), 0.0) / (self.weight * atoms.shape[1])


def no_sums(coder: LinearCoder) -> RoundSums:
    """The sums of no rows."""
    size = coder.n_components
    return RoundSums(np.zeros((size, size)), np.zeros(coder.atoms.shape), np.zeros(size), 0.0, 0.0)


def sum_rows(coder: LinearCoder, rows: Array, weights: Array) -> RoundSums:
    """Code scaled rows and sum them. With sparse codes, the work grows with the non-zeros and not with K."""
    codes = (coder.encode_sparse if isinstance(coder, SparseCoder) else coder.encode)(rows).astype(np.float64)
    exact = rows.astype(np.float64, copy=False)
    weighted = (sparse.diags_array(weights) @ codes).T
    gram = weighted @ codes
    return RoundSums(
        gram.toarray() if sparse.issparse(gram) else gram,
        weighted @ exact,
        (weighted != 0).sum(axis=1),
        float(np.einsum("ij,ij->i", exact, exact) @ weights),
        float(weights.sum()),
    )


def refit(atoms: Array, sums: RoundSums, mu: float = 1e-3) -> Array:
    """Eq. 4.3 on the codes alone, with the penalty on the atoms' change, so that a rare atom stays put.

    `mu` is in units of the median atom's energy in the codes.
    """
    energies = sums.gram.diagonal()
    if not energies.any():
        return atoms.astype(np.float64)
    penalty = max(mu * float(np.median(energies[energies > 0])), 1e-12 * float(energies.sum()))
    target = sums.cross + penalty * atoms.astype(np.float64)
    return solve_positive(sums.gram, target, penalty)


def replace_unused(atoms: Array, coder: LinearCoder, sums: RoundSums, pilot: Array) -> Array:
    """Put the pilot rows that `coder` fits worst in place of the atoms that no code held."""
    energies = sums.gram.diagonal()
    unused = np.flatnonzero((sums.uses == 0) | (energies <= 1e-12 * energies.max()))
    if not len(unused):
        return atoms
    rows = pilot[:_CANDIDATE_ROWS]
    errors = np.square(rows - coder.encode(rows) @ coder.atoms).sum(axis=1)
    worst = np.argsort(-errors, kind="stable")[: len(unused)]
    worst = worst[errors[worst] > 0]
    atoms = atoms.copy()
    atoms[unused[: len(worst)]] = unit_rows(rows[worst])
    return atoms
