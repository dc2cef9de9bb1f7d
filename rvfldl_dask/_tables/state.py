"""What a table network keeps for updates, and how new, corrected and withdrawn rows change it."""

from dataclasses import dataclass, replace
from operator import sub

import numpy as np

from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize, sample_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Persisted
from rvfldl_dask._method import Training
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.cell_sums import CellSums
from rvfldl_dask._tables.cells import Cells
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.feature_map import TableMap
from rvfldl_dask._tables.growing import Seen, grown_within_room
from rvfldl_dask._tables.routing import CellPass, fetched
from rvfldl_dask._tables.solving import share_runs
from rvfldl_dask._tasks.base import Task


@stored("table-frozen-cells")
@dataclass(frozen=True)
class FrozenCells:
    """Each run's cells, their nodes' centres, and the sums of each run's groups of cells.

    `shares` are those that a backtest gave the runs, and `seen` the levels of the rows first summed.
    """

    centres: Array
    cells: tuple[Cells, ...]
    sums: tuple[tuple[CellSums, ...], ...] = ()
    shares: Array | None = None
    seen: Seen = ()


@stored("table-state")
@dataclass(frozen=True)
class TableState:
    """What an update needs. `sample` holds every row; beside `frozen` cells, the held-out rows only.

    `unsummed` is set only within the update that passes the limit, and holds the rows kept until then.
    Rows are numbered on from `n_numbered`, where their order is the clock.
    """

    feature_map: TableMap
    sample: Sample
    frozen: FrozenCells | None = None
    unsummed: Sample | None = None
    n_numbered: int = 0

    def with_code(self, code: TableCode) -> "TableState":
        return replace(self, feature_map=replace(self.feature_map, code=code))


def resumed(
    state: TableState, training: Training, sampled: SampledRows, keep: float, earlier: Task
) -> TableState:
    """As `Method.resume`."""
    frozen, n_earlier = state.frozen, state.n_numbered if keep else 0
    sample = replace(sampled.sample, rows=training.split.kept(sampled.sample.rows, n_earlier))
    state = replace(state, n_numbered=n_earlier + training.source.n_samples)
    left = () if keep else _without_gone_rows(state, training, earlier)
    if frozen is not None:
        forget, new = not (keep or left), rows_that_came(training.source) if left else training.source
        code = grown_within_room(state.feature_map.code, frozen.seen, new, forget, training.executor)
        state = state.with_code(replace(code, growth=code.growth.having_seen(sample.rows.X, forget)))
    moved, n_outputs = training.task.moved_outputs(earlier), training.task.n_outputs
    if moved is not None and (link := state.feature_map.link) is not None:
        state = replace(
            state, feature_map=replace(state.feature_map, link=link.with_classes(moved, n_outputs))
        )
    if not keep:
        return replace(state, sample=sample, frozen=frozen and replace(frozen, sums=left))
    rows = state.sample.rows.weighted(keep)
    old = replace(state.sample, rows=rows if moved is None else rows.relabelled(moved))
    if frozen is None:
        return replace(state, sample=sample + old, unsummed=old)
    sums = (tuple(part.with_classes(moved, n_outputs).scaled(keep) for part in run) for run in frozen.sums)
    return replace(state, sample=sample + old, frozen=replace(frozen, sums=tuple(sums)))


def _without_gone_rows(
    state: TableState, training: Training, earlier: Task
) -> tuple[tuple[CellSums, ...], ...]:
    """The frozen sums less the rows that a revision removed; none, where that would not be exact."""
    source, frozen, feature_map = training.source, state.frozen, state.feature_map
    if source.revision is None or frozen is None or not frozen.sums:
        return ()
    moved, n_gone = training.task.moved_outputs(earlier), source.revision.gone.n_samples
    is_same_task = moved is None or np.array_equal(moved, np.arange(training.task.n_outputs))
    if not is_same_task or n_gone > min(source.n_samples / 2, feature_map.limits.kept_rows):
        return ()
    gone = replace(source.of_view(source.revision.gone), partly_labelled=True).labelled()
    rows = sample_rows(gone, feature_map.hasher, SampleSize(n_gone + 1), training.executor).sample.rows
    if not len(rows):
        return frozen.sums
    # The bounds on times and targets move, so a stray one may have been summed as another value.
    if (clock := feature_map.code.growth.clock) and (rows.X[:, clock.column] > clock.limit).any():
        return ()
    if source.classes is None:
        at_first = earlier.resume(source, True, {})[0].targets(rows.labels)
        if (earlier.targets(rows.labels) != at_first).any():
            return ()
    runs, centres = share_runs(feature_map, frozen.cells), Persisted(frozen.centres, "centres")
    with training.stage("sum"):
        cell_pass = CellPass(runs, centres, feature_map.objective(earlier), training.executor, None)
        sums = fetched(cell_pass.run([source.of_block(rows)], ()), training.executor)
    # If they were most of the sums, their rounding would swamp the rest.
    if 2 * sum(part.energy.sum() for part in sums[0]) > sum(part.energy.sum() for part in frozen.sums[0]):
        return ()
    return tuple(tuple(map(sub, *pair)) for pair in zip(frozen.sums, sums, strict=True))


def rows_that_came(source: Source) -> Source:
    assert source.revision is not None
    return source.of_view(source.revision.come)
