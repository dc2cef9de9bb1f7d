"""The Gram pass. Each worker sums one band over its share of the rows, with all its threads."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, block_rows, join
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._execution.jobs import Job, Persisted, in_waves, job
from rvfldl_dask._execution.threads import interleave, map_in_order
from rvfldl_dask._linalg.sums import BlockSummer, FoldSums, Sums, add_in_place
from rvfldl_dask._method import Training
from rvfldl_dask._method.checkpoint import SumsCheckpoint
from rvfldl_dask._method.reduction import EARLIER, Partitions, Reduction, Stage
from rvfldl_dask._rvfldl.augmentation import Augmentation
from rvfldl_dask._rvfldl.bands import Band, MemberSums, by_member, cut_bands
from rvfldl_dask._rvfldl.feature_map import EnhancedCodes
from rvfldl_dask._rvfldl.folds import Folds
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task

FEWEST_BLOCK_ROWS = 256  # with fewer, adding a block's sums to the total would cost as much as taking them
_THREADS_PER_READER = 4


def gram_partition_rows(n_folds: int) -> int:
    """The most rows in a partition. It ends in a short block for each group, so more folds need more."""
    return min(PARTITION_ROWS // 2 * (n_folds + 1), 2**18)


def gram_block_rows(n_features: int, width: int) -> int:
    return min(block_rows(n_features), max(2048, block_rows(width // 2)))


@dataclass(frozen=True)
class Layout:
    """How the pass and the solves are spread over the workers.

    Attributes
    ----------
    together : members that one task sums, reading and coding each block once for all of them
    tile_workers : workers that share one member's Gram matrix in tiles; 0 if it stays whole
    shares : workers that sum the same band, each over other rows
    threads, solves : the threads of a summing task, and the solves that a worker runs at once
    as_factors : whether X1'Y is kept as its factors, which are smaller for few, wide rows
    """

    together: int
    tile_workers: int
    shares: int
    threads: int
    solves: int
    as_factors: bool = False


@dataclass(frozen=True)
class GramSpec:
    """All that a task needs to sum rows for one member. `tags` name it on the dashboard."""

    scaler: Scaler
    features: EnhancedCodes
    folds: Folds
    task: Task
    dtype: str
    cross: bool
    augmentation: Augmentation
    tags: tuple[str, ...]


@dataclass(frozen=True)
class _Rows:
    """Rows of one group. `factor` comes last, so that a batch rounds the same however it is discounted."""

    group: int
    block: Block
    factor: float


def _by_group(partition: Partition, spec: GramSpec, threads: int) -> Iterator[_Rows]:
    """Sort rows into full blocks of one group each, so that many folds cost no more products than few."""
    waiting: dict[int, list[Block]] = {}
    n_blocks = 0
    for block in map(spec.task.weighted, replace(partition, factor=1.0).blocks()):
        size = gram_block_rows(block.X.shape[1], spec.features.width)
        groups = spec.folds.groups(block)
        groups[block.weights == 0] = -1
        for group in np.unique(groups[groups >= 0]).tolist():
            waiting.setdefault(group, []).append(block[groups == group])
            while sum(map(len, waiting.get(group, ()))) >= size:
                rows, n_blocks = join(waiting.pop(group)), n_blocks + 1
                yield _Rows(group, rows[:size], partition.factor)
                if len(rows) > size:
                    waiting[group] = [rows[np.arange(size, len(rows))]]  # a copy, which frees the rest
    rest = [(group, join(parts)) for group, parts in sorted(waiting.items())]
    rest.sort(key=lambda own: -len(own[1]))
    while rest and (n_blocks + len(rest)) % threads and len(rest[0][1]) >= 2 * FEWEST_BLOCK_ROWS:
        group, rows = rest.pop(0)  # halved, so that no thread is idle in the last turn
        rest += [(group, half) for half in rows.split(-(-len(rows) // 2))]
        rest.sort(key=lambda own: -len(own[1]))
    yield from (_Rows(group, rows, partition.factor) for group, rows in rest)


class _Thread:
    """One thread's work on a block, with its buffers."""

    def __init__(self, specs: Sequence[GramSpec], tiles: Sequence[range], as_factors: bool) -> None:
        scratch: dict[str, Array] = {}
        self._members = [(spec.features, BlockSummer(tiles, spec.dtype, scratch)) for spec in specs]
        self._spec, self._as_factors = specs[0], as_factors

    def __call__(self, rows: _Rows) -> tuple[_Rows, list[Sums]]:
        spec, block, found = self._spec, rows.block, []
        scaled, H = spec.scaler.apply(block.X, spec.dtype), spec.task.targets(block.labels)
        codes, coded_by = scaled, None
        for features, summer in self._members:
            if features.coder is not coded_by:
                codes, coded_by = features.encode(scaled, block.labels), features.coder
            x1 = features.enhance(codes, summer.room(len(codes), features.width))
            found += summer.sums(x1, scaled if spec.cross else None, H, block.weights, self._as_factors)
        return rows, found


def sum_band(
    band: Band, layout: Layout, cut_for: int, in_place: bool, specs: Sequence[GramSpec],
    earlier: Sequence[FoldSums] | None, *partitions: Partition,
) -> tuple[FoldSums, ...]:  # fmt: skip
    """Add the partitions' rows to the `earlier` sums.

    Rounding follows the blocks, so a resumed pass cuts them for the threads that it began with, `cut_for`.
    """
    spec = specs[0]
    totals: list[list[Sums | None]] = [[None] * (spec.folds.n_folds + 1) for _ in band.pieces]
    if earlier is not None:
        totals = [[g if in_place else g and add_in_place(None, g) for g in own.groups] for own in earlier]
    readers = (_by_group(partition, spec, cut_for) for partition in partitions)
    blocks = (
        replace(rows, block=replace(rows.block, X=X))
        for rows in interleave(readers, -(-layout.threads // _THREADS_PER_READER))
        for X in spec.augmentation.copies(rows.block.X)
    )
    threads = [_Thread(specs, band.tiles, layout.as_factors) for _ in range(layout.threads)]
    for rows, parts in map_in_order(threads, blocks):
        for total, part in zip(totals, parts, strict=True):
            total[rows.group] = add_in_place(total[rows.group], part, rows.factor)
    return tuple(FoldSums(tuple(total)) for total in totals)


class GramPass(Reduction[FoldSums, list[MemberSums]]):
    """Sums all rows for each spec, with a slot for each band. Workers that join get up to `most_shares`."""

    def __init__(
        self, training: Training, specs: Sequence[GramSpec], layout: Layout,
        checkpoint: SumsCheckpoint | None = None, most_shares: int = 0,
    ) -> None:  # fmt: skip
        self._source, self._specs, self._layout = training.source, specs, layout
        self._width = specs[0].features.width
        self._bands = cut_bands(len(specs), self._width, layout.together, layout.tile_workers)
        self._most_shares, self._planned_for = most_shares, training.executor.workers.count
        self.fits_driver = not layout.tile_workers
        names = [band.names for band in self._bands]
        super().__init__(names, (layout.shares, layout.threads), training.executor, checkpoint)

    def run(self, earlier: Sequence[FoldSums] = ()) -> list[MemberSums]:
        """Each member's sums, with the `earlier` ones. They stay on the workers."""
        wanted = min(len(self._bands) * self._layout.shares, self.executor.workers.count)
        with self.executor.recruit(wanted, wanted if self._layout.tile_workers else 1):
            return self.reduce([band.part_of(earlier, self._width) for band in self._bands if earlier])

    def spread(self, sums: Sequence[FoldSums]) -> list[MemberSums]:
        """Put sums on the workers as a pass would have left them."""
        jobs = [
            job("take-sums", tuple, Persisted(band.part_of(sums, self._width), EARLIER, place), place=place)
            for band, place in zip(self._bands, self.places(), strict=True)
        ]
        return self.finalize(self.persist(jobs))

    def places(self, share: int = 0) -> list[int]:
        n_bands = len(self._bands)
        return [(band + share * n_bands) % self.executor.workers.count for band in range(n_bands)]

    def partitions(self) -> Partitions:
        return self._source.partitions(self.cut[0], gram_partition_rows(self._specs[0].folds.n_folds))

    def n_shares(self) -> int:
        """The layout's, as far as there are workers; more only on a cluster that has outgrown the plan."""
        workers = self.executor.workers
        wanted = max(self._layout.shares, self._most_shares * (workers.count > self._planned_for))
        return max(1, min(wanted, (workers.count - workers.absent) // len(self._bands)))

    def chunk(self, partitions: Partitions) -> Stage:
        n_shares, stage = min(self.n_shares(), len(partitions)), Stage()
        edges = [len(partitions) * share // n_shares for share in range(n_shares + 1)]
        places = [self.places(share) for share in range(n_shares)]
        # This process cannot lose a result, so no job runs twice, and it may overwrite its own earlier sums.
        in_process = self.executor.workers.in_process
        for slot, band in enumerate(self._bands):
            specs = Persisted([self._specs[member] for member in band.members], "feature-map")
            tags = tuple(dict.fromkeys(tag for spec in specs.value for tag in spec.tags))
            for share, (start, stop) in enumerate(pairwise(edges)):
                earlier = self.held[slot].get(share)
                in_place = in_process and earlier is not None and earlier.name != EARLIER
                function = partial(sum_band, band, self._layout, self.cut[1], in_place)
                args = (specs, earlier, *partitions[start:stop])
                stage[slot, share] = job("gram-blocks", function, *args, tags=tags, place=places[share][slot])
        return stage

    def persist(self, jobs: Sequence[Job], label: str = "") -> list[Persisted]:
        """One job at a time on each worker, since a job uses all of its threads."""
        workers = self.executor.workers
        jobs = [replace(one, place=(one.place or 0) % (workers.count - workers.absent)) for one in jobs]
        with single_threaded_blas() if workers.in_process and self._layout.threads > 1 else nullcontext():
            return in_waves(jobs, 1, self.executor, label)

    def finalize(self, totals: list[Persisted]) -> list[MemberSums]:
        return by_member(self._bands, totals, self._width, self.executor)
