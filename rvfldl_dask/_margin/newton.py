"""Finite Newton steps for problems of the form

    minimise over (w, b):  |w|^2 + tilt b + offset + cost sum_i weight_i max(0, m_i - t_i (w.s_i + b))^2

where s_i is a row's code. Each SVM is one, and so is the smallest enclosing ball. A step is two sums over
the rows: `curvature` gives the direction, and `profile` the exact minimum along it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._linalg.lapack import solve_nearly_positive
from rvfldl_dask._stored import Array

# A Newton step falls short while rows are leaving the margin, so the search looks beyond it.
_LONGEST_STEP = 4.0
# A search ends with the step that promised less than this share of the value; far less is left after it.
ROUGH, EXACT = 1e-2, 1e-10
MOST_STEPS = 500


class Problems(Protocol):
    """Several such problems on the same codes. `coefficients` has a row (w, b) for each."""

    @property
    def coefficients(self) -> Array: ...

    @property
    def cost(self) -> float: ...

    @property
    def tilt(self) -> float: ...

    @property
    def offset(self) -> float: ...

    def slacks(self, codes: Block) -> tuple[Array, Array]:
        """m - t (w.s + b) and t, both of shape (problems, rows)."""


def decision_values(coefficients: Array, codes: Array) -> Array:
    """w.s + b, of shape (coefficients, rows)."""
    return coefficients[:, :-1] @ codes.T + coefficients[:, -1:]


@dataclass(frozen=True)
class _Scatter:
    """Z'Z for the weighted rows Z = (s, 1) that fall short. While the rows are few they stand in for it."""

    rows: Array
    gram: Array | None

    @classmethod
    def of(cls, rows: Array, gram: Array | None = None) -> "_Scatter":
        if gram is None and len(rows) < 0.8 * rows.shape[1]:
            return cls(rows, None)
        if len(rows):
            gram = rows.T @ rows if gram is None else gram + rows.T @ rows
        return cls(np.empty((0, rows.shape[1])), gram)

    def __add__(self, other: "_Scatter") -> "_Scatter":
        grams = [part.gram for part in (self, other) if part.gram is not None]
        return self.of(np.concatenate([self.rows, other.rows]), sum(grams[1:], grams[0]) if grams else None)

    @property
    def empty(self) -> bool:
        return self.gram is None and not len(self.rows)

    def solve(self, cost: float, target: Array) -> Array:
        """Solve (diag(1, ..., 1, 0) + cost Z'Z) x = target. Centring the rows takes b out of the system."""
        last = self.rows[:, -1] @ self.rows if self.gram is None else self.gram[-1]
        mass, mean = last[-1], last[:-1] / last[-1]
        right = target[:-1] - target[-1] * mean
        if self.gram is None:
            centred = self.rows[:, :-1] - np.outer(self.rows[:, -1], mean)
            w = right - solve_shifted(centred @ centred.T, cost, centred @ right) @ centred
        else:
            w = solve_shifted(self.gram[:-1, :-1] - np.outer(last[:-1], mean), cost, right) / cost
        return np.append(w, target[-1] / (cost * mass) - mean @ w)


def solve_shifted(gram: Array, cost: float, right: Array) -> Array:
    """Solve (gram + I / cost) x = right. `gram` is overwritten."""
    # The floor keeps a huge cost from losing definiteness to rounding; the line search absorbs the change.
    gram.flat[:: len(gram) + 1] += max(1 / cost, 1e-13 * np.trace(gram))
    return solve_nearly_positive(gram, right)


@dataclass(frozen=True)
class Curvature:
    """What some rows add to each problem's gradient and Hessian."""

    pull: Array
    scatters: Sequence[_Scatter]

    def __add__(self, other: "Curvature") -> "Curvature":
        pairs = zip(self.scatters, other.scatters, strict=True)
        return Curvature(self.pull + other.pull, [mine + theirs for mine, theirs in pairs])


def curvature(problems: Problems, codes: Block) -> Curvature:
    """Only the rows that fall short count, and near the solution they are few."""
    slacks, signs = problems.slacks(codes)
    pull, scatters = np.empty_like(problems.coefficients), []
    for index, (slack, sign) in enumerate(zip(slacks, signs, strict=True)):
        active = np.flatnonzero(slack > 0)
        roots = np.sqrt(codes.weights[active])
        rows = np.empty((len(active), pull.shape[1]))
        np.multiply(codes.X[active], roots[:, None], out=rows[:, :-1])
        rows[:, -1] = roots
        pull[index] = (roots * slack[active] * sign[active]) @ rows
        scatters.append(_Scatter.of(rows))
    return Curvature(pull, scatters)


def gradient(problems: Problems, sums: Curvature) -> Array:
    """Each problem's gradient in (w, b)."""
    penalty = 2 * problems.coefficients
    penalty[:, -1] = problems.tilt
    return penalty - 2 * problems.cost * sums.pull


def directions(problems: Problems, sums: Curvature) -> Array:
    """Each problem's Newton step. Where no row falls short there is none, and the origin lies downhill."""
    parts = zip(problems.coefficients, sums.scatters, gradient(problems, sums), strict=True)
    return np.array(
        [-plane if rows.empty else rows.solve(problems.cost, -slope / 2) for plane, rows, slope in parts]
    )


@dataclass(frozen=True)
class Profile:
    """Each problem's weighted sum of max(0, u - a v)^2 as a function of the step's length a.

    Attributes
    ----------
    start : (problems, 3) array, the sums of u u, u v and v v over the rows that fall short at a = 0
    kinks : for each problem, a row for each place where a term starts or ends: a, and what the sums gain
    """

    start: Array
    kinks: Sequence[Array]

    def __add__(self, other: "Profile") -> "Profile":
        pairs = zip(self.kinks, other.kinks, strict=True)
        return Profile(self.start + other.start, [np.concatenate(pair) for pair in pairs])


def profile(problems: Problems, steps: Array, codes: Block) -> Profile:
    """How these rows' loss changes along `steps`."""
    slacks, signs = problems.slacks(codes)
    falls = signs * decision_values(steps, codes.X)
    # All problems at once: many small calls would have the threads queue for the GIL.
    counted = np.flatnonzero((slacks > 0) | (slacks > _LONGEST_STEP * falls))
    owners, rows = np.divmod(counted, len(codes))
    u, v = slacks.ravel()[counted], falls.ravel()[counted]
    before, after = u > 0, u > _LONGEST_STEP * v
    terms = codes.weights[rows] * np.array([u * u, u * v, v * v])
    start = np.column_stack([np.bincount(owners, term * before, len(steps)) for term in terms])
    turns = np.flatnonzero(before != after)
    kinks = np.vstack([u[turns] / v[turns], terms[:, turns] * np.where(after[turns], 1, -1)]).T
    return Profile(start, np.split(kinks, np.searchsorted(owners[turns], np.arange(1, len(steps)))))


@dataclass(frozen=True)
class Advance:
    """The coefficients after a step, their values, and about how far above its minimum each may still be."""

    coefficients: Array
    values: Array
    gaps: Array

    def unsolved(self, tolerance: float) -> Array:
        return self.gaps > tolerance * self.values + 1e-20


def advance(problems: Problems, steps: Array, line: Profile, floor: float = 0.0) -> Advance:
    """Go to the lowest point of each line, on which the problem is convex and piecewise quadratic.

    `floor` is known to lie below the minimum, so a step that comes down to it needs no other to confirm it.
    """
    found = []
    for plane, step, start, kinks in zip(problems.coefficients, steps, line.start, line.kinks, strict=True):
        w, dw = plane[:-1], step[:-1]
        penalty = (
            w @ w + problems.tilt * plane[-1] + problems.offset,
            -w @ dw - problems.tilt * step[-1] / 2,
            dw @ dw,
        )
        kinks = kinks[np.argsort(kinks[:, 0])]
        edges = np.concatenate([[0], kinks[:, 0], [_LONGEST_STEP]])
        # On each piece the value is level - 2 fall a + bend a^2.
        level, fall, bend = (penalty + problems.cost * np.cumsum(np.vstack([start, kinks[:, 1:]]), axis=0)).T
        rising = edges[1:] * bend >= fall
        piece = int(np.argmax(rising)) if rising.any() else len(kinks)
        lowest = fall[piece] / bend[piece] if bend[piece] > 0 else np.inf if fall[piece] > 0 else 0.0
        length = min(max(lowest, edges[piece]), edges[piece + 1])
        value = level[piece] - length * (2 * fall[piece] - length * bend[piece])
        # A full step that changes no row's side lands on the minimum. Otherwise: the Newton decrement.
        exact = piece == 0 and start[2] > 0 and abs(length - 1) < 1e-6
        gap = 0.0 if exact else min(fall[0], max(value - floor, 0.0))
        rounding = 1e-14 * level[: piece + 1].max()  # after a long fall, the value is a small difference
        found.append((plane + length * step, max(value, 0.0), gap + rounding))
    return Advance(*map(np.array, zip(*found, strict=True)))
