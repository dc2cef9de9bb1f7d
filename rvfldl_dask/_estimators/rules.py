"""Rules for the estimators' parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError


@dataclass(frozen=True)
class Rule:
    """What a parameter may be. `a | b` allows what either allows."""

    text: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.text} or {other.text}", lambda value: self.allows(value) or other.allows(value))


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def integer(lowest: int) -> Rule:
    return Rule(f"an integer >= {lowest}", lambda value: _is(value, Integral) and value >= lowest)


def one_of(*words: str) -> Rule:
    return Rule(" or ".join(map(repr, words)), lambda value: isinstance(value, str) and value in words)


AUTO = one_of("auto")
NONE = Rule("None", lambda value: value is None)
FLAG = Rule("true or false", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = Rule("a number > 0", lambda value: _is(value, Real) and 0 < value < math.inf)
NOT_NEGATIVE = Rule("a number >= 0", lambda value: _is(value, Real) and 0 <= value < math.inf)
FRACTION = Rule("a number in (0, 1]", lambda value: _is(value, Real) and 0 < value <= 1)
SEED = integer(0) | NONE | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
IMAGE_SHAPE = NONE | Rule(
    "(height, width) or (height, width, channels)",
    lambda value: (
        isinstance(value, tuple | list | np.ndarray)
        and len(value) in (2, 3)
        and all(map(integer(1).allows, value))
    ),
)
CLASS_WEIGHT = (
    NONE
    | one_of("balanced")
    | Rule(
        "a dict from labels to weights >= 0",
        lambda value: isinstance(value, Mapping) and all(map(NOT_NEGATIVE.allows, value.values())),
    )
)


def check_parameters(params: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    """Refuse the first parameter that breaks its rule."""
    for name, value in params.items():
        if name in rules and not rules[name].allows(value):
            raise InputError(f"{name} must be {rules[name].text}, not {value!r}")
