"""All that is known of model formats 1 and 2. Each function takes any format, and answers in today's terms.

A field that was added with a default needs nothing here.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rvfldl_dask._data.ranges import fit_ranges
from rvfldl_dask._data.sources import Schema
from rvfldl_dask._linalg.penalties import PenaltyScore
from rvfldl_dask._margin.method import MarginFacts
from rvfldl_dask._method import Facts
from rvfldl_dask._model.applicability import without_refused
from rvfldl_dask._model.fitted import FittedModel, Kept, Origin, Record
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._rvfldl.method import RidgeFacts, RVFLDLState
from rvfldl_dask._stored import Array, from_values, rebuild
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.reconstruction import Reconstruction
from rvfldl_dask._tasks.regression.quantiles import ErrorQuantiles
from rvfldl_dask.storage._documents import Document

if TYPE_CHECKING:
    from rvfldl_dask.storage import Store

# For each stored part, the names that its fields had before format 3, and those that they have now,
# if any.
_RENAMED = {
    "folds": {"lottery": "hasher", "anchors": "landmarks"},
    "network": {"classifier": "head"},
    "origin": {"reserve": "validation_fraction"},
    "recoder": {"shift": ""},
    "sample": {"tickets": "hashes"},
    "sums": {"by_class": "targets"},
    "training-state": {"random_map": "feature_map"},
}


def _renamed(tree: Any) -> Any:
    match tree:
        case {"part": str(part), "fields": dict(fields)}:
            names = {key: _RENAMED.get(part, {}).get(key, key) for key in fields}
            return {"part": part, "fields": {new: _renamed(fields[old]) for old, new in names.items() if new}}
        case dict():
            return {key: _renamed(item) for key, item in tree.items()}
        case list():
            return [_renamed(item) for item in tree]
    return tree


def _is_first(meta: Document) -> bool:
    return "task" not in meta["contents"]


def params_of(meta: Document) -> dict[str, Any]:
    """In JSON values. Before format 3, a model could be given parameters that its method ignored."""
    return without_refused(meta["summary"]["params"])


def record_of(meta: Document) -> Record:
    """Format 1 has a dict."""
    old = rebuild(_renamed(meta["contents"]["record"]), {})
    if not _is_first(meta):
        # Format 2 reserved the rows of a table with categories by their positions.
        by_position = "split" not in meta["contents"]["record"]["fields"] and old.origins
        if by_position and "category" in (meta["summary"]["column_kinds"] or ()):
            return replace(old, unreserved=tuple(old.origins[0].batches))
        return old
    facts: Facts
    if "objective_history" in old:
        facts = from_values(MarginFacts, {"unit_codes": False} | old)
    else:
        curve = [PenaltyScore(**point) for point in old["penalty_curve"]]
        held_out = old.get("held_out_accuracy", old.get("held_out_mse"))
        facts = from_values(RidgeFacts, old, penalty_curve=curve, held_out=held_out)
    given = {"validation_fraction": old["reserve"], "map_batches": old.get("map_batches", old["batches"])}
    origins = () if old["store_id"] is None else (from_values(Origin, old, **given),)
    return from_values(Record, old, facts=facts, origins=origins, other_rows=not origins, first_format=1)


def contents_of(meta: Document, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """The parts that `write_model` saves. Format 1 has no task or schema, and a temperature in its model."""
    trees = _renamed(meta["contents"])
    temperature = trees["model"]["fields"].pop("temperature") if _is_first(meta) else 1.0
    residuals = None if _is_first(meta) else rebuild(trees["task"]["fields"].pop("residuals", None), arrays)
    parts = {key: rebuild(tree, arrays) for key, tree in trees.items()}
    if residuals is not None:  # format 2 has the same quantiles of the errors for every prediction
        knots, levels = np.arange(2.0), np.linspace(0, 1, len(residuals))
        errors = tuple(ErrorQuantiles(knots, levels, np.tile(column, (2, 1))) for column in residuals.T)
        parts["task"] = replace(parts["task"], errors=errors)
    if _is_first(meta):
        record, classes, params = parts["record"], parts["classes"], parts["params"]
        # It saved the parameters as they were set last, and the text of those that it was fitted with.
        for name, text in record.get("frozen", {}).items():
            if name in params and name != "image_shape" and text != str(params[name]):
                params[name] = text if text.isalnum() and text.islower() else ast.literal_eval(text)
        parts["schema"] = Schema(parts["n_features"], parts["feature_names"], record["image_shape"])
        parts["task"] = Reconstruction()
        if classes is not None:
            parts["task"] = Classification(classes, np.ones(len(classes)), temperature)
    return parts | {"record": record_of(meta), "params": without_refused(parts["params"])}


def kept_of(meta: Document, arrays: Mapping[str, Array], task: Task, facts: Facts) -> Kept:
    """Format 1 keeps the class weights here alone, and has no ranges."""
    tree = _renamed(meta["sums"])
    if not _is_first(meta):
        state, ranges = rebuild(tree, arrays)
        return Kept(state, task, ranges)
    assert isinstance(facts, RidgeFacts)
    old = {name: rebuild(field, arrays) for name, field in tree["fields"].items()}
    state = RVFLDLState(old["feature_map"], old["sums"], old["sample"], facts.n_runs, (*facts.round_errors,))
    if isinstance(task, Classification):
        task = replace(task, weights=old["class_weights"])
    return Kept(state, task, fit_ranges(state.sample.rows.X[:3000]))


def task_to_save(model: FittedModel) -> Task:
    """With the class weights, which a model of format 1 has only once its sums are read."""
    return model.kept().task if model.kept and model.record.first_format == 1 else model.task


def fills_gaps(record: Record) -> bool:
    """Format 1 has no medians to put in gaps."""
    return record.first_format > 1


def why_mislabelled(spec: ModelSpec, record: Record, store: "Store") -> str | None:
    """With decay, the release of format 1 numbered the labels of each batch by that batch's own classes."""
    origin = record.origin(store)
    if record.first_format > 1 or spec.decay == 1 or origin is None or not spec.task_type.supervised:
        return None
    classes = store.select(origin.map_batches).classes
    for number in origin.map_batches:
        found = store.select([number]).classes
        if found is not None and classes is not None and found.tolist() != classes[: len(found)].tolist():
            return (
                f"an earlier release trained it with decay, and gave the rows of batch {number} wrong labels"
            )
    return None
