"""Fit an additive model to the sample, with and without a link, and choose between the two."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.settings import FEW_ROWS, HELD_OUT_ONE_IN
from rvfldl_dask._tables.shared_solve import SharedSystem, solve_penalised, solve_shared
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression

_FEWEST_ROWS, _MOST_ROWS = 200, 2**15
_NEWTON_STEPS = 4
# A link may leave so many times the squared error. The exponential magnifies a stray row's error. Counts, of
# which a tenth or more are zero, need it; but amounts must gain by it, and on many rows.
_MARGIN, _AMOUNTS_MARGIN, _ZEROS = 1.05, 0.97, 0.1
_LEAST_SLOPE = 0.02  # of the mean one. On a flatter tangent, later rows could not overrule the pilot.


def _system(codes: Array, targets: Array, weights: Array) -> SharedSystem:
    design = np.hstack([codes, np.ones((len(codes), 1)), targets], dtype=codes.dtype)
    design *= np.sqrt(weights).astype(codes.dtype)[:, None]
    gram = (design.T @ design).astype(np.float64)
    return SharedSystem(gram, np.diagonal(gram), len(design))


def _are_amounts(rows: Points, zero: float) -> bool:
    return bool(np.mean(rows.targets <= zero + 1e-9) < _ZEROS)


def _allowed_link(rows: Points, task: Task) -> Link | None:
    """The logit for two classes, and the logarithm for one target that was never negative; still unfitted."""
    if len(rows) < _FEWEST_ROWS or np.ptp(rows.targets[:, -1]) == 0:
        return None
    mean = float(np.average(rows.targets[:, -1], weights=rows.weights))
    if isinstance(task, Classification) and task.n_outputs == 2:
        low = float(logit(_LEAST_SLOPE * min(mean, 1 - mean)))
        return Link("logit", np.array([1.0, 0.0]), np.array([-1.0, 1.0]), 0.0, low, -low)
    if isinstance(task, Regression) and task.n_outputs == 1 and np.all(task.non_negative):
        zero = float(-task.mean[0] / task.scale[0])
        if len(rows) <= FEW_ROWS and _are_amounts(rows, zero):
            return None
        low, high = np.log([_LEAST_SLOPE * (mean - zero), rows.targets.max() - zero]).tolist()
        return Link("log", np.array([zero]), np.ones(1), zero, low, high)
    return None


def _fitted(link: Link, codes: Array, groups: Array, rows: Points) -> Link:
    """By iteratively reweighted least squares, from each row's target drawn towards the mean."""
    values = (rows.targets[:, -1:] - link.offset[-1]).clip(0)
    start = (values + 3 * np.average(values, axis=0, weights=rows.weights)) / 4
    eta = np.log(start) if link.name == "log" else logit(start)
    for step in range(_NEWTON_STEPS):
        link = replace(link, unit_slope=float(np.average(link.curve(eta[:, 0])[1], weights=rows.weights)))
        targets, weights = link.linearised(eta, rows.targets, rows.weights)
        system = _system(codes, targets[:, -1:], weights)
        if step == 0:
            solution = solve_penalised(system.gram, np.ones(len(groups)), 0.01)
        elif step == 1:
            solution = solve_shared(system, groups, "float32", None)
        else:
            solution = solve_penalised(system.gram, solution.penalties, solution.penalties.min())
        link = replace(link, weights=solution.weights[:-1, 0], intercept=float(solution.weights[-1, 0]))
        eta = link.pilot(codes)
    return link


def _learned(code: TableCode, points: Points) -> tuple[Array, Array, Points]:
    """The codes, their penalties' groups, and the points that a pilot learns.

    The first points are those that the runs are judged on, so it never learns them.
    """
    rows = points[len(points) // HELD_OUT_ONE_IN :][:_MOST_ROWS]
    return code.encode(rows.X, "float32", True, code.n_frozen), code.groups()[: code.n_frozen], rows


def _straight(codes: Array, groups: Array, rows: Points) -> Layer:
    weights = solve_shared(_system(codes, rows.targets, rows.weights), groups, "float32", None).weights
    return Layer(weights[:-1], weights[-1])


def fit_straight(code: TableCode, points: Points) -> Layer:
    """The additive model without a link."""
    return _straight(*_learned(code, points))


def fit_pilot(code: TableCode, points: Points, task: Task) -> Link | Layer:
    """The additive model with a link, if one serves; and otherwise without."""
    codes, groups, learned = _learned(code, points)
    straight = _straight(codes, groups, learned)
    if (link := _allowed_link(learned, task)) is None:
        return straight
    tested = points[: min(len(points) // HELD_OUT_ONE_IN, _MOST_ROWS)]
    link = _fitted(link, codes, groups, learned)
    codes = code.encode(tested.X, "float32", True, code.n_frozen)
    outputs = link.tangent(link.pilot(codes)).means, straight(codes)
    with_link, without = (tested.weights @ np.square(found - tested.targets).sum(axis=1) for found in outputs)
    margin = _AMOUNTS_MARGIN if link.name == "log" and _are_amounts(learned, link.offset[0]) else _MARGIN
    if not with_link < margin * without:
        return straight
    return replace(link, is_curved=code.monotone is not None)
