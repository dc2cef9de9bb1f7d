"""A trained SVGDL or GEBDDL model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvfldl_dask._data.scaling import Scaler, unit_rows
from rvfldl_dask._margin.dictionary import Dictionary
from rvfldl_dask._stored import Array, stored


@stored("margin-model")
@dataclass(frozen=True)
class MarginModel:
    """A sample gets its ridge code, and the SVMs score the code.

    Attributes
    ----------
    atoms : (K, d) array, in scaled units
    weights : (K, classes) array
    intercept : (classes,) array
    unit_codes : whether a code is brought to length 1 before it is scored
    """

    scaler: Scaler
    atoms: Array
    lambda1: float
    weights: Array
    intercept: Array
    unit_codes: bool = False

    @property
    def n_components(self) -> int:
        return len(self.atoms)

    @cached_property
    def _ridge_map(self) -> Array:
        return Dictionary(self.atoms, self.lambda1).ridge_map()

    @cached_property
    def _hyperplanes(self) -> Array:
        """Both steps are linear, so scoring need not form the codes."""
        return self._ridge_map @ self.weights

    def encode(self, X: Array) -> Array:
        return self.scaler.apply(X) @ self._ridge_map

    def decode(self, codes: Array) -> Array:
        return self.scaler.undo(codes.astype(np.float64) @ self.atoms)

    def scores(self, X: Array) -> Array:
        if self.unit_codes:
            return unit_rows(self.encode(X)) @ self.weights + self.intercept
        return self.scaler.apply(X) @ self._hyperplanes + self.intercept
