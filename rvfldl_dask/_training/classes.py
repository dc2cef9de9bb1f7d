"""The classes of a model over its life: their weights, and classes that appear later."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Held, Job, job
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block, Span
from rvfldl_dask._training.source import SPAN_ROWS, Source
from rvfldl_dask.storage._labels import label_text


def positions(classes: Array, among: Array) -> Array:
    """Where each class stands among others, matched by its text; -1 where it is missing."""
    places = {label_text(label): place for place, label in enumerate(among)}
    return np.array([places.get(label_text(label), -1) for label in classes], dtype=np.intp)


def united(known: Array, arriving: Array) -> Array:
    """The sorted union. Numbers become text if the other side has text."""
    new = arriving[positions(arriving, known) < 0]
    if not len(new):
        return known
    if len({side.dtype.kind in "biuf" for side in (known, new)}) == 2:
        return np.unique([label_text(label) for side in (known, new) for label in side])
    return np.unique(np.concatenate([known, new]))


def named_weights(class_weight: Any, classes: Array) -> Array:
    """The weight that a dict gives each class, and otherwise 1."""
    named = class_weight if isinstance(class_weight, Mapping) else {}
    by_text = {label_text(label): weight for label, weight in named.items()}
    return np.array([by_text.get(label_text(label), 1) for label in classes], dtype=np.float64)


def class_weights(class_weight: Any, classes: Array, totals: Array) -> Array:
    """Weights from the `class_weight` parameter and the total sample weight of each class."""
    if class_weight == "balanced":
        present = totals > 0
        return np.where(present, totals.sum() / (present.sum() * np.where(present, totals, 1)), 1.0)
    if class_weight is not None:
        named, found = {label_text(label) for label in class_weight}, set(map(label_text, classes))
        # Weights for more classes than the data has are fine; a stray name beside a missing one is a typo.
        if named - found and found - named:
            raise InputError(f"class_weight names {sorted(named - found)}, which the data does not have")
    return named_weights(class_weight, classes)


@dataclass(frozen=True)
class _RelabelledSpan:
    span: Span
    moved: Array

    def blocks(self) -> Iterator[Block]:
        return (replace(block, labels=self.moved[block.labels]) for block in self.span.blocks())


class Relabelled:
    """A source whose labels index a larger set of classes."""

    def __init__(self, source: Source, classes: Array) -> None:
        assert source.classes is not None
        self._source, self._moved = source, positions(source.classes, classes)
        self.n_samples, self.n_features, self.dtype = source.n_samples, source.n_features, source.dtype
        self.feature_names, self.image_shape = source.feature_names, source.image_shape
        self.classes: Array | None = classes
        self.version = source.version

    def spans(self, slots: int, span_rows: int = SPAN_ROWS) -> list[Job | Held]:
        spans = self._source.spans(slots, span_rows)
        return [job("match-classes", _RelabelledSpan, span, self._moved) for span in spans]
