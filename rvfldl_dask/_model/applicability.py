"""Which parameters belong to which method, and which act only beside another. None is ignored in silence."""

from collections.abc import Mapping
from typing import Any

from rvfldl_dask._coders.base import SMALL_ETA
from rvfldl_dask._errors import InputError

Params = Mapping[str, Any]

_PATCH = ("patch_size", "patch_layers", "n_patch_atoms", "patch_threshold", "pool_grid")
# The parameters that the table network does not have, with their defaults.
_PLAIN_ONLY = {
    **dict.fromkeys(("n_components", "n_hidden", "scaling", "eta", "n_rounds", "centres", "gamma"), "auto"),
    **dict.fromkeys(_PATCH, "auto"),
    **{"coder": "horseshoe", "atoms": "samples", "sigma2": 0.01, "tau": 1.0, "sample_codes": False},
    **{"max_nonzero": None, "noise": "auto", "augment": 0, "mirror": "auto", "nodes": "rbf"},
    **{"head": "ridge", "mu3": 0.1, "svc_C": 1.0, "svc_degree": 2, "svc_coef0": 1.0},
    **{"svc_label_codes": False, "fit_intercept": True, "redraw": "run", "averaging": "stack"},
    "algorithm": "prose",
}
_DEFAULTS = _PLAIN_ONLY | {"mu1": "auto", "unit_codes": "auto"}

_RECODING = (("head", "svc"), ("algorithm", "listing"))
# Parameters that act only beside one of some other settings.
_NEEDS: dict[tuple[str, ...], tuple[tuple[str, object], ...]] = {
    ("max_nonzero", "noise"): (("coder", "sparse"),),
    _PATCH: (("coder", "patch"),),
    ("n_components", "atoms", "n_rounds"): (("coder", "horseshoe"), ("coder", "sparse")),
    ("sigma2", "tau"): (("coder", "horseshoe"),),
    ("eta",): (("coder", "horseshoe"), *_RECODING),
    ("gamma", "centres"): (("nodes", "rbf"),),
    ("svc_C", "svc_degree", "svc_coef0", "svc_label_codes"): (("head", "svc"),),
    ("mu3",): _RECODING,
    ("mu1",): (("fit_dictionary", True),),
    ("unit_codes",): (("refit", True),),
}


def _given(params: Params, defaults: Params) -> list[str]:
    return [name for name, default in defaults.items() if params.get(name, default) != default]


def _needs(params: Params) -> dict[str, str]:
    """The parameters that cannot act, each with the setting that it needs."""
    whole = {**_DEFAULTS, "fit_dictionary": True, "refit": True, **params}
    return {
        name: " or ".join(f"{other}={value!r}" for other, value in settings)
        for names, settings in _NEEDS.items()
        for name in names
        if not any(whole[other] == value for other, value in settings)
    }


def idle_parameters(params: Params) -> dict[str, str]:
    """Those of them that are set."""
    # A dictionary learner always fits its dictionary, and has a number as its default eta.
    given = _given(params, _DEFAULTS if "fit_dictionary" in params else _DEFAULTS | {"eta": SMALL_ETA})
    return {name: need for name, need in _needs(params).items() if name in given}


def applying(params: Params, is_table_network: bool) -> dict[str, Any]:
    """The parameters that act on the method that was trained."""
    idle = {*_needs(params), *(_PLAIN_ONLY if is_table_network else ())}
    return {name: value for name, value in params.items() if name not in idle}


def plain_parameters(params: Params) -> list[str]:
    """The parameters that are set, act, and belong to the plain network alone."""
    idle = idle_parameters(params)
    return [name for name in _given(params, _PLAIN_ONLY) if name not in idle]


def wanted_method(params: Params) -> str:
    """One of "table" and "network"; or "auto" where the parameters leave it to the data."""
    wanted = params.get("method", "network")
    if wanted == "auto" and params.get("monotonic_cst") is not None:
        return "table"
    if wanted == "auto" and (plain_parameters(params) or params.get("image_shape") is not None):
        return "network"
    return wanted


def _refused(params: Params) -> list[str]:
    return [] if wanted_method(params) == "network" else _given(params, _PLAIN_ONLY)


def require_applicable(params: Params) -> None:
    """Refuse a parameter of the plain network, unless that is the method; and likewise for the table's."""
    if params.get("monotonic_cst") is not None and wanted_method(params) == "network":
        raise InputError("the plain network has no monotonic_cst; leave it unset, or use method='table'")
    for name in _refused(params):
        need = idle_parameters(params).get(name)
        raise InputError(
            f"the table network has no {name}; leave it at its default, or use method='network'"
            + (f" with {need}" if need else "")
        )


def without_refused(params: Params) -> dict[str, Any]:
    """With the default in place of each parameter that `require_applicable` would refuse."""
    return {**params, **{name: _PLAIN_ONLY[name] for name in _refused(params)}}
