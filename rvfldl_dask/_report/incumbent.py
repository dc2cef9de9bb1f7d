"""Read the predictions of the model that is in use, and hold ours against them."""

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from scipy.special import stdtrit

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.applying import apply_to_source
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.inputs import expected_by, open_rows
from rvfldl_dask._report.forecasts import HIGHER_IS_BETTER, Forecast
from rvfldl_dask._stored import Array
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._columns.category import category_names
from rvfldl_dask.storage._columns.kinds import conformed_matrix
from rvfldl_dask.storage._frames import TypedFrame
from rvfldl_dask.storage._labels import label_text, respeller
from rvfldl_dask.storage._readers import ReadOptions
from rvfldl_dask.storage._readers.columns import FileColumns
from rvfldl_dask.storage._schema import Schema

_N_CLUSTERS = 20


@dataclass(frozen=True)
class Incumbent:
    """A column's value in each row of a source. If it is a category, `texts` has its keys' texts.

    `groups` are the rows', where the model is validated by a group that is no feature.
    """

    name: str
    values: Array
    texts: dict[float, str]
    groups: Array | None


@dataclass(frozen=True)
class Difference:
    """In one metric. Ours less theirs lies within `reach` of what was found, with 95% confidence."""

    metric: str
    ours: float
    theirs: float
    reach: float

    @property
    def verdict(self) -> str:
        """Empty if the interval holds zero."""
        if not abs(self.ours - self.theirs) > self.reach:
            return ""
        return "better" if (self.ours > self.theirs) == (self.metric in HIGHER_IS_BETTER) else "worse"


@dataclass(frozen=True)
class Comparison:
    """`meaning` says what the column was read as. `n_clusters` count as independent."""

    name: str
    meaning: str
    theirs: Forecast
    n_clusters: int
    differences: list[Difference]


def read_incumbent(
    name: str, url: str, options: ReadOptions, model: FittedModel, source: Source, executor: Executor
) -> Incumbent:
    """The column `name` of the data at `url`, which `source` holds without it."""
    schema, store = model.schema, source.store
    learned = [*(schema.feature_names or ()), *(schema.target_names or [schema.label_column or ""])]
    if FileColumns(url, learned).named(name) is not None:
        raise InputError(f"the model has learned the column {name!r}, so that cannot be the incumbent's")
    if not model.task.supervised or (model.classes is None and model.task.n_outputs > 1):
        raise InputError("only a classifier, or a regressor of one target, can be compared with an incumbent")

    def read(column: str) -> tuple[Array, dict[float, str]]:
        if store is not None and not source.find_ids and column in store.id_columns:
            return _stored_ids(store, column)
        alone = _open_alone(column, url, options, model)
        if alone.n_samples != source.n_samples:
            raise InputError(f"rows were skipped, so the column {column!r} cannot be matched with the others")
        values = apply_to_source(itemgetter((slice(None), 0)), alone, executor).astype(np.float64)
        return values, alone.category_names(np.unique(values).tolist())

    group = model.split.name if model.split.kind == "group" else None
    return Incumbent(
        name, *read(name), read(group)[0] if group and group in source.schema.id_columns else None
    )


def _stored_ids(store: Store, name: str) -> tuple[Array, dict[float, str]]:
    ids = replace(store.slice(0, store.n_samples), id_columns=(name,)).ids()
    assert ids is not None
    table = TypedFrame(ids, (name,), Schema()).conformed()
    return conformed_matrix(table)[:, 0], category_names(table)


def _open_alone(name: str, url: str, options: ReadOptions, model: FittedModel) -> Source:
    """With a column of any kind as the only feature. The labels are read too, to keep the same rows."""
    schema = model.schema
    others = {*(schema.feature_names or ()), *schema.id_columns, *schema.ignored_columns} - {name}
    alone = Schema(1, (name,), empty_columns=(0,), ignored_columns=tuple(others), task=schema.task)
    alone = replace(alone, label_column=schema.label_column, target_names=schema.target_names)
    alone = replace(
        alone,
        weight_column=schema.weight_column,
        notations=schema.notations if schema.feature_names else None,
    )
    options = replace(options, id_columns=(), key_columns=(), ignore_columns=(), categorical=())
    options = replace(options, time_column=None, group_column=None)
    return open_rows(url, options, expected_by(replace(model, schema=alone), "read"))


def _their_forecast(incumbent: Incumbent, ours: Forecast, classes: Array | None) -> tuple[Forecast, str]:
    """And what its values are, in words: predicted targets, classes, or scores for one of two classes."""
    values, none = incumbent.values, Forecast(ours.true, ours.weights)
    distinct, which = np.unique(values, return_inverse=True)
    texts = [incumbent.texts.get(value) or label_text(value) for value in distinct.tolist()]
    known = [] if classes is None else [label_text(label) for label in classes]
    places = np.array([[*known, text].index(text) for text in map(respeller(known), texts)])
    if (places < len(known)).all():
        return replace(none, predicted=places[which]), "predicted classes"
    if incumbent.texts or len(known) > 2:
        wanted = "number" if classes is None else "class of the model"
        strange = texts[np.argmax(places == len(known))]
        raise InputError(f"the incumbent's column {incumbent.name!r} holds {strange!r}, which is no {wanted}")
    if classes is None:
        return replace(none, predicted=values[:, None]), "predictions"
    if ours.true.min() == ours.true.max():
        raise InputError("the incumbent's scores cannot be judged on rows of one class")
    # A credit score, for one, is high for the class that comes first.
    rises = ours.mean(replace(none, chances=values).metrics()["ROC AUC"]) >= 0.5
    return replace(none, chances=values if rises else 1 - values), f"scores for the class {known[rises]}"


def compare(incumbent: Incumbent, model: FittedModel, rows: Block, ours: Forecast) -> Comparison:
    """Paired by row, on the rows that have a value in the incumbent's column."""
    values = incumbent.values[rows.numbers]
    if not (given := ~np.isnan(values)).any():
        raise InputError(f"the incumbent's column {incumbent.name!r} has no value in any row with a label")
    ours, rows, split = ours[given], rows[given], model.split
    places = np.zeros(len(rows)) if split.kind == "group" and split.column is None else split.places(rows)
    if incumbent.groups is not None:
        places = incumbent.groups[rows.numbers]
    theirs, meaning = _their_forecast(replace(incumbent, values=values[given]), ours, model.classes)
    clusters = np.arange(len(places))
    if len(np.unique(places)) >= _N_CLUSTERS // 2:  # rows of one time or group err alike
        edges = np.nanquantile(places, np.arange(1, _N_CLUSTERS) / _N_CLUSTERS, method="lower")
        clusters = np.searchsorted(edges, places)
    n_clusters, mine, found = len(np.unique(clusters)), ours.metrics(), []
    for metric, losses in theirs.metrics().items():
        if metric in mine:
            gaps = mine[metric] - losses
            sums = np.bincount(clusters, ours.weights * (gaps - ours.mean(gaps))) / ours.weights.sum()
            error = np.linalg.norm(sums) * np.sqrt(n_clusters / max(n_clusters - 1, 1))
            reach = float(stdtrit(n_clusters - 1, 0.975) * error)
            found.append(Difference(metric, ours.mean(mine[metric]), ours.mean(losses), reach))
    return Comparison(incumbent.name, meaning, theirs, n_clusters, found)
