"""Learn the coder's atoms in rounds, each a pass that codes every row and a refit by eq. 4.3."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, Job, job, tree_sum
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._maths.horseshoe import HorseshoeCoder
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Span
from rvfldl_dask._maths.scaling import unit_rows
from rvfldl_dask._maths.sparse import SparseCoder, at_typical_size, with_fitted_cost
from rvfldl_dask._maths.sparse_refit import LinearCoder, RoundSums, no_sums, refit, replace_unused, sum_rows

log = logging.getLogger("rvfldl_dask")

_AUTO_ROUNDS = {SparseCoder: 8, HorseshoeCoder: 3}
# With n_rounds="auto", rounds end once one lowers the error by less than this share.
_WORTHWHILE = 1e-3
# Sparse codes hold the atoms back, so a step past the refit saves rounds.
_OVERSHOOT = 1.5
_WARM_UPS_PER_ROUND = 2
_WARM_UP_DAMPING = 1.0
_WARM_UP_PENALTY = 0.3
_WARM_UP_ROWS_PER_ATOM = 10
_WARM_UP_ROWS_PER_JOB = 2500

_Coder = TypeVar("_Coder", SparseCoder, HorseshoeCoder)


def learn_coder(
    coder: _Coder,
    pilot: Array,
    spans: Sequence[Job | Held],
    scale: Callable[[Array], Array],
    executor: Executor,
    n_rounds: int | str,
    rng: np.random.Generator,
) -> tuple[_Coder, tuple[float, ...]]:
    """Return the coder, and each round's mean squared error of a scaled value after its refit.

    Parameters
    ----------
    coder : holds the atoms to start from
    pilot : scaled rows in random order
    scale : takes a span's raw rows to scaled ones
    """
    auto = isinstance(n_rounds, str)
    limit = _AUTO_ROUNDS[type(coder)] if auto else int(n_rounds)
    coder = _warm_up(coder, pilot, _WARM_UPS_PER_ROUND * limit, rng)
    errors: list[float] = []
    for number in range(1, limit + 1):
        shared, tags = Held(coder, "coder"), (f"round {number}",)
        parts = [job("code-rows", _sum_span, shared, scale, span, tags=tags) for span in spans]
        [sums] = executor.run([tree_sum("add-code-sums", parts, tags)], f"Round {number}")
        if not sums.weight:
            raise InputError("there are no rows to learn from")
        atoms = refit(coder.atoms, sums)
        errors.append(sums.error(atoms))
        log.info("Round %d: the codes leave %.4g%% of the energy", number, _percent(errors[-1], sums))
        last = number == limit or (auto and number > 1 and errors[-1] >= (1 - _WORTHWHILE) * errors[-2])
        if not last and isinstance(coder, SparseCoder):
            atoms = coder.atoms + _OVERSHOOT * (atoms - coder.atoms)
        coder = _calibrated(coder.with_atoms(_next_atoms(coder, atoms, sums, pilot)), pilot)
        if last:
            break
    return coder, tuple(errors)


def _sum_span(coder: LinearCoder, scale: Callable[[Array], Array], span: Span) -> RoundSums:
    return sum((sum_rows(coder, scale(block.X), block.weights) for block in span.blocks()), no_sums(coder))


def _warm_up(coder: _Coder, pilot: Array, count: int, rng: np.random.Generator) -> _Coder:
    """Refit sparse atoms on random parts of the pilot, with short and strongly shrunk codes.

    The changing rows shake the atoms out of the poor local optimum that full passes settle in.
    """
    if not isinstance(coder, SparseCoder):
        return coder
    here, n_rows = LocalExecutor(), _WARM_UP_ROWS_PER_ATOM * coder.n_components
    for _ in range(count):
        rows = pilot[rng.permutation(len(pilot))[:n_rows]]
        damped = replace(at_typical_size(coder, rows), damping=_WARM_UP_DAMPING)
        pieces = np.array_split(rows, -(-len(rows) // _WARM_UP_ROWS_PER_JOB))
        parts = [job("code-rows", sum_rows, damped, piece, np.ones(len(piece))) for piece in pieces]
        [sums] = here.run([tree_sum("add-code-sums", parts)])
        atoms = refit(coder.atoms, sums, _WARM_UP_PENALTY)
        coder = coder.with_atoms(_next_atoms(damped, atoms, sums, rows))
    return _calibrated(coder, pilot)


def _next_atoms(coder: LinearCoder, atoms: Array, sums: RoundSums, pilot: Array) -> Array:
    return replace_unused(unit_rows(atoms).astype(pilot.dtype), coder, sums, pilot)


def _calibrated(coder: _Coder, pilot: Array) -> _Coder:
    return with_fitted_cost(coder, pilot) if isinstance(coder, SparseCoder) else coder


def _percent(error: float, sums: RoundSums) -> float:
    return 100 * error * sums.weight * sums.cross.shape[1] / (sums.energy or 1)
