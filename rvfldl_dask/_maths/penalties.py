"""Choose mu1 and mu2: solve one fold's training sums for several penalties, and judge on what it left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rvfldl_dask._maths.lapack import cholesky_solve, symmetric_product, unpack
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.ridge import noise_floor, penalised_diagonal, quick_factor
from rvfldl_dask._maths.rows import Block, join
from rvfldl_dask._maths.search import descend, log_loss
from rvfldl_dask._maths.sums import FoldSums, Sums

_ENOUGH_ROWS = 500  # the search uses only as many folds as it takes to hold this many rows
_PROBED_COLUMNS = 64  # of Y, on which mu1 is judged
_STEADYING = 0.25
_FIRST_GUESS = 1e-4  # of the Gram matrix's mean diagonal


@dataclass(frozen=True)
class Penalties:
    """The penalties, and each one tried: {"mu", "dictionary_error", "classifier_error", "log_loss"}."""

    mu1: float
    mu2: float
    curve: tuple[dict[str, float | None], ...] = ()


class _Fold:
    """One fold's training and held-out sums, with some columns of Y and H side by side as targets."""

    def __init__(self, training: Sums, held_out: Sums, columns: Array) -> None:
        def targets(sums: Sums) -> Array:
            of_rows = None if sums.cross is None else sums.cross.multiplied(np.float64, columns)
            return np.hstack([part for part in (of_rows, sums.by_class) if part is not None])

        self.gram, self.targets = training.gram, targets(training)
        self.held_gram, self.held_targets = unpack(held_out.gram), targets(held_out)

    def solve(self, penalty: float, intercept: bool, dtype: str) -> Array:
        return cholesky_solve(quick_factor(self.gram, penalty, intercept, dtype), self.targets)

    def excess(self, solution: Array) -> Array:
        """The held-out |T - X1 B|^2 - |T|^2 of each target."""
        return (solution * (symmetric_product(self.held_gram, solution) - 2 * self.held_targets)).sum(axis=0)


def choose_penalties(
    sums: FoldSums,
    held_rows: Callable[[int], Block] | None,
    mu1: float | None,
    mu2: float | None,
    intercept: bool,
    dtype: str,
) -> Penalties:
    """Fill in the penalties that are None, from the grid 10^(j/2) above the noise floor.

    mu1 is judged by the squared error, which follows from the fold's sums. mu2 is judged by the log loss on
    `held_rows(fold)`, a sample of the fold's x1 as they were summed. Where both are wanted the walk follows
    mu2, and mu1 is the best of the points on its way.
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

    folds: dict[int, _Fold] = {}
    n_rows, weight, probed_energy = 0, 0.0, 0.0
    for number, held_out in enumerate(sums.groups[:-1]):
        if held_out is not None and n_rows < _ENOUGH_ROWS:
            folds[number] = _Fold(sums.without(number), held_out, columns)
            n_rows, weight = n_rows + held_out.n_rows, weight + held_out.weight
            probed_energy += 0.0 if held_out.energy is None else float(held_out.energy[columns].sum())
    if not folds or (held_rows is None and not len(columns)):
        return Penalties(mu1 or 10 ** (start / 2), mu2 or 10 ** (start / 2))
    samples = [] if held_rows is None else [held_rows(number) for number in folds]
    tried: dict[int, dict[str, float]] = {}

    @cache
    def errors(step: int) -> dict[str, float]:
        try:
            solutions = [fold.solve(10 ** (step / 2), intercept, dtype) for fold in folds.values()]
        except np.linalg.LinAlgError:
            return {}
        excess = np.sum(list(map(_Fold.excess, folds.values(), solutions)), axis=0)
        found = tried[step] = {}
        # Errors under a ten-thousandth of the targets' energy are as good as none, and mostly rounding.
        if probed_energy:
            found["dictionary_error"] = max(float(1 + excess[: len(columns)].sum() / probed_energy), 1e-4)
        if samples:
            found["classifier_error"] = max(float(1 + excess[len(columns) :].sum() / weight), 1e-4)
            pairs = zip(samples, solutions, strict=True)
            scored = join(replace(rows, X=rows.X @ solution[:, len(columns) :]) for rows, solution in pairs)
            if scored.labels is not None and scored.weights.any():
                found["log_loss"] = log_loss(scored.X, scored.labels, scored.weights)
        return found

    def loss(step: int) -> float:
        found = errors(step)
        if not samples or mu2 is not None:
            return found.get("dictionary_error", 1.0 if found else np.inf)
        # The squared error, which all of the fold's rows back, steadies the log loss of a few.
        return found.get("log_loss", 1.0) * found.get("classifier_error", np.inf) ** _STEADYING

    best = for_rows = descend(loss, start, lowest, highest, stride=2)
    for step in sorted(tried, reverse=True):
        if tried[step].get("dictionary_error", 1) < 0.999 * errors(for_rows).get("dictionary_error", 1):
            for_rows = step
    names = ("dictionary_error", "classifier_error", "log_loss")
    curve = tuple({"mu": 10 ** (step / 2), **dict.fromkeys(names), **tried[step]} for step in sorted(tried))
    return Penalties(mu1 or 10 ** (for_rows / 2), mu2 or 10 ** (best / 2), curve)
