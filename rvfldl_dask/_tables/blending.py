"""Weigh the runs against each other, by their exact leave-one-out outputs for the held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sampling import Sample
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.feature_map import TableMap, pilot_of
from rvfldl_dask._tables.points import Objective, Points
from rvfldl_dask._tables.settings import View
from rvfldl_dask._tables.solving import SolvedRun
from rvfldl_dask._tasks.base import Task

_PRIOR_ROWS = 6.0  # the pull towards equal shares, in rows' worth of squared error
_MOST_COPIES = 10_000
_KNEES = (0.01, 0.03, 0.1, 0.3, 1.0)
_KNEE_VALUES = 2**15


@dataclass(frozen=True)
class HeldOutOutputs:
    """Rows, and what each run would give for them had it not learned them, of shape (runs, n, outputs).

    With a link, they lie on its tangent at the rows' `pilot`.
    """

    hashes: Array
    rows: Block
    outputs: Array
    pilot: Array

    def by_view(self, views: Sequence[View]) -> tuple[Array, Array]:
        """The runs of each kind of view, and each kind's mean output over the runs that spared a row."""
        names = np.array([view.name for view in views])
        kinds = np.unique(names)[:, None] == names
        counted = kinds[:, :, None] & np.array([view.spares(self.hashes) for view in views])
        counted |= kinds[:, :, None] & ~counted.any(axis=1, keepdims=True)
        return kinds, np.einsum("vrn,rnk->vnk", counted / counted.sum(axis=1, keepdims=True), self.outputs)

    def scored(self, outputs: Array) -> Block:
        return replace(self.rows, X=outputs)


def leave_one_out(
    sample: Sample, points: Points, runs: Sequence[SolvedRun], objective: Objective, feature_map: TableMap
) -> HeldOutOutputs:
    """For the sample's rows among the held-out `points`. Without a `copy_weight`, copies are left out too."""
    copy_weight, link = feature_map.copy_weight, feature_map.link
    pilot, slopes = np.zeros((len(points), 1)), np.ones((len(points), 1))
    if link is not None:
        slopes = link.tangent(pilot := pilot_of(points.X, feature_map.code, link, feature_map.dtype)).slopes
    sample = sample[np.flatnonzero(np.isin(sample.hashes, points.hashes))]
    if copy_weight is not None:
        sample = _with_copies(sample, objective.weights(sample.rows) / copy_weight)
    point = np.searchsorted(points.hashes, sample.hashes)
    left_out, share = points.targets[point], np.ones(len(point))
    if copy_weight is not None:
        left_out, share = objective.targets(sample.rows), (copy_weight / points.weights[point]).clip(max=1)
    outputs = []
    for run in runs:
        fitted = (points.targets - slopes * run.residuals)[point]
        slack = 1 - share + share * run.slack[point].clip(1e-9, 1)
        outputs.append(left_out - (left_out - fitted) / slack[:, None])
    return HeldOutOutputs(sample.hashes, sample.rows, np.array(outputs), pilot[point])


def _with_copies(sample: Sample, n_copies: Array) -> Sample:
    """Repeat merged rows, about as often as they came, so that tests of skill count them rightly."""
    counts = np.rint(n_copies * min(1.0, _MOST_COPIES / n_copies.sum())).clip(1).astype(np.intp)
    return replace(sample, rows=sample.rows.weighted(1 / counts))[np.repeat(np.arange(len(sample)), counts)]


def blend(held_out: HeldOutOutputs, views: Sequence[View], objective: Objective) -> tuple[Array, Array]:
    """Each run's share, and the blend's held-out outputs. Runs of one kind of view get equal shares."""
    kinds, outputs = held_out.by_view(views)
    errors = (outputs - objective.targets(held_out.rows)) * np.sqrt(objective.weights(held_out.rows))[:, None]
    shares = _least_error_shares(errors)
    return (shares / kinds.sum(axis=1)) @ kinds, np.tensordot(shares, outputs, 1)


def _least_error_shares(errors: Array) -> Array:
    """The shares, not negative and adding up to 1, with the least squared error."""
    by_row, flat = np.square(errors).sum(axis=2).mean(axis=0), errors.reshape(len(errors), -1)
    gram = flat @ flat.T
    least = np.diagonal(gram).min()
    if not least > 1e-20 * len(by_row):
        return np.full(len(gram), 1 / len(gram))
    # Where a few rows make most of the error, they are all the evidence that there is.
    n_telling = by_row.sum() ** 2 / np.square(by_row).sum()
    gram = gram / least + np.eye(len(gram)) * (_PRIOR_ROWS / n_telling + 1e-9 * np.trace(gram) / least)
    # On the simplex, the minimum of s' G s is in proportion to the non-negative one of s' G s - 2 sum(s).
    factor = np.linalg.cholesky(gram)
    shares = nnls(factor.T, np.linalg.solve(factor, np.ones(len(gram))))[0]
    return shares / shares.sum()


def bend(outputs: Array, knee: float | None) -> Array:
    """Squared loss makes class outputs estimates of probabilities, and a softmax wants their logarithms.

    This is logarithmic above the knee, and defined below zero. It keeps the order, and leaves 0 and 1 alone.
    """
    return outputs if knee is None else np.arcsinh(outputs / knee) / float(np.arcsinh(1 / knee))


def choose_knee(scored: Block, task: Task) -> float | None:
    """The knee with the least log loss; None if the task has no such loss."""
    scored = task.weighted(scored[: max(_KNEE_VALUES // task.n_outputs, 500)])
    losses = {}
    for knee in _KNEES:
        if (loss := task.log_loss(replace(scored, X=bend(scored.X, knee)))) is None:
            return None
        losses[knee] = round(loss, 6)
    return min(reversed(_KNEES), key=losses.__getitem__)
