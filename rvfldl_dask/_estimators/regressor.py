"""The RVFLDL regressor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from rvfldl_dask._estimators.base import SupervisedEstimator, fact
from rvfldl_dask._estimators.inputs import is_store, numeric_targets
from rvfldl_dask._estimators.rvfldl import RVFLDLEstimator
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.regression import Regression, interval_levels, quantile_levels


def _values(task: Regression, predictor: Predictor, X: Array) -> Array:
    values = task.predictions(predictor, X)
    return values[:, 0] if task.as_vector else values


def _quantiles(task: Regression, levels: tuple[float, ...], predictor: Predictor, X: Array) -> Array:
    """Flat, as a Dask matrix maps to a matrix."""
    return task.quantiles(predictor.scores(X), levels).reshape(len(X), -1)


class RVFLDLRegressor(RegressorMixin, RVFLDLEstimator, SupervisedEstimator):
    """Predict one or more numbers with the model of `RVFLDLClassifier`, whose parameters these are.

    The targets are standardised, and take the place of the one-hot labels H in eq. 4.6. No dictionary is
    fitted unless `fit_dictionary` asks for one.

    A target that was never negative is never predicted so, and neither are its quantiles. For a rate, give
    count / exposure as y and the exposure as `sample_weight`.

    Attributes
    ----------
    feature_importances_ : array of shape (n_features,)
        How far the outputs move when each column is shuffled, scaled to add up to 1.
    held_out_rmse_ : float or None
        The root mean squared error to expect on the next rows.
    validation_ : Validation
        Its `split` says on which rows that was measured, and `periods` has each period's or fold's score.
    fold_scores_ : array of shape (r, k)
        The held-out error of each run and fold.
    n_components_, n_hidden_, n_runs_, scaling_, eta_, gamma_, mu1_, mu2_ : number or str
        The values used.
    n_features_in_, n_samples_seen_ : int
        The source's columns, and the rows learned.
    feature_names_in_ : array of shape (n_features_in_,)
        Only if the columns had names.
    """

    eta_, mu2_, held_out_rmse_ = fact("eta"), fact("mu2"), fact("held_out")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        method: str = "auto",
        n_hidden: int | str = "auto",
        n_runs: int | str = "auto",
        n_folds: int = 3,
        scaling: str = "auto",
        coder: str = "horseshoe",
        atoms: str = "samples",
        sigma2: float = 0.01,
        tau: float = 1.0,
        eta: float | str = "auto",
        max_nonzero: int | None = None,
        noise: float | str = "auto",
        n_rounds: int | str = "auto",
        patch_size: int | str = "auto",
        patch_layers: int | str = "auto",
        n_patch_atoms: int | str = "auto",
        patch_threshold: float | str = "auto",
        pool_grid: int | str = "auto",
        image_shape: tuple[int, ...] | None = None,
        augment: int = 0,
        mirror: bool | str = "auto",
        nodes: str = "rbf",
        gamma: float | str = "auto",
        mu1: float | str = "auto",
        mu2: float | str = "auto",
        fit_intercept: bool = True,
        fit_dictionary: bool = False,
        redraw: str = "run",
        averaging: str = "stack",
        time_column: str | int | None = "auto",
        text_columns: str | Sequence[str] = "auto",
        monotonic_cst: Mapping[str, int] | Sequence[int] | None = None,
        decay: float = 1.0,
        keep_sums: bool = True,
        dtype: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from the rows of X, and forget any earlier ones.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
            A frame may hold text, categories and times. NaN is a gap. A store brings its own targets.
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Each row's customer, patient or the like. The model is then tuned and judged on new groups.

        Returns
        -------
        self
        """
        return super().fit(X, y, sample_weight, groups)._shaped_as(y)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn more rows exactly, with the feature map that the model has.

        The first call draws that map from its own rows, so give it a large, mixed batch.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
            Given a store that it has learned from, the model learns the batches appended since, and forgets
            the withdrawn ones.
        y : array of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Each row's customer, patient or the like. The model is then tuned and judged on new groups.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, None, sample_weight, groups)._warn()._shaped_as(y)

    def predict(self, X: Any) -> Array:
        """Predict each row's targets.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_targets)
            Shaped as y was.
        """
        return self._predict(partial(_values, self._task), X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Give an interval around each prediction.

        It comes from the held-out residuals, and is wider for predictions whose errors are larger.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
        coverage : float
            The share of new rows' targets that the intervals should hold.

        Returns
        -------
        lower : array
            Shaped as the predictions.
        upper : array
            Likewise.
        """
        ends = self.predict_quantiles(X, interval_levels(coverage))
        return ends[..., 0], ends[..., 1]

    def predict_quantiles(self, X: Any, quantiles: Any = (0.1, 0.5, 0.9)) -> Array:
        """Give values below which these shares of the targets should lie. They never cross.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
        quantiles : sequence of float
            Each between 0 and 1.

        Returns
        -------
        array of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
        """
        task, levels = self._task, quantile_levels(quantiles)
        values = self._predict(partial(_quantiles, task, levels), X)
        if task.as_vector:
            return values
        return np.stack([values[:, at :: len(levels)] for at in range(len(levels))], axis=-1)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure R^2, averaged over the targets.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
        y : array of shape (n_samples,) or (n_samples, n_targets)
            Not given with a store.
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        float
        """
        if is_store(X):
            return self._evaluate(X, y, sample_weight).as_json()["r2"] or 0.0
        from sklearn.metrics import r2_score

        return float(
            r2_score(np.asarray(numeric_targets(y)), np.asarray(self.predict(X)), sample_weight=sample_weight)
        )

    @property
    def _task(self) -> Regression:
        task = self._model.task
        assert isinstance(task, Regression)
        return task

    def _shaped_as(self, y: Any) -> Self:
        """A single target that came as a column is predicted as one."""
        if y is None or len(getattr(y, "shape", None) or np.asarray(y).shape) == 1:
            return self
        return self._adopt(replace(self._model, task=replace(self._task, as_vector=False)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
