"""The table network's nodes: a learned metric on the code, and a kernel between Laplace's and Gauss's."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._linalg.triangular import inverse_factor
from rvfldl_dask._stored import Array, stored

JITTER = 3e-4  # on the diagonal of the centres' kernel matrix, which near copies make singular
MOST_DECAY = 30.0  # products of smaller activations would be subnormal, which is slow
# Near its centre, a node of weight w is off by about eps |w| |c|^2 / s. So many eps show in probabilities.
_MOST_ROUNDING = 200


@dataclass(frozen=True)
class KernelNodes:
    """Nodes with all that depends on their centres alone worked out. `same` says that the rows are these.

    Attributes
    ----------
    middle : the centres' mean, from which all is measured, as distances lose digits with the squared norms
    factors, offsets : -2 c' and s^2 + |c|^2, for the centres c
    """

    shape: float
    middle: Array
    factors: Array
    offsets: Array

    def squares(self, rows: Array) -> Array:
        rows = rows - self.middle
        out = rows @ self.factors
        out += np.einsum("ij,ij->i", rows, rows)[:, None]
        out += self.offsets
        return out

    def radii(self, rows: Array, same: bool = False) -> Array:
        """sqrt(s^2 + distance^2) from embedded rows, of shape (rows, centres)."""
        out = self.squares(rows)
        if same:
            np.fill_diagonal(out, 0)
        out.clip(self.shape**2, (self.shape + MOST_DECAY) ** 2, out=out)
        return np.sqrt(out, out=out)

    def activate(self, rows: Array, same: bool = False) -> Array:
        out = self.radii(rows, same)
        return np.exp(np.subtract(self.shape, out, out=out), out=out)


@dataclass(frozen=True)
class PreciseNodes(KernelNodes):
    """Their distances are added up in float64. `factors` end in a row of ones and a row of the `offsets`."""

    def squares(self, rows: Array) -> Array:
        left = np.ones((len(rows), len(self.factors)))
        centred = np.subtract(rows, self.middle, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", centred, centred)
        out = np.empty((len(rows), len(self.offsets)), rows.dtype)
        for start in range(0, len(rows), 256):  # bounds the float64 temporary
            out[start : start + 256] = left[start : start + 256] @ self.factors
        return out


@stored("table-metric")
@dataclass(frozen=True)
class Metric:
    """A node at c gives exp(s - sqrt(s^2 + |e(x) - e(c)|^2)), for the `shape` s.

    That is Laplace's kernel for small s and Gauss's for large s. The embedding e multiplies the code's
    entries from `start` on by `weights`, and then its first entries by the square matrix `mixing`.
    """

    start: int
    weights: Array
    mixing: Array
    shape: float

    @property
    def stop(self) -> int:
        return self.start + len(self.weights)

    def embed(self, codes: Array) -> Array:
        out = codes[:, self.start : self.stop] * self.weights.astype(codes.dtype)
        if n_mixed := len(self.mixing):
            out[:, :n_mixed] = out[:, :n_mixed] @ self.mixing.astype(codes.dtype)
        return out

    def nodes(self, centres: Array) -> KernelNodes:
        """The nodes at embedded centres."""
        middle = centres.sum(axis=0) / max(len(centres), 1)
        centres = centres - middle
        offsets = np.einsum("ij,ij->i", centres, centres) + self.shape**2
        return KernelNodes(self.shape, middle, (-2 * centres).T, offsets)

    def nodes_to_predict(self, centres: Array, weights: Array) -> KernelNodes:
        """The same, but precise where the centres lie too far apart for float32."""
        nodes = self.nodes(centres)
        rounding = (np.abs(weights) * nodes.offsets[:, None]).max() / self.shape
        if centres.dtype == np.float64 or rounding <= _MOST_ROUNDING:
            return nodes
        nodes = self.nodes(centres.astype(np.float64))
        factors = np.vstack([nodes.factors, np.ones(len(centres)), nodes.offsets])
        return PreciseNodes(self.shape, nodes.middle, factors, nodes.offsets)

    def radii(self, rows: Array, centres: Array) -> Array:
        return self.nodes(centres).radii(rows, rows is centres)

    def activate(self, rows: Array, centres: Array) -> Array:
        return self.nodes(centres).activate(rows, rows is centres)

    def whitening(self, centres: Array) -> Array:
        """The lower triangular T for which a plain ridge on activations @ T' is the kernel's own penalty."""
        centres = centres.astype(np.float64)
        kernel = self.activate(centres, centres)
        kernel[np.diag_indices(len(kernel))] += JITTER
        return inverse_factor(kernel)
