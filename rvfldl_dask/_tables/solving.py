"""Each run's solve as a graph: eliminate groups of cells, solve the shared part, and substitute back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job, tree_sum
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells
from rvfldl_dask._tables.cells import Cells, grow_cells
from rvfldl_dask._tables.elimination import (
    Eliminated,
    Scoring,
    SolvedCells,
    eliminate_from_rows,
    eliminate_from_sums,
    shared_part,
    substitute,
)
from rvfldl_dask._tables.feature_map import TableMap
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.routing import RunSums, group_places
from rvfldl_dask._tables.settings import FEW_ROWS
from rvfldl_dask._tables.shared_solve import SharedSolution, SharedSystem, penalty_groups, solve_shared

# A node's response is held until its run's shared solve, so large runs are solved one after another.
NODES_AT_ONCE = 150_000


@dataclass(frozen=True)
class SolvedRun:
    """One run's weights and penalties on F, and its local nodes' weights in the order of `cells.members`.

    `residuals` and `slack`, which is 1 less the leverage, are those of the held-out points.
    """

    cells: Cells
    shared_weights: Array
    penalties: Array
    node_weights: Array
    residuals: Array
    slack: Array


def _draw_cells(feature_map: TableMap, run: int, centres: Array, cell_rows: int) -> Cells:
    rng = np.random.default_rng((feature_map.hasher.seed, run, 1))
    if run and len(centres) <= FEW_ROWS:  # one run without borders is enough, and halves cost a quarter
        cell_rows = min(cell_rows, FEW_ROWS // 2)
    whole = len(centres) <= cell_rows
    positions = np.zeros((len(centres), 0)) if whole else feature_map.positions(centres, run)
    return grow_cells(positions, cell_rows, rng)


def draw_cells(
    feature_map: TableMap, n_runs: int, centres: Array, cell_rows: int, executor: Executor
) -> tuple[Cells, ...]:
    """Another tree for each run, so that their average hides the cells' borders."""
    shared, rows = Persisted(feature_map, "feature-map"), Persisted(centres, "centres")
    threads = executor.workers.threads
    jobs = [
        job(
            "draw-cells",
            _draw_cells,
            shared,
            run,
            rows,
            cell_rows,
            tags=(f"run {run + 1}",),
            place=run // threads,
        )
        for run in range(n_runs)
    ]
    return tuple(executor.run(jobs))


def share_runs(feature_map: TableMap, cells: Sequence[Cells]) -> list[Persisted]:
    return [Persisted(RunCells(feature_map, *run), "cells") for run in enumerate(cells)]


def solve_from_rows(
    runs: Sequence[Persisted], points: Points, scoring: Scoring, penalty: float | None, executor: Executor
) -> list[SolvedRun]:
    """Every point is a node."""
    shared = Persisted(points, "rows"), Persisted(scoring, "held-out-rows")
    eliminations = [
        [
            job("solve-cells", eliminate_from_rows, run, cells, *shared, tags=tags, place=at)
            for (cells, tags), at in zip(run.value.tasks(), places, strict=True)
        ]
        for run, places in zip(runs, group_places(runs, executor.workers), strict=True)
    ]
    return _solve(runs, eliminations, penalty, executor)


def _locate(run: RunCells, points: Points) -> Array:
    if len(run.cells) == 1:
        return np.zeros(len(points), np.intp)
    return run.cells.locate(run.feature_map.positions(points.X, run.run))


def _eliminate(
    sums: tuple[CellSums], run: RunCells, numbers: range, centres: Array, held_out: Points, cells: Array
) -> Eliminated:
    return eliminate_from_sums(run, numbers, centres, sums[0], held_out, cells)


def solve_from_sums(
    runs: Sequence[Persisted], centres: Persisted, sums: RunSums, held_out: Points, penalty: float | None,
    executor: Executor,
) -> list[SolvedRun]:  # fmt: skip
    rows, eliminations = Persisted(held_out, "held-out-rows"), []
    for run, run_sums in zip(runs, sums, strict=True):
        shared = centres, rows, job("route-held-out-rows", _locate, run, rows, place=run_sums[0].place)
        eliminations.append([
            job("solve-cells", _eliminate, own, run, cells, *shared, tags=tags, place=own.place)
            for (cells, tags), own in zip(run.value.tasks(), run_sums, strict=True)
        ])  # fmt: skip
    return _solve(runs, eliminations, penalty, executor)


def _solve_shared(run: RunCells, system: SharedSystem, penalty: float | None) -> SharedSolution:
    feature_map, member = run.feature_map, run.feature_map.members[run.run]
    groups = penalty_groups(feature_map.code, len(member.shared))
    return solve_shared(system, groups, feature_map.dtype, penalty, member.damping, feature_map.code.signs())


def _collect(run: RunCells, solution: SharedSolution, *parts: SolvedCells) -> SolvedRun:
    weights, places, residuals, slack = map(
        np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)
    )
    order = np.argsort(places)
    return SolvedRun(run.cells, solution.weights, solution.penalties, weights, residuals[order], slack[order])


def _solve(
    runs: Sequence[Persisted], eliminations: list[list[Job]], penalty: float | None, executor: Executor
) -> list[SolvedRun]:
    jobs = []
    for number, (run, groups) in enumerate(zip(runs, eliminations, strict=True), 1):
        tags = (f"run {number}",)
        complements = [
            job("take-schur-complement", shared_part, own, tags=own.tags, place=own.place) for own in groups
        ]
        add = partial(tree_sum, "add-schur-complements", tags=tags, fan_in=4)
        system = add([add(list(own)) for _, own in groupby(complements, lambda own: own.place)])
        solution = job(
            "solve-shared-nodes", _solve_shared, run, system, penalty, tags=tags, place=system.place
        )
        parts = [
            job("substitute-back", substitute, own, solution, tags=own.tags, place=own.place)
            for own in groups
        ]
        jobs.append(job("collect-run", _collect, run, solution, *parts, tags=tags, place=system.place))
    n_nodes, n_groups = len(runs[0].value.cells.members), len(eliminations[0])
    step = max(NODES_AT_ONCE // max(n_nodes, 1), -(-executor.threads // n_groups))
    batches = (jobs[start : start + step] for start in range(0, len(jobs), step))
    return [solved for batch in batches for solved in executor.run(batch, "Solving cells")]
