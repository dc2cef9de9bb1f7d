"""Score a model on a source of rows, block by block."""

from collections import Counter
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, job, tree_sum
from rvfldl_dask._maths.rows import Span
from rvfldl_dask._training.classes import positions
from rvfldl_dask._training.source import Source
from rvfldl_dask.storage._labels import label_text


def _count_pairs(model: Any, span: Span) -> Counter[tuple[int, int]]:
    """How often each pair of a true and a predicted class occurs."""
    pairs: Counter[tuple[int, int]] = Counter()
    for block in span.blocks():
        assert block.labels is not None
        pairs.update(zip(block.labels.tolist(), model.scores(block.X).argmax(axis=1).tolist(), strict=True))
    return pairs


def _plain(label: Any) -> Any:
    value = label.item() if isinstance(label, np.generic) else label
    return value if isinstance(value, bool | int | float | str) else label_text(label)


def evaluate(model: Any, source: Source, executor: Executor, known_only: bool = False) -> dict[str, Any]:
    """Return JSON values. Rows of an unknown class count as wrong, or with `known_only` not at all."""
    model._check_columns(source)
    if not model._labelled:
        from rvfldl_dask._workflow.quality import evaluate_reconstruction

        return evaluate_reconstruction(model, source, executor)
    if source.classes is None:
        raise InputError("the data has no labels to evaluate a classifier on")
    shared = Held(model._model, "model")
    jobs = [job("score-rows", _count_pairs, shared, span) for span in source.spans(executor.slots)]
    (counted,) = executor.run([tree_sum("add-scores", jobs, fan_in=16)], "Evaluating")

    places = positions(source.classes, model.classes_)
    unknown = np.flatnonzero(places < 0)
    places[unknown] = len(model.classes_) + np.arange(len(unknown))
    labels = [_plain(label) for label in (*model.classes_, *source.classes[unknown])]
    pairs = {(int(places[true]), predicted): count for (true, predicted), count in counted.items()}
    n_unknown = sum(count for (true, _), count in pairs.items() if true >= len(model.classes_))
    if known_only:
        pairs = {pair: count for pair, count in pairs.items() if pair[0] < len(model.classes_)}
    actual, chosen = Counter[int](), Counter[int]()
    for (true, predicted), count in pairs.items():
        actual[true] += count
        chosen[predicted] += count
    right = {place: pairs.get((place, place), 0) for place in sorted(actual)}
    return {
        "n_samples": actual.total(),
        "accuracy": sum(right.values()) / actual.total() if actual else None,
        "balanced_accuracy": float(np.mean([right[c] / actual[c] for c in actual])) if actual else None,
        "n_unknown_class": n_unknown,
        "per_class": [
            {
                "label": labels[place],
                "n_samples": actual[place],
                "recall": right[place] / actual[place],
                "precision": right[place] / chosen[place] if chosen[place] else None,
            }
            for place in right
        ],
        "confusion": [[labels[true], labels[guess], pairs[true, guess]] for true, guess in sorted(pairs)],
    }
