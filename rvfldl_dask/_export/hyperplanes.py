"""A margin model with its atoms multiplied out."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._margin.dictionary import Dictionary
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._stored import Array

SHORTEST_CODE = 1e-150


@dataclass(frozen=True)
class Hyperplanes:
    """Scaled rows times `weights` are divided by the length of the rows times `coding`, if there is one."""

    scaler: Scaler
    weights: Array
    intercept: Array
    coding: Array | None

    @classmethod
    def of(cls, model: MarginModel) -> "Hyperplanes":
        ridge_map = Dictionary(model.atoms, model.lambda1).ridge_map()
        return cls(
            model.scaler, ridge_map @ model.weights, model.intercept, ridge_map if model.unit_codes else None
        )

    def sketched(self, most: int, rng: np.random.Generator) -> "Hyperplanes":
        """With at most so many random blends of all atoms, which give codes of about the same length."""
        if self.coding is None:
            return self
        n_atoms = self.coding.shape[1]
        blends = np.linalg.qr(rng.standard_normal((n_atoms, min(most, n_atoms))))[0]
        return replace(self, coding=self.coding @ blends * np.sqrt(n_atoms / blends.shape[1]))

    def scores(self, X: Array) -> Array:
        rows = self.scaler.apply(X)
        if self.coding is not None:
            rows /= np.linalg.norm(rows @ self.coding, axis=1, keepdims=True).clip(SHORTEST_CODE)
        return rows @ self.weights + self.intercept
