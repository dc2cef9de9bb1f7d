"""The last SVMs, on ridge codes. The labels pulled the rounds' codes, and pull no new sample's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._margin.dictionary import ridge_codes
from rvfldl_dask._margin.newton import EXACT, ROUGH, decision_values
from rvfldl_dask._margin.search import fit_svms
from rvfldl_dask._margin.solver import Iterate, persist_ridge_codes
from rvfldl_dask._margin.svm import imitating
from rvfldl_dask._stored import Array

# The first Newton steps are the dearest, since most rows count in them, so one row in eight takes them.
# With fewer rows than this for each weight, those would overfit and give no better start.
_THINNING, ROWS_A_WEIGHT = 8, 5


def _thinned(rows: Block, seed: int) -> Block:
    """Some rows, weighted to stand for all. They are drawn, because a stride could fall on one class."""
    kept = rows[np.random.default_rng(seed).random(len(rows)) < 1 / _THINNING]
    return replace(kept, weights=kept.weights * _THINNING)


def refit(state: Iterate, sample: Block, unit: bool, rows: Sequence[Persisted], executor: Executor) -> Array:
    """The coefficients that minimise F3 on the ridge codes of `rows`; with `unit`, on those at length 1."""
    ridge_map, svms = state.dictionary.ridge_map(), state.svms
    if unit:
        scores = decision_values(svms.coefficients, sample.X @ ridge_map).T
        svms = imitating(ridge_codes(ridge_map, sample, unit), scores, svms.cost, 100 * svms.cost)
    if state.sums.n_rows >= _THINNING * ROWS_A_WEIGHT * svms.coefficients.size:
        few = [job("thin-rows", _thinned, partition, index) for index, partition in enumerate(rows)]
        svms = fit_svms(svms, persist_ridge_codes(ridge_map, few, executor, unit), executor, ROUGH)
    return fit_svms(svms, persist_ridge_codes(ridge_map, rows, executor, unit), executor, EXACT).coefficients
