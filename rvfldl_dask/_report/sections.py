"""The report's tables and charts of scores, and of how the training went."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._model.validation import Validation
from rvfldl_dask._report import charts
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.classification.scores import ClassificationScores
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._labels import label_text

_MOST_CLASSES_IN_FULL = 30
_MOST_TARGETS = 4


@dataclass(frozen=True)
class Chart:
    """`legend` has each line's name and colour."""

    title: str
    text: str
    uri: str
    legend: Sequence[tuple[str, str]] = ()


def class_tables(result: dict[str, Any]) -> dict[str, Any]:
    per_class = [{**entry, "label": label_text(entry["label"])} for entry in result["per_class"]]
    sizes = {entry["label"]: entry["n_samples"] for entry in per_class}
    counts = {(label_text(true), label_text(guess)): count for true, guess, count in result["confusion"]}
    errors = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair])
    columns = list(dict.fromkeys([*sizes, *(guess for _, guess in counts)]))
    few = len(columns) <= _MOST_CLASSES_IN_FULL
    return {
        "per_class": per_class,
        "pairs": [(*pair, counts[pair], counts[pair] / sizes[pair[0]]) for pair in errors[:10]],
        "columns": columns,
        "matrix": {true: [counts.get((true, guess), 0) for guess in columns] for true in sizes}
        if few
        else None,
        "histogram": None if few else charts.recall_histogram([entry["recall"] for entry in per_class]),
    }


def probability_charts(scores: ClassificationScores) -> list[Chart]:
    if (curves := scores.curves) is None:
        return []
    legend = list(zip(curves.precision_recall, charts.COLOURS, strict=False))
    lines = list(curves.precision_recall.values()), curves.shares
    which = "the rarer class" if len(scores.per_class) == 2 else "the rarest classes"
    text = f"For {which}, at each threshold. A model that ignores the features is dashed."
    return [
        Chart("ROC curve", text, charts.roc(*lines), legend),
        Chart("Precision and recall", text, charts.precision_recall(*lines), legend),
        Chart(
            "Lift",
            "How many times its share of all rows the class has among the likeliest ones.",
            charts.lift(*lines),
            legend,
        ),
        Chart(
            "Calibration",
            f"Rows by their probability of {which}. On the diagonal, the probabilities are right.",
            charts.calibration(*curves.calibration),
        ),
    ]


def residual_charts(task: Regression, predictor: Predictor, sample: Block) -> list[Chart]:
    assert sample.labels is not None
    found, text = [], f"On {len(sample):,} rows drawn at random."
    targets = zip(task.names, sample.labels.T, task.predictions(predictor, sample.X).T, strict=True)
    for name, true, predicted in list(targets)[:_MOST_TARGETS]:
        found.append(
            Chart(f"Predicted against true {name}", text, charts.predicted_against_true(true, predicted))
        )
        found.append(Chart(f"Residuals of {name}", text, charts.residuals(true - predicted)))
    return found


def validation_charts(
    validation: Validation, history: Sequence[Mapping[str, Any]], metric: str
) -> list[Chart]:
    """`history` is a registry's."""
    found = []
    if periods := validation.periods:
        scores = [(number, period.score) for number, period in enumerate(periods, 1)]
        naive = [(number, period.baseline) for number, period in enumerate(periods, 1)]
        step = "fold" if periods[-1].name.startswith("fold") else "period"
        text = f"On {validation.split}, beside a naive forecast: the mean, or the commonest class. "
        if step == "period":
            text += f"The first period is {periods[0].name}, and the last {periods[-1].name}."
        found.append(Chart("Backtest", text, charts.scores_in_turn(scores, naive, (step, "naive"), metric)))
    if history:
        scores, stated = ([(entry["batch"], entry[key]) for entry in history] for key in ("score", "stated"))
        text = (
            "Each batch as scored by the version that served when it arrived, and what that version stated."
        )
        found.append(
            Chart("History", text, charts.scores_in_turn(scores, stated, ("batch", "stated"), metric))
        )
    return found


def _curve(summary: dict[str, Any], key: str) -> charts.Points:
    points = summary.get("penalty_curve") or ()
    return [(point["mu"], point[key]) for point in points if point.get(key) is not None]


def training_charts(summary: dict[str, Any], metric: str) -> list[Chart]:
    found, accuracy = [], metric == "accuracy"
    scores = [score for run in summary.get("fold_scores") or () for score in run if score is not None]
    if scores:
        whole = summary.get(f"held_out_{metric}")
        low, high = (format(score, ".2%" if accuracy else ".4g") for score in (min(scores), max(scores)))
        text = f"Each model on the training rows that its fold left out: from {low} to {high}."
        found.append(Chart("Runs and folds", text, charts.fold_spread(summary["fold_scores"], whole, metric)))
    for part, name in (("classifier", "mu2"), ("dictionary", "mu1")):
        if (errors := _curve(summary, f"{part}_error")) and summary.get(name):
            losses = _curve(summary, "log_loss") if part == "classifier" else []
            text = "Held-out errors at each penalty that was tried."
            text += " The choice weighs both." if losses else ""
            chart = charts.penalty_curve(errors, losses, name, summary[name])
            owner = "regressor" if part == "classifier" and not accuracy else part
            found.append(Chart(f"The {owner}'s penalty", text, chart))
    for key, name in (("objective_history", "objective"), ("round_errors", "reconstruction error")):
        if len(values := summary.get(key) or ()) > 1:
            found.append(Chart("Rounds", f"The {name} as training went on.", charts.rounds(values, name)))
    return found
