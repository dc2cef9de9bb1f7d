"""What training and prediction ask of a coder, and of the spec that says how to fit one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._stored import Array

SMALL_ETA = 0.01


class Coder(ABC):
    """A frozen map from scaled rows to codes. Its methods work row by row and keep their input's dtype."""

    is_sparse: ClassVar[bool] = False  # whether most of a code is exactly zero

    @property
    @abstractmethod
    def n_components(self) -> int:
        """The length of a code (K)."""

    @abstractmethod
    def encode(self, rows: Array) -> Array:
        """Code scaled rows of shape (n, d) as a dense array of shape (n, K)."""

    def encode_sparse(self, rows: Array) -> csr_array:
        return csr_array(self.encode(rows))

    def embed(self, codes: Array) -> Array:
        """Place codes in the space where rbf nodes measure Euclidean distance."""
        return codes

    def restoring_atoms(self, dictionary: Layer | None) -> Array:
        """The atoms, of shape (n, d), from which rows are denoised and inpainted."""
        raise InputError("denoising and inpainting need the horseshoe or the sparse coder")

    def images(self) -> Array | None:
        """Atoms of its own for the report to show, of shape (n, height, width, channels)."""
        return None


@dataclass(frozen=True)
class CoderFitting:
    """What a coder is fitted from. `sample` holds raw rows in random order, and `landmarks` distinct ones."""

    source: Source
    n_rows: int
    sample: Block
    landmarks: Array
    scaler: Scaler
    n_components: int
    dtype: str
    rng: np.random.Generator
    executor: Executor


@dataclass(frozen=True, kw_only=True)
class CoderSpec(ABC):
    """How to fit a coder. A subclass's fields are the estimator parameters of the same names."""

    supervised: bool
    seed: int
    image_shape: tuple[int, ...] | None = None
    sample_codes: bool = False

    size_parameter: ClassVar[str] = "n_components"  # what sets the code's length
    scaling: ClassVar[str | None] = None  # what scaling="auto" means, if it is not to be tried
    is_cheap: ClassVar[bool] = True  # whether to code spare rows in search of good centres
    mirrors: ClassVar[bool] = False  # whether its code takes in the mirror image, in place of a mirrored copy

    def __post_init__(self) -> None:
        if self.sample_codes:
            raise InputError("sample_codes needs coder='horseshoe'")

    @property
    def samples_atoms(self) -> bool:
        """Whether each entry of the code takes a row as its atom."""
        return False

    @property
    def nodes_only_refine(self) -> bool:
        """Whether the nodes only refine a reconstruction that the code mostly gives, which few of them do."""
        return False

    def code_length(self, n_components: int, n_rows: int) -> int:
        """About how long the code will be at most, for estimates made before the coder is fitted."""
        return n_components

    def work(self, n_components: int, n_features: int) -> int:
        """About how many floating-point operations it takes to code a row."""
        return 2 * n_features * n_components

    def stored_values(self, n_components: int, n_features: int) -> int:
        """About how many numbers the coder holds."""
        return 2 * n_components * n_features

    @abstractmethod
    def fit(self, fitting: CoderFitting) -> tuple[Coder, tuple[float, ...]]:
        """Return the coder, and the reconstruction error after each round of refitting its atoms, if any."""

    def quick_fit(
        self, landmarks: Array, scaler: Scaler, size: int, dtype: str, rng: np.random.Generator
    ) -> Coder:
        """A coder from these raw rows alone, on which scalings are tried unless `scaling` names one."""
        raise NotImplementedError

    def with_more_eta(self, coder: Any, more: float) -> Coder | None:
        """The coder under a stronger ridge, if it has one that may be tuned."""
        return None

    def neighbours(self, coder: Any) -> dict[str, list[Any]]:
        """For `rvfldl tune`: values of its parameters on both sides of those that gave this coder."""
        return {"n_components": halved_and_doubled(coder.n_components)}


def halved_and_doubled(size: int) -> list[int]:
    return [other for other in (size // 2, size * 2) if other]


def around(value: float, *factors: float) -> list[float]:
    return [float(f"{value * factor:.3g}") for factor in factors]
