"""Class labels: numbering them, matching those of different sources, and their weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array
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


def is_missing(label: Any) -> bool:
    return label is None or (label == label) is False or repr(label) == "<NA>"


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's index among them."""
    if y.dtype != object:
        return np.unique(y, return_inverse=True)
    found = list(dict.fromkeys(y))
    for label in found:
        if is_missing(label):
            row = next(row for row, value in enumerate(y) if value is label)
            raise InputError(f"y has a missing label ({label}) in row {row}")
    try:
        found.sort()
    except TypeError:
        found.sort(key=str)
    index = {label: number for number, label in enumerate(found)}
    return np.fromiter(found, dtype=object), np.fromiter(map(index.__getitem__, y), dtype=np.intp)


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


def among_classes(values: Array, places: Array, n_classes: int) -> Array:
    """Move each class's entry of the last axis to its place among more classes. The others get zeros."""
    moved = np.zeros((*values.shape[:-1], n_classes), values.dtype)
    moved[..., places] = values
    return moved
