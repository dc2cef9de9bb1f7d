"""The pass over many rows: route each to its cell, and add it to that cell's sums.

Every partition touches every cell, so the rows travel to the sums, which are far larger than they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, in_blocks, join
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor, Persisted, Workers, add_all, job
from rvfldl_dask._method.checkpoint import SumsCheckpoint
from rvfldl_dask._method.reduction import Partitions, Reduction, Stage
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cell_sums import CellSums, RunCells, sum_cells
from rvfldl_dask._tables.points import Objective

PARTITION_VALUES = 2**21
_STAGE_PARTITIONS = 8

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
    if not (feature_map := runs[0].feature_map).has_cells:
        return _Routed(rows, np.zeros((len(rows), len(runs)), np.int32))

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


def _add_sums(*parts: tuple[CellSums]) -> tuple[CellSums]:
    return (add_all(*(sums for (sums,) in parts)),)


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


class CellPass(Reduction[CellSums, RunSums]):
    """Has a slot for each group of cells in each run. `runs` hold each run's `RunCells`."""

    patience = 10.0  # the cells' sums are far larger than a Gram matrix

    def __init__(
        self, runs: Sequence[Persisted], centres: Persisted, objective: Objective, executor: Executor,
        checkpoint: SumsCheckpoint | None,
    ) -> None:  # fmt: skip
        self._runs, self._centres, self._objective = runs, centres, objective
        self.stage_size = partitions_per_stage(executor.threads)
        names = [
            [f"{number}-{at}"] for number, run in enumerate(runs) for at in range(len(run.value.tasks()))
        ]
        super().__init__(names, (), executor, checkpoint)

    def run(self, sources: Sequence[Source], earlier: Sequence[Sequence[CellSums]]) -> RunSums:
        """Add the sources' rows to the `earlier` sums, if there are any. The sums stay on the workers."""
        self._sources = sources
        self.cut = [routing_threads(source.n_samples, self.executor.threads) for source in sources]
        return self.reduce([(sums,) for run in earlier for sums in run])

    def places(self) -> list[int]:
        return [*chain(*group_places(self._runs, self.executor.workers))]

    def partitions(self) -> Partitions:
        return [
            partition
            for source, threads in zip(self._sources, self.cut, strict=True)
            for partition in source.partitions(threads, max(PARTITION_VALUES // (source.n_features + 2), 1))
        ]

    def chunk(self, partitions: Partitions) -> Stage:
        places, no_rows = self.places(), self._sources[0].no_rows()
        has_cells = self._runs[0].value.feature_map.has_cells
        n_workers = max(places) + 1 if has_cells else self.executor.workers.count
        routed = [
            job("route-rows", _route, partition, no_rows, *self._runs, place=at % n_workers)
            for at, partition in enumerate(partitions)
        ]
        objective, stage = Persisted(self._objective, "objective"), Stage()
        groups = ((number, run, task) for number, run in enumerate(self._runs) for task in run.value.tasks())
        for slot, (number, run, (cells, tags)) in enumerate(groups):
            parts = [
                job("shuffle-rows", _pick, rows, number, cells, tags=tags, place=rows.place)
                for rows in routed
            ]
            args, earlier = (run, cells, self._centres, objective), self.held[slot].get(0)
            if has_cells:
                summed = job("sum-cells", _add_rows, *args, earlier, *parts, tags=tags)
            else:  # the sums are small, so they travel
                apart = [
                    job("sum-cells", _add_rows, *args, None, part, tags=tags, place=part.place)
                    for part in parts
                ]
                summed = job("add-gram-blocks", _add_sums, *filter(None, [earlier, *apart]), tags=tags)
            stage[slot, 0] = replace(summed, place=places[slot])
        return stage

    def finalize(self, totals: list[Persisted]) -> RunSums:
        waiting = iter(totals)
        return [[next(waiting) for _ in run.value.tasks()] for run in self._runs]
