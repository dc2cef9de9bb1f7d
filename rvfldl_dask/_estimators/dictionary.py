"""RVFLDL without labels."""

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.base import fitted, map_rows
from rvfldl_dask._estimators.inputs import is_dask
from rvfldl_dask._estimators.rvfldl import RVFLDLEstimator
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._training.source import ArraySource


class RVFLDictionaryLearning(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RVFLDLEstimator):
    """Learn a nonlinear dictionary in closed form: y is about [x, g(x)] @ dictionary_, for its code x.

    The parameters are those of `RVFLDLClassifier` that need no labels. Here `scaling="auto"` is "global",
    which keeps the rows' norms, so that a code alone gives back the input's units.

    Attributes
    ----------
    dictionary_ : array of shape (K + r L, n_features)
        D1 in scaled units: the linear atoms, then each run's nonlinear ones.
    components_ : array of shape (K, n_features)
        The linear atoms alone.
    fold_scores_ : array of shape (r, k)
        The mean squared error of each run's and fold's dictionary on held-out rows, in the input's units.
    n_components_, n_hidden_, n_runs_, scaling_, gamma_, mu1_
        The values used.
    n_features_in_, feature_names_in_, n_samples_seen_, round_errors_
    """

    components_ = fitted(lambda self: self.dictionary_[: self.n_components_])
    _n_features_out = fitted(lambda self: self.n_components_)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        n_hidden: int | str = "auto",
        n_runs: int | str = "auto",
        n_folds: int = 3,
        scaling: str = "auto",
        coder: str = "horseshoe",
        atoms: str = "samples",
        sigma2: float = 0.01,
        tau: float = 1.0,
        eta: float = 0.01,
        sample_codes: bool = False,
        max_nonzero: int | None = None,
        noise: float | str = "auto",
        n_rounds: int | str = "auto",
        image_shape: tuple[int, ...] | None = None,
        nodes: str = "rbf",
        gamma: float | str = "auto",
        mu1: float | str = "auto",
        fit_intercept: bool = True,
        redraw: str = "run",
        averaging: str = "stack",
        algorithm: str = "prose",
        decay: float = 1.0,
        keep_sums: bool = True,
        dtype: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.n_hidden = n_hidden
        self.n_runs = n_runs
        self.n_folds = n_folds
        self.scaling = scaling
        self.coder = coder
        self.atoms = atoms
        self.sigma2 = sigma2
        self.tau = tau
        self.eta = eta
        self.sample_codes = sample_codes
        self.max_nonzero = max_nonzero
        self.noise = noise
        self.n_rounds = n_rounds
        self.image_shape = image_shape
        self.nodes = nodes
        self.gamma = gamma
        self.mu1 = mu1
        self.fit_intercept = fit_intercept
        self.redraw = redraw
        self.averaging = averaging
        self.algorithm = algorithm
        self.decay = decay
        self.keep_sums = keep_sums
        self.dtype = dtype
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from an array, data frame or Dask array, or a store or its address. `y` is ignored."""
        return self._fit(X, None, sample_weight)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows exactly. The coder and the nodes stay as the first call drew them."""
        return self._partial_fit(X, None, None, sample_weight)

    def transform(self, X: Any) -> Array:
        """The codes x, of shape (n_samples, n_components_)."""
        check_is_fitted(self)
        return self._apply(self._model.encode, X)

    def inverse_transform(self, X: Any) -> Array:
        """Reconstruct rows from their codes, in the units of the training data."""
        check_is_fitted(self)
        codes = X if is_dask(X) else check_array(X, accept_sparse="csr")
        if codes.ndim != 2 or codes.shape[1] != self.n_components_:
            raise InputError(f"codes must have {self.n_components_} columns, not the shape {codes.shape}")
        return map_rows(self._model.decode, codes if is_dask(codes) else ArraySource(codes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
