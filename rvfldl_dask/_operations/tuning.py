"""Search an estimator's parameters, scoring every candidate on the same validation split of a store."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._model.applicability import wanted_method
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._model.training import describe_plan, solve_again, train
from rvfldl_dask._tasks.base import GAINS, LOSSES
from rvfldl_dask.storage import Store

logger = logging.getLogger("rvfldl_dask")

# These act after the sums, so candidates that differ in nothing else share one pass over the rows.
_AFTER_SUMS = ("mu1", "mu2", "mu3", "head", "svc_C", "svc_degree", "svc_coef0")


@dataclass(frozen=True)
class Trial:
    """One candidate: what it changes, and its score on the validation split, or why it was refused."""

    params: dict[str, Any]
    score: float | None
    seconds: float
    reused_sums: bool = False
    error: str | None = None


class ParameterSearch:
    """Tries changes to a spec. Of equal scores, the earlier wins.

    The folds' own scores cannot rank candidates: those rows differ with K and L, and the SVC has seen them.
    """

    def __init__(
        self,
        spec: ModelSpec,
        store: Store,
        executor: Executor,
        fraction: float = 0.2,
        metric: str | None = None,
    ) -> None:
        if not 0 < fraction < 1:
            raise InputError(f"the validation fraction must lie between 0 and 1, not {fraction}")
        usual = "mean_cost" if isinstance(spec.params.get("threshold"), Mapping) else spec.task_type.metric
        self.metric, self.trials, self.n_validation = metric or usual, list[Trial](), 0
        metrics = [score.name for score in fields(spec.task_type.scores_type) if score.name in GAINS | LOSSES]
        if self.metric not in metrics:
            raise InputError(f"--metric must be one of {', '.join(metrics)}, not {metric!r}")
        self._spec, self._executor = spec, executor
        self._training, self._validation = (
            Source.of_store(store, fraction, inside) for inside in (False, True)
        )
        # Sums are large, so only the latest and the best candidate's are kept.
        self._summed: dict[str, FittedModel | None] = {}
        self._neighbours: dict[str, list[Any]] = {}

    @property
    def best(self) -> Trial:
        scored = [trial for trial in self.trials if trial.score is not None]
        if not scored:
            raise InputError(f"no candidate could be trained: {self.trials[0].error}")
        return (min if self.metric in LOSSES else max)(scored, key=lambda trial: trial.score or 0.0)

    def grid(self, choices: Mapping[str, Sequence[Any]]) -> None:
        """Try every combination."""
        names = sorted(choices, key=lambda name: name in _AFTER_SUMS)
        for values in product(*(choices[name] for name in names)):
            self._try(dict(zip(names, values, strict=True)))

    def one_by_one(self, fixed: Sequence[str] = ()) -> None:
        """Try the spec as it is, then neighbours of each parameter in turn, keeping what scores best."""
        self._try({})
        start = self.best.params
        if not self._neighbours:
            raise InputError(f"{self._spec.estimator} has no built-in search; list values with --try")
        for name in [name for name in self._neighbours if name not in fixed]:
            for value in self._neighbours.get(name, ()):
                self._try({**start, name: value})
            start = self.best.params

    def _try(self, params: dict[str, Any]) -> None:
        start = time.perf_counter()
        try:
            model, reused = self._fit(self._spec.with_params(**params))
        except InputError as error:
            self.trials.append(Trial(params, None, time.perf_counter() - start, error=str(error)))
            logger.warning("%s: refused, because %s", describe(params), error)
            return
        scores = model.evaluate(self._validation, self._executor)
        if not scores.n_samples:
            raise InputError("no row fell into the validation share; raise --validation-fraction")
        if math.isinf(scores.figure):
            raise InputError(
                "the validation rows are reconstructed without error, so there is nothing to tune"
            )
        if (score := getattr(scores, self.metric)) is None:
            raise InputError(f"this model has no {self.metric} on these rows; name another --metric")
        self.n_validation = scores.n_samples
        self.trials.append(Trial(params, score, time.perf_counter() - start, reused))
        logger.info("%s: %s %.4f", describe(params), self.metric, score)
        if self.best is self.trials[-1]:
            self._neighbours = model.method.neighbours(model.predictor, model.record.facts)
            self._summed["best"] = self._summed.get("latest")

    def _fit(self, spec: ModelSpec) -> tuple[FittedModel, bool]:
        """Return the fitted candidate, and whether earlier sums served."""
        rows, executor, svc = self._training, self._executor, spec.params.get("head") == "svc"
        if "keep_sums" not in spec.params or spec.params.get("algorithm") == "listing":
            return train(spec, rows, executor), False
        if "method" in spec.params:  # or the ridge head, in the SVC's place, might choose another
            spec = spec.with_params(method=wanted_method(spec.params))
        # The ridge head keeps its sums, and the SVC can be added to it afterwards.
        ridge = spec.with_params(keep_sums=True, **({"head": "ridge"} if svc else {}))
        for earlier in filter(None, self._summed.values()):
            if set(ridge.changed_from(earlier.spec)) <= set(_AFTER_SUMS):
                with suppress(InputError):  # a penalty below the rounding of float32 sums needs a new pass
                    self._summed["latest"] = earlier
                    return solve_again(earlier, spec, rows, executor), True
        self._summed["latest"] = None
        if svc:
            list(describe_plan(spec, rows, executor))  # refuses too many rows before they are summed
        self._summed["latest"] = model = train(ridge, rows, executor)
        return (solve_again(model, spec, rows, executor) if svc else model), False


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items()) or "(as given)"
