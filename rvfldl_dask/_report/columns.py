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
    """The `baseline`, the `reasons` (column, value, contribution) and the `rest` add up to the `total`."""

    title: str
    name: str
    predicted: str
    unit: str
    baseline: float
    reasons: list[tuple[str, str | float | None, float]]
    rest: float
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
    """The sample's highest, middle and lowest prediction, and the worst mistake of all rows."""
    task, explainer, titles = model.task, model.explainer, column_titles(model.schema)
    assert isinstance(task, Classification | Regression) and sample.numbers is not None
    outputs, has_many = _output_names(task), isinstance(task, Classification) and task.n_outputs > 2
    sizes = explainer.explained(sample.X)
    order = np.argsort(sizes.max(axis=1) if has_many else sizes[:, 0])
    chosen = order[[-1, len(order) // 2, 0]]
    kinds = (
        ("A clear prediction", "A doubtful prediction")
        if has_many
        else ("A high prediction", "A low prediction")
    )
    headings = [kinds[0], "A typical prediction", kinds[1], *["The worst mistake" for _ in worst[:1]]]
    names = [*source.row_names(sample.numbers[chosen].tolist()), *(row.name for row in worst[:1])]
    X = np.vstack([sample.X[chosen], *(row.row for row in worst[:1])])
    places, units = np.zeros(len(X), np.intp), outputs
    if isinstance(task, Classification):
        places = task.decide(model.predictor.scores(X)) if has_many else places
        units = [f"score of {name}" for name in outputs] if has_many else [f"log-odds of {outputs[1]}"]
    parts = explainer(X)[np.arange(len(X)), :, places]
    leading = Reasons.of(X, parts, _N_REASONS, model.schema, source.category_names)
    numbers = {title for title, kind in zip(titles, model.schema.kinds, strict=True) if kind == "number"}
    found = []
    for at, predicted in enumerate(predicted_texts(task, model.predictor, X)):
        lines = zip(leading.columns[at], leading.values[at], leading.contributions[at].tolist(), strict=True)
        reasons = [
            (name, float(text) if text and name in numbers else text, size) for name, text, size in lines
        ]
        baseline, total = float(parts[at, -1]), float(parts[at].sum())
        rest = total - baseline - float(leading.contributions[at].sum())
        found.append(
            ExplainedRow(
                headings[at], names[at], predicted, units[places[at]], baseline, reasons, rest, total
            )
        )
    return found
