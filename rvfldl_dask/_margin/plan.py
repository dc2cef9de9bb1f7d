"""The memory, work and traffic of a margin method's training."""

from rvfldl_dask._data.partitions import PARTITION_ROWS, partition_edges
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._margin.search import HESSIAN_VALUES
from rvfldl_dask._method.plan import Plan, Sampling, Schedule

_NEWTON_STEPS = 4  # in a round, about


def margin_plan(source: Source, atoms: int, axes: int, n_sampled: int, n_rounds: int) -> Plan:
    n, d, n_classes = source.n_samples, source.n_features, source.n_outputs
    sampling = Sampling(source, max(n_sampled, 4 * n_classes))
    n_sampled = min(n, sampling.size)
    # Coding and summing, and the SVMs' Hessians as if every row violated every margin.
    operations = 2 * n * atoms * (3 * atoms + 2 * axes + n_classes * atoms / 2)
    hessians = 8 * min(n_classes * atoms**2, max(HESSIAN_VALUES, atoms**2))

    def task_bytes(n_rows: float) -> float:
        return 3 * hessians + 16 * atoms * (atoms + axes) + 8 * n_rows * (2 * atoms + 4 * n_classes)

    def schedule(workers: Workers) -> Schedule:
        n_tasks = len(partition_edges(n, d, workers.all_threads, PARTITION_ROWS)) - 1
        at_once, count = min(n_tasks, workers.all_threads), min(n_tasks, workers.count)
        held = 8 * n * (axes + 2 * atoms) / count  # a round keeps the last one's codes
        held += min(n_tasks, workers.threads) * task_bytes(n / n_tasks)
        # Each partition's Hessians are added to another's, which may lie on any worker.
        sent = (n_rounds + 1) * _NEWTON_STEPS * 8 * n_classes * atoms**2
        return Schedule(
            f"{n_tasks:,} for each pass over the codes",
            count,
            max(held, sampling.worker_bytes(workers)),
            sent * (n_tasks - 1) * (1 - 1 / count) + sampling.traffic(workers)[0],
            2 * (n_rounds + 1) * operations / at_once,  # in float64
            sent * (count - 1).bit_length(),
        )

    return Plan(
        model=f"K = {atoms} on {axes} axes; at most {n_rounds} rounds",
        work=f"up to about {operations / 1e9:,.1f} GFLOP per round",
        remedy="lower n_components or n_axes, or add workers",
        schedule=schedule,
        task_bytes=0,
        driver_bytes=sampling.bytes
        + max(32 * n_sampled * d + 32 * min(d, n_sampled) ** 2, task_bytes(n_sampled)),
        model_bytes=8 * atoms * (d + n_classes),
    )
