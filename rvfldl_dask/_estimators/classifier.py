"""The RVFLDL classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from rvfldl_dask._estimators.base import Classifier, fact, fitted
from rvfldl_dask._estimators.rvfldl import RVFLDLEstimator


def _can_update(estimator: Any) -> bool:
    if estimator.head == "svc":
        raise AttributeError("the svc head needs every row at once; call fit, or use head='ridge'")
    return True


class RVFLDLClassifier(RVFLDLEstimator, Classifier):
    """Classify with a nonlinear dictionary that is learned in closed form.

    A frozen feature map turns each row into a code x and the outputs g(x) of its nodes. Ridge solves on sums
    over the rows give the classifier W (eq. 4.6) and the dictionary D1 (eq. 4.3), and several runs are
    averaged. Whatever is "auto" is chosen on the training data. `from_preset` gives the "default", "paper"
    and "image" settings.

    There are two such maps. The table network codes each column by its kind, and has a node for each row.
    The plain network, which is the paper's, scales each sample y, codes it against K atoms, and appends L
    random nodes: x1 = [x, g(x)]. The parameters of the atoms, coders, nodes and SVC are its alone.

    Parameters
    ----------
    n_components : int or "auto"
        K. "auto" is 450; fewer under 57 features, and a third of the features (up to 2000) over 1350.
    method : {"auto", "table", "network"}
        The table network or the plain one. "auto" takes the table network for tables, unless a parameter that
        only the plain network has is set. With "table", such a parameter is an error.
    n_hidden : int or "auto"
        L, the nodes of one run; 0 for none. "auto" is 4000 rbf nodes, or K sigmoid ones. Sampled atoms and
        centres come from at most 70% of the distinct rows, which caps K and L on small data.
    n_runs : int or "auto"
        r. "auto" is 2, or 1 where a second run would have the same nodes. A table network has from 7 on few
        rows to 2 on many.
    n_folds : int
        k. With 1, the model learns from all rows, and a fifth of them also serves to choose the penalties.
        A table network uses it for `fold_scores_` only.
    scaling : {"auto", "unit", "centred", "standard", "log", "global", "none"}
        Rows to norm 1; the mean removed; each column standardised; the same after asinh; one factor for
        all; nothing. "auto" tries the first four on a tuning sample.
    coder : {"horseshoe", "sparse", "patch"}
        Algorithm 1, a dense linear map; codes with exact zeros; pooled responses of image patches.
    atoms : {"samples", "gaussian"}
        The initial dictionary.
    sigma2, tau : float
        Algorithm 1's noise variance and global scale.
    eta : float or "auto"
        The ridge of Algorithm 1 and of eqs. 4.8 and 4.9. "auto" is 0.01, or from 0.1 to 1 where that
        gives rbf nodes a lower loss on a tuning sample.
    sample_codes : bool
        Draw each code from the posterior, rather than take its mean.
    max_nonzero : int or None
        The sparse coder's cap on the non-zeros of a code.
    noise : float or "auto"
        The noise level that the sparse coder assumes.
    n_rounds : int or "auto"
        Rounds of coding and refitting the atoms. "auto" is none for the horseshoe coder.
    patch_size, n_patch_atoms, patch_threshold, pool_grid : number or "auto"
        The patch coder's side of a patch, number of atoms, threshold, and side of the pooling grid.
    patch_layers : {1, 2, "auto"}
        With 2, a second layer codes the first one's cells, and `n_patch_atoms` and `pool_grid` are its own.
        "auto" tries that on hard images, such as photographs, unless either of those two is set.
    image_shape : tuple or None
        (height, width) or (height, width, channels). A store may supply it.
    augment : int
        Also learn from copies of each image, shifted by up to so many pixels.
    mirror : bool or "auto"
        Also learn from each image flipped from left to right. The patch coder gives an image and its mirror
        image one code, the mean of the two, and with "auto" tries whether that helps. Other coders learn
        from mirrored copies, and only if this is True.
    nodes : {"rbf", "sigmoid"}
        Gaussians around training rows, or the paper's sigmoids with random weights.
    centres : {"auto", "boundary", "random"}
        The rows on which rbf nodes are centred. "boundary" takes half of them from near the class
        boundaries. "auto" is that, except for the patch coder, whose codes cost more.
    gamma : float or "auto"
        The rbf nodes' sharpness, in units of 1 / the total variance of the reconstructions.
    mu1, mu2 : float or "auto"
        The penalties of eqs. 4.3 and 4.6. "auto" chooses them from the folds' sums.
    mu3 : float
        The weight of the labels' term in eqs. 4.8 and 4.9.
    head : {"ridge", "svc"}
        W itself, or a polynomial SVC on eq. 4.9 codes, for at most 200,000 rows.
    svc_C, svc_degree, svc_coef0 : float, int, float
        As in `sklearn.svm.SVC`.
    svc_label_codes : bool
        Train the SVC on eq. 4.8 codes, as printed. They contain the labels, so accuracy collapses.
    fit_intercept : bool
        Whether W and D1 get offsets, which are not penalised.
    fit_dictionary : bool
        False skips X1'Y and D1, which the ridge head does not need.
    redraw : {"run", "fold"}
        Draw nodes for each run, or for each fold of each run.
    averaging : {"stack", "elementwise"}
        Average the models' functions, or, as printed, their matrices even where the nodes differ.
    algorithm : {"prose", "listing"}
        The paper's text redraws the nodes for each run; its listing alternates eqs. 4.3, 4.8 and 4.6.
    class_weight : dict, "balanced" or None
        A factor on the weights of each class's rows. "balanced" gives all classes the same total.
    threshold : float, str, dict or None
        For two classes: predict `positive_class_` from this probability on. "f1", "precision=0.9" or
        "recall=0.8" chooses it on held-out rows. {"false_positive": 1, "false_negative": 5} gives the one
        at which those costs are lowest. None predicts the likelier class.
    unlabelled_value : label or None
        Rows with this label, such as -1, have none. They help through an anchor graph, where that does better
        on held-out labels than the labelled rows alone. Without it, -1 is a class like any other.
    time_column : str, int or None
        The name or index of the column that says when each row happened. The model is then tuned and scored
        on rows later than those it has learned. "auto" finds it, if there is one; None means there is none.
    text_columns : "auto" or list of str
        The columns whose words are read. "auto" takes a store's declared ones, and those that help on
        held-out rows.
    monotonic_cst : list, dict or None
        1, -1 or 0 for each column, or a dict of those by column name. The prediction, or the probability of
        `classes_[1]`, never falls (1) or never rises (-1) as that column rises.
    decay : float
        Each batch's weight is multiplied by this for every later batch.
    keep_sums : bool
        Keep what `partial_fit` and `rvfldl update` need. For the plain network that is about 0.4 GB per run
        at the default sizes; a table network keeps its rows.
    dtype : {"auto", "float32", "float64"}
        Of the products; they always add up in float64. "auto" is float32, unless the job is small or a
        penalty that is set lies below float32's rounding noise.
    random_state : int, RandomState or None
        Seeds every draw: the samples, atoms, nodes, folds and cells.
    verbose : bool
        Show the progress of training on standard error.

    Attributes
    ----------
    dictionary_ : array of shape (K + r L, n_features)
        D1 in scaled units: the linear atoms, then each run's nonlinear ones. None without `fit_dictionary`.
    classifier_ : array of shape (K + r L, n_classes)
        W, with the offsets `intercept_`. A table network's local nodes are not among its rows.
    fold_scores_ : array of shape (r, k)
        The accuracy of each run's and fold's W on held-out rows.
    feature_importances_ : array of shape (n_features,)
        How far the outputs move when each column is shuffled, scaled to add up to 1.
    held_out_accuracy_ : float or None
        The accuracy to expect on the next rows.
    validation_ : Validation
        Its `split` says on which rows that was measured, and `periods` has each period's or fold's score.
    threshold_ : float or None
        The probability from which `positive_class_` is predicted. None unless `threshold` is set.
    positive_class_ : label or None
        Of two classes, the first if the first training had under half as much of it as of the second, and
        otherwise the second. None for more classes.
    n_components_, n_hidden_, n_runs_, scaling_, eta_, gamma_, mu1_, mu2_ : number or str
        The values used.
    round_errors_ : array of shape (rounds,)
        The mean squared error of the coder's atoms on the training rows after each round.
    classes_ : array of shape (n_classes,)
        The labels, sorted.
    n_features_in_, n_samples_seen_ : int
        The source's columns, and the rows learned.
    feature_names_in_ : array of shape (n_features_in_,)
        Only if the columns had names.
    """

    classifier_ = fitted(lambda model: model.predictor.head.weights)
    intercept_ = fitted(lambda model: model.predictor.head.intercept)
    eta_, mu2_, held_out_accuracy_ = fact("eta"), fact("mu2"), fact("held_out")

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
        sample_codes: bool = False,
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
        centres: str = "auto",
        gamma: float | str = "auto",
        mu1: float | str = "auto",
        mu2: float | str = "auto",
        mu3: float = 0.1,
        head: str = "ridge",
        svc_C: float = 1.0,
        svc_degree: int = 2,
        svc_coef0: float = 1.0,
        svc_label_codes: bool = False,
        fit_intercept: bool = True,
        fit_dictionary: bool = True,
        redraw: str = "run",
        averaging: str = "stack",
        algorithm: str = "prose",
        class_weight: Any = None,
        threshold: float | str | None = None,
        unlabelled_value: Any = None,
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

    @available_if(_can_update)
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Learn more rows exactly, with the feature map that the model has.

        The first call draws that map from its own rows, so give it a large, mixed batch.

        Parameters
        ----------
        X : array, sparse matrix, data frame, Dask array or store
            Given a store that it has learned from, the model learns the batches appended since, and forgets
            the withdrawn ones.
        y : array of shape (n_samples,)
        classes : array, optional
            Never needed, since new classes may appear at any call.
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Each row's customer, patient or the like. The model is then tuned and judged on new groups.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, classes, sample_weight, groups)._warn()
