"""Labels are matched by their text, so 3, 3.0 and "3" from different files are one class."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_CLASSES = 100_000
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def label_text(label: Any) -> str:
    """The text of a label. A float with a whole value reads as an integer."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def bare_text(text: str) -> str:
    """A label less its case, punctuation and spaces. In a number, or alone, punctuation has a meaning."""
    if re.fullmatch(r"[+-]?[\d.,]*\d|[\W_]*", text):
        return text
    return "".join(c for c in text.casefold() if unicodedata.category(c)[0] not in "PZ")


def label_kind(label: Any) -> str:
    if isinstance(label, bool | np.bool_):
        return "bool"
    return "number" if isinstance(label, int | float | np.integer | np.floating) else "text"


def typed_labels(texts: Collection[str], kinds: Collection[str]) -> NDArray[Any]:
    """Labels in the type that their sources gave them, or as text if the sources share none.

    `label_text` gives each one's text back.
    """
    if set(kinds) != {"text"}:
        if all(text in ("False", "True") for text in texts):
            return np.array([text == "True" for text in texts])
        if all(_INTEGER.fullmatch(text) and abs(int(text)) < 2**63 for text in texts):
            return np.array([int(text) for text in texts], dtype=np.int64)
        if set(kinds) == {"number"} and all(label_text(float(text)) == text for text in texts):
            return np.array([float(text) for text in texts])
    return np.array(list(texts), dtype=str)
