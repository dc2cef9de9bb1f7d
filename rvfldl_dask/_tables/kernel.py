"""The table network's nodes: a learned metric on the code, and a kernel between Laplace's and Gauss's."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._linalg.triangular import inverse_factor
from rvfldl_dask._stored import Array, stored

JITTER = 3e-4  # on the diagonal of the centres' kernel matrix, which near copies make singular
_MOST_DECAY = 30.0  # products of smaller activations would be subnormal, which is slow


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

    def radii(self, rows: Array, centres: Array) -> Array:
        """sqrt(s^2 + distance^2) between embedded rows and centres, of shape (rows, centres)."""
        # From the centres' middle, since distances lose digits in proportion to the squared norms.
        middle, same = centres.mean(axis=0), rows is centres
        centres = centres - middle
        rows = centres if same else rows - middle
        out = rows @ (-2 * centres).T
        out += np.einsum("ij,ij->i", rows, rows)[:, None]
        out += np.einsum("ij,ij->i", centres, centres) + self.shape**2
        if same:
            np.fill_diagonal(out, 0)
        np.clip(out, self.shape**2, (self.shape + _MOST_DECAY) ** 2, out=out)
        return np.sqrt(out, out=out)

    def activate(self, rows: Array, centres: Array) -> Array:
        out = self.radii(rows, centres)
        return np.exp(np.subtract(self.shape, out, out=out), out=out)

    def whitening(self, centres: Array) -> Array:
        """The lower triangular T for which a plain ridge on activations @ T' is the kernel's own penalty."""
        centres = centres.astype(np.float64)
        kernel = self.activate(centres, centres)
        kernel[np.diag_indices(len(kernel))] += JITTER
        return inverse_factor(kernel)
