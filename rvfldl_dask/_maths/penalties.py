"""Choose mu1 and mu2 by the held-out squared error, which follows from the folds' sums alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from rvfldl_dask._maths.lapack import cholesky_solve, symmetric_product, unpack
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.ridge import factorise, noise_floor, penalised_diagonal
from rvfldl_dask._maths.sums import FoldSums, Sums

_ENOUGH_ROWS = 500  # the search uses only as many folds as it takes to hold this many rows
_PROBED_COLUMNS = 64  # of Y, on which mu1 is judged
_FIRST_GUESS = 1e-3  # of the Gram matrix's mean diagonal


@dataclass(frozen=True)
class Penalties:
    """The penalties, and each one tried: {"mu", "dictionary_error", "classifier_error"}."""

    mu1: float
    mu2: float
    curve: tuple[dict[str, float | None], ...] = ()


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
    """One fold's training and held-out sums, with H and some columns of Y side by side as targets."""

    def __init__(self, training: Sums, held_out: Sums, columns: Array, dtype: str) -> None:
        def targets(sums: Sums) -> Array:
            parts = [
                None if sums.cross is None else sums.cross.multiplied(np.float64, columns),
                sums.by_class,
            ]
            return np.hstack([part for part in parts if part is not None])

        self.gram, self.targets = training.gram.astype(dtype, copy=False), targets(training)
        self.held_gram, self.held_targets = unpack(held_out.gram), targets(held_out)

    def errors(self, penalty: float, intercept: bool) -> Array:
        """The held-out |T - X1 B|^2 - |T|^2 of each target."""
        factor = factorise(self.gram, penalty, intercept, self.gram.dtype)
        solution = cholesky_solve(factor, self.targets)
        return (solution * (symmetric_product(self.held_gram, solution) - 2 * self.held_targets)).sum(axis=0)


def choose_penalties(
    sums: FoldSums, mu1: float | None, mu2: float | None, intercept: bool, dtype: str, classify: bool
) -> Penalties:
    """Fill in the penalties that are None, from the grid 10^(j/2) above the noise floor.

    The walk follows the classifier's error if `classify`, and mu1 is the best of the points on its way.
    """
    everything = sums.without(None)
    diagonal = np.maximum(penalised_diagonal(everything, intercept), 1e-12 * everything.weight)
    lowest = int(np.ceil(2 * np.log10(noise_floor(diagonal, dtype))))
    highest = int(np.ceil(2 * np.log10(diagonal.sum()))) + 2
    start = max(lowest, round(2 * np.log10(_FIRST_GUESS * diagonal.mean())))
    energy = np.zeros(0) if everything.energy is None else everything.energy
    columns = np.flatnonzero(energy)
    columns = columns[:: max(1, -(-len(columns) // _PROBED_COLUMNS))]
    del everything

    folds: list[_Fold] = []
    n_rows, weight, probed_energy = 0, 0.0, 0.0
    for number, held_out in enumerate(sums.groups[:-1]):
        if held_out is not None and n_rows < _ENOUGH_ROWS:
            folds.append(_Fold(sums.without(number), held_out, columns, dtype))
            n_rows, weight = n_rows + held_out.n_rows, weight + held_out.weight
            probed_energy += 0.0 if held_out.energy is None else float(held_out.energy[columns].sum())
    if not folds or not (classify or len(columns)):
        return Penalties(mu1 or 10 ** (start / 2), mu2 or 10 ** (start / 2))

    tried: dict[int, tuple[float, float]] = {}

    @cache
    def errors(step: int) -> tuple[float, float]:
        try:
            gains = sum(fold.errors(10 ** (step / 2), intercept) for fold in folds)
        except np.linalg.LinAlgError:
            return np.inf, np.inf
        of_rows, of_labels = np.split(np.asarray(gains), [len(columns)])
        # Errors under a ten-thousandth of the targets' energy are as good as none, and mostly rounding.
        relative = max(1 + of_rows.sum() / probed_energy, 1e-4) if probed_energy else 1.0
        tried[step] = float(relative), float(max(1 + of_labels.sum() / weight, 1e-4))
        return tried[step]

    which = int(classify and mu2 is None)
    best = descend(lambda step: errors(step)[which], start, lowest, highest, stride=2)
    for_rows = best
    for step in sorted(tried, reverse=True):
        if tried[step][0] < 0.999 * errors(for_rows)[0]:
            for_rows = step
    curve = tuple(
        {
            "mu": 10 ** (step / 2),
            "dictionary_error": tried[step][0] if len(columns) else None,
            "classifier_error": tried[step][1] if classify else None,
        }
        for step in sorted(tried)
    )
    return Penalties(mu1 or 10 ** (for_rows / 2), mu2 or 10 ** (best / 2), curve)
