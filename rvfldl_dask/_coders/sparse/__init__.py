"""The sparse coder, whose codes have exact zeros."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._coders.rounds import LinearSpec, next_atoms, refit
from rvfldl_dask._coders.sparse.coder import (
    SparseCoder,
    at_typical_size,
    scaled_noise,
    sparse_coder,
    with_fitted_cost,
)
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._execution.jobs import job, tree_sum
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._stored import Array

_WARM_UPS_PER_ROUND = 2
_WARM_UP_DAMPING = 1.0
_WARM_UP_PENALTY = 0.3
_WARM_UP_ROWS_PER_ATOM = 10
_WARM_UP_ROWS_PER_JOB = 2500


@dataclass(frozen=True, kw_only=True)
class SparseSpec(LinearSpec):
    max_nonzero: int | None = None
    noise: Any = "auto"

    overshoot = 1.5  # sparse codes hold the atoms back, so a step past the refit saves rounds

    @property
    def nodes_only_refine(self) -> bool:
        return not self.supervised

    def on_atoms(self, atoms: Array, scaler: Scaler, rng: np.random.Generator) -> SparseCoder:
        noise = self.noise if isinstance(self.noise, str) else scaled_noise(scaler, self.noise)
        return sparse_coder(atoms, self.max_nonzero, noise)

    def auto_rounds(self, atoms: Array) -> int:
        return 8

    def warmed_up(self, coder: SparseCoder, sample: Array, n_rounds: int, rng: np.random.Generator) -> Any:
        """Refit the atoms on random parts of the sample, with short and strongly shrunk codes.

        The changing rows shake the atoms out of the poor local optimum that full passes settle in.
        """
        here, n_rows = LocalExecutor(), _WARM_UP_ROWS_PER_ATOM * coder.n_components
        for _ in range(_WARM_UPS_PER_ROUND * n_rounds):
            rows = sample[rng.permutation(len(sample))[:n_rows]]
            damped = replace(at_typical_size(coder, rows), damping=_WARM_UP_DAMPING)
            pieces = np.array_split(rows, -(-len(rows) // _WARM_UP_ROWS_PER_JOB))
            parts = [job("code-rows", damped.sums, piece, np.ones(len(piece))) for piece in pieces]
            [sums] = here.run([tree_sum("add-code-sums", parts)])
            atoms = refit(coder.atoms, sums, _WARM_UP_PENALTY)
            coder = coder.with_atoms(next_atoms(atoms, damped, sums, rows))
        return self.calibrated(coder, sample)

    def calibrated(self, coder: SparseCoder, sample: Array) -> SparseCoder:
        return with_fitted_cost(coder, sample)
