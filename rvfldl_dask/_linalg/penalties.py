"""Choose mu1 and mu2: solve one fold's training sums for several penalties, and judge on what it left out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from rvfldl_dask._linalg.lapack import cholesky_solve, symmetric_product, unpack
from rvfldl_dask._linalg.ridge import noise_floor, penalised_diagonal, quick_factor
from rvfldl_dask._linalg.sums import FoldSums, Sums
from rvfldl_dask._stored import Array, stored

_ENOUGH_ROWS = 500  # the search uses only as many folds as it takes to hold this many rows
_PROBED_COLUMNS = 64  # of Y, on which mu1 is judged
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


class _Fold:
    """One fold's training and held-out sums, with some columns of Y and H side by side as targets."""

    def __init__(self, training: Sums, held_out: Sums, columns: Array) -> None:
        def targets(sums: Sums) -> Array:
            of_rows = None if sums.cross is None else sums.cross.multiplied(np.float64, columns)
            return np.hstack([part for part in (of_rows, sums.targets) if part is not None])

        self.held_out = held_out
        self.gram, self.targets = training.gram, targets(training)
        self.held_gram, self.held_targets = unpack(held_out.gram), targets(held_out)

    def solve(self, penalty: float, intercept: bool, dtype: str) -> Array:
        return cholesky_solve(quick_factor(self.gram, penalty, intercept, dtype), self.targets)

    def excess(self, solution: Array) -> Array:
        """The held-out |T - X1 B|^2 - |T|^2 of each target."""
        return (solution * (symmetric_product(self.held_gram, solution) - 2 * self.held_targets)).sum(axis=0)


def _search_folds(sums: FoldSums, columns: Array) -> dict[int, _Fold]:
    folds, n_rows = {}, 0
    for number, held_out in enumerate(sums.groups[:-1]):
        if held_out is not None and n_rows < _ENOUGH_ROWS:
            folds[number], n_rows = _Fold(sums.without(number), held_out, columns), n_rows + held_out.n_rows
    return folds


def choose_penalties(
    sums: FoldSums,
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
    everything = sums.without(None)
    diagonal = np.maximum(penalised_diagonal(everything, intercept), 1e-12 * everything.weight)
    lowest = int(np.ceil(2 * np.log10(noise_floor(diagonal, dtype))))
    highest = int(np.ceil(2 * np.log10(diagonal.sum()))) + 2
    start = max(lowest, round(2 * np.log10(_FIRST_GUESS * diagonal.mean())))
    columns = np.flatnonzero(np.zeros(0) if everything.energy is None else everything.energy)
    columns = columns[:: max(1, -(-len(columns) // _PROBED_COLUMNS))]
    n_columns, has_head = len(columns), everything.targets is not None
    del everything
    folds = _search_folds(sums, columns)
    if not folds or not (has_head or n_columns):
        return Penalties(mu1 or 10 ** (start / 2), mu2 or 10 ** (start / 2))
    held_out = [fold.held_out for fold in folds.values()]
    energy = sum(float(part.energy[columns].sum()) for part in held_out if part.energy is not None)
    head_energy = sum(part.target_energy or part.weight for part in held_out)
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
