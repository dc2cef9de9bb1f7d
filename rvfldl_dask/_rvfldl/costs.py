"""The bytes and floating-point operations of each part of an RVFLDL training.

`benchmarks/plan_memory.py` holds the bytes against measured peaks.
"""

import math

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._linalg.tiles import cut_columns
from rvfldl_dask._method.plan import Sampling
from rvfldl_dask._rvfldl.gram_pass import Layout, gram_block_rows
from rvfldl_dask._rvfldl.held_out import held_out_size
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes, sample_size, tuning_rows

_TRIAL_NODES = 700


class Costs:
    """For learning a source's rows. An update's sums also hold `n_earlier` rows."""

    def __init__(
        self, source: Source, settings: NetworkSettings, sizes: NetworkSizes, dtype: str, n_earlier: int = 0
    ) -> None:
        self.source, self.settings, self.sizes, self.dtype = source, settings, sizes, dtype
        self.n_earlier, self.n_rows = n_earlier, source.n_samples * settings.augmentation.n_copies
        self.width, self.item = sizes.width + settings.fit_intercept, np.dtype(dtype).itemsize
        self.n_decoded = source.n_features * settings.fit_dictionary
        self.n_tiles = len(cut_columns(self.width))
        self.sampling, k = Sampling(source, sample_size(settings, source)), settings.n_folds
        in_folds = max(min(self.sampling.size, source.n_samples) - sizes.n_landmarks, 0) / (1 if k > 1 else 5)
        self.n_held_out = min(held_out_size(source), in_folds)
        self.n_solves = sizes.n_runs * (k * (settings.fit_dictionary + settings.supervised) + (k == 1))
        self.layer_bytes = self.width * (self.item * self.n_decoded + 8 * source.n_outputs)
        self.cross_bytes = 8 * (k + 1) * self.width * self.n_decoded
        n_codes = sizes.n_components
        self._n_embedded = min(source.n_features, n_codes) if settings.coder.is_cheap else n_codes

    def factor_bytes(self, n_rows: float) -> float:
        """Of X1'Y, kept as X1 and Y."""
        return self.item * n_rows * (self.width + self.source.n_features)

    def sums_bytes(self, n_rows: float | None = None, tiled: bool = False) -> float:
        """Of one member, over so many rows; by default over all."""
        factors = math.inf if tiled else self.factor_bytes(n_rows or self.n_rows + self.n_earlier)
        own = (self.settings.n_folds + 1) * self.width * (4 * self.width + 8 * self.source.n_outputs)
        return own + min(self.cross_bytes, factors)

    def map_bytes(self, n_members: int) -> int:
        coder = self.settings.coder.stored_values(self.sizes.n_components, self.source.n_features)
        return self.item * (coder + n_members * self.sizes.n_hidden * self._n_embedded)

    @property
    def model_bytes(self) -> int:
        n_stacked = self.sizes.n_members if self.settings.averaging == "stack" else 1
        return self.map_bytes(n_stacked) + n_stacked * self.layer_bytes

    def row_flops(self, n_members: int, share: float = 1.0) -> float:
        """For one row and so many members, with this share of their sums."""
        coding = self.settings.coder.work(self.sizes.n_components, self.source.n_features)
        nodes = (
            2 * self._n_embedded * (self.sizes.width if self.settings.coder.is_cheap else self.sizes.n_hidden)
        )
        return coding + n_members * (nodes + share * self.width * (self.width + 2 * self.n_decoded))

    def share(self, layout: Layout) -> float:
        """Of a member's sums, in the fullest band."""
        return math.ceil(self.n_tiles / layout.tile_workers) / self.n_tiles if layout.tile_workers else 1.0

    def n_bands(self, layout: Layout) -> int:
        return math.ceil(self.sizes.n_members / layout.together) * (layout.tile_workers or 1)

    def band_bytes(self, layout: Layout, n_rows: float | None = None) -> float:
        return layout.together * self.share(layout) * self.sums_bytes(n_rows, layout.tile_workers > 0)

    def _resident(self, layout: Layout, workers: Workers) -> float:
        own = math.ceil(self.n_bands(layout) / workers.count) * self.band_bytes(layout)
        own += 2 * self.map_bytes(layout.together) + self.n_held_out * self.sampling.row_bytes
        return own + self.sizes.n_members * self.sums_bytes() * (self.n_earlier > 0 and workers.in_process)

    def pass_bytes(self, layout: Layout, workers: Workers) -> float:
        """A worker's bands and its threads' buffers; on a cluster also the copies that are being added."""
        n, d, width = self.source.n_samples, self.source.n_features, self.width
        rows = min(gram_block_rows(d, width), n / layout.shares / layout.threads)
        panel = width**2 / (self.n_tiles if layout.tile_workers else 1)
        results = width * (self.share(layout) * (width / 2 + self.n_decoded) + self.source.n_outputs)
        thread = panel + layout.together * results + rows * (width + 2 * self.sizes.n_components + 2 * d)
        waiting = min(n, (self.settings.n_folds + 3) * block_rows(d)) * self.sampling.row_bytes
        copies = 0 if workers.in_process else (1 + (layout.shares > 1)) * self.band_bytes(layout)
        return self._resident(layout, workers) + layout.threads * self.item * thread + waiting + copies

    def solve_bytes(self, layout: Layout, workers: Workers) -> float:
        """A worker's bands, beside the search for the penalties or the solves."""
        k, width, n_outputs = self.settings.n_folds, self.width, self.source.n_outputs
        resident, n_scored = self._resident(layout, workers), n_outputs or self.n_decoded
        scoring = self.item * min(self.n_held_out, 1024) * (width + 2 * n_scored)
        outputs = self.n_held_out * n_scored * (self.item * self.sizes.n_runs + 32)
        if layout.tile_workers:
            panels = 8 * width * (width / 2 + self.n_decoded + n_outputs)
            solving = (2 * self.share(layout) + 4 / self.n_tiles) * panels
            joined = self.sizes.n_members * self.sums_bytes(tiled=True) * self.settings.keep_sums + outputs
            return resident + scoring + max(solving, joined * workers.in_process)
        n_searched = min(k, math.ceil(500 * k / max(self.n_held_out, 1)))
        searching: float = n_searched * width * (10 * width + 32 * n_outputs) + (4 + self.item) * width**2
        searching += min(self.n_held_out, 2500) * (self.item * width + 24 * n_outputs)
        solving = 12 * width**2 + width * (24 * n_outputs + (8 + 2 * self.item) * self.n_decoded)
        n_members = math.ceil(self.n_bands(layout) / workers.count) * layout.together
        layers = (n_members * (1 if self.settings.redraw == "fold" else k) + 3) * self.layer_bytes
        return resident + max(searching, layout.solves * max(solving, scoring) + layers + outputs)

    def drawing_bytes(self, threads: int) -> float:
        """The sample, beside the largest of the trials, the coder's fitting and the choice of centres."""
        settings = self.settings
        sizes = self.sizes
        d = self.source.n_features
        n_outputs = self.source.n_outputs
        n_tuned, n_codes = min(self.source.n_samples, tuning_rows(d)), sizes.n_components
        n_nodes, n_targets = min(sizes.n_hidden, _TRIAL_NODES), min(n_outputs, n_tuned) or min(d, 256)
        trials = threads * n_tuned * (8 * d + 16 * (n_codes + n_nodes) + 24 * n_targets)
        n_fitted = min(self.sampling.size, self.source.n_samples, max(n_tuned, 2**23 // d))
        fitting = max(
            24 * n_codes * (d + n_codes) * settings.coder.is_cheap, 16 * n_fitted * d, 44 * n_tuned * d
        )
        centres = sizes.n_landmarks * (20 if settings.boundary_centres else 3 * self.item) * n_codes
        if settings.boundary_centres:
            centres += 8 * sizes.n_landmarks * n_nodes
            centres += 24 * min(sizes.n_landmarks, block_rows(n_outputs)) * n_outputs
        return self.sampling.bytes + max(trials, fitting, centres * (settings.nodes == "rbf"))
