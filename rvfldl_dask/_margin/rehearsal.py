"""A trial of the first atoms on the pilot, with a quarter of its rows held out."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._margin.dictionary import Dictionary, ridge_codes
from rvfldl_dask._margin.newton import heights
from rvfldl_dask._margin.start import first_atoms
from rvfldl_dask._margin.svm import Machines, imitating, targets
from rvfldl_dask._maths.calibration import fit_temperature, probabilities
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Block
from rvfldl_dask._maths.scaling import fit_scaler


@dataclass(frozen=True)
class Trial:
    """The pilot's codes under atoms that have not seen the `held` rows, and machines that have not either."""

    codes: Block
    held: Array
    machines: Machines

    def scores(self) -> Array:
        return heights(self.machines.planes, self.codes.X).T

    def calibration(self) -> tuple[float, float]:
        """The best temperature for the held-out rows, and their Brier score under it."""
        rows = self.codes[self.held] if self.held.any() else self.codes
        assert rows.labels is not None
        scores = heights(self.machines.planes, rows.X).T
        temperature = fit_temperature(scores, rows.labels, rows.weights)
        errors = probabilities(scores, temperature) - (rows.labels[:, None] == self.machines.classes)
        return temperature, float(np.average(np.square(errors).sum(axis=1), weights=rows.weights))


@dataclass(frozen=True)
class Rehearsal:
    """The settings that trials share with the real training."""

    n_atoms: int
    n_classes: int
    lambda1: float
    theta: float
    seed: int

    def dictionary(self, rows: Block) -> Dictionary:
        return Dictionary(first_atoms(rows, self.n_atoms, np.random.default_rng(self.seed)), self.lambda1)

    def trial(self, pilot: Block, unit: bool = False) -> Trial:
        """Try scaled rows with least-squares machines, which cost one solve for all classes."""
        assert pilot.labels is not None
        held = np.arange(len(pilot)) % 4 == 3
        held[np.unique(pilot.labels, return_index=True)[1]] = False
        codes = ridge_codes(self.dictionary(pilot[~held]).ridge_map(), pilot, unit)
        signs = targets(pilot.labels[~held], np.arange(self.n_classes)).T
        return Trial(codes, held, imitating(codes[~held], signs, self.theta, self.theta))

    def error(self, scaling: str, pilot: Block) -> float:
        """The held-out Brier score of a trial on raw rows under this scaling."""
        scaled = replace(pilot, X=fit_scaler(scaling, pilot.X).apply(pilot.X))
        return self.trial(scaled).calibration()[1]
