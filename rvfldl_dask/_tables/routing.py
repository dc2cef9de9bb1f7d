"""The pass over many rows: route each to its cell, and add it to that cell's sums.

Every partition touches every cell, so the rows travel to the sums, which are far larger than they are.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, in_blocks, join
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, Workers, job
from rvfldl_dask._method.checkpoint import SaveClock, SumsCheckpoint
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells, sum_cells
from rvfldl_dask._tables.points import Objective

logger = logging.getLogger("rvfldl_dask")

PARTITION_VALUES = 2**21
_STAGE_PARTITIONS = 8
_SLOW_SAVE = 10  # the cells' sums are so much larger than a Gram matrix that they are saved more rarely

RunSums = list[list[Persisted]]  # for each run and group of cells, a tuple of its one `CellSums`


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
    earlier: tuple[CellSums] | None,
    *parts: _Routed,
) -> tuple[CellSums]:
    rows, cells = join(part.rows for part in parts), np.concatenate([part.cells[:, 0] for part in parts])
    if earlier is not None and not len(rows):
        return earlier
    sums = sum_cells(run.group(numbers), centres, objective, rows, cells)
    return (sums if earlier is None else earlier[0] + sums,)


def partitions_per_stage(threads: int) -> int:
    """So many partitions are routed and summed together, which bounds the rows in flight."""
    return max(_STAGE_PARTITIONS // threads, 1) * threads


def routing_threads(n_rows: int, threads: int) -> int:
    """Each partition costs a task for every group of cells, so few rows are not cut up for many threads."""
    return max(1, min(threads, n_rows // PARTITION_ROWS))


def cell_workers(n_groups: int, workers: Workers) -> int:
    """No more workers than so many groups of cells, over all runs, keep busy: each needs all the centres."""
    return min(workers.count, -(-n_groups // workers.threads))


def group_places(runs: Sequence[Persisted], workers: Workers) -> list[list[int]]:
    """The worker of each run's groups of cells. Neighbours share one, where their results are added up."""
    counts = [len(run.value.tasks()) for run in runs]
    used = cell_workers(sum(counts), workers)
    return [[(at * used // count + run) % used for at in range(count)] for run, count in enumerate(counts)]


def fetched(sums: RunSums, executor: Executor) -> tuple[tuple[CellSums, ...], ...]:
    """Bring the sums here, a few groups at a time, since each is held twice on its way."""
    return tuple(
        tuple(own for start in range(0, len(run), 8) for (own,) in executor.run(run[start : start + 8]))
        for run in sums
    )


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

        Now and then they are saved, which bounds what a lost worker or a killed driver costs.
        """
        executor, places = self.executor, group_places(self.runs, self.executor.workers)
        names = [[f"{run}-{at}"] for run, own in enumerate(places) for at in range(len(own))]
        cut: Sequence[int] = [routing_threads(source.n_samples, executor.threads) for source in sources]
        n_done, totals, partitions = 0, self._shared(earlier), []
        if self.checkpoint and (found := self.checkpoint.load(names, [*chain(*places)], executor)):
            cut, n_done, totals = found[0].cut, found[0].done, self._by_run(found[1])
            del found
        for source, threads in zip(sources, cut, strict=True):
            partitions += source.partitions(threads, max(PARTITION_VALUES // (source.n_features + 2), 1))
        if n_done:
            logger.info(
                "Resuming from a checkpoint: %d of %d partitions are summed.", n_done, len(partitions)
            )
        clock = SaveClock(_SLOW_SAVE)
        while stage := partitions[n_done : n_done + partitions_per_stage(executor.threads)]:
            label = f"Summing partitions {n_done + 1} to {n_done + len(stage)} of {len(partitions)}"
            totals, n_done = self._add_stage(stage, sources[0].no_rows(), totals, label), n_done + len(stage)
            if clock.is_due() and (self.checkpoint or n_done < len(partitions)):
                if safe := self.checkpoint and self.checkpoint.save(
                    [*chain(*totals)], names, cut, n_done, executor
                ):
                    totals = self._by_run(safe)
                elif n_done < len(partitions) and not executor.workers.in_process:
                    # The driver's copy, which no worker can lose.
                    totals = self._shared(fetched(totals, executor))
                del safe
                clock.note_save()
        return totals

    def _shared(self, sums: Sequence[Sequence[CellSums]]) -> RunSums:
        pairs = zip(sums, group_places(self.runs, self.executor.workers), strict=False)
        return [[Persisted((own,), "sums-so-far", at) for own, at in zip(*run, strict=True)] for run in pairs]

    def _by_run(self, held: Sequence[Persisted]) -> RunSums:
        waiting = iter(held)
        return [[next(waiting) for _ in run.value.tasks()] for run in self.runs]

    def _add_stage(
        self, partitions: Sequence[Job | Persisted], no_rows: Block, sums: RunSums, label: str
    ) -> RunSums:
        places = group_places(self.runs, self.executor.workers)
        used = max(map(max, places)) + 1
        routed = [
            job("route-rows", _route, partition, no_rows, *self.runs, place=at % used)
            for at, partition in enumerate(partitions)
        ]
        objective, jobs = Persisted(self.objective, "objective"), []
        for number, run in enumerate(self.runs):
            for at, (cells, tags) in enumerate(run.value.tasks()):
                parts = [
                    job("shuffle-rows", _pick, own, number, cells, tags=tags, place=own.place)
                    for own in routed
                ]
                args = (run, cells, self.centres, objective, sums[number][at] if sums else None)
                jobs.append(job("sum-cells", _add_rows, *args, *parts, tags=tags, place=places[number][at]))
        return self._by_run(self.executor.persist(jobs, label))
