"""The last SVMs, on ridge codes. The labels pulled the rounds' codes, and pull no new sample's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._margin.dictionary import ridge_codes
from rvfldl_dask._margin.newton import EXACT, ROUGH, heights
from rvfldl_dask._margin.search import fit_machines
from rvfldl_dask._margin.solver import State, hold_ridge_codes
from rvfldl_dask._margin.svm import imitating
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block

# The first Newton steps are the dearest, since most rows count in them, so one row in eight takes them.
# With fewer rows than this for each weight, those would overfit and give no better start.
_THINNING, ROWS_A_WEIGHT = 8, 5


def _thinned(rows: Block, seed: int) -> Block:
    """Some rows, weighted to stand for all. They are drawn, because a stride could fall on one class."""
    kept = rows[np.random.default_rng(seed).random(len(rows)) < 1 / _THINNING]
    return replace(kept, weights=kept.weights * _THINNING)


def refit(state: State, pilot: Block, unit: bool, rows: Sequence[Held], executor: Executor) -> Array:
    """The planes that minimise F3 on the ridge codes of `rows`; with `unit`, on those at length 1."""
    ridge_map, machines = state.dictionary.ridge_map(), state.machines
    if unit:
        scores = heights(machines.planes, pilot.X @ ridge_map).T
        machines = imitating(ridge_codes(ridge_map, pilot, unit), scores, machines.cost, 100 * machines.cost)
    if state.sums.n_rows >= _THINNING * ROWS_A_WEIGHT * machines.planes.size:
        few = [job("thin-rows", _thinned, span, index) for index, span in enumerate(rows)]
        machines = fit_machines(machines, hold_ridge_codes(ridge_map, few, executor, unit), executor, ROUGH)
    return fit_machines(machines, hold_ridge_codes(ridge_map, rows, executor, unit), executor, EXACT).planes
