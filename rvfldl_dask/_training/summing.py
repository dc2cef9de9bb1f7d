"""The Gram pass: a task for each span of rows and draw of nodes, added up in trees, stage by stage."""

import hashlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, Job, job, tree_sum
from rvfldl_dask._maths.features import Features
from rvfldl_dask._maths.parts import Array, flatten, rebuild
from rvfldl_dask._maths.rows import Block, Span, block_rows, join
from rvfldl_dask._maths.sample import Folds
from rvfldl_dask._maths.scaling import Scaler
from rvfldl_dask._maths.sums import Accumulator, FoldSums
from rvfldl_dask._training.source import Portions, gram_span_rows, slots_a_draw

_log = logging.getLogger("rvfldl_dask")


@dataclass(frozen=True)
class Recipe:
    """All that a task needs to sum rows for one draw of nodes. `tags` name it on the dashboard."""

    scaler: Scaler
    features: Features
    folds: Folds
    dtype: str
    cross: bool
    class_weights: Array | None  # None without labels
    augment: int
    image_shape: tuple[int, ...] | None
    tags: tuple[str, ...]


def _by_group(span: Span, recipe: Recipe) -> Iterator[tuple[int, Block]]:
    """Sort rows into full blocks of one group each, so that many folds cost no more products than few."""
    waiting: dict[int, list[Block]] = {}
    for block in span.blocks():
        if recipe.class_weights is not None:
            block = replace(block, weights=block.weights * recipe.class_weights[block.labels])
        size = block_rows(block.X.shape[1])
        groups = recipe.folds.groups(recipe.folds.lottery.tickets(block.X))
        groups[block.weights == 0] = -1
        for group in np.unique(groups[groups >= 0]).tolist():
            waiting.setdefault(group, []).append(block[groups == group])
            if sum(map(len, waiting[group])) >= size:
                rows = join(waiting.pop(group))
                yield group, rows[:size]
                if len(rows) > size:
                    waiting[group] = [rows[np.arange(size, len(rows))]]  # a copy, which frees the rest
    yield from ((group, join(parts)) for group, parts in sorted(waiting.items()))


def sum_span(span: Span, factor: float, recipe: Recipe) -> FoldSums:
    n_classes = 0 if recipe.class_weights is None else len(recipe.class_weights)
    sums = Accumulator(recipe.features, recipe.folds.n_folds + 1, n_classes, recipe.cross, recipe.dtype)
    for group, block in _by_group(span, recipe):
        sums.add(group, recipe.scaler.apply(block.X, recipe.dtype), block.labels, block.weights)
        if recipe.augment and recipe.image_shape is not None:
            from rvfldl_dask._maths.shifts import shifted_copies

            for copy in shifted_copies(block.X, recipe.image_shape, recipe.augment):
                sums.add(group, recipe.scaler.apply(copy, recipe.dtype), block.labels, block.weights)
    return sums.result().scaled(factor)


class Resumable:
    """Keeps each draw's sums so far in a checkpoint, under a key that only the same job computes again."""

    def __init__(self, url: str, *job_description: object) -> None:
        from rvfldl_dask.storage._checkpoint import Checkpoint

        self._checkpoint = Checkpoint(url)
        self._key = hashlib.sha256(repr(job_description).encode()).hexdigest()[:32]

    def load(self, draw: int) -> tuple[int, int, FoldSums] | None:
        """The slots for which the rows were cut into spans, the number of spans summed, and their sums."""
        found = self._checkpoint.load(f"{self._key}-{draw}")
        return found and (found[0]["slots"], found[0]["spans"], rebuild(found[0]["sums"], found[1]))

    def save(self, draw: int, slots: int, n_spans: int, sums: FoldSums) -> None:
        arrays: dict[str, Array] = {}
        meta = {"slots": slots, "spans": n_spans, "sums": flatten(sums, arrays)}
        self._checkpoint.save(f"{self._key}-{draw}", meta, arrays)


def _checkpoint_seconds() -> float:
    text = os.environ.get("RVFLDL_CHECKPOINT_SECONDS", "30")
    try:
        return float(text)
    except ValueError:
        raise InputError(f"RVFLDL_CHECKPOINT_SECONDS must be a number, not {text!r}") from None


def sum_rows(
    rows: Portions,
    recipes: Sequence[Recipe],
    executor: Executor,
    lanes: int | None = None,
    resumable: Resumable | None = None,
) -> list[Held]:
    """Sum all rows for each recipe, with at most `lanes` tasks at once. The sums stay on the workers.

    Between stages the sums so far come to the driver. That bounds the work that a lost worker or a killed
    driver costs, and the size of the graph that the scheduler holds.
    """
    saved = [resumable and resumable.load(draw) for draw in range(len(recipes))]
    slots = next((found[0] for found in saved if found), slots_a_draw(executor.slots, len(recipes)))
    spans = rows.spans(slots, gram_span_rows(recipes[0].folds.n_folds))
    done = {draw: found[1] for draw, found in enumerate(saved) if found and found[0] == slots}
    totals = {
        draw: Held(found[2], "sums-so-far") for draw, found in enumerate(saved) if found and draw in done
    }
    del saved
    n_tasks = len(recipes) * len(spans)
    if done:
        _log.info("Resuming from a checkpoint: %d of %d spans are summed.", sum(done.values()), n_tasks)
    shared = [Held(recipe, "random-map") for recipe in recipes]

    def secure(draw: int, total: Held) -> Held:
        """Save a draw's sums. Unfinished ones go on from the driver's copy, which no worker can lose."""
        unfinished = done[draw] < len(spans)
        if resumable is None and not unfinished:
            return total
        (sums,) = executor.run([total])
        if resumable is not None:
            resumable.save(draw, slots, done[draw], sums)
        return Held(sums, "sums-so-far") if unfinished else total

    # Draw after draw, so that only one draw's partial results are in flight, however many runs there are.
    work = [(draw, at) for draw in range(len(recipes)) for at in range(done.get(draw, 0), len(spans))]
    interval, waves, unsaved = _checkpoint_seconds(), 1, set[int]()
    start = last_saved = time.monotonic()
    while work:
        size = lanes or executor.slots * waves
        stage, work = work[:size], work[size:]
        parts: dict[int, list[Job | Held]] = {}
        for draw, at in stage:
            task = job("gram-blocks", sum_span, *spans[at], shared[draw], tags=recipes[draw].tags)
            parts.setdefault(draw, [totals.pop(draw)] if draw in totals else []).append(task)
            done[draw] = at + 1
        trees = [tree_sum("add-gram-blocks", parts[draw], recipes[draw].tags) for draw in parts]
        last, stage_start = n_tasks - len(work), time.monotonic()
        label = f"Summing spans {last - len(stage) + 1} to {last} of {n_tasks}"
        totals.update(zip(parts, executor.hold(trees, label), strict=True))
        unsaved.update(parts)
        del parts, trees

        # Stages lengthen as a long job goes on, so that their ends cost an ever smaller share of it.
        now = time.monotonic()
        due = max(interval, (now - start) / 10) if interval else 0
        waves = max(1, int(waves * due / max(now - stage_start, 1e-3)))
        if work and now - last_saved >= due / 2:
            for draw in sorted(unsaved):
                totals[draw] = secure(draw, totals[draw])
            unsaved, last_saved = set(), time.monotonic()
    return [totals[draw] for draw in range(len(recipes))]
