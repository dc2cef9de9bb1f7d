"""The plan of an RVFLDL training, and the layout on the workers that follows from its costs."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._linalg.penalties import PROBED_COLUMNS
from rvfldl_dask._method.checkpoint import checkpoint_seconds
from rvfldl_dask._method.plan import FLOPS, Plan, Schedule, room, tree_traffic
from rvfldl_dask._rvfldl.costs import Costs
from rvfldl_dask._rvfldl.gram_pass import FEWEST_BLOCK_ROWS, Layout, gram_partition_rows
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes, tuning_rows

_SVC_MAX_SAMPLES = 200_000
_PENALTIES_TRIED, _MOST_TRIALS = 5, 4
_WORTHWHILE = 1.1  # more workers must shorten the chain of work by this factor


def make_plan(costs: Costs) -> Plan:
    source, settings, sizes, n = costs.source, costs.settings, costs.sizes, costs.source.n_samples
    if settings.head == "svc" and n > _SVC_MAX_SAMPLES:
        raise InputError(
            f"the svc head takes at most {_SVC_MAX_SAMPLES:,} rows, as its time grows with their square, "
            f"and the data has {n:,}; use head='ridge'"
        )
    svc = 24 * n * min(sizes.width, source.n_features + source.n_outputs) + min(4 * n**2, 2**30)
    svc += 4 * source.n_outputs**2 * (min(n, 3000) + sizes.width)  # a machine for each pair of classes

    def with_trials(workers: Workers) -> Schedule:
        found, trials = schedule(costs, workers), costs.drawing_bytes(min(workers.threads, _MOST_TRIALS))
        return replace(found, worker_bytes=max(found.worker_bytes, trials))

    return Plan(
        model=f"K = {sizes.n_components}, L = {sizes.n_hidden}, r = {sizes.n_runs}, k = {settings.n_folds}; "
        f"products in {costs.dtype}",
        work=f"{costs.n_rows * costs.row_flops(sizes.n_members) / 1e9:,.1f} GFLOP in the Gram pass",
        remedy=_remedy(settings, sizes, source.n_features),
        schedule=with_trials,
        task_bytes=(svc + costs.sizes.n_members * costs.sums_bytes()) * (settings.head == "svc"),
        driver_bytes=costs.drawing_bytes(2),
        model_bytes=costs.model_bytes,
        sums_bytes=sizes.n_members * costs.sums_bytes() * (settings.why_not_updatable() is None),
    )


def choose_layout(costs: Costs, workers: Workers) -> Layout:
    """Of the layouts that are about the quickest, the one on the fewest workers.

    Tiles are the last resort. If no layout fits, this is the one that comes closest.
    """
    tried: dict[Layout, Schedule] = {}
    can_tile = costs.settings.algorithm == "prose" and costs.settings.head == "ridge"
    for tiled in (False, True)[: 1 + can_tile]:
        tried |= {own: schedule(costs, workers, own) for own in _layouts(costs, workers, tiled)}
        if fitting := [own for own in tried if tried[own].worker_bytes <= room(workers)]:
            quickest = min(tried[own].seconds for own in fitting)
            quick = [own for own in fitting if tried[own].seconds <= _WORTHWHILE * quickest]
            return min(quick, key=lambda own: (tried[own].n_workers, tried[own].traffic))
    return min(tried, key=lambda own: tried[own].worker_bytes)


def _layouts(costs: Costs, workers: Workers, tiled: bool) -> Iterator[Layout]:
    """For each way to cut the sums into bands and the rows into shares, the most threads that fit."""
    n_members, most_blocks = costs.sizes.n_members, costs.source.n_samples // FEWEST_BLOCK_ROWS
    if tiled:
        cuts = [Layout(1, count, 1, 1, 1) for count in range(1, min(workers.count, costs.n_tiles) + 1)]
    else:
        as_factors = costs.factor_bytes(costs.n_rows) < costs.cross_bytes
        sizes = dict.fromkeys(math.ceil(n_members / n_bands) for n_bands in range(1, n_members + 1))
        cuts = [Layout(together, 0, 1, 1, 1, as_factors) for together in sizes]
    for cut in cuts:
        most = max(1, min(workers.count // costs.n_bands(cut), most_blocks))
        for shares in np.unique(np.geomspace(1, most, 16).round().astype(int)).tolist():
            threads = max(1, min(workers.threads, most_blocks // shares))
            layout = replace(cut, shares=shares, threads=threads, solves=min(workers.threads, costs.n_solves))
            while layout.threads > 1 and costs.pass_bytes(layout, workers) > room(workers):
                layout = replace(layout, threads=layout.threads - 1)
            while layout.solves > 1 and costs.solve_bytes(layout, workers) > room(workers):
                layout = replace(layout, solves=layout.solves - 1)
            yield layout


def schedule(costs: Costs, workers: Workers, layout: Layout | None = None) -> Schedule:
    layout, settings = layout or choose_layout(costs, workers), costs.settings
    stages = [_summing(costs, workers, layout), _solving(costs, workers, layout)]
    flops, traffic, chain_bytes = np.sum([*stages, (0, *costs.sampling.traffic(workers))], axis=0).tolist()
    if settings.scaling == "auto" and settings.supervised and not settings.coder.scaling:
        n_tuned = min(costs.source.n_samples, tuning_rows(costs.source.n_features))
        traffic += (min(workers.count, _MOST_TRIALS) - 1) * n_tuned * costs.sampling.row_bytes
    n_tasks, each = costs.n_bands(layout) * layout.shares, f"{layout.together} run(s) in each"
    if layout.tile_workers:
        each = f"{costs.n_tiles} tiles for each run, on {layout.tile_workers} workers"
    peaks = costs.pass_bytes(layout, workers), costs.solve_bytes(layout, workers)
    return Schedule(
        f"{n_tasks:,} Gram tasks of {layout.threads} thread(s), with {each}; {costs.n_solves} solves",
        min(n_tasks, workers.count),
        max(*peaks, costs.sampling.worker_bytes(workers)),
        traffic,
        flops,
        chain_bytes,
    )


def _summing(costs: Costs, workers: Workers, layout: Layout) -> tuple[float, float, float]:
    """The pass's chain of work, its traffic, and its chain of transfers. Work in float64 counts twice."""
    n_bands, n_rows = costs.n_bands(layout), costs.n_rows / layout.shares
    flops = n_rows * costs.row_flops(layout.together, costs.share(layout)) * costs.item / 4
    flops *= math.ceil(n_bands / workers.count) / layout.threads
    n_partitions = costs.source.n_samples / layout.shares / gram_partition_rows(costs.settings.n_folds)
    n_merges = 1 + _n_saves(flops / FLOPS, math.ceil(n_partitions))
    merged, chain = tree_traffic(layout.shares, lambda n: costs.band_bytes(layout, n * n_rows / n_merges))
    maps = (layout.shares - 1) * costs.map_bytes(layout.together)
    return flops, n_merges * n_bands * (merged + maps), n_merges * chain


def _n_saves(seconds: float, n_partitions: int) -> int:
    """How often a pass is saved before its end, if a worker takes so long over so many partitions."""
    least, done, count = max(checkpoint_seconds(), seconds / max(n_partitions, 1)), 0.0, 0
    while (done := done + max(least, done / 10)) < 0.999 * seconds:
        count += 1
    return count


def _solving(costs: Costs, workers: Workers, layout: Layout) -> tuple[float, float, float]:
    """The same for the search for the penalties and the solves."""
    settings, width, tiles = costs.settings, costs.width, layout.tile_workers
    is_searched = len(settings.fixed_penalties()) < settings.fit_dictionary + settings.supervised
    n_searched = is_searched * _PENALTIES_TRIED * costs.item / 4
    if not tiles:
        n_homes = min(costs.n_bands(layout), workers.count)
        in_turn = n_searched + 2 * math.ceil(costs.n_solves / n_homes / layout.solves)
        layers = costs.sizes.n_members * (1 - 1 / n_homes) * costs.layer_bytes
        return in_turn * width**3 / 3, layers + (n_homes - 1) * costs.n_held_out * costs.sampling.row_bytes, 0
    n_factored = n_searched + 2 * costs.n_solves
    flops = n_factored * width**3 / 3 * (costs.share(layout) / workers.threads + 1 / costs.n_tiles)
    n_targets = min(costs.n_decoded, PROBED_COLUMNS) + costs.source.n_outputs
    pivots = n_factored * 2 * width * (width + 2 * n_targets) * (tiles > 1) * (1 - 1 / costs.n_tiles)
    return flops, pivots * (tiles - 1) * (1 - tiles / costs.n_tiles / 2), pivots


def _remedy(settings: NetworkSettings, sizes: NetworkSizes, n_features: int) -> str:
    widest = "n_hidden" if sizes.n_hidden >= sizes.n_components else settings.coder.size_parameter
    names = [widest] + ["n_folds"] * (settings.n_folds > 1) + ["n_runs"] * (sizes.n_runs > 1)
    text = f"lower {' or '.join(names)} (K = {sizes.n_components}, L = {sizes.n_hidden})"
    can_drop = settings.supervised and settings.fit_dictionary and settings.head == "ridge"
    text += ", or set fit_dictionary=false" * (can_drop and 2 * n_features > sizes.width)
    return text + ", or add workers and set keep_sums=false" * (settings.why_not_updatable() is None)
