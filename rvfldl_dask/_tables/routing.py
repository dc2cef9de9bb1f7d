"""The pass over many rows: route each to its cell, and add it to that cell's sums.

Every partition touches every cell, so the rows travel to the sums, which are far larger than they are.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, in_blocks, join
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job
from rvfldl_dask._method.checkpoint import SumsCheckpoint, checkpoint_seconds
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells, sum_cells
from rvfldl_dask._tables.points import Objective

logger = logging.getLogger("rvfldl_dask")

PARTITION_VALUES = 2**21
_STAGE_PARTITIONS = 8
_SLOW_SAVE = 10  # the cells' sums are so much larger than a Gram matrix that they are saved more rarely

RunSums = list[list[Job | Persisted]]  # for each run and group of cells


@dataclass(frozen=True)
class _Routed:
    """Rows, and their cells in one or more runs, of shape (n, runs)."""

    rows: Block
    cells: Array

    def __sizeof__(self) -> int:
        return self.rows.X.nbytes + self.cells.nbytes + 16 * len(self.rows)


def _route(partition: Partition, no_rows: Block, *runs: RunCells) -> _Routed:
    rows = replace(join([no_rows, *map(Block.weighing, partition.blocks())]), numbers=None)
    feature_map = runs[0].feature_map

    def locate(X: Array) -> Array:
        codes = feature_map.code.encode(X, feature_map.dtype, training=True)
        return np.stack(
            [run.cells.locate(feature_map.members[run.run].positions(codes)) for run in runs], axis=1
        )

    return _Routed(rows, in_blocks(locate, rows.X, 2048).astype(np.int32))


def _pick(routed: _Routed, run: int, numbers: range) -> _Routed:
    cells = routed.cells[:, run]
    places = np.flatnonzero((cells >= numbers.start) & (cells < numbers.stop))
    return _Routed(routed.rows[places], cells[places, None])


def _add_rows(
    run: RunCells,
    numbers: range,
    centres: Array,
    objective: Objective,
    earlier: CellSums | None,
    *parts: _Routed,
) -> CellSums:
    rows, cells = join(part.rows for part in parts), np.concatenate([part.cells[:, 0] for part in parts])
    if earlier is not None and not len(rows):
        return earlier
    sums = sum_cells(run.group(numbers), centres, objective, rows, cells)
    return sums if earlier is None else earlier + sums


def partitions_per_stage(threads: int) -> int:
    """So many partitions are routed and summed together, which bounds the rows in flight."""
    return max(_STAGE_PARTITIONS // threads, 1) * threads


def fetched(sums: RunSums, executor: Executor) -> tuple[tuple[CellSums, ...], ...]:
    """Bring the sums here, a few groups at a time, since each is held twice on its way."""
    return tuple(
        tuple(own for start in range(0, len(run), 8) for own in executor.run(run[start : start + 8]))
        for run in sums
    )


def _shared(sums: Sequence[Sequence[CellSums]]) -> RunSums:
    return [[Persisted(own, "sums-so-far") for own in run] for run in sums]


@dataclass(frozen=True)
class CellPass:
    """`runs` hold each run's `RunCells`."""

    runs: Sequence[Persisted]
    centres: Persisted
    objective: Objective
    executor: Executor
    checkpoint: SumsCheckpoint | None

    def run(self, sources: Sequence[Source], earlier: Sequence[Sequence[CellSums]]) -> RunSums:
        """Add the sources' rows to the `earlier` sums, if there are any. The sums stay on the workers.

        Now and then they come to the driver, which bounds what a lost worker or a killed driver costs.
        """
        saved = self.checkpoint.load(0) if self.checkpoint else None
        threads, n_done, sums = saved or (self.executor.threads, 0, earlier)
        totals, partitions = _shared(sums), []
        for source in sources:
            partitions += source.partitions(threads, max(PARTITION_VALUES // (source.n_features + 2), 1))
        if saved:
            logger.info(
                "Resuming from a checkpoint: %d of %d partitions are summed.", n_done, len(partitions)
            )
        del saved, sums
        start = last_saved = time.monotonic()
        while stage := partitions[n_done : n_done + partitions_per_stage(self.executor.threads)]:
            label = f"Summing partitions {n_done + 1} to {n_done + len(stage)} of {len(partitions)}"
            totals, n_done = self._add_stage(stage, sources[0].no_rows(), totals, label), n_done + len(stage)
            interval, now = checkpoint_seconds(), time.monotonic()
            due = max(_SLOW_SAVE * interval, (now - start) / 10) if interval else 0
            if n_done < len(partitions) and now - last_saved >= due:
                here = fetched(totals, self.executor)
                if self.checkpoint:
                    self.checkpoint.save(0, threads, n_done, here)
                totals, last_saved = _shared(here), time.monotonic()
                del here
        return totals

    def _add_stage(
        self, partitions: Sequence[Job | Persisted], no_rows: Block, sums: RunSums, label: str
    ) -> RunSums:
        routed = [job("route-rows", _route, partition, no_rows, *self.runs) for partition in partitions]
        objective, totals = Persisted(self.objective, "objective"), []
        for number, run in enumerate(self.runs):
            jobs = []
            for place, (cells, tags) in enumerate(run.value.tasks()):
                parts = [job("shuffle-rows", _pick, own, number, cells, tags=tags) for own in routed]
                args = (run, cells, self.centres, objective, sums[number][place] if sums else None)
                jobs.append(job("sum-cells", _add_rows, *args, *parts, tags=tags))
            totals.append(jobs)
        results = iter(self.executor.persist([own for jobs in totals for own in jobs], label))
        return [[next(results) for _ in jobs] for jobs in totals]
