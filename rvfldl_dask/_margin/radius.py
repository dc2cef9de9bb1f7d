"""The radius term, F2 = R^2, under the kernel SS' + e I with e = 1 / (2 theta).

Eq. 47 gives R^2 as a maximum over weights beta on the rows. Its dual is a minimum over a centre c and a
level rho, so the whole objective is a minimum in every variable, and no N-vector has to be kept:

    R^2 = min  e + rho + sum max(0, |s - c|^2 - rho)^2 / (4 e),    beta = max(0, |s - c|^2 - rho) / (2 e).
"""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._linalg.sums import Sums
from rvfldl_dask._margin.newton import decision_values
from rvfldl_dask._stored import Array


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def _kernel_offset(theta: float, mass: float) -> float:
    # Sample weights that add up to less than one row would otherwise make R^2 negative.
    return max(1, 1 / mass) / (2 * theta)


@dataclass(frozen=True)
class EnclosingBall:
    """The exact radius, as `newton.Problems` of one, with the plane (c, (rho - |c|^2) / 2).

    `mass` is the rows' total weight.
    """

    coefficients: Array
    theta: float
    mass: float
    tilt = 2.0

    @classmethod
    def around(cls, sums: Sums, theta: float) -> "EnclosingBall":
        """A first guess: at the centroid, through the codes' mean squared distance."""
        centre = sums.mean
        level = np.trace(sums.square) / sums.weight - centre @ centre
        return cls(np.append(centre, (level - centre @ centre) / 2)[None], theta, sums.weight)

    @property
    def cost(self) -> float:
        return 2 * self.theta

    @property
    def offset(self) -> float:
        return _kernel_offset(self.theta, self.mass)

    @property
    def centre(self) -> Array:
        return self.coefficients[0, :-1]

    @property
    def level(self) -> float:
        return 2 * self.coefficients[0, -1] + self.centre @ self.centre

    def __getitem__(self, which: Array) -> "EnclosingBall":
        return replace(self, coefficients=self.coefficients[which])

    def slacks(self, codes: Block) -> tuple[Array, Array]:
        return _squares(codes.X) / 2 - decision_values(self.coefficients, codes.X), np.ones((1, len(codes)))

    def beta(self, codes: Array) -> Array:
        """Each row's weight in eq. 47."""
        return self.theta * np.maximum(_squares(codes - self.centre) - self.level, 0)

    def code_gradient(self, codes: Array) -> Array:
        """The gradient of F2 in each code, for a row of weight 1 (eq. 50, corrected)."""
        return 2 * self.beta(codes)[:, None] * (codes - self.centre)

    def pull_in(self, offsets: Array, curvatures: Array, multiplier: float) -> Array:
        """For each row o of `offsets`, the z that minimises sum curvatures (z - o)^2 + multiplier F2(c + z).

        That is z = o curvatures / (curvatures + multiplier beta), with beta such that it is z's own. Newton's
        method finds beta from below, because the equation is convex.
        """
        beta = np.zeros((len(offsets), 1))
        for _ in range(100):
            stiffness = curvatures + multiplier * beta
            moved = offsets * (curvatures / stiffness)
            excess = np.maximum(_squares(moved) - self.level - beta[:, 0] / self.theta, 0)
            step = excess / (2 * multiplier * (moved * moved / stiffness).sum(axis=1) + 1 / self.theta)
            if not (step > 1e-12 * beta[:, 0]).any():
                break
            beta[:, 0] += step
        return moved


@dataclass(frozen=True)
class MeanBall:
    """The approximate radius: eq. 47 with equal weights, so the mean squared distance to the centroid."""

    centre: Array
    squared_radius: float
    mass: float

    @classmethod
    def around(cls, sums: Sums, theta: float) -> "MeanBall":
        centre = sums.mean
        spread = max(np.trace(sums.square) / sums.weight - centre @ centre, 0)
        return cls(
            centre, spread + _kernel_offset(theta, sums.weight) - 1 / (2 * theta * sums.weight), sums.weight
        )

    def code_gradient(self, codes: Array) -> Array:
        """The gradient of F2 in each code, for a row of weight 1."""
        return 2 / self.mass * (codes - self.centre)
