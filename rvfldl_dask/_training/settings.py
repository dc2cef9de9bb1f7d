"""RVFLDL's parameters in one object, and the sizes that follow from them and the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

SVC_MAX_SAMPLES = 200_000
_SMALL_ETA = 0.01
_FEWEST_ROWS_FOR_FOLDS = 20
_CANDIDATES_A_CENTRE = 3
_MOST_CANDIDATE_VALUES = 2**26
_SMALL_JOB = 2e10  # floating-point operations that take well under a second even in float64
_SPARSE_PASSES = 10  # about what its rounds add to a sparse learner's work


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters. The defaults stand in for those that an estimator does not have."""

    n_components: Any
    n_hidden: Any
    n_runs: Any
    n_folds: int
    scaling: str
    coder: str
    atoms: str
    sigma2: float
    tau: float
    eta: Any
    sample_codes: bool
    max_nonzero: int | None
    noise: Any
    n_rounds: Any
    nodes: str
    gamma: Any
    mu1: Any
    fit_intercept: bool
    redraw: str
    averaging: str
    algorithm: str
    decay: float
    keep_sums: bool
    dtype: str
    seed: int
    labelled: bool
    image_shape: Any = None
    augment: int = 0
    patch_size: Any = "auto"
    n_patch_atoms: Any = "auto"
    patch_threshold: Any = "auto"
    pool_grid: Any = "auto"
    centres: str = "random"
    mu2: Any = "auto"
    mu3: float = 0.1
    head: str = "ridge"
    fit_dictionary: bool = True
    svc_C: float = 1.0
    svc_degree: int = 2
    svc_coef0: float = 1.0
    svc_label_codes: bool = False
    class_weight: Any = None

    @property
    def sparse_learner(self) -> bool:
        """Whether the nodes only refine a reconstruction from sparse codes, which few of them do."""
        return self.coder == "sparse" and not self.labelled

    @property
    def first_eta(self) -> float:
        """Eta, unless a trial replaces it."""
        return _SMALL_ETA if self.eta == "auto" else float(self.eta)

    @property
    def tries_eta(self) -> bool:
        """Whether a larger eta is tried too. It is not where eta enters more than the posterior mean."""
        only_in_mean = self.head == "ridge" and self.algorithm == "prose" and not self.sample_codes
        return self.eta == "auto" and self.coder == "horseshoe" and only_in_mean

    @property
    def boundary_centres(self) -> bool:
        wanted = self.centres == "boundary" or (self.centres == "auto" and self.coder != "patch")
        return wanted and self.nodes == "rbf"

    def fixed_penalties(self) -> dict[str, float]:
        """The penalties in use that the user has set."""
        used = {"mu1": self.fit_dictionary, "mu2": self.labelled}
        return {
            name: float(getattr(self, name)) for name in used if used[name] and getattr(self, name) != "auto"
        }

    def why_not_updatable(self) -> str | None:
        if self.head == "svc":
            return "the svc head needs every row at once; retrain in full, or use head='ridge'"
        if self.algorithm == "listing":
            return "algorithm='listing' recodes every row each round; retrain in full, or use 'prose'"
        if not self.keep_sums:
            return "it was trained with keep_sums=False; retrain in full"
        return None


@dataclass(frozen=True)
class Sizes:
    """K, L, r, the number of draws of nodes, and the number of rows from which atoms and centres come."""

    n_components: int
    n_hidden: int
    n_runs: int
    n_draws: int
    n_anchors: int

    @property
    def width(self) -> int:
        return self.n_components + self.n_hidden


def choose_sizes(settings: Settings, n_features: int, n_candidates: int | None = None) -> Sizes:
    """The sizes, where `n_candidates` rows may serve as atoms and centres (None: any number)."""
    n_components, n_hidden, n_runs = settings.n_components, settings.n_hidden, settings.n_runs
    if n_components == "auto":
        n_components = int(np.clip(n_features // 3, min(450, 8 * n_features), 2000))
    if n_hidden == "auto":
        n_hidden = n_components if settings.nodes == "sigmoid" else 2000 if settings.sparse_learner else 4000
    if n_runs == "auto" and settings.sparse_learner:
        n_runs = 1
    sampled_atoms = settings.atoms == "samples" and settings.coder != "patch"
    if n_candidates is not None:
        n_components = min(n_components, n_candidates) if sampled_atoms else n_components
        n_hidden = min(n_hidden, n_candidates) if settings.nodes == "rbf" else n_hidden
    if n_runs == "auto":  # a second run is worth its cost only if its nodes can differ
        n_runs = 1 if n_hidden == 0 or (settings.nodes == "rbf" and n_hidden == n_candidates) else 2
    n_draws = n_runs * (settings.n_folds if settings.redraw == "fold" else 1)
    n_draws = 1 if settings.algorithm == "listing" else n_draws
    n_centres = n_hidden * n_draws * (settings.nodes == "rbf")
    if settings.boundary_centres:
        n_values = max(n_features, n_components)
        n_centres = max(n_centres, min(_CANDIDATES_A_CENTRE * n_centres, _MOST_CANDIDATE_VALUES // n_values))
    wanted = max(1, n_components * sampled_atoms, n_centres)
    return Sizes(
        int(n_components), int(n_hidden), int(n_runs), int(n_draws), int(min(wanted, n_candidates or wanted))
    )


def candidates(n_distinct: int) -> int:
    """How many of the distinct rows may be atoms and centres, leaving the rest to the folds."""
    return n_distinct if n_distinct < _FEWEST_ROWS_FOR_FOLDS else int(0.7 * n_distinct)


def first_dtype(settings: Settings, sizes: Sizes, n_samples: int, n_features: int) -> str:
    """The precision of the products, unless a penalty that the user set calls for more."""
    if settings.dtype != "auto":
        return settings.dtype
    passes = _SPARSE_PASSES if settings.sparse_learner else 1
    small = passes * n_samples * sizes.width * (sizes.width + 2 * n_features) < _SMALL_JOB
    return "float64" if small or settings.algorithm == "listing" else "float32"
