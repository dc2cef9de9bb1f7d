"""Gather what the report shows, and fill its template."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._model.applicability import applying
from rvfldl_dask._model.explanation import MOST_COLUMNS
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.partly_labelled import supervised_part
from rvfldl_dask._model.spec import COSMETIC
from rvfldl_dask._report.columns import ColumnsSection, columns_section, explained_rows
from rvfldl_dask._report.examples import draw_sample, guess_image_shape
from rvfldl_dask._report.forecasts import forecast_rows
from rvfldl_dask._report.galleries import Gallery, atom_galleries, reconstructions
from rvfldl_dask._report.incumbent import Incumbent, compare
from rvfldl_dask._report.mistakes import Mistake, find_mistakes
from rvfldl_dask._report.pictures import Painter, number_text
from rvfldl_dask._report.sections import (
    class_tables,
    probability_charts,
    residual_charts,
    training_charts,
    validation_charts,
)
from rvfldl_dask._report.segments import find_segments
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._tasks.base import Scores
from rvfldl_dask._tasks.classification.scores import ClassificationScores, rare_among
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask._version import __version__
from rvfldl_dask.storage._location import now

_MOST_PLAIN_COLUMNS = 128  # of plain numbers, beyond which a dictionary's atoms tell more


def _scores_part(fitted: FittedModel, scores: Scores | None, sample: Block) -> dict[str, Any]:
    part: dict[str, Any] = {
        "result": scores.as_json() if scores else {},
        "classes": None,
        "score_charts": [],
        "is_rare": False,
    }
    if isinstance(scores, ClassificationScores):
        return part | {
            "classes": class_tables(scores.as_json()),
            "metrics": scores.beside_baseline(),
            "score_charts": probability_charts(scores),
            "is_rare": scores.roc_auc is not None and bool(rare_among(scores.sizes)),
        }
    if scores and isinstance(fitted.task, Regression):
        return part | {"score_charts": residual_charts(fitted.task, fitted.predictor, sample)}
    return part


def _features_part(
    fitted: FittedModel, source: Source, sample: Block, shape: tuple[int, ...] | None, mistakes: list[Mistake]
) -> dict[str, Any]:
    """A table's columns, or a dictionary's atoms. Images and plain numbers can have both."""
    model = supervised_part(fitted.predictor)
    part: dict[str, Any] = dict.fromkeys(("columns", "explained", "style", "mistake_gallery"))
    is_plain = fitted.schema.column_kinds is None and not np.isnan(sample.X).any()
    drawn = model if isinstance(model, Network | MarginModel) and is_plain else None  # if it has atoms
    if fitted.task.supervised and not (drawn and (shape or source.n_features > _MOST_PLAIN_COLUMNS)):
        part["columns"] = columns_section(fitted, source, sample.X)
        if fitted.schema.n_features <= MOST_COLUMNS:
            part["explained"] = explained_rows(fitted, source, sample, mistakes)
    if not (drawn or shape):
        return part
    rows = np.nan_to_num(sample.X)
    painter = Painter(rows, drawn.scaler.apply(rows) if drawn else rows, shape)
    if shape and mistakes and fitted.classes is not None:
        items = [(f"{row.true} \u2192 {row.predicted}", painter.samples(row.row)) for row in mistakes]
        part["mistake_gallery"] = Gallery("Some mistakes", "True class \u2192 predicted class.", items)
    if drawn:
        part["reconstructions"] = reconstructions(drawn, sample, source.classes, painter)
        part["atoms"] = atom_galleries(drawn, painter)
    return part | {"style": painter.style, "colour": shape is not None and shape[2:] in ((3,), (4,))}


def _segments_part(
    fitted: FittedModel,
    source: Source,
    executor: Executor,
    columns: ColumnsSection | None,
    incumbent: Incumbent | None,
) -> dict[str, Any]:
    """What is found by scoring parts of the rows, and by scoring the incumbent."""
    if not (columns or incumbent) or not (found := forecast_rows(fitted, source, executor)):
        return {}
    rows, *forecasts = found
    comparison = incumbent and compare(incumbent, fitted, rows, forecasts[0])
    if comparison and len(comparison.theirs.true) == len(rows):
        forecasts.append(comparison.theirs)
    segments = find_segments(fitted, rows, forecasts, columns.order if columns else [], source.category_names)
    return {"comparison": comparison, "segments": segments, "n_segmented": len(rows)}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number_text
    environment.filters["percent"] = lambda share, digits=1: (
        "\u2013" if share is None else f"{share:.{digits}%}"
    )
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8"))


def build_report(
    fitted: FittedModel,
    source: Source,
    executor: Executor,
    model_name: str,
    data_name: str,
    image_shape: tuple[int, ...] | None = None,
    history: Sequence[Mapping[str, Any]] = (),
    incumbent: Incumbent | None = None,
) -> str:
    """The page for a fitted model on a source of rows."""
    fitted.schema.require(source.schema)
    summary, task = fitted.summary(), fitted.task
    if image_shape and np.prod(image_shape) != source.n_features:
        raise InputError(f"the image shape {image_shape} does not match the {source.n_features} features")
    labelled = task.supervised and source.task_name != "reconstruction"
    if incumbent and not labelled:
        raise InputError(f"{data_name} has no labels, against which to compare the model with the incumbent")
    source = fitted.reading(source)
    if labelled:
        source = fitted.spec.with_labels(source).labelled()
    elif source.partly_labelled:
        source = source.unlabelled()
    if not len(sample := draw_sample(source, executor)):
        raise InputError(f"{data_name} has no rows")
    scores = fitted.evaluate(source, executor) if labelled or not task.supervised else None
    mistakes = find_mistakes(fitted, source, executor) if labelled else []
    given = image_shape or source.schema.image_shape or fitted.schema.image_shape
    shape = given or (None if fitted.schema.column_kinds else guess_image_shape(np.nan_to_num(sample.X)))
    features = _features_part(fitted, source, sample, shape, mistakes)
    params = applying(summary["params"], summary.get("method") == "table")
    return _template().render(
        model_name=model_name,
        data_name=data_name,
        made=now(),
        version=__version__,
        summary=summary,
        params={name: value for name, value in params.items() if name not in COSMETIC},
        n_samples=scores.n_samples if scores else source.n_samples,
        learned=any(
            fitted.record.learned(store) & {b.number for b in store.batches} for store in source.stores
        ),
        guessed_shape=None if given else shape,
        feature_names=summary["feature_names"] or range(source.n_features),
        mistakes=mistakes,
        validation_charts=validation_charts(fitted.record.validation, history, task.held_out_metric),
        charts=training_charts(summary, task.held_out_metric),
        **_scores_part(fitted, scores, sample),
        **features,
        **_segments_part(fitted, source, executor, features["columns"], incumbent) if labelled else {},
    )
