"""Search an estimator's parameters, scoring every candidate on the same reserve of a store's rows."""

import copy
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from sklearn.base import clone

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.rvfldl import RVFLDLEstimator
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._training.scoring import HeldOut
from rvfldl_dask._training.source import StoreSource, by_batch
from rvfldl_dask._training.svc_head import add_svc_head
from rvfldl_dask._training.training import make_plan
from rvfldl_dask._workflow.evaluation import evaluate
from rvfldl_dask.storage import Store

_log = logging.getLogger("rvfldl_dask")

_PENALTIES = ("mu1", "mu2")
# These act after the sums, so candidates that differ in nothing else share one pass over the rows.
_AFTER_SUMS = (*_PENALTIES, "mu3", "svc_C", "svc_degree", "svc_coef0")


@dataclass(frozen=True)
class Trial:
    """One candidate: what it changes, and its accuracy or PSNR on the reserve, or why it was refused."""

    params: dict[str, Any]
    score: float | None
    seconds: float
    reused_sums: bool = False
    error: str | None = None


class Search:
    """Tries changes to `estimator`. Of equal scores, the earlier wins.

    The folds' own scores cannot rank candidates: those rows differ with K and L, and the SVC has seen them.
    """

    def __init__(self, estimator: Any, store: Store, executor: Executor, fraction: float = 0.2) -> None:
        if not 0 < fraction < 1:
            raise InputError(f"the validation fraction must lie between 0 and 1, not {fraction}")
        self.metric = "accuracy" if estimator._labelled else "psnr"
        self.trials: list[Trial] = []
        self.n_validation = 0
        self._estimator, self._executor = estimator, executor
        self._training, self._validation = (
            StoreSource(store, fraction, reserved) for reserved in (False, True)
        )
        # Sums are large, so only the latest and the best candidate's are kept.
        self._summed: dict[str, Any] = {}
        self._best_model: Any = None

    @property
    def best(self) -> Trial:
        scored = [trial for trial in self.trials if trial.score is not None]
        if not scored:
            raise InputError(f"no candidate could be trained: {self.trials[0].error}")
        return max(scored, key=lambda trial: trial.score or 0.0)

    def grid(self, choices: Mapping[str, Sequence[Any]]) -> None:
        """Try every combination."""
        names = sorted(choices, key=lambda name: name in _AFTER_SUMS)
        for values in product(*(choices[name] for name in names)):
            self._try(dict(zip(names, values, strict=True)))

    def one_by_one(self, fixed: Sequence[str] = ()) -> None:
        """Try the estimator as it is, then neighbours of each parameter in turn, keeping what scores best."""
        if not isinstance(self._estimator, RVFLDLEstimator):
            raise InputError(
                f"{type(self._estimator).__name__} has no built-in search; list values with --try"
            )
        self._try({})
        start = self.best.params
        for name in [name for name, _ in _neighbours(self._best_model) if name not in fixed]:
            for value in dict(_neighbours(self._best_model)).get(name, ()):
                self._try({**start, name: value})
            start = self.best.params

    def _try(self, params: dict[str, Any]) -> None:
        start = time.perf_counter()
        try:
            model, reused = self._fit(clone(self._estimator).set_params(**params))
        except InputError as error:
            self.trials.append(Trial(params, None, time.perf_counter() - start, error=str(error)))
            _log.warning("%s: refused, because %s", describe(params), error)
            return
        result = evaluate(model, self._validation, self._executor)
        if not result["n_samples"]:
            raise InputError("no row fell into the validation share; raise --validation-fraction")
        if result[self.metric] is None:
            raise InputError(
                "the validation rows are reconstructed without error, so there is nothing to tune"
            )
        self.n_validation = result["n_samples"]
        self.trials.append(Trial(params, result[self.metric], time.perf_counter() - start, reused))
        _log.info("%s: %s %.4f", describe(params), self.metric, result[self.metric])
        if self.best is self.trials[-1]:
            self._best_model, self._summed["best"] = model, self._summed.get("latest")

    def _fit(self, candidate: Any) -> tuple[Any, bool]:
        """Return the fitted candidate, and whether earlier sums served."""
        if not isinstance(candidate, RVFLDLEstimator) or candidate.get_params()["algorithm"] == "listing":
            return candidate._fit_source(self._training, self._executor), False
        params = candidate.get_params()
        head = {name: value for name, value in params.items() if name == "head" or name.startswith("svc_")}
        # The ridge head keeps its sums, and the SVC can be added to it afterwards.
        ridge = clone(candidate).set_params(keep_sums=True, **({"head": "ridge"} if head else {}))
        if head.get("head") == "svc":
            shape = params["image_shape"] or self._training.image_shape
            make_plan(self._training, candidate._settings(0, shape)).lanes(self._executor)
        model = self._solved_again(ridge)
        reused = model is not None
        if model is None:
            self._summed.pop("latest", None)
            model = ridge._fit_source(self._training, self._executor)
        self._summed["latest"] = model
        return (self._with_svc(model, params) if head.get("head") == "svc" else model), reused

    def _solved_again(self, wanted: Any) -> Any:
        params = wanted.get_params()
        for earlier in filter(None, self._summed.values()):
            changed = [name for name, value in earlier.get_params().items() if value != params[name]]
            if not set(changed) <= set(_AFTER_SUMS):
                continue
            if not set(changed) & set(_PENALTIES):
                return earlier
            model = copy.copy(earlier).set_params(
                **{name: params[name] for name in changed if name in _PENALTIES}
            )
            try:
                return model._solve_again(self._executor)
            except InputError:  # a penalty below the rounding of float32 sums needs a pass in float64
                continue
        return None

    def _with_svc(self, ridge: Any, params: dict[str, Any]) -> Any:
        model = copy.copy(ridge).set_params(**params)
        state, settings = ridge._state, model._fitted_settings()
        held_out = HeldOut(state.sample, state.random_map.folds, state.class_weights)
        rows = by_batch(self._training, settings.decay)
        model._model, _ = add_svc_head(
            ridge._model, rows, held_out, state.class_weights, settings, self._executor
        )
        del model._state
        return model


def _neighbours(model: Any) -> Iterator[tuple[str, list[Any]]]:
    """For each parameter that affects this fitted model, values on both sides of the one it used."""

    def around(value: float, *factors: float) -> list[float]:
        return [float(f"{value * factor:.3g}") for factor in factors]

    def sizes(value: int) -> list[int]:
        return [size for size in (value // 2, value * 2) if size]

    params = model.get_params()
    svc = params.get("head") == "svc"
    if params["coder"] == "patch":
        yield "n_patch_atoms", sizes(model._model.coder.filters.shape[1])
    else:
        yield "n_components", sizes(model.n_components_)
    yield "n_hidden", sizes(model.n_hidden_)
    if params["coder"] == "horseshoe":
        yield "sigma2", around(params["sigma2"], 0.1, 10)
        yield "tau", around(params["tau"], 0.5, 2)
    if model.gamma_ is not None:
        yield "gamma", around(model.gamma_, 0.25, 0.5, 2)
    if svc or not model._labelled:
        yield "mu1", around(model.mu1_, 0.1, 0.3, 3, 10)
    if model._labelled:
        yield "mu2", around(model.mu2_, 0.1, 0.3, 3, 10)
    if svc:
        yield "mu3", around(params["mu3"] or 0.1, 0.3, 3)
        yield "svc_degree", [degree for degree in (2, 3, 4) if degree != params["svc_degree"]]
        yield "svc_C", around(params["svc_C"], 0.1, 10, 100)


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items()) or "(as given)"
