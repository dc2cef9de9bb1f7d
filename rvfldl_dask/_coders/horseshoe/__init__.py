"""The horseshoe coder: the paper's Algorithm 1, a dense linear map."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rvfldl_dask._coders.base import SMALL_ETA, Coder, CoderFitting, around
from rvfldl_dask._coders.horseshoe.coder import HorseshoeCoder, draw_horseshoe, with_sampling
from rvfldl_dask._coders.rounds import LinearSpec
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._stored import Array


@dataclass(frozen=True, kw_only=True)
class HorseshoeSpec(LinearSpec):
    sigma2: float = 0.01
    tau: float = 1.0
    eta: Any = "auto"

    def __post_init__(self) -> None:
        """Only this coder can sample its codes."""

    def on_atoms(self, atoms: Array, scaler: Scaler, rng: np.random.Generator) -> HorseshoeCoder:
        eta = SMALL_ETA if self.eta == "auto" else float(self.eta)
        return draw_horseshoe(atoms, self.sigma2, self.tau, eta, rng)

    def auto_rounds(self, atoms: Array) -> int:
        # A dense code loses something only if it is shorter than the row, and a head gains too little.
        return 3 if not self.supervised and len(atoms) < atoms.shape[1] else 0

    def fit(self, fitting: CoderFitting) -> tuple[HorseshoeCoder, tuple[float, ...]]:
        coder, errors = super().fit(fitting)
        return (
            with_sampling(coder, self.sigma2, self.tau, self.seed) if self.sample_codes else coder
        ), errors

    def with_more_eta(self, coder: HorseshoeCoder, more: float) -> Coder | None:
        return coder.with_more_eta(more) if self.eta == "auto" and not self.sample_codes else None

    def neighbours(self, coder: HorseshoeCoder) -> dict[str, list[Any]]:
        return super().neighbours(coder) | {
            "sigma2": around(self.sigma2, 0.1, 10),
            "tau": around(self.tau, 0.5, 2),
        }
