"""Write a classifier's or a regressor's predictions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.drift import Counts, Profile
from rvfldl_dask._model.explanation import TASK_ROWS, require_explainable
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.reasons import ReasonColumns
from rvfldl_dask._operations.scoring import Scored, write_results
from rvfldl_dask._operations.table_files import is_parquet, text_column
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression, interval_levels, quantile_levels
from rvfldl_dask.storage._files import locate, require_new_file
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._location import Url, redact
from rvfldl_dask.storage._readers import ReadOptions, Table
from rvfldl_dask.storage._registry import resolve_model


@dataclass(frozen=True)
class Extras:
    """What is written besides the prediction.

    `interval` is a coverage, `version` the model's, and `explain` a number of columns.
    """

    proba: bool = False
    top_k: int | None = None
    interval: float | None = None
    version: int | None = None
    quantiles: tuple[float, ...] = ()
    explain: int | None = None

    def levels(self) -> dict[str, float]:
        """The quantiles that a regressor writes, under their columns' names."""
        levels: dict[str, float] = {}
        if self.interval is not None:
            levels["lower"], levels["upper"] = interval_levels(self.interval)
        if self.quantiles:
            levels |= {f"quantile_{level}": level for level in quantile_levels(self.quantiles)}
        return levels


@dataclass(frozen=True)
class _Predictions:
    predictor: Predictor
    task: Classification | Regression
    profile: Profile
    extras: Extras
    step: int
    typed_labels: bool
    reasons: ReasonColumns | None

    @property
    def names(self) -> list[str]:
        task, extras, ends = self.task, self.extras, [""]
        if isinstance(task, Regression):
            ends = [f"_{name}" for name in task.names] if task.names[1:] else ends
            names = [what + end for what in ("prediction", *extras.levels()) for end in ends]
        else:
            ranks = range(1, min(extras.top_k or 0, task.n_outputs) + 1)
            names = ["label", *(f"top{rank}_{what}" for rank in ranks for what in ("label", "proba"))]
            names += [f"proba_{label_text(label)}" for label in task.classes if extras.proba]
        names += [name + end for end in ends for name in self.reasons.names] if self.reasons else []
        return names + ["model_version"] * (extras.version is not None)

    def compute(self, X: Array, table: Table) -> tuple[list[pa.Array], Counts]:
        task, extras = self.task, self.extras
        scores = self.predictor.scores(X) if len(X) else np.zeros((0, task.n_outputs))
        outcomes = task.outcomes(scores)
        if isinstance(task, Regression):
            quantiles = task.quantiles(scores, list(extras.levels().values()))
            columns = [pa.array(column) for values in (outcomes.T, *quantiles.T) for column in values]
        else:
            columns = self._classes(task, scores, outcomes[:, 0])
        if self.reasons:
            has_many = isinstance(task, Classification) and task.n_outputs > 2
            columns += self.reasons.compute(X, table, outcomes[:, 0] if has_many else None)
        columns += [pa.repeat(extras.version, len(X))] if extras.version is not None else []
        return columns, self.profile.count(X, outcomes)

    def _classes(self, task: Classification, scores: Array, chosen: Array) -> list[pa.Array]:
        typed = self.typed_labels and task.classes.dtype.kind in "biuf"
        labels = pa.array(task.classes) if typed else text_column(map(label_text, task.classes))
        columns = [labels.take(chosen)]
        if self.extras.top_k or self.extras.proba:
            chances = task.chances(scores)
            # Ranked by score, which tells classes apart even where probabilities round to the same value.
            for places in np.argsort(-scores, axis=1, kind="stable").T[: self.extras.top_k or 0]:
                columns += [labels.take(places), pa.array(chances[np.arange(len(scores)), places])]
            columns += map(pa.array, chances.T) if self.extras.proba else ()
        return columns


def pinned(model: str, with_version: bool) -> tuple[str, int | None]:
    """The model's own address, and its version if that is wanted."""
    address, registry, version = resolve_model(model)
    if with_version and not registry:
        raise InputError(f"only a registry's models have versions, and {redact(address)} is no registry")
    return address, version if with_version else None


def check_extras(model: FittedModel, extras: Extras) -> Classification | Regression:
    """Refuse before any work what the model cannot give."""
    task = model.task
    if not isinstance(task, Classification | Regression):
        raise InputError("this model is a dictionary without classes; `rvfldl encode` applies it to data")
    for flag, count in (("--top-k", extras.top_k), ("--explain", extras.explain)):
        if count is not None and count < 1:
            raise InputError(f"{flag} must be 1 or more, not {count}")
    if extras.explain:
        require_explainable(model.schema.n_features)
    if isinstance(task, Classification):
        if extras.interval is not None or extras.quantiles:
            raise InputError("a classifier has no intervals or quantiles; --proba gives its probabilities")
    elif extras.proba or extras.top_k:
        raise InputError(
            "a regressor has no classes for --proba or --top-k; --interval gives its uncertainty"
        )
    extras.levels()
    return task


def write_predictions(
    model: FittedModel, source: Url, out: Url, executor: Executor, options: ReadOptions, extras: Extras
) -> Scored:
    task = check_extras(model, extras)
    require_new_file(out)
    # A probability in text and in Python takes the memory of many numbers in an array.
    step = block_rows(max(model.schema.n_features, 16 * task.n_outputs))
    typed, reasons, spelled = is_parquet(locate(out).url), None, []
    if extras.explain:
        reasons = ReasonColumns(model.explainer, model.schema, min(extras.explain, model.schema.n_features))
        step = min(TASK_ROWS, block_rows(model.explainer.offsets.size))
        spelled = np.flatnonzero(model.schema.kinds == "category").tolist()
    columns = _Predictions(model.predictor, task, model.profile, extras, step, typed, reasons)
    return write_results(model, columns, source, out, executor, options, "Predicting", spelled)
