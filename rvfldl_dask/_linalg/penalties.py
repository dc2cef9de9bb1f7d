"""Choose mu1 and mu2: solve one fold's training sums for several penalties, and judge on what it left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from rvfldl_dask._linalg.lapack import cholesky_solve, symmetric_product, unpack
from rvfldl_dask._linalg.ridge import noise_floor, quick_factor
from rvfldl_dask._linalg.sums import FoldSums, Sums
from rvfldl_dask._stored import Array, stored

_ENOUGH_ROWS = 500  # the search uses only as many folds as it takes to hold this many rows
PROBED_COLUMNS = 64  # of Y, on which mu1 is judged
_STEADYING = 0.25
_FIRST_GUESS = 1e-4  # of the Gram matrix's mean diagonal


@stored("penalty-score")
@dataclass(frozen=True)
class PenaltyScore:
    """A penalty tried: its held-out squared errors, relative to the targets' energy, and log loss."""

    mu: float
    dictionary_error: float | None = None
    classifier_error: float | None = None
    log_loss: float | None = None


@dataclass(frozen=True)
class Penalties:
    """The penalties, and each one tried."""

    mu1: float
    mu2: float
    curve: tuple[PenaltyScore, ...] = ()


def descend(error: Callable[[int], float], start: int, lowest: int, highest: int, stride: int = 1) -> int:
    """Walk a grid downhill from `start`, in strides and then in single steps.

    A step must gain a thousandth, so that rounding does not decide where a flat curve ends.
    """
    best = min(max(start, lowest), highest)
    while not np.isfinite(error(best)) and best < highest:
        best += 1
    for size in dict.fromkeys((stride, 1)):
        for step in (size, -size):
            origin = best
            while (to := min(max(best + step, lowest), highest)) != best and error(to) < 0.999 * error(best):
                best = to
            if best != origin:
                break
    return best


@dataclass(frozen=True)
class Outline:
    """What the search needs of a group's sums, besides solving them. `head_energy` is |H|^2, if any."""

    n_rows: int
    weight: float
    diagonal: Array
    energy: Array | None
    head_energy: float | None

    @classmethod
    def of(cls, sums: Sums, diagonal: Array) -> "Outline":
        head_energy = None if sums.targets is None else sums.target_energy or sums.weight
        return cls(sums.n_rows, sums.weight, diagonal, sums.energy, head_energy)


class Fold(Protocol):
    """One fold's training and held-out sums, with some columns of Y and then H side by side as targets."""

    def solve(self, penalty: float, intercept: bool, dtype: str) -> Array:
        """The ridge solution B on the training sums."""

    def excess(self, solution: Array) -> Array:
        """The held-out |T - X1 B|^2 - |T|^2 of each target."""


def side_by_side(sums: Sums, columns: Array | slice | None, head: bool = True) -> Array:
    """X1' times these columns of Y, and then X1'H, as far as the sums have them."""
    of_rows = None if sums.cross is None or columns is None else sums.cross.multiplied(np.float64, columns)
    return np.hstack([part for part in (of_rows, sums.targets if head else None) if part is not None])


class WholeFold:
    """A `Fold` whose sums are here."""

    def __init__(self, sums: FoldSums, number: int, columns: Array) -> None:
        training, held_out = sums.without(number), sums.groups[number]
        assert held_out is not None
        self.gram, self.targets = training.gram, side_by_side(training, columns)
        self.held_gram, self.held_targets = unpack(held_out.gram), side_by_side(held_out, columns)

    def solve(self, penalty: float, intercept: bool, dtype: str) -> Array:
        return cholesky_solve(quick_factor(self.gram, penalty, intercept, dtype), self.targets)

    def excess(self, solution: Array) -> Array:
        return (solution * (symmetric_product(self.held_gram, solution) - 2 * self.held_targets)).sum(axis=0)


def _searched(groups: Sequence[Outline | None]) -> dict[int, Outline]:
    folds: dict[int, Outline] = {}
    for number, held_out in enumerate(groups[:-1]):
        if held_out is not None and sum(own.n_rows for own in folds.values()) < _ENOUGH_ROWS:
            folds[number] = held_out
    return folds


def choose_penalties(
    groups: Sequence[Outline | None],
    open_fold: Callable[[int, Array], Fold],
    log_loss: Callable[[dict[int, Array]], float | None],
    mu1: float | None,
    mu2: float | None,
    intercept: bool,
    dtype: str,
) -> Penalties:
    """Fill in the penalties that are None, from the grid 10^(j/2) above the noise floor.

    Both are judged by the squared error, which follows from the fold's sums, and mu2 also by the `log_loss`
    of each fold's head, if it has one. Where both are wanted the walk follows mu2, and mu1 is the best of
    the points on its way.
    """
    present = [own for own in groups if own is not None]
    diagonal = np.sum([own.diagonal for own in present], axis=0)[: -1 if intercept else None]
    diagonal = np.maximum(diagonal, 1e-12 * sum(own.weight for own in present))
    lowest = int(np.ceil(2 * np.log10(noise_floor(diagonal, dtype))))
    highest = int(np.ceil(2 * np.log10(diagonal.sum()))) + 2
    start = max(lowest, round(2 * np.log10(_FIRST_GUESS * diagonal.mean())))
    columns = np.flatnonzero(sum(own.energy for own in present if own.energy is not None))
    columns = columns[:: max(1, -(-len(columns) // PROBED_COLUMNS))]
    n_columns, has_head, held_out = len(columns), present[0].head_energy is not None, _searched(groups)
    if not held_out or not (has_head or n_columns):
        return Penalties(mu1 or 10 ** (start / 2), mu2 or 10 ** (start / 2))
    folds = {number: open_fold(number, columns) for number in held_out}
    energy = sum(float(part.energy[columns].sum()) for part in held_out.values() if part.energy is not None)
    head_energy = sum(part.head_energy or 0.0 for part in held_out.values())
    tried: dict[int, PenaltyScore] = {}

    @cache
    def loss(step: int) -> float:
        try:
            solutions = {n: fold.solve(10 ** (step / 2), intercept, dtype) for n, fold in folds.items()}
        except np.linalg.LinAlgError:
            return np.inf
        excess = np.sum([fold.excess(solutions[n]) for n, fold in folds.items()], axis=0)
        score = tried[step] = PenaltyScore(
            10 ** (step / 2),
            _relative_error(excess[:n_columns], energy) if energy else None,
            _relative_error(excess[n_columns:], head_energy) if has_head else None,
            log_loss({number: solution[:, n_columns:] for number, solution in solutions.items()}),
        )
        if score.classifier_error is None or mu2 is not None:
            return score.dictionary_error or 1.0
        if score.log_loss is None:
            return score.classifier_error
        # The squared error, which all of the fold's rows back, steadies the log loss of a few.
        return score.log_loss * score.classifier_error**_STEADYING

    best = for_rows = descend(loss, start, lowest, highest, stride=2)
    errors = {step: score.dictionary_error or 1 for step, score in tried.items()}
    for step in sorted(tried, reverse=True):
        for_rows = step if errors[step] < 0.999 * errors.get(for_rows, 1) else for_rows
    curve = tuple(tried[step] for step in sorted(tried))
    return Penalties(mu1 or 10 ** (for_rows / 2), mu2 or 10 ** (best / 2), curve)


def _relative_error(excess: Array, energy: float) -> float:
    """Errors under a ten-thousandth of the targets' energy are as good as none, and mostly rounding."""
    return max(float(1 + excess.sum() / energy), 1e-4)
