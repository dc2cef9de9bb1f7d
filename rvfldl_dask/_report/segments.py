"""The report's tables of errors: by period, by the size of the prediction, and by each column's values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.encoding import CategoryNames
from rvfldl_dask._data.split import Split
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.validation import period_name
from rvfldl_dask._operations.reasons import column_titles
from rvfldl_dask._report.forecasts import Forecast
from rvfldl_dask._report.pictures import number_text
from rvfldl_dask._stored import Array

_N_PERIODS, _N_RANGES, _MOST_LEVELS, _MOST_COLUMNS = 10, 5, 8, 30
_LEAST_SHARE = 0.01  # of the rows, for a level to be named
Parts = dict[str, Array]  # marks the rows of each segment


@dataclass(frozen=True)
class Segment:
    """`true` and `predicted` are means. `scores` are the model's, and then the incumbent's if it has one."""

    name: str
    n_rows: int
    true: float | None
    predicted: float | None
    scores: list[float | None]


@dataclass(frozen=True)
class Segments:
    """Each table's rows. `lifted` is the mean target, if the ratio to that means anything."""

    metric: str
    by_period: list[Segment]
    by_prediction: list[Segment]
    by_column: dict[str, list[Segment]]
    lifted: float | None


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(number_text(float(end), 5) for end in (low, high)))


def _ranges(values: Array, count: int, name: Callable[[float, float], str]) -> Parts:
    """About equal shares of the rows, or each of a few values."""
    edges = np.unique(present := values[np.isfinite(values)])
    if len(edges) > max(count, _MOST_LEVELS):
        edges = np.unique(np.quantile(present, np.arange(1, count + 1) / count, method="lower"))
    parts: Parts = {}
    for low, high in zip([-np.inf, *edges], edges, strict=False):
        inside = (low < values) & (values <= high)
        text = name(values[inside].min(), high)
        parts[text] = parts.get(text, False) | inside  # rounding may give two ranges one name
    return parts | {"(missing)": ~np.isfinite(values)}


def _levels(keys: Array, names: CategoryNames) -> Parts:
    levels, counts = np.unique(keys[~np.isnan(keys)], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    named = levels[common[counts[common] >= _LEAST_SHARE * len(keys)]].tolist()
    texts = names(named)
    rest = {"(other levels)": ~np.isin(keys, named) & ~np.isnan(keys), "(missing)": np.isnan(keys)}
    return {texts[key]: keys == key for key in named} | rest


def find_segments(
    model: FittedModel, rows: Block, forecasts: Sequence[Forecast], columns: list[int], names: CategoryNames
) -> Segments:
    """`forecasts` are the model's and maybe the incumbent's. The `columns` come by their importance."""
    schema, ours, split = model.schema, forecasts[0], model.split
    metric = next(iter(forecasts[-1].metrics()))

    def segment(name: str, inside: Array) -> Segment:
        parts = [forecast[inside] for forecast in forecasts]
        scores = [part.mean(found[metric]) if metric in (found := part.metrics()) else None for part in parts]
        part, n_rows = parts[0], int(inside.sum())
        if part.expected is None:
            return Segment(name, n_rows, None, None, scores)
        return Segment(name, n_rows, part.mean(part.true), part.mean(part.expected), scores)

    def table(parts: Parts) -> list[Segment]:
        found = [segment(name, inside) for name, inside in parts.items() if inside.any()]
        return found if len(found) > 1 else []

    def periods(clock: Split, count: int) -> Parts:
        return _ranges(clock.places(rows), count, lambda *ends: period_name(clock, schema, 0, *ends))

    def parts_of(column: int) -> Parts:
        if schema.kinds[column] == "time":
            return periods(Split("time", column), _N_RANGES)
        values = rows.X[:, column].astype(np.float64)
        return (
            _levels(values, names)
            if schema.kinds[column] == "category"
            else _ranges(values, _N_RANGES, _span)
        )

    if split.kind != "time" and "time" in schema.kinds:
        split = Split("time", schema.kinds.tolist().index("time"))
    titles = column_titles(schema)
    tables = {titles[at]: table(parts_of(at)) for at in columns[:_MOST_COLUMNS] if at != split.clock}
    expected = ours.expected
    return Segments(
        metric,
        table(periods(split, _N_PERIODS)) if split.kind == "time" else [],
        []
        if expected is None
        else table(_ranges(expected, 10, _span if ours.chances is None else "{:.1%} to {:.1%}".format)),
        {name: found for name, found in tables.items() if found},
        ours.mean(ours.true) if expected is not None and ours.true.min() >= 0 else None,
    )
