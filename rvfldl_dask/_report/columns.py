"""The report's sections on a table's columns: importances, the leading ones' effects, and explained rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sources import Source
from rvfldl_dask._model.explanation import importances, partial_dependence
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.reasons import Reasons, column_titles, value_texts
from rvfldl_dask._report import charts
from rvfldl_dask._report.mistakes import Mistake, predicted_texts
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._labels import label_text

_N_EFFECTS, _N_REASONS = 6, 6


@dataclass(frozen=True)
class ColumnEffect:
    """A chart for a number or a time; for a category, each level's name and outputs."""

    name: str
    chart: str | None
    levels: list[tuple[str | None, list[float]]]


@dataclass(frozen=True)
class ColumnsSection:
    """`ranked` holds the names and importances of the columns in `order`.

    `outputs` are the lines' names and colours.
    """

    order: list[int]
    ranked: list[tuple[str, float]]
    outputs: list[tuple[str, str]]
    n_outputs: int
    are_classes: bool
    effects: list[ColumnEffect]


@dataclass(frozen=True)
class ExplainedRow:
    """The leading `reasons` (column, value, contribution) on the way from the `baseline` to the `total`."""

    title: str
    name: str
    predicted: str
    unit: str
    baseline: float
    reasons: list[tuple[str, str | None, float]]
    total: float


def columns_section(model: FittedModel, source: Source, rows: Array) -> ColumnsSection:
    """`rows` are a sample of the source."""
    task, kinds, sources = model.task, model.schema.kinds, model.source_columns
    assert isinstance(task, Classification | Regression)
    names, shares = column_titles(model.schema), model.importances
    shares = importances(model.predictor.scores, rows, sources) if shares is None else shares
    order, outputs = np.argsort(-shares, kind="stable").tolist(), _output_names(task)
    are_classes = isinstance(task, Classification)
    predict = partial(
        task.probabilities if isinstance(task, Classification) else task.predictions, model.predictor
    )
    found = {
        at: partial_dependence(predict, rows, sources == at, kinds[at] == "category")
        for at in order[:_N_EFFECTS]
        if shares[at] > 1e-3
    }
    effects = {at: effect for at, effect in found.items() if len(effect[0]) > 1}
    moved = sum((np.ptp(means, axis=0) for _, means in effects.values()), np.zeros(len(outputs)))
    shown = np.sort(np.argsort(-moved)[: len(charts.COLOURS)])
    if are_classes and len(outputs) == 2:  # the first mirrors the second
        shown = shown[1:]

    def described(at: int, values: Array, means: Array) -> ColumnEffect:
        if kinds[at] == "category":
            levels = value_texts(values, "category", source.category_names)
            return ColumnEffect(names[at], None, [*zip(levels, means.tolist(), strict=True)])
        values = values.astype("datetime64[s]") if kinds[at] == "time" else values
        return ColumnEffect(names[at], charts.effect_curves(values, means, are_classes), [])

    return ColumnsSection(
        order,
        [(names[column], float(shares[column])) for column in order],
        [(outputs[place], colour) for place, colour in zip(shown, charts.COLOURS, strict=False)],
        len(outputs),
        are_classes,
        [described(at, values, means[:, shown]) for at, (values, means) in effects.items()],
    )


def _output_names(task: Classification | Regression) -> list[str]:
    return list(task.names if isinstance(task, Regression) else map(label_text, task.classes))


def explained_rows(
    model: FittedModel, source: Source, sample: Block, worst: list[Mistake]
) -> list[ExplainedRow]:
    """The sample's highest, middle and lowest prediction, and the worst mistake of all rows.

    Of several targets the first is explained, and of more than two classes the predicted one.
    """
    task, explainer = model.task, model.explainer
    assert isinstance(task, Classification | Regression) and sample.numbers is not None
    sizes, units, ends = explainer.explained(sample.X), _output_names(task), ("high", "low")
    if has_many := model.classes is not None and task.n_outputs > 2:
        sizes, ends = sizes.max(axis=1, keepdims=True), ("clear", "doubtful")
    chosen = np.argsort(sizes[:, 0])[[-1, len(sample) // 2, 0]]
    titles = [f"A {kind} prediction" for kind in (ends[0], "typical", ends[1])] + ["The worst mistake"]
    names = source.row_names(sample.numbers[chosen].tolist()) + [
        f"{row.name} is {row.true}" for row in worst[:1]
    ]
    X = np.vstack([sample.X[chosen], *(row.row for row in worst[:1])])
    places = task.outcomes(model.predictor.scores(X))[:, 0] if has_many else np.zeros(len(X), np.intp)
    if model.classes is not None:
        units = [f"score of {name}" for name in units] if has_many else [f"log-odds of {units[1]}"]
    parts = explainer(X)[np.arange(len(X)), :, places]
    leading = Reasons.of(X, parts, _N_REASONS, model.schema, source.category_names)
    reasons = (
        [*zip(*row, strict=True)]
        for row in zip(leading.columns, leading.values, leading.contributions, strict=True)
    )
    predicted, explained = predicted_texts(task, model.predictor, X), [units[place] for place in places]
    return [*map(ExplainedRow, titles, names, predicted, explained, parts[:, -1], reasons, parts.sum(axis=1))]
