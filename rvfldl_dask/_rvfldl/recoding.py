"""Codes against the learned dictionary: eq. 4.8 for labelled rows, eq. 4.9 for the others."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._linalg.lapack import same_inner_products, solve_positive
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._stored import Array, stored


@stored("recoder")
@dataclass(frozen=True)
class Recoder(Coder):
    """x1 = y @ from_rows + offset, plus the label's row of `from_labels` where labels are given."""

    from_rows: Array
    offset: Array
    from_labels: Array | None = None

    @property
    def n_components(self) -> int:
        return self.from_rows.shape[1]

    def encode(self, rows: Array, labels: Array | None = None) -> Array:
        """Eq. 4.9, or with labels eq. 4.8."""
        codes = rows @ self.from_rows.astype(rows.dtype, copy=False) + self.offset.astype(rows.dtype)
        if labels is not None and self.from_labels is not None:
            codes += self.from_labels[labels].astype(rows.dtype)
        return codes

    def restoring_atoms(self, dictionary: Layer | None) -> Array:
        assert dictionary is not None
        return dictionary.weights

    def shortened(self) -> "Recoder":
        """A recoder whose codes have the same inner products and at most d + classes + 1 entries."""
        parts = [self.offset[None], self.from_rows, *([] if self.from_labels is None else [self.from_labels])]
        short, d = same_inner_products(np.vstack(parts)), len(self.from_rows)
        return Recoder(short[1 : d + 1], short[0], None if self.from_labels is None else short[d + 1 :])


def recoder(dictionary: Layer, classifier: Layer | None, mu3: float, eta: float) -> Recoder:
    """x1 = (D1'D1 + mu3 W'W + eta I)^-1 (D1'y + mu3 W'h): eq. 4.8, and without the last term eq. 4.9."""
    atoms = dictionary.weights.astype(np.float64)
    weights = np.zeros((len(atoms), 0)) if classifier is None else classifier.weights
    both = np.hstack([atoms, np.sqrt(mu3) * weights])
    solution = solve_positive(both @ both.T, np.hstack([atoms, mu3 * weights]), eta).T
    from_rows, from_labels = np.split(solution, [atoms.shape[1]])
    offset = -dictionary.intercept @ from_rows
    if classifier is None:
        return Recoder(from_rows, offset)
    return Recoder(from_rows, offset, from_labels - classifier.intercept @ from_labels)
