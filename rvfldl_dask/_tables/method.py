"""The table network from start to end, and learning more rows with the same feature map.

Up to a limit the rows themselves are kept, since they are far smaller than their sums. Each solve then draws
its cells from them, so the model grows with its rows. From the limit on, the cells are frozen and their sums
are kept. Either way, a model is a function of its map and its rows, however they arrived.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Backtest, periods_of
from rvfldl_dask._execution.jobs import Persisted
from rvfldl_dask._method import Method, Trained, Training
from rvfldl_dask._method.checkpoint import SumsCheckpoint
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._stored import Array, plain
from rvfldl_dask._tables.blending import HeldOutOutputs, bend, blend, choose_knee, leave_one_out
from rvfldl_dask._tables.cells import Cells, no_cells
from rvfldl_dask._tables.dictionary import fit_dictionary
from rvfldl_dask._tables.drawing import draw_table_map
from rvfldl_dask._tables.elimination import Scoring
from rvfldl_dask._tables.facts import TableFacts, table_facts
from rvfldl_dask._tables.feature_map import TableMap, hold_out
from rvfldl_dask._tables.growing import grown_from_rows, with_room
from rvfldl_dask._tables.monotone import require_one_output
from rvfldl_dask._tables.network import TableNetwork, blend_runs
from rvfldl_dask._tables.plan import table_plan
from rvfldl_dask._tables.points import Points, count_distinct, merge_copies
from rvfldl_dask._tables.routing import CellPass, fetched
from rvfldl_dask._tables.settings import TableSettings, most_runs
from rvfldl_dask._tables.solving import SolvedRun, draw_cells, share_runs, solve_from_rows, solve_from_sums
from rvfldl_dask._tables.state import FrozenCells, TableState, resumed, rows_that_came
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask._version import __version__

_BACKTEST_ROWS = 60_000  # of a table whose rows are too many to be nodes
_KNEE = 0.1
_EXAMPLES = 256  # rows that a network without cells keeps


@dataclass(frozen=True)
class _Judged:
    """Runs that were solved with each of their rows as a node, and their outputs for the held-out rows."""

    solved: Sequence[SolvedRun]
    points: Points
    held_out: HeldOutOutputs
    backtest: Backtest | None


@dataclass(frozen=True)
class TableMethod(Method[TableState]):
    settings: TableSettings

    def plan(self, source: Source) -> Plan:
        return table_plan(source, self.settings)

    def sampling(self, source: Source, state: TableState | None = None) -> tuple[RowHasher, SampleSize]:
        if state is not None:
            return state.feature_map.hasher, SampleSize(state.sample.size, state.sample.per_class)
        limits = self.settings.limits(source)
        per_class = 2 * SampleSize.for_classes(limits.held_out_rows, source).per_class
        # In float32, times a minute apart would count as one row.
        return RowHasher(self.settings.seed, exact=True), SampleSize(limits.kept_rows, per_class)

    def start(self, training: Training, sampled: SampledRows) -> TableState:
        with training.stage("draw"):
            feature_map = draw_table_map(training, sampled, self.settings)
        sample = replace(sampled.sample, rows=training.split.kept(sampled.sample.rows))
        return TableState(feature_map, sample, n_numbered=training.source.n_samples)

    def why_not_updatable(self) -> str | None:
        return None if self.settings.keep_sums else "it was trained with keep_sums=False; retrain in full"

    def resume(
        self, state: TableState, training: Training, sampled: SampledRows, keep: float, earlier: Task
    ) -> TableState:
        if state.feature_map.code.monotone is not None:
            require_one_output(training.source)
        return resumed(state, training, sampled, keep, earlier)

    def learn(self, training: Training, state: TableState) -> Trained[TableState]:
        source, frozen = training.source, state.frozen
        source = rows_that_came(source) if source.revision and frozen and frozen.sums else source
        sources = [source] if state.unsummed is None else [source.of_block(state.unsummed.rows), source]
        if frozen is None:
            code = grown_from_rows(state.feature_map.code, state.sample.rows.X, source.category_names)
            if len(state.sample) < state.sample.size and state.feature_map.keeps_rows:
                return self._from_rows(training, replace(state.with_code(code), unsummed=None))
            code, seen = with_room(code, sources, training.executor)
            state = state.with_code(code)
            frozen = replace(self._freeze(training, state), seen=seen)
        trained = self._from_sums(training, state, frozen, sources, keep_sums=self.settings.keep_sums)
        return replace(trained, facts=replace(trained.facts, map_version=1))

    def solve_again(self, training: Training, state: TableState) -> Trained[TableState]:
        if state.frozen is None:
            return self._from_rows(training, state)
        trained = self._from_sums(training, state, state.frozen, [], keep_sums=False)
        return replace(trained, facts=replace(trained.facts, map_version=1), state=state)

    def _from_rows(self, training: Training, state: TableState) -> Trained[TableState]:
        if count_distinct(state.sample.hashes) > state.feature_map.limits.node_rows:
            sources = [training.source.of_block(state.sample.rows)]
            trained = self._from_sums(
                training, state, self._freeze(training, state), sources, keep_sums=False
            )
        else:
            judged = self._judge(training, state.feature_map, state.sample, self.settings.n_runs)
            trained = self._blend(training, state, judged, judged.points.X, None)
        return replace(trained, state=state if self.settings.keep_sums else None)

    def _judge(
        self, training: Training, feature_map: TableMap, sample: Sample, n_runs: int | None
    ) -> _Judged:
        task, split, limits = training.task, feature_map.split, feature_map.limits
        objective = feature_map.objective(task)
        points = merge_copies(sample, objective)
        if not (is_learned := objective.weights(sample.rows) > 0).all():
            sample = sample[is_learned]
        backtest = Backtest.of(split, sample.rows, task.targets(sample.rows.labels))
        periods = (
            np.zeros(len(points), np.intp) if backtest is None else periods_of(points.places, backtest.starts)
        )
        if not periods.any():
            held_out, backtest = feature_map.held_out(sample, task), None
        else:
            numbers = periods[np.searchsorted(points.hashes, sample.hashes)]
            later = replace(sample, rows=replace(sample.rows, numbers=numbers))[numbers > 0]
            held_out = hold_out(later, task, limits)
        is_held_out = _among(points, held_out)
        order = np.lexsort((~is_held_out, periods))
        scored, points = points[is_held_out], points[order]
        scoring = Scoring(is_held_out[order], periods[order])
        size = limits.rows_per_cell(len(points)) if feature_map.has_cells else _EXAMPLES
        cells = self._draw_cells(training, feature_map, points.X, size, n_runs)
        with training.stage("solve"):
            runs = share_runs(feature_map, cells)
            working = feature_map.linearised(points)
            solved = solve_from_rows(runs, working, scoring, self.settings.mu2, training.executor)
        by_hash = np.argsort(order[scoring.is_scored])
        solved = [replace(run, residuals=run.residuals[by_hash], slack=run.slack[by_hash]) for run in solved]
        outputs = leave_one_out(held_out, scored, solved, objective, feature_map)
        return _Judged(solved, points, outputs, backtest)

    def _from_sums(
        self,
        training: Training,
        state: TableState,
        frozen: FrozenCells,
        sources: list[Source],
        keep_sums: bool,
    ) -> Trained[TableState]:
        """Add the sources' rows to the frozen sums, if there are any, and solve.

        Sums cannot be taken back to an earlier time, so a sample of the rows stands in for the backtest.
        """
        feature_map, executor = state.feature_map, training.executor
        objective, stand_in = feature_map.objective(training.task), None
        if feature_map.split.is_ordered and not frozen.sums:
            stand_in = self._judge(training, feature_map, state.sample.cut(_BACKTEST_ROWS), len(frozen.cells))
        sample = state.sample.cut(feature_map.limits.held_out_rows)
        runs, centres = share_runs(feature_map, frozen.cells), Persisted(frozen.centres, "centres")
        with training.stage("sum"):
            cell_pass = CellPass(
                runs, centres, objective, executor, self._checkpoint(training, state, frozen)
            )
            sums = cell_pass.run(sources, frozen.sums)
        with training.stage("solve"):
            points, held_out = merge_copies(sample, objective), feature_map.held_out(sample, training.task)
            scored = points[_among(points, held_out)]
            working = feature_map.linearised(scored)
            solved = solve_from_sums(runs, centres, sums, working, self.settings.mu2, executor)
            frozen = replace(frozen, sums=fetched(sums, executor) if keep_sums else ())
        if stand_in is not None and stand_in.backtest is not None:
            judged = replace(stand_in, solved=solved, points=points)
        else:
            outputs = leave_one_out(held_out, scored, solved, objective, feature_map)
            judged = _Judged(solved, points, outputs, None)
        state = TableState(feature_map, sample, frozen, n_numbered=state.n_numbered)
        trained = self._blend(training, state, judged, frozen.centres, frozen.shares)
        if judged.backtest is not None:
            assert isinstance(trained.facts, TableFacts)
            state = replace(state, frozen=replace(frozen, shares=np.array(trained.facts.shares)))
        return replace(trained, state=state if keep_sums else None)

    def _freeze(self, training: Training, state: TableState) -> FrozenCells:
        """Cells whose nodes are the first rows that are not held out, and the first of each class."""
        feature_map, limits = state.feature_map, state.feature_map.limits
        if not feature_map.has_cells:
            n_runs = self.settings.n_runs or len(feature_map.members)
            return FrozenCells(state.sample.rows.X[:_EXAMPLES].copy(), (no_cells(),) * n_runs)
        distinct = state.sample.distinct()
        is_held_out = np.isin(distinct.hashes, feature_map.held_out(state.sample, training.task).hashes)
        is_held_out &= is_held_out.cumsum() <= len(distinct) // 2
        centres = distinct[~is_held_out].balanced(limits.n_nodes).rows.X.copy()
        cells = self._draw_cells(training, feature_map, centres, limits.nodes_per_cell, self.settings.n_runs)
        return FrozenCells(centres, cells)

    def _draw_cells(
        self, training: Training, feature_map: TableMap, centres: Array, size: int, n_runs: int | None
    ) -> tuple[Cells, ...]:
        n_runs = n_runs or min(len(feature_map.members), most_runs(len(centres)))
        with training.stage("cells"):
            return draw_cells(feature_map, n_runs, centres, size, training.executor)

    def _checkpoint(
        self, training: Training, state: TableState, frozen: FrozenCells
    ) -> SumsCheckpoint | None:
        if training.checkpoint is None or training.source.version is None:
            return None
        # Besides the settings, what was learned from the data, in which another machine may differ slightly.
        learned = [own.thresholds.tobytes() for own in frozen.cells]
        learned += [member.local.weights.tobytes() for member in state.feature_map.members]
        earlier = (
            [own.energy.tobytes() for run in frozen.sums for own in run],
            state.sample.rows.weights.sum(),
        )
        described = (__version__, training.source.version, self.settings, plain(training.task))
        return SumsCheckpoint(training.checkpoint, *described, learned, earlier)

    def _blend(
        self, training: Training, state: TableState, judged: _Judged, centres: Array, shares: Array | None
    ) -> Trained[TableState]:
        settings, task, feature_map = self.settings, training.task, state.feature_map
        objective, held_out, solved = feature_map.objective(task), judged.held_out, judged.solved
        with training.stage("blend"):
            if shares is None:
                shares, outputs = blend(
                    held_out, [m.view for m in feature_map.members[: len(solved)]], objective
                )
            else:
                outputs = np.tensordot(shares, held_out.outputs, 1)
            runs, head = blend_runs(feature_map, solved, shares)
            if (link := feature_map.link) is not None:
                if isinstance(task, Regression) and not np.all(task.non_negative):
                    link = replace(link, zero=None)
                outputs = link.outputs(held_out.pilot, link.tangent(held_out.pilot).working(outputs))
            knee = choose_knee(held_out.scored(outputs), task)
            if knee is not None and feature_map.split.is_ordered:
                knee = _KNEE  # the scores of one version calibrate the next ones
            restorer = (
                fit_dictionary(feature_map.code, judged.points, settings.mu1)
                if settings.fit_dictionary
                else None
            )
            if not feature_map.has_cells:
                centres = state.sample.rows.X[:_EXAMPLES].copy()
            is_delicate = feature_map.code.monotone is not None or any(run.cancels for run in runs)
            dtype = "float64" if is_delicate else feature_map.dtype
            network = TableNetwork(feature_map.code, runs, head, centres, restorer, knee, dtype, link)
            rows = held_out.scored(bend(outputs, knee))
            facts = table_facts(network, solved, held_out, task.score(rows), task, settings.n_folds)
            return Trained(network, task.calibrated(rows), facts, rows, None, judged.backtest, held_out.rows)


def _among(points: Points, sample: Sample) -> Array:
    return np.isin(points.hashes, sample.hashes)
