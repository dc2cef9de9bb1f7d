"""What the two RVFLDL estimators share: their rules, training, updating and fitted attributes."""

import time
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators import rules
from rvfldl_dask._estimators.base import Estimator, fitted, origin
from rvfldl_dask._estimators.inputs import as_source, executor_for
from rvfldl_dask._estimators.rules import AUTO, FLAG, NONE, POSITIVE, Rule, integer, one_of
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.scaling import SCALINGS
from rvfldl_dask._training import training
from rvfldl_dask._training.classes import Relabelled, united
from rvfldl_dask._training.settings import Settings
from rvfldl_dask._training.source import Portions, Source, StoreSource

# These act after the sums, so they may change between updates. All others are frozen with the map.
_FREE_IN_UPDATES = ("mu1", "mu2", "mu3", "decay", "averaging", "random_state", "class_weight")


def _can_update(estimator: "RVFLDLEstimator") -> bool:
    params = estimator.get_params(deep=False)
    if params.get("head") == "svc":
        raise AttributeError("the svc head needs every row at once; call fit, or use head='ridge'")
    return True


class RVFLDLEstimator(Estimator):
    """Base of `RVFLDLClassifier` and `RVFLDictionaryLearning`."""

    _model: Network
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1) | AUTO,
        "n_hidden": integer(0) | AUTO,
        "n_runs": integer(1) | AUTO,
        "n_folds": integer(1),
        "scaling": one_of("auto", *SCALINGS),
        "coder": one_of("horseshoe", "sparse"),
        "atoms": one_of("samples", "gaussian"),
        "sigma2": POSITIVE,
        "tau": POSITIVE,
        "eta": POSITIVE,
        "sample_codes": FLAG,
        "max_nonzero": integer(1) | NONE,
        "noise": rules.NOT_NEGATIVE | AUTO,
        "n_rounds": integer(0) | AUTO,
        "nodes": one_of("rbf", "sigmoid"),
        "gamma": POSITIVE | AUTO,
        "mu1": POSITIVE | AUTO,
        "fit_intercept": FLAG,
        "redraw": one_of("run", "fold"),
        "averaging": one_of("stack", "elementwise"),
        "algorithm": one_of("prose", "listing"),
        "image_shape": rules.IMAGE_SHAPE,
        "decay": rules.FRACTION,
        "keep_sums": FLAG,
        "dtype": one_of("auto", "float32", "float64"),
        "random_state": rules.SEED,
    }

    n_components_ = fitted(lambda self: self._record["n_components"])
    n_hidden_ = fitted(lambda self: self._record["n_hidden"])
    n_runs_ = fitted(lambda self: self._record["n_runs"])
    n_samples_seen_ = fitted(lambda self: self._record["n_samples"])
    scaling_ = fitted(lambda self: self._record["scaling"])
    gamma_ = fitted(lambda self: self._record["gamma"])
    mu1_ = fitted(lambda self: self._record["mu1"])
    round_errors_ = fitted(lambda self: np.array(self._record["round_errors"], dtype=float))
    fold_scores_ = fitted(lambda self: np.array(self._record["fold_scores"], dtype=float))
    dictionary_ = fitted(lambda self: self._model.dictionary and self._model.dictionary.weights)

    def _settings(self, seed: int, image_shape: Any) -> Settings:
        params = self.get_params(deep=False)
        params = {name: params[name] for name in params if name in Settings.__dataclass_fields__}
        params["image_shape"] = None if image_shape is None else tuple(int(size) for size in image_shape)
        settings = Settings(**params, seed=seed, labelled=self._labelled)
        if settings.image_shape is None and (settings.coder == "patch" or settings.augment):
            what = "coder='patch'" if settings.coder == "patch" else "augment"
            raise InputError(f"{what} needs image_shape, as a parameter or from `ingest --image-shape`")
        if settings.sample_codes and settings.coder != "horseshoe":
            raise InputError("sample_codes needs coder='horseshoe'")
        if not settings.fit_dictionary and (settings.head == "svc" or settings.algorithm == "listing"):
            raise InputError("head='svc' and algorithm='listing' need fit_dictionary=True")
        if settings.redraw == "fold" and settings.algorithm == "listing":
            raise InputError("algorithm='listing' draws its nodes once, so it needs redraw='run'")
        return settings

    def _fitted_settings(self) -> Settings:
        return self._settings(self._record["seed"], self._record["image_shape"])

    def _frozen_parameters(self) -> dict[str, str]:
        settings = vars(self._fitted_settings())
        return {name: str(value) for name, value in settings.items() if name not in _FREE_IN_UPDATES}

    def _train(self, source: Source, executor: Executor, checkpoint: str | None, seed: int) -> Network:
        trained = training.train(source, self._fitted_settings(), executor, checkpoint)
        self._state: Any = trained.state
        self._record.update(trained.facts, n_updates=0, frozen=self._frozen_parameters())
        self._record["map_batches"] = self._record["batches"]
        return trained.network

    def _kept_state(self) -> training.State:
        """The sums to go on from; an error says why there are none, or why they no longer fit."""
        from rvfldl_dask._estimators.loading import kept_state

        self._check_parameters()
        now = self._frozen_parameters()
        for name, value in self._record["frozen"].items():
            if now.get(name) != value:
                raise InputError(f"{name} was {value} when the sums were taken; to change it, train in full")
        if reason := self._fitted_settings().why_not_updatable():
            raise InputError(f"the model cannot be updated exactly: {reason}")
        return kept_state(self)

    def _learn_more(
        self, source: Source, rows: Portions, keep: float, executor: Executor, checkpoint: str | None = None
    ) -> Self:
        """Add rows of `source` to the sums so far, times `keep`. On an error the model stays as it was."""
        self._check_columns(source)
        if self._labelled and source.classes is None:
            raise InputError("the new rows have no labels")
        start, settings = time.perf_counter(), self._fitted_settings()
        trained = training.learn_more(self._kept_state(), source, rows, keep, settings, executor, checkpoint)
        n_samples = trained.facts["n_new_samples"] + (self._record["n_samples"] if keep else 0)
        counts = {"n_samples": n_samples, "n_updates": self._record["n_updates"] + 1}
        return self._adopt(trained, {**counts, "seconds": time.perf_counter() - start})

    def _solve_again(self, executor: Executor) -> Self:
        """Solve the kept sums under the penalties that are now set."""
        return self._adopt(training.solve_again(self._kept_state(), self._fitted_settings(), executor), {})

    def _adopt(self, trained: training.Trained, facts: dict[str, Any]) -> Self:
        assert trained.state is not None
        self._model, self._state = trained.network, trained.state
        self._record = {**self._record, **trained.facts, **facts}
        if self._labelled:
            self.classes_ = trained.state.classes
        return self

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        self._check_parameters()
        source = as_source(self, X, y, sample_weight, self._labelled, reset=first)
        executor = executor_for(source)
        if (
            isinstance(source, StoreSource)
            and not first
            and source.store.store_id == self._record["store_id"]
        ):
            from rvfldl_dask._workflow.training import update

            self.__dict__.update(vars(update(self, source.store, executor)))
            return self
        if classes is not None and source.classes is not None:
            everything = united(np.unique(classes), source.classes)
            source = source if len(everything) == len(source.classes) else Relabelled(source, everything)
        if first:
            return self._fit_source(source, executor)
        self._learn_more(source, Portions(((source, 1.0),)), self._fitted_settings().decay, executor)
        # The sums no longer belong to one store, so `rvfldl update` must not go on from them.
        self._record.update(origin(None))
        return self

    def _summary(self) -> dict[str, Any]:
        return {name: value for name, value in super()._summary().items() if name != "frozen"}


updatable = available_if(_can_update)
