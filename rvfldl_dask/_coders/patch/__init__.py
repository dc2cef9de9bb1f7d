"""The patch coder, for images."""

from dataclasses import dataclass, replace
from typing import Any

from rvfldl_dask._coders.base import CoderFitting, CoderSpec, halved_and_doubled
from rvfldl_dask._coders.patch.coder import PatchCoder
from rvfldl_dask._coders.patch.settings import CELLS, PatchOptions
from rvfldl_dask._coders.patch.tuning import draw_patch_coder, trial_rows, widest_code
from rvfldl_dask._errors import InputError


@dataclass(frozen=True, kw_only=True)
class PatchSpec(CoderSpec, PatchOptions):
    size_parameter, scaling, is_cheap, mirrors = "n_patch_atoms", "none", False, True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_shape is None:
            raise InputError("coder='patch' needs image_shape, as a parameter or from `ingest --image-shape`")

    def code_length(self, n_components: int, n_rows: int) -> int:
        cells = CELLS.get(self.patch_layers, CELLS[1]) if self.pool_grid == "auto" else self.pool_grid
        if self.n_patch_atoms == "auto":
            return max(widest_code(n_rows), 2 * cells**2)
        return 2 * cells**2 * self.n_patch_atoms

    def work(self, n_components: int, n_features: int) -> int:
        """Patches of about 5 x 5 pixels at most of 1600 places, each atom taken both ways round.

        Two layers take about as much for a code of the same length.
        """
        return 4 * 25 * min(n_features, 3 * 1600) * n_components // (2 * CELLS[1] ** 2)

    def stored_values(self, n_components: int, n_features: int) -> int:
        return 0

    def fit(self, fitting: CoderFitting) -> tuple[PatchCoder, tuple[float, ...]]:
        assert self.image_shape is not None
        sample = trial_rows(fitting.sample[:10_000])
        sample = replace(sample, X=fitting.scaler.apply(sample.X))
        n_rows, rng = fitting.n_rows, fitting.rng
        return draw_patch_coder(sample, n_rows, self.image_shape, self, rng, fitting.executor), ()

    def neighbours(self, coder: PatchCoder) -> dict[str, list[Any]]:
        if coder.second and self.patch_layers == "auto":  # a number of atoms would bring back one layer
            return {"patch_layers": [1]}
        return {"n_patch_atoms": halved_and_doubled(coder.n_atoms)}
