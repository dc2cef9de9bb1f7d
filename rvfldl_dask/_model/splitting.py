"""Find the split that a table calls for: by its groups, by its clock, by its rows' order, or at random."""

import re
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Split
from rvfldl_dask._errors import InputError
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._model.choice import WIDEST
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.code import fit_code, fit_variables
from rvfldl_dask._tables.points import Objective, count_distinct, merge_copies
from rvfldl_dask._tasks.base import Task
from rvfldl_dask.storage._copies import chance_of_agreement
from rvfldl_dask.storage._hashes import row_hashes
from rvfldl_dask.storage._schema import Schema

_FEWEST_ROWS, _FEWEST_TIMES, _FEWEST_VALUES = 100, 5, 10
_MOST_ROWS, _MOST_IDS = 10_000, 100_000
_STEADY_STEPS, _STEADY_RANKS = 0.9, 0.8  # the share of steps in one direction; the rank correlation
_SERIES_CORRELATION = 0.25
_REPEATED_IDS = 0.05  # the share of rows whose ID came before
_MANY_REPEATS, _BEYOND_CHANCE = 2, 4
_BIRTH = re.compile(r"birth|born|\bdob\b")
_TIME = re.compile(r"\b(time|timestamp|ts|date|datetime|day|week|month|quarter|year|period|epoch)s?\b")
_PERSON = re.compile(r"(subject|patient|participant|person|customer|client|user) ?(id|no|nr|number)?")


def find_split(source: Source, sampled: SampledRows, task: Task, time_column: str | int | None) -> Split:
    """A declared group comes first, then a clock, then a repeated ID, and last a series without a clock."""
    schema, rows = source.schema, sampled.sample.rows
    random = Split(repeats=task.supervised and _repeats_are_chance(sampled))
    if time_column == "auto" and schema.time_column is not None:
        time_column = None if schema.time_column == "none" else schema.time_column
    if task.supervised and rows.groups is not None:
        return Split("group", name=schema.group_column)
    if task.supervised and time_column not in ("auto", None):
        return _by_column("time", schema, _declared_clock(schema, time_column))
    is_table = schema.image_shape is None and schema.n_features <= WIDEST
    if not task.supervised or not is_table or len(rows) < _FEWEST_ROWS:
        return random
    order = np.argsort(np.asarray(rows.numbers))
    spread = rows.X[order[:: -(-len(order) // _MOST_ROWS)]]
    if (
        time_column == "auto"
        and (clock := _find_clock(schema, spread, rows.X[order[:_MOST_ROWS]])) is not None
    ):
        return _by_column("time", schema, clock)
    if group := _find_group(source, spread):
        return group
    if time_column == "auto" and not random.repeats and _is_series(schema, sampled, order, task):
        return Split("time")
    return random


def _by_column(kind: str, schema: Schema, column: int) -> Split:
    name = schema.feature_names[column] if schema.feature_names else f"column {column}"
    return Split("time" if kind == "time" else "group", column, name)


def _declared_clock(schema: Schema, wanted: str | int | None) -> int:
    names = schema.feature_names or ()
    column = names.index(wanted) if wanted in names else wanted
    if column is None or isinstance(column, str) or column >= schema.n_features:
        raise InputError(f"the time column {wanted!r} is not among the data's {schema.n_features} features")
    if schema.kinds[column] not in ("time", "number"):
        raise InputError(f"the time column {wanted!r} holds text that is neither times nor numbers")
    return int(column)


def _words(schema: Schema) -> list[str]:
    """Each column's name in lower case, with a space between its words."""
    names = schema.feature_names or ("",) * schema.n_features
    return [" ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)).lower() for name in names]


def _find_clock(schema: Schema, spread: Array, first: Array) -> int | None:
    """The time that runs most steadily through the rows, either way. A number must be named as a time.

    `spread` holds rows from all over in their order, and `first` holds neighbours.
    """
    found = {}
    for column, (name, kind) in enumerate(zip(_words(schema), schema.kinds, strict=True)):
        if _BIRTH.search(name) or not (kind == "time" or (kind == "number" and _TIME.search(name))):
            continue
        values, neighbours = (X[~np.isnan(X[:, column]), column].astype(np.float64) for X in (spread, first))
        n_values = len(np.unique(values))
        if n_values < (_FEWEST_TIMES if kind == "time" else _FEWEST_VALUES) or 2 * len(values) < len(spread):
            continue
        steadiness = abs(np.corrcoef(rankdata(values), np.arange(len(values)))[0, 1])
        # Rows that are sorted by shop and then by date run through the same dates again and again.
        steps = np.sign(np.diff(neighbours))
        is_panel = kind == "time" and abs(steps.sum()) > (2 * _STEADY_STEPS - 1) * max(np.abs(steps).sum(), 5)
        if steadiness > _STEADY_RANKS or is_panel:
            found[column] = (kind == "time", round(steadiness, 2), n_values)
    return max(found, key=found.__getitem__, default=None)


def _find_group(source: Source, spread: Array) -> Split | None:
    """The first ID column with repeated values; failing that, such a feature that is named for a person."""

    def is_repeated(values: Array) -> bool:
        return _FEWEST_VALUES <= len(np.unique(values)) <= (1 - _REPEATED_IDS) * len(values)

    if (store := source.store) is not None:
        first = store.slice(0, min(store.n_samples, _MOST_IDS))
        for name in source.schema.id_columns:
            if is_repeated((hashes := first.id_hashes([name]))[hashes != 0]):
                return Split("group", name=name)
    for column, name in enumerate(_words(source.schema)):
        if _PERSON.fullmatch(name) and is_repeated(spread[~np.isnan(spread[:, column]), column]):
            return _by_column("group", source.schema, column)
    return None


def _is_series(schema: Schema, sampled: SampledRows, order: Array, task: Task) -> bool:
    """Whether what an additive model leaves of a row's targets goes with what it leaves of the next row's."""
    stretches = np.array_split(order, 10)
    sample = sampled.sample[np.concatenate([part[: _MOST_ROWS // 10] for part in stretches])]
    objective = Objective(task, 1.0, Split())
    targets = objective.targets(sample.rows)
    if not _go_together(targets) or _is_sorted(sample.rows, schema.kinds):
        return False
    points = merge_copies(sample[np.argsort(sample.hashes)], objective)
    code = fit_code(fit_variables(points, schema.kinds), points, None)
    codes = code.encode(sample.rows.X, np.float32, training=True)
    codes -= codes.mean(axis=0)
    weights = solve_positive((codes.T @ codes).astype(np.float64), codes.T @ targets, 1.0)
    return _go_together(targets - codes @ weights)


def _go_together(values: Array) -> bool:
    centred = values - values.mean(axis=0)
    least = max(_SERIES_CORRELATION, 4 / np.sqrt(len(values)))
    return bool(np.vdot(centred[1:], centred[:-1]) > least * np.vdot(centred, centred))


def _is_sorted(rows: Block, kinds: Array) -> bool:
    """By the target, perhaps file by file; or by a feature of many values that is no count of the rows."""
    labels = np.asarray(rows.labels).reshape(len(rows), -1)
    for steps in np.sign(np.diff(labels, axis=0)).T:
        n_steps = np.count_nonzero(steps)
        in_runs = n_steps < max(0.02 * len(rows), 2 * len(np.unique(rows.class_indices)))
        if in_runs or abs(steps.sum()) > (2 * _STEADY_STEPS - 1) * n_steps:
            return True
    numbers = np.asarray(rows.numbers)
    for values, kind in zip(rows.X.T.astype(np.float64), kinds, strict=True):
        is_count = np.mean(np.diff(values) == np.diff(numbers)) > _STEADY_STEPS
        steps = np.sign(np.diff(values := values[~np.isnan(values)]))
        n_steps, n_values = np.count_nonzero(steps), len(np.unique(values))
        is_sorted = (
            n_steps < n_values < len(values) / 2 if kind == "category" else abs(steps.sum()) == n_steps
        )
        if is_sorted and n_values >= _FEWEST_VALUES and not is_count:
            return True
    return False


def _repeats_are_chance(sampled: SampledRows) -> bool:
    """Whether rows repeat much, and about as often as independent draws from their columns would."""
    sample = sampled.sample
    if len(sample) >= sample.size or sampled.n_rows < _MANY_REPEATS * count_distinct(sample.hashes):
        return False
    rows = replace(sample.rows, weights=sample.rows.weights / sample.rows.weights.sum())
    X = rows.X
    if len(np.unique(row_hashes(X, exact=True))) < count_distinct(sample.hashes):  # numeric targets differ
        X = np.hstack([X, np.asarray(rows.labels)])
    agreeing = np.square(np.bincount(np.unique(sample.hashes, return_inverse=True)[1], rows.weights)).sum()
    return bool(agreeing - 1 / sampled.n_rows <= _BEYOND_CHANCE * chance_of_agreement(X, rows.weights))
