"""The memory, work and traffic of an RVFLDL training, and the layout on the workers that follows from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._linalg.penalties import PROBED_COLUMNS
from rvfldl_dask._linalg.tiles import cut_columns
from rvfldl_dask._method.checkpoint import checkpoint_seconds
from rvfldl_dask._method.plan import FLOPS, Plan, Sampling, Schedule, room, tree_traffic
from rvfldl_dask._rvfldl.gram_pass import FEWEST_BLOCK_ROWS, Layout, gram_block_rows, gram_partition_rows
from rvfldl_dask._rvfldl.held_out import held_out_size
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes, sample_size, tuning_rows

_SVC_MAX_SAMPLES = 200_000
_PENALTIES_TRIED = 5
_WORTHWHILE = 1.1  # more workers must shorten the chain of work by this factor


@dataclass(frozen=True)
class Costs:
    """Bytes and floating-point operations. An update's sums also hold `n_earlier` rows."""

    source: Source
    settings: NetworkSettings
    sizes: NetworkSizes
    dtype: str
    n_earlier: int = 0

    @cached_property
    def _width(self) -> int:
        return self.sizes.width + self.settings.fit_intercept

    @cached_property
    def _item(self) -> int:
        return np.dtype(self.dtype).itemsize

    @cached_property
    def _n_rows(self) -> int:
        return self.source.n_samples * self.settings.augmentation.n_copies

    @cached_property
    def _n_decoded(self) -> int:
        return self.source.n_features * self.settings.fit_dictionary

    @cached_property
    def _n_tiles(self) -> int:
        return len(cut_columns(self._width))

    @cached_property
    def _sampling(self) -> Sampling:
        return Sampling(self.source, sample_size(self.settings, self.source))

    @cached_property
    def _n_held_out(self) -> float:
        in_folds = max(min(self._sampling.size, self.source.n_samples) - self.sizes.n_landmarks, 0)
        return min(held_out_size(self.source), in_folds / (1 if self.settings.n_folds > 1 else 5))

    def _factor_bytes(self, n_rows: float) -> float:
        return self._item * n_rows * (self._width + self.source.n_features)

    @cached_property
    def _cross_bytes(self) -> int:
        return 8 * (self.settings.n_folds + 1) * self._width * self._n_decoded

    def sums_bytes(self, n_rows: float | None = None, tiled: bool = False) -> float:
        """Of one member, over so many rows; by default over all."""
        factors = math.inf if tiled else self._factor_bytes(n_rows or self._n_rows + self.n_earlier)
        own = (self.settings.n_folds + 1) * self._width * (4 * self._width + 8 * self.source.n_outputs)
        return own + min(self._cross_bytes, factors)

    @cached_property
    def _layer_bytes(self) -> int:
        return self._width * (self._item * self._n_decoded + 8 * self.source.n_outputs)

    def _map_bytes(self, n_members: int) -> int:
        d, n_codes, coder = self.source.n_features, self.sizes.n_components, self.settings.coder
        embedded = min(d, n_codes) if coder.is_cheap else n_codes
        return self._item * (coder.stored_values(n_codes, d) + n_members * self.sizes.n_hidden * embedded)

    @cached_property
    def model_bytes(self) -> int:
        n_stacked = self.sizes.n_members if self.settings.averaging == "stack" else 1
        return self._map_bytes(n_stacked) + n_stacked * self._layer_bytes

    def row_flops(self, n_members: int, share: float = 1.0) -> float:
        """For one row and so many members, with this share of their sums."""
        d, n_codes, coder = self.source.n_features, self.sizes.n_components, self.settings.coder
        nodes = 2 * (min(d, n_codes) if coder.is_cheap else n_codes) * self.sizes.width
        sums = self._width * (self._width + 2 * self._n_decoded)
        return (coder.work(n_codes, d) + n_members * (nodes + share * sums)) * self._item / 4

    def _share(self, layout: Layout) -> float:
        """Of a member's sums, in the fullest band."""
        return -(-self._n_tiles // layout.tile_workers) / self._n_tiles if layout.tile_workers else 1.0

    def _n_bands(self, layout: Layout) -> int:
        return -(-self.sizes.n_members // layout.together) * (layout.tile_workers or 1)

    def _band_bytes(self, layout: Layout, n_rows: float | None = None) -> float:
        return layout.together * self._share(layout) * self.sums_bytes(n_rows, layout.tile_workers > 0)

    def _resident(self, layout: Layout, workers: Workers) -> float:
        own = -(-self._n_bands(layout) // workers.count) * self._band_bytes(layout)
        own += 2 * self._map_bytes(layout.together) + self._n_held_out * self._sampling.row_bytes
        if workers.in_process:  # the driver's earlier sums, or the whole that it joins the tiles into
            own += self.sizes.n_members * self.sums_bytes() * (self.n_earlier > 0)
        return own

    def _pass_bytes(self, layout: Layout, workers: Workers) -> float:
        """A thread's buffers, and on a cluster the copy of the band that a task adds to."""
        d, width, n_outputs = self.source.n_features, self._width, self.source.n_outputs
        rows = min(gram_block_rows(d, width), self.source.n_samples / layout.shares / layout.threads)
        panel = width**2 / (self._n_tiles if layout.tile_workers else 1)
        results = layout.together * (
            self._share(layout) * width * (width / 2 + self._n_decoded) + width * n_outputs
        )
        thread = self._item * (panel + results + rows * (width + 2 * self.sizes.n_components + 2 * d))
        waiting = (
            min(self.source.n_samples, (self.settings.n_folds + 3) * block_rows(d)) * self._sampling.row_bytes
        )
        copies = 0 if workers.in_process else 1 + (layout.shares > 1)
        return layout.threads * thread + waiting + copies * self._band_bytes(layout)

    def _solve_bytes(self, layout: Layout, workers: Workers) -> float:
        k, width, n_outputs = self.settings.n_folds, self._width, self.source.n_outputs
        scoring = (
            self._item * min(self._n_held_out, 1024) * (self.sizes.width + 2 * (n_outputs or self._n_decoded))
        )
        outputs = self._n_held_out * (n_outputs or self._n_decoded) * (self._item * self.sizes.n_runs + 32)
        if layout.tile_workers:
            panels = 8 * width * (width / 2 + self._n_decoded + n_outputs)
            joined = self.sizes.n_members * self.sums_bytes(tiled=True) * self.settings.keep_sums
            solving = (2 * self._share(layout) + 4 / self._n_tiles) * panels
            return max(solving, joined * workers.in_process) + scoring + outputs * workers.in_process
        n_searched = min(k, math.ceil(500 * k / max(self._n_held_out, 1)))
        searching = n_searched * width * (10 * width + 32 * n_outputs) + (4 + self._item) * width**2
        searching += min(self._n_held_out, 2500) * (self._item * width + 24 * n_outputs)
        solving = 12 * width**2 + width * (24 * n_outputs + (8 + 2 * self._item) * self._n_decoded)
        per_worker = -(-self._n_bands(layout) // workers.count) * layout.together
        n_layers = per_worker * (1 if self.settings.redraw == "fold" else k) + 3
        solving = layout.solves * max(solving, scoring) + n_layers * self._layer_bytes
        return max(searching, solving + outputs)

    def drawing_bytes(self, threads: int) -> float:
        """The larger of the trials on the tuning sample and the choice of centres, beside the sample."""
        d, sizes, n_outputs = self.source.n_features, self.sizes, self.source.n_outputs
        n_tuned, n_codes = min(self.source.n_samples, tuning_rows(d)), sizes.n_components
        n_targets = min(n_outputs, n_tuned) or min(d, 256)
        trial = n_tuned * (8 * d + 16 * (min(n_codes + sizes.n_hidden, n_codes + 700)) + 24 * n_targets)
        trials = min(threads, 4) * trial
        coder = 24 * n_codes * (d + n_codes) * self.settings.coder.is_cheap
        n_rough = min(700, sizes.n_hidden) * self.settings.boundary_centres
        centres = sizes.n_landmarks * (20 * n_codes + 8 * n_rough) * (self.settings.nodes == "rbf")
        centres += 24 * min(sizes.n_landmarks, block_rows(n_outputs)) * n_outputs * (n_rough > 0)
        fitting = 16 * min(self._sampling.size, self.source.n_samples, max(n_tuned, 2**23 // d)) * d
        return self._sampling.bytes + max(trials, coder, centres, fitting)

    def _layouts(self, workers: Workers, tiled: bool) -> Iterator[Layout]:
        """For each way to cut the sums into bands and the rows into shares, the most threads that fit."""
        n_members, as_factors = (
            self.sizes.n_members,
            not tiled and self._factor_bytes(self._n_rows) < self._cross_bytes,
        )
        if tiled:
            cuts = [(1, count) for count in range(1, min(workers.count, self._n_tiles) + 1)]
        else:
            cuts = [
                (size, 0)
                for size in sorted({-(-n_members // n) for n in range(1, n_members + 1)}, reverse=True)
            ]
        for together, tile_workers in cuts:
            first = Layout(together, tile_workers, 1, 1, 1, as_factors)
            most = max(
                1, min(workers.count // self._n_bands(first), self.source.n_samples // FEWEST_BLOCK_ROWS)
            )
            for shares in sorted({most, *np.geomspace(1, most, 16).round().astype(int).tolist()}):
                layout = replace(first, shares=shares)
                spare = room(workers) - self._resident(layout, workers)
                threads = min(workers.threads, max(1, self.source.n_samples // (shares * FEWEST_BLOCK_ROWS)))
                while threads > 1 and self._pass_bytes(replace(layout, threads=threads), workers) > spare:
                    threads -= 1
                solves = min(workers.threads, self._n_solves)
                while solves > 1 and self._solve_bytes(replace(layout, solves=solves), workers) > spare:
                    solves -= 1
                yield replace(layout, threads=threads, solves=solves)

    @cached_property
    def _n_solves(self) -> int:
        k, settings = self.settings.n_folds, self.settings
        return self.sizes.n_runs * (k * (settings.fit_dictionary + settings.supervised) + (k == 1))

    def layout(self, workers: Workers) -> Layout:
        """Of the layouts that are about the quickest, the one on the fewest workers. Tiles are the last resort.

        If none fits, the one that comes closest.
        """
        tried: dict[Layout, Schedule] = {}
        can_tile = self.settings.algorithm == "prose" and self.settings.head == "ridge"
        for tiled in (False, True)[: 1 + can_tile]:
            tried |= {own: self.schedule(workers, own) for own in self._layouts(workers, tiled)}
            if fitting := {
                own: it for own, it in tried.items() if it.worker_bytes <= room(workers)
            }:
                quickest = min(it.seconds for it in fitting.values())
                quick = [own for own, it in fitting.items() if it.seconds <= _WORTHWHILE * quickest]
                return min(quick, key=lambda own: (fitting[own].n_workers, fitting[own].traffic))
        return min(tried, key=lambda own: tried[own].worker_bytes)

    def schedule(self, workers: Workers, layout: Layout | None = None) -> Schedule:
        layout, width, n_members = layout or self.layout(workers), self._width, self.sizes.n_members
        n_bands, tiles = self._n_bands(layout), layout.tile_workers
        n_homes, n_rows = min(n_bands, workers.count), self._n_rows / layout.shares
        summing = -(-n_bands // workers.count) * n_rows * self.row_flops(layout.together, self._share(layout))
        summing /= layout.threads
        n_saves = _n_saves(
            summing / FLOPS,
            self.source.n_samples / layout.shares / gram_partition_rows(self.settings.n_folds),
        )
        merged, merging = tree_traffic(
            layout.shares, lambda n: self._band_bytes(layout, n * n_rows / (1 + n_saves))
        )
        traffic = (1 + n_saves) * n_bands * (merged + (layout.shares - 1) * self._map_bytes(layout.together))

        # A factorisation in float64 counts twice.
        n_searched = _PENALTIES_TRIED * (
            len(self.settings.fixed_penalties()) < self.settings.fit_dictionary + self.settings.supervised
        )
        n_factored = n_searched * self._item / 4 + 2 * self._n_solves
        if tiles:
            solving = n_factored * width**3 / 3 * (self._share(layout) / workers.threads + 1 / self._n_tiles)
            panels = 2 * width * (width + 2 * (min(self._n_decoded, PROBED_COLUMNS) + self.source.n_outputs))
            pivots = n_factored * panels * (tiles > 1) * (1 - 1 / self._n_tiles)
            traffic, merging = (
                traffic + pivots * (tiles - 1) * (1 - 0.5 * tiles / self._n_tiles),
                merging + pivots,
            )
        else:
            in_turn = 2 * math.ceil(self._n_solves / n_homes / layout.solves)
            solving = (n_searched * self._item / 4 + in_turn) * width**3 / 3
            traffic += (n_members - n_members / n_homes) * self._layer_bytes
            traffic += (n_homes - 1) * self._n_held_out * self._sampling.row_bytes
        sampled, sampling = self._sampling.traffic(workers)
        if self.settings.scaling == "auto" and self.settings.supervised and not self.settings.coder.scaling:
            n_tuned = min(self.source.n_samples, tuning_rows(self.source.n_features))
            traffic += (min(workers.count, 4) - 1) * n_tuned * self._sampling.row_bytes
        held = max(self._pass_bytes(layout, workers), self._solve_bytes(layout, workers))
        what = (
            f"{self._n_tiles} tiles for each run, on {tiles} workers"
            if tiles
            else f"{layout.together} run(s) in each"
        )
        return Schedule(
            f"{n_bands * layout.shares:,} Gram tasks at a time, of {layout.threads} thread(s), with {what}; {self._n_solves} solves",
            min(n_bands * layout.shares, workers.count),
            max(self._resident(layout, workers) + held, self._sampling.worker_bytes(workers)),
            traffic + sampled,
            summing + solving,
            (1 + n_saves) * merging + sampling,
        )

    def plan(self) -> Plan:
        source, settings, sizes, n = self.source, self.settings, self.sizes, self.source.n_samples
        if settings.head == "svc" and n > _SVC_MAX_SAMPLES:
            raise InputError(
                f"the svc head takes at most {_SVC_MAX_SAMPLES:,} rows, as its time grows with their square, "
                f"and the data has {n:,}; use head='ridge'"
            )
        svc = 24 * n * min(sizes.width, source.n_features + source.n_outputs) + min(4 * n**2, 2**30)
        work = self._n_rows * self.row_flops(sizes.n_members) * 4 / self._item
        return Plan(
            model=f"K = {sizes.n_components}, L = {sizes.n_hidden}, r = {sizes.n_runs}, k = {settings.n_folds}; products in {self.dtype}",
            work=f"{work / 1e9:,.1f} GFLOP in the Gram pass",
            remedy=_remedy(settings, sizes, source.n_features),
            schedule=self.schedule,
            task_bytes=max(self.drawing_bytes(1), svc * (settings.head == "svc")),
            driver_bytes=self.drawing_bytes(2),
            model_bytes=self.model_bytes,
            sums_bytes=sizes.n_members * self.sums_bytes() * (settings.why_not_updatable() is None),
        )


def _n_saves(seconds: float, n_partitions: float) -> int:
    """How often a pass is saved before its end, if it takes so long, and each worker has so many partitions."""
    least, done, count = max(checkpoint_seconds(), seconds / math.ceil(n_partitions)), 0.0, 0
    while (done := done + max(least, done / 10)) < 0.999 * seconds:
        count += 1
    return count


def _remedy(settings: NetworkSettings, sizes: NetworkSizes, n_features: int) -> str:
    widest = "n_hidden" if sizes.n_hidden >= sizes.n_components else settings.coder.size_parameter
    names = [widest] + ["n_folds"] * (settings.n_folds > 1) + ["n_runs"] * (sizes.n_runs > 1)
    text = f"lower {' or '.join(names)} (K = {sizes.n_components}, L = {sizes.n_hidden})"
    can_drop = settings.supervised and settings.fit_dictionary and settings.head == "ridge"
    text += ", or set fit_dictionary=false" * (can_drop and 2 * n_features > sizes.width)
    return text + ", or add workers and set keep_sums=false" * (settings.why_not_updatable() is None)
