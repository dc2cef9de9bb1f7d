"""Score the new model and the current one on the same rows, which neither has learned."""

from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held
from rvfldl_dask._maths.rows import identities
from rvfldl_dask._training.source import Source, StoreSource
from rvfldl_dask._workflow.config import Files
from rvfldl_dask._workflow.evaluation import evaluate
from rvfldl_dask._workflow.gate import Comparison, Scores
from rvfldl_dask._workflow.inputs import open_input
from rvfldl_dask._workflow.published import Published
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._readers.files import shown

_OTHER_KIND = "one is a classifier and the other is not"


def compare_on_files(
    model: Any, current: Published | None, validation: Files, store: Store, executor: Executor
) -> Comparison:
    """Compare on the config's validation data."""
    try:
        rows = open_input(validation.source, validation.options, model)
        _require_unlearned(rows, store)
        new = evaluate(model, rows, executor)
    except InputError as error:
        raise InputError(f"[data] validation: {error}") from None
    if current is None:
        return Comparison(new)
    if current.model._labelled != model._labelled:
        return Comparison(new, obstacle=_OTHER_KIND)
    try:
        return Comparison(new, evaluate(current.model, rows, executor))
    except InputError as error:
        return Comparison(new, obstacle=str(error))


def compare_on_reserve(
    model: Any, current: Published | None, store: Store, reserve: float, executor: Executor
) -> Comparison:
    """Compare on the rows that the store holds back."""

    def scores(estimator: Any, rows: Store, fraction: float) -> Scores | None:
        found = (
            evaluate(estimator, StoreSource(rows, fraction, reserved=True), executor)
            if rows.batches
            else None
        )
        return found if found and found["n_samples"] else None

    if current is None:
        return Comparison(scores(model, store, reserve))
    if current.model._labelled != model._labelled:
        return Comparison(scores(model, store, reserve), obstacle=_OTHER_KIND)
    # A smaller reserve lies inside a larger one. A model without any has seen all of its batches.
    shared, fraction = store, min(reserve, current.summary["reserve"])
    if not fraction:
        learned = current.learned(store.store_id)
        unseen = [batch.number for batch in store.batches if batch.number not in learned] if learned else []
        shared, fraction = store.select(unseen), reserve
    new = scores(model, shared, fraction)
    if new is None:
        return Comparison(scores(model, store, reserve), obstacle="no reserved row is new to both models")
    try:
        return Comparison(new, scores(current.model, shared, fraction))
    except InputError as error:
        return Comparison(new, obstacle=str(error))


def _require_unlearned(rows: Source, store: Store) -> None:
    """Catch the commonest leak without a pass over the store: validation data that is also ingested."""
    if isinstance(rows, StoreSource) and rows.store.store_id == store.store_id:
        raise InputError("it is the store that the model learns from")
    span = rows.spans(1)[0]
    assert isinstance(span, Held)
    first = identities(next(span.value.blocks()).X)
    for batch in store.batches:
        if batch.n_samples == rows.n_samples:
            theirs = identities(next(store.select([batch.number]).slice(0, len(first)).read())[0])
            if np.array_equal(theirs, first[: len(theirs)]):
                raise InputError(
                    f"it has the rows of batch {batch.number} ({shown(batch.source)}), which the model "
                    "learns; name other data, or use validation_fraction"
                )
