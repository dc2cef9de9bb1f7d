"""The margin term, F3 = sum over classes of |w|^2 + theta sum max(0, 1 - t (w.s + b))^2."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._margin.newton import advance, heights, profile, solve_shifted
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block


@dataclass(frozen=True)
class Machines:
    """One-against-rest SVMs with a squared hinge and a free intercept, as `newton.Problems`.

    Attributes
    ----------
    planes : (machines, K + 1) array of (w, b)
    classes : (machines,) array, the label for which each machine's target t is +1
    cost : theta
    """

    planes: Array
    classes: Array
    cost: float
    tilt = 0.0
    offset = 0.0

    def __getitem__(self, which: Array) -> "Machines":
        return replace(self, planes=self.planes[which], classes=self.classes[which])

    def shortfalls(self, codes: Block) -> tuple[Array, Array]:
        signs = targets(codes.labels, self.classes)
        return 1 - signs * heights(self.planes, codes.X), signs

    def code_gradient(self, codes: Block) -> Array:
        """The gradient of F3 in each code, for a row of weight 1 (eq. 53, corrected)."""
        shortfalls, signs = self.shortfalls(codes)
        return (np.maximum(shortfalls, 0) * signs).T @ (-2 * self.cost * self.planes[:, :-1])

    def code_curvature(self) -> Array:
        """Half the Hessian of F3 in a code that violates every margin, which bounds any other's."""
        return self.cost * self.planes[:, :-1].T @ self.planes[:, :-1]


def imitating(codes: Block, scores: Array, theta: float, cost: float) -> Machines:
    """Machines whose outputs approach `scores`, of shape (rows, classes), by ridge regression at `cost`."""
    mean = np.average(codes.X, axis=0, weights=codes.weights)
    roots = np.sqrt(codes.weights)[:, None]
    centred = (codes.X - mean) * roots
    w = solve_shifted(centred.T @ centred, cost, centred.T @ (scores * roots)).T
    b = np.average(scores, axis=0, weights=codes.weights) - w @ mean
    return Machines(np.column_stack([w, b]), np.arange(len(w)), theta)


def stretched(machines: Machines, codes: Block) -> Machines:
    """Each machine scaled up to where its F3 is lowest.

    Least squares leaves half of the rows short of the margin, which makes Newton's first steps dear.
    After this one line search, few are.
    """
    planes = machines.planes
    return replace(machines, planes=advance(machines, planes, profile(machines, planes, codes)).planes)


def targets(labels: Array | None, classes: Array) -> Array:
    """t, of shape (classes, rows)."""
    return np.where(classes[:, None] == labels, 1.0, -1.0)
