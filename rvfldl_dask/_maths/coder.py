"""What training and prediction ask of a coder, the step from a scaled sample y to its code x."""

from typing import Protocol

from rvfldl_dask._maths.parts import Array


class Coder(Protocol):
    """A frozen map from rows to codes. Both methods work row by row and keep their input's float dtype."""

    @property
    def n_components(self) -> int:
        """The length of a code (K)."""

    def encode(self, rows: Array) -> Array:
        """Code scaled rows of shape (n, d) as a dense array of shape (n, K)."""

    def embed(self, codes: Array) -> Array:
        """Place codes in the space where rbf nodes measure Euclidean distance."""
