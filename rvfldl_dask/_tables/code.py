"""The code x of a table's row. It serves as the direct links, and the nodes measure distances on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.categories import Levels, fit_levels, mean_folds
from rvfldl_dask._tables.growth import Clock, Growth
from rvfldl_dask._tables.numbers import INDICATOR_HEIGHT, SmoothValues, Steps, fit_smooth, fit_steps
from rvfldl_dask._tables.points import Points
from rvfldl_dask._tables.rules import Rules

_MOST_STEPS = 320
_MOST_VARIABLES_WITH_STEPS = 200
_MOST_INDICATORS, _MOST_INDICATORS_PER_COLUMN = 192, 48
_ROWS_PER_STEP = 8
_FITTING_ROWS = 2**15
_CLOCK_MARGIN = 100.0
_DAY = 86400.0
_SEASONS_FROM = 450 * _DAY
# The hour, weekday and day of the year, as (unit in seconds, period, shift). 1970 began on a Thursday.
CALENDAR = ((3600.0, 24.0, 0.0), (_DAY, 7.0, 3.0), (_DAY, 365.2425, 0.0))


@stored("table-variables")
@dataclass(frozen=True)
class Variables:
    """The numbers that a row gives: its numbers and instants, their calendar parts, and target means.

    Last come the sum of the `combinations`' effects, and the logarithms of their levels' frequencies.
    """

    numbers: Array
    times: Array
    levels: tuple[Levels, ...]
    combinations: tuple[Levels, ...] = ()

    @property
    def with_means(self) -> list[Levels]:
        return [levels for levels in self.levels if levels.n_means]

    def known_keys(self) -> Array:
        keys = [keys for levels in self.levels for keys in (levels.common, levels.rare)]
        parts = [joint.parts.ravel() for joint in self.combinations if joint.parts is not None]
        return np.unique(np.concatenate([[], *keys, *parts]))

    def columns(self) -> Array:
        """The source column of each variable; of a combination, the first."""
        means = [np.full(levels.n_means, levels.column) for levels in self.levels]
        means += [np.full(1, joint.column) for joint in self.combinations[:1]]
        means += [np.full(joint.n_means - 1, joint.column) for joint in self.combinations]
        return np.concatenate([self.numbers, np.tile(self.times, len(CALENDAR)), *means]).astype(np.intp)

    def values(self, X: Array, training: bool) -> Array:
        parts = [X[:, self.numbers].astype(np.float64)]
        if len(self.times):
            parts += [(X[:, self.times] // unit + shift) % period for unit, period, shift in CALENDAR]
        folds = mean_folds(X) if training and (self.with_means or self.combinations) else None
        parts += [levels.target_means(X, folds) for levels in self.with_means]
        if found := [joint.target_means(X, folds).astype(np.float64) for joint in self.combinations]:
            parts += [np.sum([means[:, :1] for means in found], axis=0), *(means[:, 1:] for means in found)]
        return np.hstack(parts) if len(parts) > 1 else parts[0]


@stored("table-code")
@dataclass(frozen=True)
class TableCode:
    """x = [smooth values | flags | steps] - mean, and then the entries of its `growth` and its `rules`.

    The flags are the variables with at most two values, the clock, the gaps and the common levels. So the
    first two parts are a plain view of a row and the next two a binned view, and each view is one slice.

    Attributes
    ----------
    order : the variables in the order of their smooth values; the first `n_smooth` are not flags
    gaps : the source columns that had missing values in the sample
    texts : what `pack_texts` gave for the levels that have an indicator or target means
    monotone : for each source column, 1 or -1 if the outputs may only rise or fall with it, and otherwise 0
    """

    variables: Variables
    smooth: SmoothValues
    order: Array
    n_smooth: int
    gaps: Array
    steps: Steps
    mean: Array
    texts: Array | None = None
    growth: Growth = field(default_factory=Growth)
    monotone: Array | None = None
    rules: Rules = field(default_factory=Rules)

    def __len__(self) -> int:
        return self.n_frozen + len(self.growth) + len(self.rules)

    @property
    def n_frozen(self) -> int:
        return len(self.mean)

    @property
    def n_plain(self) -> int:
        return self.n_frozen - len(self.steps)

    def columns(self) -> Array:
        """The source column of each entry."""
        columns = self.variables.columns()
        levels = [np.full(len(own.common), own.column) for own in self.variables.levels]
        steps = np.repeat(columns[self.steps.variables], self.steps.counts)
        ruled = np.concatenate([columns, self.gaps, *levels])[self.rules.first_inputs()]
        parts = [columns[self.order], self.gaps, *levels, steps, self.growth.source_columns(), ruled]
        return np.concatenate(parts).astype(np.intp)

    def signs(self) -> Array | None:
        """The sign that each entry's weight must have, or 0. An entry with one counts in no distance."""
        if self.monotone is None:
            return None
        signs = self.monotone[self.columns()]
        signs[len(self.order) : len(self.order) + len(self.gaps)] = signs[len(self) - len(self.rules) :] = 0
        return signs

    def of_effects(self) -> Array:
        """Mark the frozen entries of the combinations' summed effects."""
        variables, marked = self.variables, np.zeros(self.n_frozen, bool)
        variable = len(self.order) - 1 - sum(joint.n_means - 1 for joint in variables.combinations)
        if variables.combinations:
            marked[: len(self.order)] = self.order == variable
            marked[self.n_plain :] = np.repeat(self.steps.variables, self.steps.counts) == variable
        return marked

    def groups(self) -> Array:
        """Numbers the entries so that a variable's steps, or a category's indicators, share a number."""
        levels = [len(own.common) for own in self.variables.levels]
        sizes = np.concatenate([np.ones(len(self.order) + len(self.gaps)), levels, self.steps.counts])
        sizes = np.append(sizes[sizes > 0], self.growth.n_steps).astype(np.intp)
        ruled = np.full(len(self.rules), len(self.variables.numbers) + len(levels))
        later = len(sizes) + np.concatenate([self.growth.columns, ruled])
        return np.concatenate([np.repeat(np.arange(len(sizes)), sizes), later])

    def values(self, X: Array, training: bool) -> Array:
        """The variables, with the clock's times held within its limits, and the median in each gap."""
        values = self.variables.values(X, training)
        if (clock := self.growth.clock) is not None:
            values[:, np.searchsorted(self.variables.numbers, clock.column)] = clock.times(X)
        np.copyto(values, self.smooth.median, where=np.isnan(values))
        return values

    def flags(self, X: Array) -> Array:
        """Which of `gaps` each row has, and which of the common levels."""
        return np.hstack([np.isnan(X[:, self.gaps]), *(own.indicators(X) for own in self.variables.levels)])

    def later_entries(self, X: Array, values: Array, flags: Array) -> Array:
        """Those of the growth and the rules, which count in no distance."""
        held = self.rules.hold(np.hstack([values, flags])) * np.float32(INDICATOR_HEIGHT)
        return np.hstack([self.growth.entries(X), held]) if len(self.growth) else held

    def encode(self, X: Array, dtype: DTypeLike, training: bool = False, width: int | None = None) -> Array:
        """The codes of rows; with `width` = `n_plain` or `n_frozen`, only so many entries.

        `training` rows get target means that leave their own targets out.
        """
        values, flags = self.values(X, training), self.flags(X)
        out = np.empty((len(X), width or len(self)), dtype)
        out[:, : len(self.order)] = self.smooth.apply(values)[:, self.order]
        out[:, len(self.order) : self.n_plain] = flags * out.dtype.type(INDICATOR_HEIGHT)
        if out.shape[1] > self.n_plain:
            self.steps.fill(values, out[:, self.n_plain : self.n_frozen])
        if out.shape[1] > self.n_frozen:
            out[:, self.n_frozen :] = self.later_entries(X, values, flags)
        out[:, : self.n_frozen] -= self.mean[: out.shape[1]].astype(dtype)
        return out


def most_entries(n_rows: int, n_columns: int, column_kinds: Sequence[str] | None) -> int:
    """About the longest code that such a table can get, but for its gaps."""
    n_categories, n_times = (list(column_kinds or ()).count(kind) for kind in ("category", "time"))
    n_numbers = n_columns - n_categories + len(CALENDAR) * n_times
    steps = min(max(min(_MOST_STEPS, n_rows // _ROWS_PER_STEP), 2 * n_numbers), 64 * n_numbers)
    indicators = min(max(_MOST_INDICATORS, 2 * n_categories), _MOST_INDICATORS_PER_COLUMN * n_categories)
    return n_numbers + n_categories + indicators + steps * (n_numbers <= _MOST_VARIABLES_WITH_STEPS)


def fit_variables(points: Points, kinds: Array) -> Variables:
    """Without combinations."""
    categories = np.flatnonzero(kinds == "category").tolist()
    levels = fit_levels(points, categories, _MOST_INDICATORS, _MOST_INDICATORS_PER_COLUMN)
    return Variables(np.flatnonzero(kinds != "category"), np.flatnonzero(kinds == "time"), levels)


def fit_code(variables: Variables, points: Points, clock: int | None) -> TableCode:
    X = points.X[:_FITTING_ROWS]
    present = [np.sort(own[~np.isnan(own)]) for own in variables.values(X, training=True).T]
    present = [own if len(own) else np.zeros(1) for own in present]
    # A first batch may span a week, so calendar parts are coded over their whole period.
    periods = np.repeat([period for _, period, _ in CALENDAR], len(variables.times))
    for variable, period in enumerate(periods, len(variables.numbers)):
        present[variable] = np.arange(np.ceil(period))
    # Later rows bring later times of any kind. Only the clock's trend is judged on such rows, and followed.
    margins = np.full(len(present), 2.0)
    margins[: len(variables.numbers)][np.isin(variables.numbers, variables.times)] = 0
    is_flag = np.array([len(np.unique(own)) <= 2 for own in present], bool)
    growth, stepped, is_used = Growth(), list(present), np.ones(len(present), bool)
    if clock is not None:
        variable = int(np.searchsorted(variables.numbers, clock))
        ticking = Clock.of(clock, present[variable], _DAY if clock in variables.times else 1.0)
        growth, stepped[variable] = Growth(ticking), np.zeros(1)
        present[variable] = ticking.start + np.linspace(0, ticking.span, 9)
        is_flag[variable], margins[variable] = True, _CLOCK_MARGIN
        if clock in variables.times and ticking.span < _SEASONS_FROM:
            # No day has come twice, so the day of the year would be a second clock that nothing checks.
            season = (
                len(variables.numbers) + 2 * len(variables.times) + np.searchsorted(variables.times, clock)
            )
            stepped[season], is_flag[season], is_used[season] = np.zeros(1), True, False
    n_smooth = int((~is_flag).sum())
    budget = min(_MOST_STEPS, 1 + len(points) // _ROWS_PER_STEP) * (n_smooth <= _MOST_VARIABLES_WITH_STEPS)
    steps = fit_steps(stepped, budget)
    gaps = variables.numbers[np.isnan(X[:, variables.numbers]).any(axis=0)]
    width = len(present) + len(gaps) + sum(len(own.common) for own in variables.levels) + len(steps)
    order = np.argsort(is_flag, kind="stable")
    smooth = fit_smooth(present, margins)
    code = TableCode(
        variables, replace(smooth, gain=smooth.gain * is_used), order, n_smooth, gaps, steps, np.zeros(width)
    )
    mean = code.encode(X[:4096], np.float64, training=True).mean(axis=0)
    return replace(code, mean=mean, growth=growth)
