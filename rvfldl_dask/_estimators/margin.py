"""The margin-guided classifiers, SVGDL and GEBDDL."""

from typing import Any

from rvfldl_dask._estimators.base import Classifier, fact, fitted, floats


class MarginClassifier(Classifier):
    """Base of `SVGDLClassifier` and `GEBDDLClassifier`."""

    dictionary_ = fitted(lambda model: model.predictor.atoms)
    classifier_ = fitted(lambda model: model.predictor.weights)
    intercept_ = fitted(lambda model: model.predictor.intercept)
    objective_history_ = fact("objective_history", floats)
    n_iter_ = fact("objective_history", lambda history: len(history) - 1)
    n_axes_, unit_codes_ = fact("n_axes"), fact("unit_codes")


class SVGDLClassifier(MarginClassifier):
    """Support vector guided dictionary learning (Cai et al., ECCV 2014).

    Learns atoms D, codes S and one-against-rest SVMs (w, b) together, by minimising F1 + 2 lambda2 F3:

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
        A factor on the weights of each class's rows. "balanced" gives all classes the same total.
    threshold : float, str or None
        For two classes: predict `positive_class_` from this probability on. "f1", "precision=0.9" or
        "recall=0.8" chooses it on held-out rows. None predicts the likelier class.
    random_state : int, RandomState or None
        Draws the sample from which the scaling, the axes and the first atoms come.
    verbose : bool
        Show the progress of training on standard error.

    Attributes
    ----------
    dictionary_ : array of shape (K, n_features)
        D, in scaled units.
    classifier_ : array of shape (K, n_classes)
        The SVMs' weights on the codes, with the offsets `intercept_`.
    objective_history_ : array of shape (n_iter_ + 1,)
        The objective at the start and after each round. It never rises.
    threshold_ : float or None
        The probability from which `positive_class_` is predicted. None unless `threshold` is set.
    positive_class_ : label or None
        Of two classes, the first if the first training had under half as much of it as of the second, and
        otherwise the second. None for more classes.
    n_components_, n_axes_, scaling_, unit_codes_, n_iter_ : int, str or bool
        The values used.
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    n_features_in_, n_samples_seen_ : int
        The source's columns, and the rows learned.
    feature_names_in_ : array of shape (n_features_in_,)
        Only if the columns had names.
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
        threshold: float | str | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())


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

    radius_, bound_ = fact("radius"), fact("bound")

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
        threshold: float | str | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())
