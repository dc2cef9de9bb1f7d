"""The memory, work and tasks of an RVFLDL training."""

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.partitions import partition_edges
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._rvfldl.gram_pass import gram_partition_rows, threads_per_member
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes

_SVC_MAX_SAMPLES = 200_000


def make_plan(
    source: Source, settings: NetworkSettings, sizes: NetworkSizes, dtype: str, threads: int
) -> Plan:
    n, d, k, width = source.n_samples, source.n_features, settings.n_folds, sizes.width
    if settings.head == "svc" and n > _SVC_MAX_SAMPLES:
        raise InputError(
            f"the svc head takes at most {_SVC_MAX_SAMPLES:,} rows, as its time grows with their square, "
            f"and the data has {n:,}; use head='ridge'"
        )
    item, copies, n_outputs = np.dtype(dtype).itemsize, 1 + 4 * settings.augment, source.n_outputs
    n_decoded, n_codes = d * settings.fit_dictionary, sizes.n_components

    def sums_bytes(n_rows: int) -> int:
        cross = min(8 * (k + 1) * width * n_decoded, item * copies * n_rows * (width + d))
        return (k + 1) * width * (4 * width + 8 * n_outputs) + cross

    summing = sums_bytes(min(n, gram_partition_rows(k)))
    summing += 2 * item * (width**2 + min(block_rows(d), n) * (width + d))
    solving = sums_bytes(n) + 24 * width**2 + 2 * item * width * n_decoded
    svc = (settings.head == "svc") * (24 * n * min(width, d + n_outputs) + 2**30)
    n_atoms = n_codes + sizes.n_members * sizes.n_hidden
    model = item * (n_atoms * (n_decoded + min(d, n_codes)) + settings.coder.stored_values(n_codes, d))
    per_row = 2 * d * n_codes + 2 * min(d, n_codes) * width + width**2 + 2 * width * n_decoded
    edges = partition_edges(n, d, threads_per_member(threads, sizes.n_members), gram_partition_rows(k))
    n_solves = sizes.n_runs * k * (settings.fit_dictionary + settings.supervised)
    return Plan(
        model=f"K = {n_codes}, L = {sizes.n_hidden}, r = {sizes.n_runs}, k = {k}; products in {dtype}",
        work=f"{per_row * n * copies * sizes.n_members / 1e9:,.1f} GFLOP in the Gram pass",
        tasks=f"{sizes.n_members * (len(edges) - 1):,} for Gram blocks, {n_solves} solves",
        remedy=_remedy(settings, sizes, d),
        task_bytes=max(summing, 3 * sums_bytes(n), solving, svc),
        resident_bytes=(sizes.n_members - 1) * sums_bytes(n) + 2 * model,
        model_bytes=model,
        sums_bytes=sizes.n_members * sums_bytes(n) * settings.keep_sums,
    )


def _remedy(settings: NetworkSettings, sizes: NetworkSizes, n_features: int) -> str:
    widest = "n_hidden" if sizes.n_hidden >= sizes.n_components else settings.coder.size_parameter
    names = [widest] + ["n_folds"] * (settings.n_folds > 1) + ["n_runs"] * (sizes.n_runs > 1)
    text = f"lower {' or '.join(names)} (K = {sizes.n_components}, L = {sizes.n_hidden})"
    can_drop = settings.supervised and settings.fit_dictionary and settings.head == "ridge"
    return text + ", or set fit_dictionary=false" * (can_drop and 2 * n_features > sizes.width)
