"""Gather what the report shows, and fill its template."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._report import charts
from rvfldl_dask._report.examples import draw_sample, guess_image_shape, varied
from rvfldl_dask._report.pictures import Painter, Picture, image, signed_levels
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.reconstruction import reconstruct
from rvfldl_dask._version import __version__
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._location import now

_MOST_CLASSES_IN_FULL = 30
_N_ATOMS = {"images": 36, "lines": 12, "cells": 12}
_N_EXAMPLES = {"images": 12, "lines": 12, "cells": 6}
_N_MISTAKES = 18


@dataclass(frozen=True)
class Gallery:
    """Pictures under a heading. Each item has a caption, and one picture or an original and its copy."""

    title: str
    text: str
    items: list[tuple[str, list[Picture]]]


@dataclass(frozen=True)
class Chart:
    title: str
    text: str
    uri: str


def _atom_galleries(model: Predictor, painter: Painter) -> list[Gallery]:
    def gallery(title: str, atoms: Array, what: str) -> Gallery:
        shown = np.unique(np.linspace(0, len(atoms) - 1, _N_ATOMS[painter.style]).round().astype(int))
        items = [(f"atom {index}", [painter.atom(atoms[index])]) for index in shown]
        return Gallery(title, f"{len(shown)} of {len(atoms):,}. {what}", items)

    if isinstance(model, MarginModel):
        return [gallery("Atoms", model.atoms, "A sample is a weighted sum of these.")]
    galleries = []
    assert isinstance(model, Network)
    if (images := (coder := model.coder).images()) is not None:
        shown = enumerate(images[: _N_ATOMS["images"]])
        items = [(f"atom {n}", [image(signed_levels(atom), atom.shape, signed=True)]) for n, atom in shown]
        text = f"{len(items)} of {len(images):,}. A code holds an image's pooled responses to these."
        galleries.append(Gallery("Patch atoms", text, items))
    if model.dictionary is not None:
        linear, nonlinear = np.split(model.dictionary.weights, [coder.n_components])
        galleries.append(gallery("Linear atoms", linear, "Each is weighted by one entry of the code."))
        if len(nonlinear):
            text = "Each is weighted by one node's output, and adds what the linear atoms miss."
            galleries.append(gallery("Nonlinear atoms", nonlinear, text))
    return galleries


def _reconstruct(model: Network | MarginModel, X: Array) -> Array:
    copies = reconstruct(model, X).astype(np.float64)
    if model.scaler.kind == "unit":  # the code has lost the row's norm
        norms = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X.astype(np.float64), copies)]
        copies *= norms[0] / np.where(norms[1] > 0, norms[1], 1)
    return copies


def _reconstructions(
    model: Network | MarginModel, sample: Block, classes: Array | None, painter: Painter
) -> Gallery | None:
    if not isinstance(model, MarginModel) and model.dictionary is None:
        return None
    rows = varied(sample, _N_EXAMPLES[painter.style])
    if classes is None or rows.labels is None:
        captions = [f"sample {number + 1}" for number in range(len(rows))]
    else:
        captions = [label_text(label) for label in classes[rows.labels]]
    pairs = [painter.samples(*pair) for pair in zip(rows.X, _reconstruct(model, rows.X), strict=True)]
    text = {
        "images": "Above, a sample; below, what the dictionary makes of its code.",
        "lines": "In grey, a sample's features from first to last; in blue, what is made of its code.",
        "cells": "Each pair is a sample, and below it what the dictionary makes of its code. Red is above "
        "the column's mean and blue below; point at a cell for its value.",
    }[painter.style]
    if model.scaler.kind == "unit":
        text += " This model's codes drop a sample's norm, so it was put back."
    return Gallery("Originals and reconstructions", text, list(zip(captions, pairs, strict=True)))


def _mistakes(model: FittedModel, sample: Block, classes: Array | None, painter: Painter) -> Gallery | None:
    if model.classes is None or classes is None or painter.style != "images":
        return None
    predicted = model.classes[model.predictor.scores(sample.X).argmax(axis=1)]
    pairs = zip(map(label_text, classes[sample.labels]), map(label_text, predicted), sample.X, strict=True)
    wrong = [(f"{true} \u2192 {guess}", row) for true, guess, row in pairs if true != guess]
    items = [(caption, painter.samples(row)) for caption, row in wrong[:_N_MISTAKES]]
    return Gallery("Some mistakes", "True class \u2192 predicted class.", items) if items else None


def _class_tables(result: dict[str, Any]) -> dict[str, Any]:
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


def _curve(summary: dict[str, Any], key: str) -> charts.Points:
    points = summary.get("penalty_curve") or ()
    return [(point["mu"], point[key]) for point in points if point.get(key) is not None]


def _training_charts(summary: dict[str, Any]) -> list[Chart]:
    found, accuracy = [], summary["classes"] is not None
    scores = [score for run in summary.get("fold_scores") or () for score in run if score is not None]
    if scores:
        whole = summary.get("held_out_accuracy" if accuracy else "held_out_mse")
        low, high = (format(score, ".2%" if accuracy else ".4g") for score in (min(scores), max(scores)))
        text = f"Each model on the training rows that its fold left out: from {low} to {high}."
        found.append(
            Chart("Runs and folds", text, charts.fold_spread(summary["fold_scores"], whole, accuracy))
        )
    for part, name in (("classifier", "mu2"), ("dictionary", "mu1")):
        if (errors := _curve(summary, f"{part}_error")) and summary.get(name):
            losses = _curve(summary, "log_loss") if part == "classifier" else []
            text = "Held-out errors at each penalty that was tried."
            text += " The choice weighs both." if losses else ""
            chart = charts.penalty_curve(errors, losses, name, summary[name])
            found.append(Chart(f"The {part}'s penalty", text, chart))
    for key, name in (("objective_history", "objective"), ("round_errors", "reconstruction error")):
        if len(values := summary.get(key) or ()) > 1:
            found.append(Chart("Rounds", f"The {name} as training went on.", charts.rounds(values, name)))
    return found


def _number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def build_report(
    fitted: FittedModel,
    source: Source,
    executor: Executor,
    model_name: str,
    data_name: str,
    image_shape: tuple[int, ...] | None = None,
) -> str:
    """The page for a fitted model on a source of rows."""
    fitted.schema.require(source.schema)
    summary = fitted.summary()
    if image_shape and np.prod(image_shape) != source.n_features:
        raise InputError(f"the image shape {image_shape} does not match the {source.n_features} features")
    if not len(sample := draw_sample(source, executor)):
        raise InputError(f"{data_name} has no rows")
    scored = source.classes is not None or not fitted.task.supervised
    result = fitted.evaluate(source, executor).as_json() if scored else {}
    given = image_shape or source.schema.image_shape or fitted.schema.image_shape
    shape = given or guess_image_shape(sample.X)
    model = fitted.predictor
    assert isinstance(model, Network | MarginModel)
    painter = Painter(sample.X, model.scaler.apply(sample.X), shape)

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    environment.filters["percent"] = lambda share, digits=1: (
        "\u2013" if share is None else f"{share:.{digits}%}"
    )
    template = environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.render(
        model_name=model_name,
        data_name=data_name,
        made=now(),
        version=__version__,
        summary=summary,
        result=result,
        n_samples=source.n_samples,
        learned=any(fitted.record.learned(own) & {b.number for b in own.batches} for own in source.stores),
        guessed_shape=None if given else shape,
        style=painter.style,
        colour=shape is not None and len(shape) == 3 and shape[2] in (3, 4),
        feature_names=summary["feature_names"] or range(source.n_features),
        classes=_class_tables(result) if "per_class" in result else None,
        mistakes=_mistakes(fitted, sample, source.classes, painter),
        reconstructions=_reconstructions(model, sample, source.classes, painter),
        atoms=_atom_galleries(model, painter),
        charts=_training_charts(summary),
    )
