"""Take rare levels, and the values of single rows, out of the constants that encode a model's columns.

Every entry of a code keeps its place, so weights and metrics still fit. Constants are rounded to powers of
two, which leaves small whole numbers as they are.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from rvfldl_dask._data.encoding import ColumnEncoder, pack_texts, unpack_texts
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._export.means import FEWEST_ROWS
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.categories import Levels, joint_keys
from rvfldl_dask._tables.code import CALENDAR, TableCode
from rvfldl_dask._tables.growth import Growth
from rvfldl_dask._tables.numbers import SmoothValues
from rvfldl_dask._tables.rules import Rules
from rvfldl_dask.storage._columns.category import category_keys


def _unit(size: Array | float) -> Array:
    """The power of two just below."""
    return np.ldexp(0.5, np.frexp(size)[1])


def rounded(values: Array | float, precision: Array | float) -> Array:
    """Values whose precision is 0 stay."""
    return np.where(np.asarray(precision) > 0, np.round(values / _unit(precision)) * _unit(precision), values)


def _widened(low: Array, high: Array) -> tuple[Array, Array]:
    """Clip bounds follow from a column's extremes."""
    precision = high / 32 - low / 32
    return rounded(low - precision / 2, precision), rounded(high + precision / 2, precision)


def _masked_knots(knots: Array, values: Array) -> Array:
    """One knot stays for every ten of the values, rounded unless ten have it. None follows the outer nine.

    The other knots are spread evenly between those that stay, and beyond them.
    """
    values, places = np.sort(values[~np.isnan(values)]), np.arange(len(knots))
    if len(values) >= 2 * FEWEST_ROWS:
        low, high = values[FEWEST_ROWS - 1], values[-FEWEST_ROWS]
        inner = knots[: np.searchsorted(knots, high) + 1].clip(low, high)
        first, after = (np.searchsorted(values, inner, side) for side in ("left", "right"))
        kept = np.flatnonzero(np.diff(first // FEWEST_ROWS, append=len(values)))
        if len(kept) > 1:
            gaps = np.diff(inner[kept], prepend=-np.inf, append=np.inf)
            window = values[first + FEWEST_ROWS // 2] - values[(first - FEWEST_ROWS // 2).clip(0)]
            precision = np.min([gaps[:-1] / 2, gaps[1:] / 2, window[kept]], axis=0)
            precision[(after - first)[kept] >= FEWEST_ROWS] = 0
            return make_interp_spline(kept, rounded(inner[kept], precision), k=1)(places)
    return rounded(knots[0], np.ptp(knots)) + places * _unit(np.ptp(knots) / len(knots))


class _Names:
    """Gives levels that too few of the rows X have a meaningless text, so that they count as unseen."""

    def __init__(self, X: Array, texts: list[str]) -> None:
        self._X, self.texts = X, dict(zip(category_keys(texts).tolist(), texts, strict=True))

    def is_common(self, column: int, keys: Array) -> Array:
        """Also true of a gap, which has no text."""
        found, counts = np.unique(self._X[:, column], return_counts=True)
        return np.isin(keys, found[counts >= FEWEST_ROWS]) | ~(keys >= 0)

    def blanks(self, count: int) -> Array:
        texts = [f"\N{REPLACEMENT CHARACTER}{len(self.texts) + number}" for number in range(count)]
        keys = category_keys(texts)
        self.texts |= zip(keys.tolist(), texts, strict=True)
        return keys

    def masked(self, column: int, keys: Array) -> Array:
        return np.where(self.is_common(column, keys), keys, self.blanks(len(keys)))

    def packed(self, levels: list[Array]) -> Array:
        return pack_texts(lambda keys: {key: self.texts[key] for key in keys if key in self.texts}, levels)


def _masked_levels(levels: Levels, names: _Names) -> Levels:
    """A mean goes by the rows that it was taken of, which models of format 2 did not count."""
    common, kept = names.masked(levels.column, levels.common), names.is_common(levels.column, levels.rare)
    if levels.n_rows is not None:
        is_common, kept = np.split(levels.n_rows >= FEWEST_ROWS, [len(common)])
        common = np.where(is_common, levels.common, common)
    if not levels.n_means:
        return replace(levels, common=common)
    parts = levels.rare[:, None] if levels.parts is None else levels.parts
    parts = np.vstack([parts[kept], names.blanks(parts.shape[1])])  # the table of means must not be empty
    means, order = np.pad(levels.means[:, kept], ((0, 0), (0, 1), (0, 0))), np.argsort(joint_keys(parts))
    return Levels(
        levels.column, common, joint_keys(parts)[order], means[:, order], None, levels.others, parts[order]
    )


def _masked_growth(growth: Growth, names: _Names) -> Growth:
    levels = zip(growth.columns.tolist(), growth.keys[:, None], strict=True)
    keys = np.concatenate([[], *(names.masked(column, key) for column, key in levels)])
    if (clock := growth.clock) is not None:
        start, span, latest = rounded(np.array([clock.start, clock.span, clock.latest]), clock.span / 256)
        clock = replace(clock, start=start, span=span, latest=latest, n_steps=growth.n_steps)
    return Growth(clock, growth.columns, keys, tuple(names.texts.get(key, "") for key in keys.tolist()))


def _masked_smooth(smooth: SmoothValues) -> SmoothValues:
    width, gain = (rounded(values, values / 32) for values in (smooth.width, smooth.gain))
    low, high = _widened(smooth.low, smooth.high)
    return SmoothValues(rounded(smooth.median, width / 512), width, low, high, gain, smooth.is_bent)


def _masked_rules(rules: Rules, values: Array) -> Rules:
    """A threshold lies midway between two rows' values, unless it is a flag's."""
    thresholds = rules.thresholds.copy()
    for at in np.flatnonzero(rules.inputs < values.shape[1]):
        distances = np.sort(np.abs(values[:, rules.inputs[at]] - thresholds[at]))[:FEWEST_ROWS]
        thresholds[at] = rounded(thresholds[at], np.nan_to_num(distances).max())
    return replace(rules, thresholds=thresholds)


def masked_code(code: TableCode, X: Array) -> TableCode:
    """X holds distinct training rows."""
    names = _Names(X, [*unpack_texts(code.texts), *filter(None, code.growth.texts)])
    levels, combinations = (
        tuple(_masked_levels(column, names) for column in columns)
        for columns in (code.variables.levels, code.variables.combinations)
    )
    variables = replace(code.variables, levels=levels, combinations=combinations)
    values, steps = variables.values(X, training=False), code.steps
    calendar = range(len(variables.numbers), len(variables.numbers) + len(CALENDAR) * len(variables.times))
    knots = [
        knots if variable in calendar else _masked_knots(knots, values[:, variable])
        for variable, knots in zip(
            steps.variables, np.split(steps.knots, np.cumsum(steps.counts + 1)), strict=False
        )
    ]
    return replace(
        code,
        variables=variables,
        smooth=_masked_smooth(code.smooth),
        steps=replace(steps, knots=np.concatenate([[], *knots])),
        rules=_masked_rules(code.rules, values),
        growth=_masked_growth(code.growth, names),
        texts=names.packed([variables.known_keys()]),
    )


def _masked_encoder(encoder: ColumnEncoder, X: Array) -> ColumnEncoder:
    names, columns = _Names(X, unpack_texts(encoder.texts)), encoder.categories.tolist()
    levels, rare = (tuple(map(names.masked, columns, keys)) for keys in (encoder.levels, encoder.rare))
    low, high = _widened(encoder.low, encoder.high)
    median, texts = rounded(encoder.median, encoder.spread / 64), names.packed([*levels, *rare])
    return replace(encoder, low=low, high=high, median=median, levels=levels, rare=rare, texts=texts)


def masked_scaler(scaler: Scaler, X: Array) -> Scaler:
    """X holds distinct training rows. Its shift and factor are moments of all rows, and stay."""
    if scaler.low is not None and scaler.high is not None:
        low, high = _widened(scaler.low, scaler.high)
        fill = None if scaler.fill is None else rounded(scaler.fill, (high - low) / 2048)
        scaler = replace(scaler, low=low, high=high, fill=fill)
    knee = None if scaler.knee is None else rounded(scaler.knee, scaler.knee / 64)
    return replace(scaler, knee=knee, encoder=scaler.encoder and _masked_encoder(scaler.encoder, X))
