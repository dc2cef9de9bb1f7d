"""What all estimators share: fitting from any source, applying the model block by block, and saving."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import rvfldl_dask
from rvfldl_dask._data.labels import is_missing
from rvfldl_dask._data.partitions import PARTITION_ROWS
from rvfldl_dask._errors import DataWarning, InputError
from rvfldl_dask._estimators.groups import with_groups
from rvfldl_dask._estimators.inputs import (
    as_source,
    executor_for,
    is_one_row,
    is_store,
    plain_rows,
    rows_to_predict,
    store_source,
)
from rvfldl_dask._estimators.presets import preset_parameters
from rvfldl_dask._export import export_model, to_onnx
from rvfldl_dask._export.scores import HeldOutScores
from rvfldl_dask._model.applying import apply_to_matrix, apply_to_source
from rvfldl_dask._model.explanation import TASK_ROWS
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.format import read_model, write_model
from rvfldl_dask._model.spec import ESTIMATORS, FREE_IN_UPDATES, ModelSpec
from rvfldl_dask._model.training import train
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tasks.base import Predictor, Scores
from rvfldl_dask._tasks.classification import Classification


def fitted(read: Callable[[Any], Any]) -> property:
    """A fitted attribute, computed from the fitted model. It is missing until `fit`."""
    return property(lambda estimator: read(estimator._model))


def fact(name: str, convert: Callable[[Any], Any] = lambda value: value) -> property:
    """A fitted attribute that is one of the method's facts."""
    return fitted(lambda model: convert(getattr(model.record.facts, name)))


floats = partial(np.array, dtype=float)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Base of all estimators. They turn parameters into a `ModelSpec`, and hold the `FittedModel`."""

    n_components_, scaling_ = fact("n_components"), fact("scaling")
    n_samples_seen_ = fitted(lambda model: model.record.n_samples)
    validation_ = fitted(lambda model: model.record.validation)
    _n_features_out = n_components_
    verbose: Any

    @classmethod
    def from_preset(cls, name: str, **params: Any) -> Self:
        """Make an estimator with a preset's parameters.

        Parameters
        ----------
        name : str
            "default", "paper", "image", "sparse", "svgdl" or "gebddl", whichever serve this class.
        **params
            Override the preset's parameters.

        Returns
        -------
        estimator
            Not yet fitted.
        """
        return cls(**preset_parameters(name, cls, params))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from the rows of X, and forget any earlier ones.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
            Of shape (n_samples, n_features). A frame may hold text, categories and times. NaN is a gap.
            A store, or its address, brings its own labels.
        y : array of shape (n_samples,), optional
            The labels. A dictionary learner ignores them.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 is the same as the row twice.
        groups : array of shape (n_samples,), optional
            Each row's customer, patient or the like. The model is then tuned and judged on new groups.

        Returns
        -------
        self
        """
        spec = self._spec()
        # A fit that fails must not leave an old model beside the new data's width.
        self.__dict__.pop("_fitted", None)
        source = with_groups(as_source(self, X, y, sample_weight, spec.task_type, None), groups)
        with executor_for(source, self.verbose) as executor:
            return self._adopt(train(spec, source, executor))._warn()

    def transform(self, X: Any) -> Any:
        """Code each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples, n_components_)
            The codes x.
        """
        return self._apply(self._model.predictor.encode, X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, for `load_model` and the commands to read. It contains training rows.

        Parameters
        ----------
        path : str or path-like
            A new folder or fsspec URL.
        """
        model, params = self._model, self.get_params(deep=False)
        # Parameters that were set since, and that the next update will heed.
        later = {name: params[name] for name in FREE_IN_UPDATES if name in params and name != "class_weight"}
        write_model(replace(model, spec=model.spec.with_params(**later)), os.fspath(path))

    def export(self, path: str | os.PathLike[str], exact: bool = False) -> HeldOutScores:
        """Write the model as an ONNX file, which predicts with onnxruntime alone. Needs the extra "onnx".

        Parameters
        ----------
        path : str or path-like
            A new file or fsspec URL.
        exact : bool, default=False
            Write the model as it is, with the training rows that it holds. By default the file has means of
            ten or more rows in their place, and no level that fewer rows have.

        Returns
        -------
        scores
            The held-out `metric` of the `file` and of the `model`. It warns if the file's is much worse.

        Raises
        ------
        InputError
            For a dictionary learner, the svc head, the sparse coder and sampled codes.
        """
        return export_model(self._model, path, exact).scores.warned()

    def log_to_mlflow(self, name: str, X: Any, exact: bool = False, **options: Any) -> Any:
        """Log the file that `export` writes as an MLflow model with a signature. Needs mlflow, and "onnx".

        Parameters
        ----------
        name : str
            The logged model's name.
        X : array or pandas data frame
            Rows like those that will be served. Only their columns' names and types are logged.
        exact : bool, default=False
            As for `export`.
        **options
            For `mlflow.pyfunc.log_model`, such as `registered_model_name`.

        Returns
        -------
        mlflow.models.model.ModelInfo
        """
        export = to_onnx(self._model, exact)
        from rvfldl_dask._export.pyfunc import log_file

        metadata = {"held_out": vars(export.scores.warned())} | options.pop("metadata", {})
        return log_file(export.contents, name, X, metadata=metadata, **options)

    def _keep(self, arguments: Mapping[str, Any]) -> None:
        """Store a constructor's arguments as they are, under their names, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @property
    def _model(self) -> FittedModel:
        if "_fitted" not in self.__dict__:  # the check is slow beside a prediction for one row
            check_is_fitted(self)
        return self._fitted

    def _spec(self) -> ModelSpec:
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__name__ in ESTIMATORS)
        return ModelSpec(name, self.get_params(deep=False))

    def _adopt(self, model: FittedModel) -> Self:
        self._fitted, self.n_features_in_ = model, model.schema.n_features
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.feature_names is not None:
            self.feature_names_in_ = np.array(model.schema.feature_names, dtype=object)
        if model.classes is not None:
            self.classes_ = model.classes
        return self

    def _warn(self) -> Self:
        for text in self._fitted.record.warnings:
            warnings.warn(text, DataWarning, stacklevel=3)
        return self

    def _apply(self, function: Callable[[Array], Any], X: Any, size: int = PARTITION_ROWS) -> Any:
        """Call `function` on X block by block. A Dask array gives a lazy Dask array."""
        if (rows := plain_rows(X, self._model.schema)) is not None:
            return apply_to_matrix(function, rows)
        if not is_store(X):
            return apply_to_matrix(function, rows_to_predict(self, X, self._model), size)
        source = store_source(X)
        self._model.schema.require(source.schema)
        with executor_for(source) as executor:
            return apply_to_source(function, self._model.reading(source), executor, size)

    def _predict(self, function: Callable[[Predictor, Array], Any], X: Any) -> Any:
        """As `_apply`, for a function of the model's scores."""
        predictor: Any = self._model.predictor
        if isinstance(predictor, TableNetwork) and is_one_row(X):
            from rvfldl_dask._tables.one_row import for_one_row  # importing numba is slow

            predictor = for_one_row(predictor)
        return self._apply(partial(function, predictor), X)

    def _evaluate(self, store: Any, y: Any, sample_weight: Any) -> Scores:
        source = as_source(self, store, y, sample_weight, type(self._model.task), self._model.schema)
        with executor_for(source) as executor:
            return self._model.evaluate(source, executor)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save`, a command or a flow wrote. Nothing is unpickled.

    Parameters
    ----------
    path : str or path-like
        A folder or fsspec URL. A registry gives its current version, and PATH@N its version N.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.
    """
    model = read_model(path)
    return getattr(rvfldl_dask, model.spec.estimator)(**model.spec.params)._adopt(model)


class SupervisedEstimator(Estimator):
    """Base of the classifiers and the regressor."""

    @property
    def feature_importances_(self) -> Array:
        if (found := self._model.importances) is None:
            raise AttributeError(
                "feature_importances_ needs at most 1000 columns, and a model that holds rows"
            )
        return found

    def explain(self, X: Any) -> Array:
        """Split each row's prediction into a contribution of each column, and a baseline.

        These are Shapley values against a sample of the training rows. They add up to the prediction; for two
        classes, to the log-odds of the second; and for more, to scores whose softmax is `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples, n_features + 1)
            The baseline comes last. Several targets, or more than two classes, each lie along a third axis.
        """
        explainer = self._model.explainer
        found = self._apply(explainer, X, TASK_ROWS)
        return found[:, :, 0] if found.shape[2] == 1 else found


def _decisions(predictor: Predictor, X: Array) -> Array:
    scores = predictor.scores(X).astype(np.float64)
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


class Classifier(ClassifierMixin, SupervisedEstimator):
    """Base of the classifiers."""

    threshold_ = fitted(lambda model: model.task.threshold)
    positive_class_ = fitted(
        lambda model: model.classes[model.task.positive] if len(model.classes) == 2 else None
    )

    def predict(self, X: Any) -> Array:
        """Predict each row's class: the likeliest, unless there is a `threshold`.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples,)
            Lazy for a Dask array, like the results of the other methods.
        """
        return self._predict(self._task.predictions, X)

    def decision_function(self, X: Any) -> Array:
        """Score each class, before calibration.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples, n_classes)
            With two classes, the second's lead over the first, of shape (n_samples,).
        """
        return self._predict(_decisions, X)

    def predict_proba(self, X: Any) -> Array:
        """Estimate each class's probability, from its score, as calibrated on held-out rows.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._predict(self._task.probabilities, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure the accuracy on the rows that have a label.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
        y : array of shape (n_samples,)
            Not given with a store.
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        float
        """
        if is_store(X):
            return self._evaluate(X, y, sample_weight).figure
        if y is None:
            raise InputError("score needs the labels y, unless X is a store")
        predicted, truth = np.asarray(self.predict(X)), np.asarray(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if (unlabelled := getattr(self, "unlabelled_value", None)) is not None:
            labels = truth.ravel().astype(object)
            known = np.array([not is_missing(label) and label != unlabelled for label in labels])
            weights = known if weights is None else known * weights
            return float(np.average(predicted[known] == labels[known], weights=weights[known]))
        if predicted.dtype == object and truth.shape == predicted.shape:  # sklearn cannot sort all objects
            return float(np.average(predicted == truth, weights=weights))
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(truth, predicted, sample_weight=weights))

    @property
    def _task(self) -> Classification:
        task = self._model.task
        assert isinstance(task, Classification)
        return task
