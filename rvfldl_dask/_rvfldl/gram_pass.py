"""The Gram pass. Each worker sums one band over its share of the rows, with all its threads."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, block_rows, join
from rvfldl_dask._data.hashing import Folds
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._execution.jobs import Job, Persisted, in_waves, job
from rvfldl_dask._execution.threads import interleave, map_in_order
from rvfldl_dask._linalg.sums import BlockSummer, Features, FoldSums, Sums, add_in_place
from rvfldl_dask._method import Training
from rvfldl_dask._method.checkpoint import SaveClock, SumsCheckpoint
from rvfldl_dask._rvfldl.augmentation import Augmentation
from rvfldl_dask._rvfldl.bands import Band, MemberSums, add_bands, by_member, cut_bands
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task

logger = logging.getLogger("rvfldl_dask")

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
    features: Features
    folds: Folds
    task: Task
    dtype: str
    cross: bool
    augmentation: Augmentation
    tags: tuple[str, ...]

    @property
    def width(self) -> int:
        return self.features.width + (self.features.shift is not None)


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
        size = gram_block_rows(block.X.shape[1], spec.width)
        groups = spec.folds.groups(spec.folds.hasher.hashes(block))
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
            x1 = summer.enhanced(features, codes)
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


class GramPass:
    """Sums all rows for each spec. The sums stay on the workers.

    A worker adds to its own sums from stage to stage. The shares of a band meet only when they are saved, and
    at the end, so the traffic grows with the workers and not with their threads or the rows.
    """

    def __init__(
        self, training: Training, specs: Sequence[GramSpec], layout: Layout,
        checkpoint: SumsCheckpoint | None = None,
    ) -> None:  # fmt: skip
        self._training, self._executor = training, training.executor
        self._layout, self._checkpoint = layout, checkpoint
        self._specs, self._width = specs, specs[0].width
        self._bands = cut_bands(len(specs), self._width, layout.together, layout.tile_workers)
        self._names = [band.names for band in self._bands]
        self._cut: Sequence[int] = (layout.shares, layout.threads)
        self._done, self._planned_for = 0, training.executor.workers.count
        self._held: list[dict[int, Persisted]] = [{} for _ in self._bands]  # by band, and then by share

    def run(self, earlier: Sequence[FoldSums] = (), most_shares: int = 0) -> list[MemberSums]:
        """Each member's sums, with the `earlier` ones. Workers that join get shares, up to `most_shares`."""
        executor, layout = self._executor, self._layout
        wanted = min(len(self._bands) * layout.shares, executor.workers.count)
        with executor.recruit(wanted, wanted if layout.tile_workers else 1):
            self._start(earlier)
            size = gram_partition_rows(self._specs[0].folds.n_folds)
            partitions = self._training.source.partitions(self._cut[0], size)
            if self._done:
                logger.info(
                    "Resuming from a checkpoint: %d of %d partitions are summed.", self._done, len(partitions)
                )
            clock, per_share = SaveClock(), 1
            while self._done < len(partitions):
                start, shares = time.monotonic(), self._shares(most_shares)
                self._sum(partitions[self._done :][: per_share * shares], shares, len(partitions))
                per_share = max(1, int(per_share * clock.interval / max(time.monotonic() - start, 1e-3)))
                # After the last stage too, if the pass was long: the solves may yet be interrupted.
                if clock.is_due(0.5 if self._done < len(partitions) else 1.0):
                    self._save(is_last=self._done == len(partitions))
                    clock.note_save()
            held = self._totals()
        self._held = []
        return by_member(self._bands, held, self._width, executor)

    def spread(self, sums: Sequence[FoldSums]) -> list[MemberSums]:
        """Put sums on the workers as a pass would have left them."""
        self._start(sums)
        held = self._one_on_each_worker(
            [job("take-sums", tuple, own[0], place=own[0].place) for own in self._held]
        )
        return by_member(self._bands, held, self._width, self._executor)

    def _shares(self, most: int) -> int:
        """The layout's, as far as there are workers; more only on a cluster that has outgrown the plan."""
        workers = self._executor.workers
        wanted = max(self._layout.shares, most * (workers.count > self._planned_for))
        return max(1, min(wanted, (workers.count - workers.absent) // len(self._bands)))

    def _place(self, band: int, share: int = 0) -> int:
        return (band + share * len(self._bands)) % self._executor.workers.count

    def _start(self, earlier: Sequence[FoldSums]) -> None:
        places = [self._place(band) for band in range(len(self._bands))]
        if self._checkpoint and (found := self._checkpoint.load(self._names, places, self._executor)):
            self._cut, self._done = found[0].cut, found[0].done
            self._held = [{0: own} for own in found[1]]
        elif earlier:
            pairs = zip(self._bands, places, strict=True)
            self._held = [
                {0: Persisted(band.part_of(earlier, self._width), "earlier-sums", at)} for band, at in pairs
            ]
            if self._layout.tile_workers and not self._executor.workers.in_process:
                self._save(is_last=False)  # what comes to a worker in a graph stays in its memory

    def _sum(self, partitions: Sequence[Job | Persisted], shares: int, n_partitions: int) -> None:
        executor, shares, jobs = self._executor, min(shares, len(partitions)), {}
        # This process cannot lose a result, so no job runs twice, and it may overwrite its own earlier sums.
        in_process = executor.workers.in_process
        for number, band in enumerate(self._bands):
            specs = Persisted([self._specs[member] for member in band.members], "feature-map")
            tags = tuple(dict.fromkeys(tag for spec in specs.value for tag in spec.tags))
            for share in range(shares):
                own = partitions[len(partitions) * share // shares : len(partitions) * (share + 1) // shares]
                earlier = self._held[number].get(share)
                in_place = in_process and earlier is not None and earlier.name != "earlier-sums"
                function = partial(sum_band, band, self._layout, self._cut[1], in_place)
                place = self._place(number, share)
                jobs[number, share] = job(
                    "gram-blocks", function, specs, earlier, *own, tags=tags, place=place
                )
        label = f"Summing partitions {self._done + 1} to {self._done + len(partitions)} of {n_partitions}"
        with single_threaded_blas() if in_process and self._layout.threads > 1 else nullcontext():
            done = self._one_on_each_worker(list(jobs.values()), label)
        for (number, share), held in zip(jobs, done, strict=True):
            self._held[number][share] = held
        self._done += len(partitions)

    def _one_on_each_worker(self, jobs: Sequence[Job], label: str = "") -> list[Persisted]:
        present = self._executor.workers.count - self._executor.workers.absent
        return in_waves(
            [replace(own, place=(own.place or 0) % present) for own in jobs], 1, self._executor, label
        )

    def _totals(self) -> list[Persisted]:
        """Add each band's shares in pairs, so that no worker holds more than two and their sum."""
        while any(len(own) > 1 for own in self._held):
            jobs = {}
            for number, held in enumerate(self._held):
                shares = sorted(held)
                for first, second in zip(shares[::2], shares[1::2], strict=False):
                    parts = held[first], held.pop(second)
                    jobs[number, first] = job("add-gram-blocks", add_bands, *parts, place=parts[0].place)
            for (number, first), total in zip(
                jobs, self._one_on_each_worker(list(jobs.values())), strict=True
            ):
                self._held[number][first] = total
        return [own[0] for own in self._held]

    def _save(self, is_last: bool) -> None:
        """The pass goes on from sums that no worker can lose: the checkpoint's, or else the driver's copy."""
        executor = self._executor
        if is_last and not self._checkpoint:
            return
        held = self._totals()
        safe = self._checkpoint and self._checkpoint.save(held, self._names, self._cut, self._done, executor)
        if not (safe or is_last or self._layout.tile_workers or executor.workers.in_process):
            safe = [Persisted(executor.run([own])[0], "sums-so-far", own.place) for own in held]
        self._held = [{0: own} for own in safe or held]
