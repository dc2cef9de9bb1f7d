"""Draw the table network's feature map from the first training's sample."""

from dataclasses import replace

import numpy as np

from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._data.encoding import pack_texts
from rvfldl_dask._data.sampling import Sample, SampledRows
from rvfldl_dask._data.split import period_starts, periods_of
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._method import Training
from rvfldl_dask._tables.categories import mean_folds, with_fixed_signs
from rvfldl_dask._tables.code import TableCode, Variables, fit_code, fit_variables
from rvfldl_dask._tables.combinations import Fitted, fit_combinations
from rvfldl_dask._tables.feature_map import TableMap, hold_out, linearised, pilot_of
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.monotone import monotone_signs
from rvfldl_dask._tables.pilot import fit_pilot, fit_straight
from rvfldl_dask._tables.points import Objective, Points, count_distinct, mean_point_weight, merge_copies
from rvfldl_dask._tables.rules import FEWEST_ROWS, fit_rules
from rvfldl_dask._tables.settings import HELD_OUT_ONE_IN, TableLimits, TableSettings, View, choose_views
from rvfldl_dask._tables.tuning import LEAST_GAIN, split_copies, tune_members, tuning_rows
from rvfldl_dask._tasks.base import Task

_TELLING_ROWS = 10_000  # so many rows can show that cells do not pay
_GAIN_FOR_MORE_TREES = 0.02
# What cells seem to gain from each combination: its effect differs between a level's rows by their folds.
_LEAKED_GAIN = 0.005
_MOST_RULE_VALUES, _LATER_SHARE = 2**24, 0.4
_LARGEST_HASH = 2**64 - 1


def _fitted(code: TableCode, points: Points, pilot: Link | Layer) -> Fitted:
    """The points under a pilot. Of several outputs, only the direction in which it errs most is followed."""
    rows = points.X, mean_folds(points.X), points.weights
    if isinstance(pilot, Link):
        return Fitted(*rows, points.targets[:, -1], pilot_of(points.X, code, pilot, "float32")[:, 0], pilot)
    fitted = in_blocks(lambda X: pilot(code.encode(X, "float32", True, code.n_frozen)), points.X)
    left = points.targets - fitted
    leading = with_fixed_signs(np.linalg.eigh(left.T @ left)[1][:, -1])
    return Fitted(*rows, left @ leading, np.zeros(len(left)), None)


def _with_combinations(variables: Variables, points: Points, training: Training) -> Variables:
    """Fitted to what the other columns leave. In order, they would learn periods or groups by heart."""
    if not variables.with_means or training.split.is_ordered:
        return variables
    bare = tuple(replace(levels, means=levels.means[:, :, :0]) for levels in variables.levels)
    code = fit_code(replace(variables, levels=bare), points, training.split.clock)
    rows = _fitted(code, points, fit_pilot(code, points, training.task))
    return replace(variables, combinations=fit_combinations(rows, variables.levels))


def _with_rules(code: TableCode, points: Points, pilot: Link | Layer, seed: int) -> TableCode:
    """No rule asks for the clock, whose future is not its past, or for a monotone column."""
    if len(points) < FEWEST_ROWS or not code.n_plain:
        return code
    with single_threaded_blas():
        rows = _fitted(code, points[: _MOST_RULE_VALUES // code.n_plain], pilot)
    values = code.values(rows.X, training=True) * (code.smooth.gain > 0)
    if code.monotone is not None:
        values[:, code.monotone[code.variables.columns()] != 0] = 0
    if (clock := code.growth.clock) is not None:
        values[:, np.searchsorted(code.variables.numbers, clock.column)] = 0
    errors, weights = rows.errors(rows.eta)
    inputs = np.hstack([values, code.flags(rows.X)])
    return replace(code, rules=fit_rules(inputs, errors / weights, weights, seed))


def _not_held_out(points: Points, limits: TableLimits) -> Points:
    return points[min(len(points) // HELD_OUT_ONE_IN, limits.held_out_rows) :]


def code_for_no_cells(feature_map: TableMap, sample: Sample, task: Task) -> TableCode:
    """With the rules that a map was drawn without, because its cells did their work."""
    code, limits = feature_map.code, feature_map.limits
    if len(code.rules) or feature_map.split.is_ordered or not feature_map.has_cells:
        return code
    points = merge_copies(sample[: limits.node_rows], feature_map.objective(task))
    with single_threaded_blas():
        pilot = feature_map.link or fit_straight(code, points)
    return _with_rules(code, _not_held_out(points, limits), pilot, feature_map.hasher.seed)


def _draw_code(points: Points, training: Training, settings: TableSettings) -> TableCode:
    source, split = training.source, training.split
    monotone = monotone_signs(settings.monotonic_cst, source)
    variables = _with_combinations(fit_variables(points, source.schema.kinds), points, training)
    texts = pack_texts(source.category_names, [variables.known_keys()])
    return replace(fit_code(variables, points, split.clock), texts=texts, monotone=monotone)


def draw_table_map(training: Training, sampled: SampledRows, settings: TableSettings) -> TableMap:
    split, sample, limits = training.split, sampled.sample, settings.limits(training.source)
    unit_weight = mean_point_weight(sample, training.task)
    objective = Objective(training.task, unit_weight, split)
    points = merge_copies(sample[: limits.node_rows], objective)
    copy_weight = count_distinct(sample.hashes) / sampled.n_rows if split.repeats else None
    with single_threaded_blas():  # the metrics' learning magnifies rounding
        code = _draw_code(points, training, settings)
        pilot = fit_pilot(code, points, training.task)
    link = pilot if isinstance(pilot, Link) else None
    if split.is_ordered:  # the tuning then damps the rules by their error on the later rows
        starts = period_starts(points.places, _LATER_SHARE, 1)
        code = _with_rules(code, points[periods_of(points.places, starts) == 0], pilot, settings.seed)
    views = choose_views(len(points), len(code.steps) > 0, settings.n_runs)
    if split.is_ordered:
        views = [View(view.name) for view in views]
    # Rows are held out from the parts that each kind of view spares in one of its runs.
    spared_share = min(len({v.part for v in views if v.name == view.name}) / view.n_parts for view in views)
    held_out_below = min(int(spared_share * 2**64), _LARGEST_HASH)

    held_out, n_rows = hold_out(sample, training.task, limits, held_out_below), tuning_rows(len(code))

    def rows_for(view: View) -> Points:
        # A spared row would take its repeats along; and the latest rows tell most of the next ones.
        spared = view.spares(sample.hashes) & np.isin(sample.hashes, held_out.hashes)
        spares_none = split.repeats or split.is_ordered or view.name == "even" or spared.all()
        kept = sample if spares_none else sample[~spared]
        rows = merge_copies(kept.cut(n_rows) if len(kept) > n_rows else kept, objective)
        rows = rows if copy_weight is None else split_copies(rows, copy_weight, settings.seed)
        with single_threaded_blas():
            return linearised(rows, code, link, "float32")

    n_distinct = (
        len(points) if len(sample) <= limits.node_rows else len(points) * sampled.n_rows // limits.node_rows
    )
    members = tune_members(code, views, rows_for, n_distinct, settings.seed, training.executor)
    gain = max(member.gain for member in members)
    least_gain = LEAST_GAIN + _LEAKED_GAIN * len(code.variables.combinations)
    # In order, patches miss gains that whole cells have. So only the largest tables go by them there.
    if len(points) >= (limits.node_rows if split.is_ordered else _TELLING_ROWS) and gain < least_gain:
        gain = 0.0
        members = tuple(member.without_cells() for member in members[: settings.n_runs or 1])
    if gain < _GAIN_FOR_MORE_TREES and settings.n_runs is None:
        members = members[: len(set(views))]
    if gain < _GAIN_FOR_MORE_TREES and not split.is_ordered:  # cells that gain do better without rules
        code = _with_rules(code, _not_held_out(points, limits), pilot, settings.seed)
    dtype = settings.products(len(points))
    return TableMap(
        sampled.hasher, code, members, limits, held_out_below, unit_weight, copy_weight, dtype, split, link
    )
