"""The report's section on a table's columns: their importances, and the leading ones' effects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rvfldl_dask._data.sources import Source
from rvfldl_dask._model.explanation import importances, partial_dependence
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._report import charts
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._labels import label_text

_N_RANKED, _N_EFFECTS = 15, 6


@dataclass(frozen=True)
class ColumnEffect:
    """A chart for a number or a time; for a category, each level's name and outputs."""

    name: str
    chart: str | None
    levels: list[tuple[str, list[float]]]


@dataclass(frozen=True)
class ColumnsSection:
    """`ranked` and `others` hold names and importances. `outputs` are the lines' names and colours."""

    ranked: list[tuple[str, float]]
    others: list[tuple[str, float]]
    outputs: list[tuple[str, str]]
    n_outputs: int
    are_classes: bool
    effects: list[ColumnEffect]


def columns_section(model: FittedModel, source: Source, rows: Array) -> ColumnsSection:
    """`rows` are a sample of the source."""
    kinds, classes, shares = model.schema.kinds, model.classes, model.importances
    shares = importances(model.predictor.scores, rows) if shares is None else shares
    names = model.schema.feature_names or [f"column {number}" for number in range(len(kinds))]
    order = np.argsort(-shares, kind="stable").tolist()
    ranked = [(names[column], float(shares[column])) for column in order]
    predict, output_names = _predictions(model)
    leading = (at for at in order[:_N_EFFECTS] if shares[at] > 1e-3 and not np.isnan(rows[:, at]).all())
    effects = {at: partial_dependence(predict, rows, at, kinds[at] == "category") for at in leading}
    moved = sum((np.ptp(outputs, axis=0) for _, outputs in effects.values()), np.zeros(len(output_names)))
    # The first of two classes mirrors the second.
    shown = (
        [1]
        if classes is not None and len(classes) == 2
        else np.sort(np.argsort(-moved)[: len(charts.COLOURS)])
    )

    def described(at: int, values: Array, outputs: Array) -> ColumnEffect:
        if kinds[at] == "category":
            return ColumnEffect(
                names[at], None, [*zip(_levels(values, source), outputs.tolist(), strict=True)]
            )
        values = values.astype("datetime64[s]") if kinds[at] == "time" else values
        return ColumnEffect(names[at], charts.effect_curves(values, outputs, classes is not None), [])

    return ColumnsSection(
        ranked[:_N_RANKED],
        ranked[_N_RANKED:],
        [(output_names[place], colour) for place, colour in zip(shown, charts.COLOURS, strict=False)],
        len(output_names),
        classes is not None,
        [described(at, values, outputs[:, shown]) for at, (values, outputs) in effects.items()],
    )


def _predictions(model: FittedModel) -> tuple[Callable[[Array], Array], list[str]]:
    """Probabilities or predicted targets, and their names."""
    task = model.task
    if isinstance(task, Classification):
        return partial(task.probabilities, model.predictor), [label_text(label) for label in task.classes]
    assert isinstance(task, Regression)
    return partial(task.predictions, model.predictor), list(task.names)


def _levels(keys: Array, source: Source) -> list[str]:
    """A model knows its levels by their keys alone, so the names come from the data."""
    names = source.category_names(keys[~np.isnan(keys)].tolist())
    return [names.get(key, "(missing)") for key in keys.tolist()]
