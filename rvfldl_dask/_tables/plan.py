"""The memory, work and tasks of a table network's training, if all rows are distinct."""

import numpy as np

from rvfldl_dask._data.sources import Source
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._tables.code import most_entries
from rvfldl_dask._tables.routing import PARTITION_VALUES, partitions_per_stage
from rvfldl_dask._tables.settings import TableSettings, choose_views, most_runs, shared_nodes
from rvfldl_dask._tables.solving import NODES_AT_ONCE
from rvfldl_dask._tables.tuning import tuning_rows


def table_plan(source: Source, settings: TableSettings, threads: int) -> Plan:
    n, d, n_outputs, limits = source.n_samples, source.n_features, source.n_outputs, settings.limits(source)
    dtype, all_nodes, keeps_rows = settings.products(n), n <= limits.node_rows, n < limits.kept_rows
    n_nodes, cell = (
        (n, min(n, limits.rows_per_cell(n))) if all_nodes else (limits.n_nodes, limits.nodes_per_cell)
    )
    n_runs = settings.n_runs or min(len(choose_views(n, True)), most_runs(n_nodes))
    n_entries, n_shared = most_entries(n, d, source.schema.column_kinds), shared_nodes(n)
    item, width = np.dtype(dtype).itemsize, n_entries + n_shared + 1 + n_outputs
    group, row = min(n_nodes, max(limits.nodes_per_task, cell)), d * source.dtype.itemsize + 32
    n_groups = -(-n_nodes // group)

    sample = min(n, limits.kept_rows) * row
    tuning = (
        min(n, tuning_rows(n_entries)) * (10 * n_entries + 2 * row + 24 * n_outputs)
        + min(n, 2**14) * 8 * width
    )
    solving = item * (group * (2 * width + 2 * n_entries) + 2 * cell**2) + 32 * width**2
    runs_at_once = min(n_runs, max(NODES_AT_ONCE // n_nodes, -(-threads // n_groups)))
    responses = runs_at_once * (item * n_nodes * width + 8 * n_groups * width**2)
    sums = 0 if all_nodes else n_runs * (item * n_nodes * (width + cell // 2) + 4 * n_groups * width**2)
    routed = (
        0 if all_nodes else min(n * row, 8 * PARTITION_VALUES * partitions_per_stage(threads)) * (1 + n_runs)
    )
    model = n_nodes * (row + n_runs * (item * n_outputs + 4)) + n_runs * 8 * n_shared * (n_shared + n_entries)
    per_row = (
        2 * n_entries * (cell + n_shared) + n_shared**2 + (width + cell) ** 2 + (0 if all_nodes else cell**2)
    )
    return Plan(
        model=f"a table network: K <= {n_entries}, L = {n_shared}, r = {n_runs}, "
        f"{n_nodes:,} local nodes in cells of up to {cell:,}; products in {dtype}",
        work=f"{per_row * n * n_runs / 1e9:,.1f} GFLOP in the cells",
        tasks=f"{n_runs * n_groups:,} for groups of cells, {n_runs} shared solves",
        remedy="set method='table' with n_runs=1, or use method='network'",
        task_bytes=max(tuning, solving, 5 * sample),
        resident_bytes=sample + n_nodes * 8 * n_outputs + sums + max(responses, sums // 2 + routed),
        model_bytes=model,
        sums_bytes=(sample if keeps_rows else sums) * settings.keep_sums,
    )
