"""What all estimators share: fitting from any source, applying a model block by block, and saving."""

import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.inputs import as_source, checked_rows, executor_for, is_dask, is_store
from rvfldl_dask._estimators.rules import Rule, check_parameters
from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._maths.calibration import probabilities
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Span, require_finite
from rvfldl_dask._training.source import ArraySource, Source, StoreSource


def fitted(read: Callable[[Any], Any]) -> property:
    """A fitted attribute, computed from the estimator. It is missing until `fit`."""

    def get(estimator: "Estimator") -> Any:
        check_is_fitted(estimator)
        return read(estimator)

    return property(get)


def _stack(parts: list[Any]) -> Any:
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _apply_to_span(function: Callable[[Array], Any], span: Span) -> Any:
    return _stack([function(block.X) for block in span.blocks()])


def _apply_to_chunk(X: Any, function: Callable[[Array], Any], block_info: Any = None) -> Any:
    X = X.toarray() if sparse.issparse(X) else np.asarray(X)
    require_finite(X, block_info[0]["array-location"][0][0])
    return function(X) if len(X) else function(np.zeros((1, X.shape[1]), X.dtype))[:0]


class Estimator(BaseEstimator):
    """Base of all estimators.

    A subclass lists `_rules` for its parameters and implements `_train`. Fitting sets `_model`, a stored
    part that holds all that prediction needs, and `_record`, plain facts about the training.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {}
    _labelled: ClassVar[bool] = False
    _model: Any
    _record: dict[str, Any]
    random_state: Any

    @classmethod
    def from_preset(cls, name: str, **params: Any) -> Self:
        """Make an estimator with a preset's parameters, overridden by `params`."""
        from rvfldl_dask._estimators.presets import preset_parameters

        return cls(**{**preset_parameters(name, cls), **params})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a new folder or fsspec URL, from which `load_model` reads it."""
        from rvfldl_dask._estimators.loading import save_model

        check_is_fitted(self)
        save_model(self, os.fspath(path))

    def _train(self, source: Source, executor: Executor, checkpoint: str | None, seed: int) -> Any:
        """Return the model. Every random draw follows from `seed`."""
        raise NotImplementedError

    def _details(self) -> dict[str, Any]:
        """What `_summary` says of this kind of model, as JSON values."""
        return {}

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        self._check_parameters()
        # A fit that fails must not leave an old model beside the new data's width.
        self.__dict__.pop("_model", None)
        source = as_source(self, X, y, sample_weight, self._labelled, reset=True)
        return self._fit_source(source, executor_for(source))

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False), self._rules)

    def _check_source(self, source: Source) -> None:
        if not source.n_samples:
            raise InputError("there are no rows to learn from")
        if self._labelled and source.classes is None:
            raise InputError(f"{type(self).__name__} needs labels, and the data has none")
        if self._labelled and source.classes is not None and len(source.classes) < 2:
            raise InputError(f"the data has only one class ({source.classes[0]}); a classifier needs two")

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _fit_source(self, source: Source, executor: Executor, checkpoint: str | None = None) -> Self:
        self._check_parameters()
        self._check_source(source)
        seed, start = self._seed(), time.perf_counter()
        shape = getattr(self, "image_shape", None)
        shape = source.image_shape if shape is None else shape
        if shape is not None and np.prod(shape) != source.n_features:
            raise InputError(f"image_shape {tuple(shape)} does not match the {source.n_features} features")
        self._record = {
            "seed": seed,
            "n_samples": source.n_samples,
            "image_shape": None if shape is None else [int(size) for size in shape],
            **origin(source),
        }
        self._model = self._train(source, executor, checkpoint, seed)
        self._record["seconds"] = time.perf_counter() - start
        self._set_columns(source.n_features, source.feature_names)
        if self._labelled:
            self.classes_ = source.classes
        return self

    def _set_columns(self, n_features: int, names: tuple[str, ...] | None) -> None:
        self.n_features_in_ = n_features
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _check_columns(self, source: Source) -> None:
        if source.n_features != self.n_features_in_:
            raise InputError(f"the data has {source.n_features} features, the model {self.n_features_in_}")
        names = getattr(self, "feature_names_in_", None)
        if names is not None and source.feature_names is not None:
            for mine, theirs in zip(names, source.feature_names, strict=True):
                if mine != theirs:
                    raise InputError(f"the data has the column {theirs!r} where the model has {mine!r}")

    def _apply(self, function: Callable[[Array], Any], X: Any) -> Any:
        """Call `function` on X block by block. A Dask array gives a lazy Dask array."""
        check_is_fitted(self)
        if is_store(X):
            source = as_source(self, X, None, None, labelled=False, reset=False)
            self._check_columns(source)
            return map_rows(function, source)
        X = checked_rows(self, X, reset=False)
        return map_rows(function, X if is_dask(X) else ArraySource(X))

    def _summary(self) -> dict[str, Any]:
        """The model in JSON values, for `rvfldl info`, registries and artifacts."""
        names = getattr(self, "feature_names_in_", None)
        classes = getattr(self, "classes_", None)
        return {
            "estimator": type(self).__name__,
            "n_features": self.n_features_in_,
            "classes": _plain(classes),
            "feature_names": _plain(names),
            "params": _plain(self.get_params(deep=False)),
            **_plain(self._record),
            **_plain(self._details()),
        }

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def origin(source: Source | None) -> dict[str, Any]:
    """Which store, version and batches the rows come from."""
    if not isinstance(source, StoreSource):
        return {"store_id": None, "store_version": None, "data_version": None, "batches": [], "reserve": 0.0}
    store = source.store
    return {
        "store_id": store.store_id,
        "store_version": store.version,
        "data_version": store.data_version,
        "batches": [batch.number for batch in store.batches],
        "reserve": source.reserve,
    }


def map_rows(function: Callable[[Array], Any], rows: Any) -> Any:
    """Call `function` on each block of a source, or lazily on each chunk of a Dask matrix."""
    if not is_dask(rows):
        executor, shared = executor_for(rows), Held(function, "model")
        spans = rows.spans(executor.slots)
        return _stack(executor.run([job("apply-model", _apply_to_span, shared, span) for span in spans]))
    import dask

    rows = rows.rechunk({1: -1})
    example = function(np.zeros((1, rows.shape[1]), rows.dtype))
    return rows.map_blocks(
        _apply_to_chunk,
        dask.delayed(function, pure=False, traverse=False),
        chunks=(rows.chunks[0], *((size,) for size in example.shape[1:])),
        drop_axis=[1] if example.ndim == 1 else [],
        meta=example[:0],
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def _labels(model: Any, classes: Array, X: Array) -> Array:
    return classes[model.scores(X).argmax(axis=1)]


def _decisions(model: Any, X: Array) -> Array:
    scores = model.scores(X).astype(np.float64)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _probabilities(model: Any, X: Array) -> Array:
    return probabilities(model.scores(X), model.temperature)


class Classifier(ClassifierMixin, Estimator):
    """Base of the classifiers. Their model has `scores(X)`, of shape (n, classes), and a `temperature`."""

    _labelled = True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X, an array, data frame or Dask array with labels y, or a store or its address."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The class of each row."""
        check_is_fitted(self)
        assert self.classes_ is not None
        return self._apply(partial(_labels, self._model, self.classes_), X)

    def decision_function(self, X: Any) -> Array:
        """Scores of shape (n_samples, n_classes); with two classes, the second's lead over the first."""
        check_is_fitted(self)
        return self._apply(partial(_decisions, self._model), X)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self._apply(partial(_probabilities, self._model), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on X and y, or on a store."""
        if is_store(X):
            from rvfldl_dask._workflow.evaluation import evaluate

            check_is_fitted(self)
            source = as_source(self, X, y, sample_weight, labelled=True, reset=False)
            return evaluate(self, source, executor_for(source))["accuracy"]
        if y is None:
            raise InputError("score needs the labels y, unless X is a store")
        predicted, truth = np.asarray(self.predict(X)), np.asarray(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if predicted.dtype == object and truth.shape == predicted.shape:  # sklearn cannot sort all objects
            return float(np.average(predicted == truth, weights=weights))
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(truth, predicted, sample_weight=weights))
