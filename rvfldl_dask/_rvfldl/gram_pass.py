"""The Gram pass: a task for each partition and ensemble member, added up in trees, stage by stage."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import gcd

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition, block_rows, join
from rvfldl_dask._data.hashing import Folds
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._execution.jobs import Persisted, job, tree_sum
from rvfldl_dask._linalg.sums import Accumulator, Features, FoldSums
from rvfldl_dask._method import Training
from rvfldl_dask._method.checkpoint import SumsCheckpoint, checkpoint_seconds
from rvfldl_dask._rvfldl.augmentation import shifted_copies
from rvfldl_dask._tasks.base import Task

logger = logging.getLogger("rvfldl_dask")


def gram_partition_rows(n_folds: int) -> int:
    """The most rows in a task. It hands over a matrix for each group, so more folds need more rows."""
    return min(PARTITION_ROWS // 2 * (n_folds + 1), 2**18)


def threads_per_member(threads: int, n_members: int) -> int:
    """Members fill the threads together, so each needs fewer partitions, and fewer partial sums."""
    return threads // gcd(threads, n_members)


@dataclass(frozen=True)
class GramSpec:
    """All that a task needs to sum rows for one member. `tags` name it on the dashboard."""

    scaler: Scaler
    features: Features
    folds: Folds
    task: Task
    dtype: str
    cross: bool
    augment: int
    image_shape: tuple[int, ...] | None
    tags: tuple[str, ...]


def _by_group(partition: Partition, spec: GramSpec) -> Iterator[tuple[int, Block]]:
    """Sort rows into full blocks of one group each, so that many folds cost no more products than few."""
    waiting: dict[int, list[Block]] = {}
    for block in map(spec.task.weighted, partition.blocks()):
        size = block_rows(block.X.shape[1])
        groups = spec.folds.groups(spec.folds.hasher.hashes(block))
        groups[block.weights == 0] = -1
        for group in np.unique(groups[groups >= 0]).tolist():
            waiting.setdefault(group, []).append(block[groups == group])
            if sum(map(len, waiting[group])) >= size:
                rows = join(waiting.pop(group))
                yield group, rows[:size]
                if len(rows) > size:
                    waiting[group] = [rows[np.arange(size, len(rows))]]  # a copy, which frees the rest
    yield from ((group, join(parts)) for group, parts in sorted(waiting.items()))


def sum_partition(partition: Partition, spec: GramSpec) -> FoldSums:
    sums = Accumulator(spec.features, spec.folds.n_folds + 1, spec.cross, spec.dtype)
    # The factor comes last, so that a batch rounds the same way however often it has been discounted.
    for group, block in _by_group(replace(partition, factor=1.0), spec):
        H = spec.task.targets(block.labels)
        copies = (
            shifted_copies(block.X, spec.image_shape, spec.augment)
            if spec.augment and spec.image_shape
            else ()
        )
        for X in chain([block.X], copies):
            sums.add(group, spec.scaler.apply(X, spec.dtype), block.labels, H, block.weights)
    return sums.result().scaled(partition.factor)


class GramPass:
    """Sums all rows for each spec. The sums stay on the workers.

    Between stages the sums so far come to the driver. That bounds the work that a lost worker or a killed
    driver costs, and the size of the graph that the scheduler holds.
    """

    def __init__(
        self, training: Training, specs: Sequence[GramSpec], checkpoint: SumsCheckpoint | None = None
    ) -> None:
        self._executor, self._specs, self._checkpoint = training.executor, specs, checkpoint
        self._shared = [Persisted(spec, "feature-map") for spec in specs]
        saved = {n: found for n in range(len(specs)) if checkpoint and (found := checkpoint.load(n))}
        fresh = threads_per_member(self._executor.threads, len(specs))
        self._threads = next((threads for threads, _, _ in saved.values()), fresh)
        self._partitions = training.source.partitions(
            self._threads, gram_partition_rows(specs[0].folds.n_folds)
        )
        self._done, self._totals = [0] * len(specs), dict[int, Persisted]()
        for member, (threads, n_done, sums) in saved.items():
            if threads == self._threads:
                self._done[member], self._totals[member] = n_done, Persisted(sums, "sums-so-far")
        self._n_tasks = len(specs) * len(self._partitions)
        if saved:
            logger.info(
                "Resuming from a checkpoint: %d of %d partitions are summed.", sum(self._done), self._n_tasks
            )

    def run(self, concurrency: int | None) -> list[Persisted]:
        # Member after member, so that only one's partial results are in flight, however many runs there are.
        work = [member for member, done in enumerate(self._done) for _ in self._partitions[done:]]
        interval, tasks_per_thread, unsaved = checkpoint_seconds(), 1, set[int]()
        start = last_saved = time.monotonic()
        while work:
            size, stage_start = concurrency or self._executor.threads * tasks_per_thread, time.monotonic()
            stage, work = work[:size], work[size:]
            self._sum(stage)
            unsaved.update(stage)
            # Stages lengthen as a long job goes on, so that their ends cost an ever smaller share of it.
            now = time.monotonic()
            due = max(interval, (now - start) / 10) if interval else 0
            tasks_per_thread = max(1, int(tasks_per_thread * due / max(now - stage_start, 1e-3)))
            if work and now - last_saved >= due / 2:
                for member in sorted(unsaved):
                    self._save(member)
                unsaved, last_saved = set(), time.monotonic()
        return [self._totals[member] for member in range(len(self._specs))]

    def _sum(self, stage: list[int]) -> None:
        """Add a member's next partition to its sums, for each time that the stage lists it."""
        label = (
            f"Summing partitions {sum(self._done) + 1} to {sum(self._done) + len(stage)} of {self._n_tasks}"
        )
        trees = {}
        for member, count in Counter(stage).items():
            tags, todo = self._specs[member].tags, self._partitions[self._done[member] :][:count]
            parts = [job("gram-blocks", sum_partition, own, self._shared[member], tags=tags) for own in todo]
            earlier = [self._totals.pop(member)] if member in self._totals else []
            trees[member] = tree_sum("add-gram-blocks", [*earlier, *parts], tags)
            self._done[member] += count
        self._totals.update(zip(trees, self._executor.persist(list(trees.values()), label), strict=True))

    def _save(self, member: int) -> None:
        """Unfinished sums go on from the driver's copy, which no worker can lose."""
        unfinished = self._done[member] < len(self._partitions)
        if self._checkpoint or unfinished:
            [sums] = self._executor.run([self._totals[member]])
            if self._checkpoint:
                self._checkpoint.save(member, self._threads, self._done[member], sums)
            if unfinished:
                self._totals[member] = Persisted(sums, "sums-so-far")
