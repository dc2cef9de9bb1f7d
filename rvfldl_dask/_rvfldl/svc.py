"""The paper's head: a polynomial SVC on eq. 4.9 codes, kept as plain arrays."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._stored import Array, stored


@stored("support-vectors")
@dataclass(frozen=True)
class SupportVectors:
    """One-against-one machines with the kernel (gamma x.v + coef0)^degree, in libsvm's layout.

    Attributes
    ----------
    vectors : (n_vectors, width) array, grouped by class
    counts : the number of vectors of each class
    coefficients : (classes - 1, n_vectors) array
    intercepts : one for each pair of classes
    classes : the positions of the classes that had rows, among all `n_classes`
    """

    vectors: Array
    counts: Array
    coefficients: Array
    intercepts: Array
    classes: Array
    n_classes: int
    gamma: float
    coef0: float
    degree: int

    def scores(self, codes: Array) -> Array:
        """Each class's votes, plus less than a third of a vote from its margins to settle ties."""
        step = block_rows(max(len(self.vectors), len(self.classes) ** 2))
        out = np.full((len(codes), self.n_classes), -1.0)
        for start in range(0, len(codes), step):
            out[start : start + step, self.classes] = self._votes(codes[start : start + step])
        return out

    def _votes(self, codes: Array) -> Array:
        kernel = (self.gamma * (codes @ self.vectors.T) + self.coef0) ** self.degree
        edges = pairwise([0, *np.cumsum(self.counts)])
        # shares[:, i, j] is the part of the machine (i, j) that comes from the vectors of class i.
        shares = np.stack([kernel[:, a:b] @ self.coefficients[:, a:b].T for a, b in edges], axis=1)
        first, second = np.triu_indices(len(self.classes), 1)
        decisions = shares[:, first, second - 1] + shares[:, second, first] + self.intercepts
        table = np.zeros((len(codes), len(self.classes), len(self.classes)))
        table[:, first, second], table[:, second, first] = decisions, -decisions
        margins = table.sum(axis=2)
        return (table > 0).sum(axis=2) + margins / (3 * (np.abs(margins) + 1))


def fit_svc(
    codes: Array, labels: Array, weights: Array, n_classes: int, C: float, degree: int, coef0: float
) -> SupportVectors:
    """Fit scikit-learn's SVC, with gamma the inverse of the codes' mean squared norm."""
    from sklearn.svm import SVC

    gamma = 1 / (float(np.average(np.einsum("ij,ij->i", codes, codes), weights=weights)) or 1)
    svc = SVC(C=C, kernel="poly", degree=degree, gamma=gamma, coef0=coef0, cache_size=1000)
    svc.fit(codes, labels, sample_weight=weights)
    sign = -1 if len(svc.classes_) == 2 else 1  # scikit-learn turns a single machine around
    return SupportVectors(
        svc.support_vectors_, svc.n_support_, sign * svc.dual_coef_, sign * svc.intercept_,
        svc.classes_, n_classes, gamma, coef0, degree,
    )  # fmt: skip
