"""The margin-guided classifiers, SVGDL and GEBDDL."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rvfldl_dask._estimators import rules
from rvfldl_dask._estimators.base import Classifier, fitted
from rvfldl_dask._estimators.rules import AUTO, FLAG, NONE, NOT_NEGATIVE, POSITIVE, Rule, integer, one_of
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._margin.training import Settings, train
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.scaling import SCALINGS
from rvfldl_dask._training.source import Source


class MarginClassifier(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Classifier):
    """Base of `SVGDLClassifier` and `GEBDDLClassifier`."""

    _model: MarginModel
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1) | AUTO,
        "lambda1": POSITIVE,
        "lambda2": NOT_NEGATIVE,
        "theta": POSITIVE,
        "radius": one_of("exact", "approximate"),
        "scaling": one_of("auto", *SCALINGS),
        "n_axes": integer(1) | AUTO | NONE,
        "max_iter": integer(0),
        "tol": NOT_NEGATIVE,
        "refit": FLAG,
        "unit_codes": FLAG | AUTO,
        "class_weight": rules.CLASS_WEIGHT,
        "random_state": rules.SEED,
    }

    dictionary_ = fitted(lambda self: self._model.atoms)
    classifier_ = fitted(lambda self: self._model.weights)
    intercept_ = fitted(lambda self: self._model.intercept)
    objective_history_ = fitted(lambda self: np.array(self._record["objective_history"], dtype=float))
    n_iter_ = fitted(lambda self: len(self._record["objective_history"]) - 1)
    n_components_ = fitted(lambda self: self._record["n_components"])
    n_axes_ = fitted(lambda self: self._record["n_axes"])
    n_samples_seen_ = fitted(lambda self: self._record["n_samples"])
    scaling_ = fitted(lambda self: self._record["scaling"])
    unit_codes_ = fitted(lambda self: self._model.unit_codes)
    _n_features_out = n_components_

    def _settings(self, seed: int) -> Settings:
        params = self.get_params(deep=False)
        params = {name: params[name] for name in params if name in Settings.__dataclass_fields__}
        return Settings(**params, seed=seed)

    def _train(self, source: Source, executor: Executor, checkpoint: str | None, seed: int) -> MarginModel:
        model, facts = train(source, self._settings(seed), executor)
        self._record.update(facts)
        return model

    def transform(self, X: Any) -> Array:
        """The ridge codes, of shape (n_samples, n_components)."""
        check_is_fitted(self)
        return self._apply(self._model.encode, X)


class SVGDLClassifier(MarginClassifier):
    """Support vector guided dictionary learning (Cai et al., ECCV 2014).

    Learns atoms D, codes S and one-against-rest SVMs (w, b) together, by minimising F1 + 2 lambda2 F3::

        F1 = |X - SD|^2 + lambda1 |S|^2, with atoms of norm at most 1
        F3 = sum over classes of |w|^2 + theta sum max(0, 1 - t (w.s + b))^2

    A new sample gets its ridge code and the class with the top score.

    Parameters
    ----------
    n_components : int or "auto"
        K, the atoms of all classes together. "auto" is 300, or two for each class up to 600; fewer where
        there are few features or rows.
    lambda1 : float
        The penalty on the codes' length.
    lambda2 : float
        How strongly the SVMs guide the codes. With 0 the dictionary is learned for reconstruction alone.
    theta : float
        The cost of a violated margin.
    scaling : {"auto", "unit", "centred", "standard", "log", "global", "none"}
        "auto" tries the first four on a sample of the rows and takes the best; "unit" for rows of
        length 1. The other parameters' defaults suit rows of norm about 1, which every scaling but
        "none" gives.
    n_axes : int, "auto" or None
        The scaled rows are projected on this many principal axes. "auto" is K, and at least 300; None
        keeps every feature.
    max_iter : int
        The most rounds. Each updates the atoms, the codes and the SVMs.
    tol : float
        Stop once a round lowers the objective by less than this share.
    refit : bool
        Fit the last SVMs on ridge codes, as new samples get them. False keeps the guided codes, as
        published, and loses accuracy once lambda2 lets the labels into them.
    unit_codes : bool or "auto"
        With `refit`, bring each code to length 1 before the last SVMs see it. "auto" does so where the
        rows have length 1, as given or by scaling.
    class_weight : dict, "balanced" or None
    random_state : int, RandomState or None
        Draws the sample from which the scaling, the axes and the first atoms come.

    Attributes
    ----------
    dictionary_ : array of shape (K, n_features)
        D, in scaled units.
    classifier_ : array of shape (K, n_classes)
        The SVMs' weights on the codes, with the offsets `intercept_`.
    objective_history_ : array of shape (n_iter_ + 1,)
        The objective at the start and after each round. It never rises.
    n_components_, n_axes_, scaling_, unit_codes_
        The values used.
    classes_, n_features_in_, feature_names_in_, n_samples_seen_, n_iter_
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        lambda1: float = 0.03,
        lambda2: float = 1e-6,
        theta: float = 16.0,
        scaling: str = "auto",
        n_axes: int | str | None = "auto",
        max_iter: int = 10,
        tol: float = 1e-4,
        refit: bool = True,
        unit_codes: bool | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.theta = theta
        self.scaling = scaling
        self.n_axes = n_axes
        self.max_iter = max_iter
        self.tol = tol
        self.refit = refit
        self.unit_codes = unit_codes
        self.class_weight = class_weight
        self.random_state = random_state


class GEBDDLClassifier(MarginClassifier):
    """Generalization-error-bound-based discriminative dictionary learning.

    As `SVGDLClassifier`, whose parameters and attributes it shares, but it minimises F1 + lambda2 F2 F3,
    where F2 = R^2 is the squared radius of the codes under the kernel SS' + I / (2 theta). That product, and
    the approximate radius, are reconstructed from the paper's abstract and appendix.

    Parameters
    ----------
    radius : {"exact", "approximate"}
        That of the smallest ball around the codes, or their root mean squared distance to their centroid.

    Attributes
    ----------
    radius_ : float
        R for the training codes after the last round.
    bound_ : float
        The radius-margin product F2 F3 after the last round.
    """

    radius_ = fitted(lambda self: self._record["radius"])
    bound_ = fitted(lambda self: self._record["bound"])

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        radius: str = "exact",
        lambda1: float = 0.03,
        lambda2: float = 1e-6,
        theta: float = 16.0,
        scaling: str = "auto",
        n_axes: int | str | None = "auto",
        max_iter: int = 10,
        tol: float = 1e-4,
        refit: bool = True,
        unit_codes: bool | str = "auto",
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.radius = radius
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.theta = theta
        self.scaling = scaling
        self.n_axes = n_axes
        self.max_iter = max_iter
        self.tol = tol
        self.refit = refit
        self.unit_codes = unit_codes
        self.class_weight = class_weight
        self.random_state = random_state
