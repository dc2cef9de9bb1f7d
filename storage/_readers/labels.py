"""Labels: their plain form, one-hot coding, and the signs that a column does not hold classes."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers.limits import MAX_CLASSES, MAX_LABEL_CHARACTERS
from rvfldl_dask.storage._readers.types import Array
from rvfldl_dask.storage._readers.words import plain

MISSING_LABEL = "the label is missing"

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_POINTED = re.compile(r"[+-]?([0-9]+[.,][0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SAVETXT = re.compile(r"-?[0-9]\.[0-9]{6,}e[+-][0-9]{2}")
_MOST_FRACTIONAL_CLASSES = 100


def _pointed_value(text: str) -> float | None:
    return float(text.replace(",", ".")) if _POINTED.fullmatch(text) else None


def from_texts(texts: list[str]) -> Array:
    """Labels as written, or as integers if that loses nothing: `7` is a number, `007` stays text.

    The exception is `7.000000000000000000e+00`, which is how numpy and MATLAB write the label 7.
    """
    texts = [label_text(float(text)) if _SAVETXT.fullmatch(text) else text for text in texts]
    if all(_WHOLE.fullmatch(text) for text in texts):
        return np.array([int(text) for text in texts], dtype=np.int64)
    # One more character than the limit is enough for the label to be refused.
    return np.array([text[: MAX_LABEL_CHARACTERS + 1] for text in texts], dtype=str)


def from_one_hot(rows: Array) -> tuple[Array, dict[int, str]]:
    """The place of each row's 1 among zeros (or among -1s), and the rows that have no such place."""
    ones = rows == 1
    good = (ones.sum(axis=1) == 1) & (ones | (rows == 0) | (rows == -1)).all(axis=1)
    reason = "the labels have several columns, but are not one-hot (a single 1 among zeros)"
    return ones.argmax(axis=1), dict.fromkeys(np.flatnonzero(~good).tolist(), reason)


def from_array(values: Array) -> tuple[Array, dict[int, str]]:
    """One label for each row of an array of labels, and the rows whose label is unusable."""
    values = values.reshape(len(values), -1)
    if values.shape[1] > 1:
        return from_one_hot(values)
    labels = values[:, 0]
    if labels.dtype.kind in "SOT":
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in labels.tolist()]
        labels = np.array([text[: MAX_LABEL_CHARACTERS + 1] for text in texts], dtype=str)
    return labels.astype(labels.dtype.newbyteorder("="), copy=False), {}


def missing(labels: Array) -> Array:
    """The rows that have no label."""
    if labels.dtype.kind == "f":
        return np.flatnonzero(~np.isfinite(labels))
    return np.flatnonzero(labels == "") if labels.dtype.kind == "U" else np.empty(0, dtype=np.intp)


def is_total(label: Any) -> bool:
    """Whether a spreadsheet's row of totals would have this label."""
    return plain(str(label)) in ("total", "totals", "grandtotal", "sum", "summe", "gesamt", "average", "mean")


def check_classes(classes: Collection[Any], where: str) -> None:
    """Refuse more classes than the limit."""
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{where}: more than {MAX_CLASSES:,} different labels, which is the limit for classes; "
            "if these are ids or measurements, choose the labels with --label-column or --y-key"
        )


class LabelWatch:
    """Follows the labels of one part: refuses those that cannot be classes, and respells known ones."""

    def __init__(self, where: str, known: Collection[str] = ()) -> None:
        self._where, self._known = where, set(known)
        self._seen: set[str] = set()
        self._rows, self._fractional, self._words = 0, "", False
        self._spellings: dict[float, list[str]] = {}
        for text in self._known:
            value = float(text) if _WHOLE.fullmatch(text) else _pointed_value(text)
            if value is not None and value.is_integer():
                self._spellings.setdefault(value, []).append(text)

    def see(self, labels: Array) -> Array:
        if labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and (labels % 1 == 0).all():
            labels = labels.astype(np.int64)
        distinct = np.unique(labels)
        texts = [label_text(label) for label in distinct.tolist()]
        respelled = [self._respell(text) for text in texts]
        self._rows += len(labels)
        for text in set(respelled) - self._seen - self._known:
            self._note(text)
        if len(self._seen) > _MOST_FRACTIONAL_CLASSES:
            self._refuse_continuous()
        check_classes(self._seen, self._where)
        return labels if respelled == texts else from_texts(respelled)[np.searchsorted(distinct, labels)]

    def finish(self) -> None:
        """Judge a file that is too short to have many different labels."""
        if len(self._seen) > max(5, self._rows / 2):
            self._refuse_continuous()

    def _respell(self, text: str) -> str:
        """Give one spelling to what only a program's habits tell apart."""
        if text in self._known:
            return text
        # macOS keeps accents as separate characters.
        if not text.isascii() and unicodedata.is_normalized("NFD", text):
            return unicodedata.normalize("NFC", text)
        # pandas writes 3 or 3.0 for the same data, so either means the class that is known.
        value = float(text) if _WHOLE.fullmatch(text) else _pointed_value(text)
        spellings = self._spellings.get(value, []) if value is not None else []
        return spellings[0] if len(spellings) == 1 else text

    def _note(self, text: str) -> None:
        if len(text) > MAX_LABEL_CHARACTERS:
            raise InputError(
                f"{self._where}: the label {text[:20]!r}... is longer than the limit of "
                f"{MAX_LABEL_CHARACTERS:,} characters"
            )
        self._seen.add(text)
        value = _pointed_value(text)
        if value is not None and not value.is_integer():
            self._fractional = min(self._fractional or text, text)
        self._words |= value is None and not re.fullmatch(r"[+-]?[0-9]+(e[+-]?[0-9]+)?", text)

    def _refuse_continuous(self) -> None:
        if self._fractional and not self._words:
            raise InputError(
                f"{self._where}: these are continuous numbers, not classes ({len(self._seen):,} different "
                f"values in {self._rows:,} rows, such as {self._fractional}); choose other labels with "
                "--label-column or --y-key, or none with --label-column none or --y-key none"
            )
