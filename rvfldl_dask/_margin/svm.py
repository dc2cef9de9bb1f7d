"""The margin term, F3 = sum over classes of |w|^2 + theta sum max(0, 1 - t (w.s + b))^2."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._margin.newton import advance, decision_values, profile, solve_shifted
from rvfldl_dask._stored import Array


@dataclass(frozen=True)
class SVMs:
    """One-against-rest SVMs with a squared hinge and a free intercept, as `newton.Problems`.

    Attributes
    ----------
    coefficients : (svms, K + 1) array of (w, b)
    classes : (svms,) array, the label for which each SVM's target t is +1
    cost : theta
    """

    coefficients: Array
    classes: Array
    cost: float
    tilt = 0.0
    offset = 0.0

    def __getitem__(self, which: Array) -> "SVMs":
        return replace(self, coefficients=self.coefficients[which], classes=self.classes[which])

    def slacks(self, codes: Block) -> tuple[Array, Array]:
        signs = targets(codes.labels, self.classes)
        return 1 - signs * decision_values(self.coefficients, codes.X), signs

    def code_gradient(self, codes: Block) -> Array:
        """The gradient of F3 in each code, for a row of weight 1 (eq. 53, corrected)."""
        slacks, signs = self.slacks(codes)
        return (np.maximum(slacks, 0) * signs).T @ (-2 * self.cost * self.coefficients[:, :-1])

    def code_curvature(self) -> Array:
        """Half the Hessian of F3 in a code that violates every margin, which bounds any other's."""
        return self.cost * self.coefficients[:, :-1].T @ self.coefficients[:, :-1]


def imitating(codes: Block, scores: Array, theta: float, cost: float) -> SVMs:
    """SVMs whose outputs approach `scores`, of shape (rows, classes), by ridge regression at `cost`."""
    mean = np.average(codes.X, axis=0, weights=codes.weights)
    roots = np.sqrt(codes.weights)[:, None]
    centred = (codes.X - mean) * roots
    w = solve_shifted(centred.T @ centred, cost, centred.T @ (scores * roots)).T
    b = np.average(scores, axis=0, weights=codes.weights) - w @ mean
    return SVMs(np.column_stack([w, b]), np.arange(len(w)), theta)


def stretched(svms: SVMs, codes: Block) -> SVMs:
    """Each SVM scaled up to where its F3 is lowest.

    Least squares leaves half of the rows short of the margin, which makes Newton's first steps dear.
    After this one line search, few are.
    """
    coefficients = svms.coefficients
    return replace(
        svms, coefficients=advance(svms, coefficients, profile(svms, coefficients, codes)).coefficients
    )


def targets(labels: Array | None, classes: Array) -> Array:
    """t, of shape (classes, rows)."""
    return np.where(classes[:, None] == labels, 1.0, -1.0)
