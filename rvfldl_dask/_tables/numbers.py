"""Code numeric variables twice: as one smooth value, and as piecewise-linear steps on their quantiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._stored import Array, stored

# Entries are scaled so that a typical difference in a number, a flag or a category counts about alike.
INDICATOR_HEIGHT = 0.4
_SMOOTH_DEVIATION = 0.3
_MOST_STEPS_PER_VARIABLE = 64
_TAIL = 0.002  # the share of values at each end that does not count towards a variable's range
_HEAVY_TAIL = 8.0  # the 99th percentile of the deviations over their median; a normal variable has 3.8


@stored("table-smooth")
@dataclass(frozen=True)
class SmoothValues:
    """gain * clip(asinh((value - median) / width), low, high) for each variable.

    The width is large for a light-tailed variable, which stays nearly linear. A heavy-tailed one becomes
    nearly its logarithm, and has 1 in `is_bent`.
    """

    median: Array
    width: Array
    low: Array
    high: Array
    gain: Array
    is_bent: Array

    def apply(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.arcsinh((values - self.median) / self.width).clip(self.low, self.high) * self.gain


def fit_smooth(variables: list[Array], margins: Array) -> SmoothValues:
    """From each variable's sorted values. It is clipped `margins` times its range beyond that range."""
    fitted = [_fit_smooth(values, margin) for values, margin in zip(variables, margins, strict=True)]
    return SmoothValues(*np.array(fitted).reshape(-1, 6).T.copy())


def _fit_smooth(values: Array, margin: float) -> tuple[float, ...]:
    median = float(values[len(values) // 2])
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(values[values != median] - median)).clip(max=1e300)
        if not len(deviations):  # it may vary in later batches
            return median, max(abs(median), 1.0), -5.0, 5.0, _SMOOTH_DEVIATION, 0.0
        usual, far = deviations[[(len(deviations) - 1) // 2, int(0.99 * (len(deviations) - 1))]]
        is_bent = far > _HEAVY_TAIL * usual
        width = float(usual * (2 if is_bent else 40))
        bent = np.arcsinh((values - median) / width).clip(-700, 700)
    tail = int(np.ceil(_TAIL * len(values))) if len(values) >= 10 else 0
    low, high = bent[[tail, -1 - tail]] if bent[tail] < bent[-1 - tail] else bent[[0, -1]]
    span = high - low
    if len(np.unique(values)) == 2:
        gain = INDICATOR_HEIGHT / span
    else:  # the floor keeps a rare value from lying dozens of deviations out
        gain = _SMOOTH_DEVIATION / max(bent.clip(low, high).std(), span / 10)
    return median, width, low - margin * span, high + margin * span, gain, float(is_bent)


class Ramps(NamedTuple):
    """For each step: its variable's place among those with steps, its own place there, and its bin."""

    owners: Array
    bins: Array
    left: Array
    width: Array


@stored("table-steps")
@dataclass(frozen=True)
class Steps:
    """Ramps from 0 to their `heights`, one between each two neighbouring knots of a variable.

    A height is the root of the bin's share of the ranks. So the squared distance between two rows' steps is
    about the Manhattan distance between their ranks, and nodes see axis-aligned structure as trees do.

    Attributes
    ----------
    variables : (v,) array, which variables have steps
    counts : (v,) array, the number of steps of each
    knots : their counts + 1 knots each, joined
    """

    variables: Array
    counts: Array
    knots: Array
    heights: Array

    def __len__(self) -> int:
        return len(self.heights)

    def ramps(self) -> Ramps:
        steps, owners = np.arange(len(self)), np.repeat(np.arange(len(self.counts)), self.counts)
        left, right = self.knots[steps + owners], self.knots[steps + owners + 1]
        with np.errstate(over="ignore"):
            return Ramps(owners, steps - (self.counts.cumsum() - self.counts)[owners], left, right - left)

    def positions(self, values: Array, dtype: DTypeLike) -> Array:
        """How many of its steps each value has climbed, of shape (n, v)."""
        positions = np.empty((len(values), len(self.variables)), dtype)
        for place, knots in enumerate(np.split(self.knots, np.cumsum(self.counts + 1))[:-1]):
            positions[:, place] = np.interp(values[:, self.variables[place]], knots, np.arange(len(knots)))
        return positions

    def fill(self, values: Array, out: Array) -> None:
        positions = np.repeat(self.positions(values, out.dtype), self.counts, axis=1)
        np.subtract(positions, self.ramps().bins.astype(out.dtype), out=out)
        np.clip(out, 0, 1, out=out)
        out *= self.heights.astype(out.dtype)


def fit_steps(variables: list[Array], budget: int) -> Steps:
    """About `budget` steps for the variables with three or more values, and at least two for each."""
    distinct = [np.unique(values, return_counts=True) for values in variables]
    gaps = np.array([len(values) - 1 for values, _ in distinct], np.intp)
    chosen = np.flatnonzero(gaps > 1) if budget else np.zeros(0, np.intp)
    affordable = (
        n for n in range(_MOST_STEPS_PER_VARIABLE, 2, -1) if gaps[chosen].clip(max=n).sum() <= budget
    )
    n_steps = next(affordable, 2)
    knots, heights = [], []
    for values, counts in (distinct[variable] for variable in chosen):
        # Half by rows and half by distinct values, so that one common value doesn't take all the bins.
        ranks = ((np.cumsum(counts) - counts / 2) / counts.sum() + np.linspace(0, 1, len(values))) / 2
        at = np.arange(len(values))
        if len(values) > n_steps + 1:
            wanted = np.linspace(ranks[0], ranks[-1], n_steps + 1)
            at = np.unique(np.searchsorted(ranks, wanted).clip(max=len(values) - 1))
        knots.append(values[at])
        heights.append(np.sqrt(np.diff(ranks[at])))
    counts = np.array([len(own) for own in heights], np.intp)
    return Steps(chosen, counts, np.concatenate([[], *knots]), np.concatenate([[], *heights]))
