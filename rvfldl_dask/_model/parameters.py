"""What each of the estimators' parameters may be."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from rvfldl_dask._coders import CODERS
from rvfldl_dask._data.scaling import SCALINGS
from rvfldl_dask._errors import InputError
from rvfldl_dask._tasks.classification.threshold import is_goal


@dataclass(frozen=True)
class Rule:
    """What a parameter may be. `a | b` allows what either allows."""

    text: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.text} or {other.text}", lambda value: self.allows(value) or other.allows(value))


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _are_signs(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, tuple | list | np.ndarray) and all(
        _is(sign, Real) and sign in (-1, 0, 1) for sign in value
    )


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


RULES = {
    **dict.fromkeys(
        ("n_components", "n_runs", "patch_size", "n_patch_atoms", "pool_grid"), integer(1) | AUTO
    ),
    **dict.fromkeys(("n_hidden", "n_rounds"), integer(0) | AUTO),
    **dict.fromkeys(("n_folds", "svc_degree"), integer(1)),
    **dict.fromkeys(("augment", "max_iter"), integer(0)),
    **dict.fromkeys(("sigma2", "tau", "svc_C", "lambda1", "theta"), POSITIVE),
    **dict.fromkeys(("eta", "gamma", "mu1", "mu2"), POSITIVE | AUTO),
    **dict.fromkeys(("mu3", "svc_coef0", "lambda2", "tol"), NOT_NEGATIVE),
    **dict.fromkeys(("noise", "patch_threshold"), NOT_NEGATIVE | AUTO),
    **dict.fromkeys(("sample_codes", "fit_intercept", "fit_dictionary", "keep_sums", "refit"), FLAG),
    **dict.fromkeys(("svc_label_codes", "sparse_output"), FLAG),
    "method": one_of("auto", "table", "network"),
    "scaling": one_of("auto", *SCALINGS),
    "coder": one_of(*CODERS),
    "atoms": one_of("samples", "gaussian"),
    "nodes": one_of("rbf", "sigmoid"),
    "centres": one_of("auto", "boundary", "random"),
    "head": one_of("ridge", "svc"),
    "redraw": one_of("run", "fold"),
    "averaging": one_of("stack", "elementwise"),
    "algorithm": one_of("prose", "listing"),
    "radius": one_of("exact", "approximate"),
    "dtype": one_of("auto", "float32", "float64"),
    "max_nonzero": integer(1) | NONE,
    "n_axes": integer(1) | AUTO | NONE,
    **dict.fromkeys(("unit_codes", "mirror"), FLAG | AUTO),
    "patch_layers": Rule("1 or 2", lambda value: _is(value, Integral) and value in (1, 2)) | AUTO,
    "image_shape": IMAGE_SHAPE,
    "class_weight": CLASS_WEIGHT,
    "threshold": NONE
    | FRACTION
    | Rule(
        "'f1', or such as 'precision=0.9', 'recall=0.8' or {'false_positive': 1, 'false_negative': 5}",
        is_goal,
    ),
    "unlabelled_value": NONE | Rule("a label", lambda value: isinstance(value, Real | str)),
    "time_column": NONE
    | integer(0)
    | Rule("'auto' or a column's name", lambda value: isinstance(value, str)),
    "monotonic_cst": NONE | Rule("1, -1 or 0 for each column, as a list or as a dict by name", _are_signs),
    "text_columns": AUTO
    | Rule(
        "a list of columns' names",
        lambda value: isinstance(value, tuple | list) and all(isinstance(name, str) for name in value),
    ),
    "decay": FRACTION,
    "verbose": FLAG | integer(0),
    "random_state": SEED,
}


def check_parameters(params: Mapping[str, Any], rules: Mapping[str, Rule] = RULES) -> None:
    """Refuse the first parameter that breaks its rule."""
    for name, value in params.items():
        if name in rules and not rules[name].allows(value):
            raise InputError(f"{name} must be {rules[name].text}, not {value!r}")
