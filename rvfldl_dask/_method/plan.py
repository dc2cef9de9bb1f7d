"""A training's memory, work and traffic, estimated before it starts. One that cannot fit is refused."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.partitions import partition_edges
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Workers
from rvfldl_dask._execution.limits import machine_memory

USABLE = 0.85  # of a memory limit; Dask pauses a worker at about this level
# Round figures that turn work and traffic into time: float32 products on one core, and a 10 Gbit/s link.
FLOPS, BANDWIDTH = 50e9, 1e9
_SAMPLED_PARTITION_ROWS = 2**19
_PROCESS_BYTES = 2e8  # of a worker that has loaded its libraries


def room(workers: Workers) -> float:
    """The bytes that a schedule may fill on each worker."""
    return USABLE * workers.memory - (0 if workers.in_process else _PROCESS_BYTES)


@dataclass(frozen=True)
class Schedule:
    """A plan on given workers. Sizes are in bytes, and `tasks` is text for the user.

    Attributes
    ----------
    n_workers : the workers that get a share of the heavy work
    worker_bytes : the most that the fullest of them holds
    traffic : what the workers send each other
    chain_flops, chain_bytes : the work and the transfers that must follow one another
    """

    tasks: str
    n_workers: int
    worker_bytes: float
    traffic: float
    chain_flops: float
    chain_bytes: float

    @property
    def seconds(self) -> float:
        return self.chain_flops / FLOPS + self.chain_bytes / BANDWIDTH


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes. `model`, `work` and `remedy` are text for the user.

    Attributes
    ----------
    schedule : how the work would be spread over any workers, within their memory if it can be
    task_bytes : the most that any task holds which the schedule leaves out
    driver_bytes : the most that the driver holds before the result comes
    model_bytes, sums_bytes : the result, which comes to the driver
    """

    model: str
    work: str
    remedy: str
    schedule: Callable[[Workers], Schedule]
    task_bytes: float
    driver_bytes: float
    model_bytes: float
    sums_bytes: float = 0

    def worker_bytes(self, workers: Workers) -> float:
        """The peak of the fullest worker. In the driver's process, that is the peak of the whole training."""
        own = max(self.task_bytes, self.schedule(workers).worker_bytes)
        return max(own, self.driver_bytes) if workers.in_process else own + _PROCESS_BYTES

    def concurrency(self, executor: Executor) -> int:
        """The most threads that each worker's memory allows. Refuses a job that does not fit with one."""
        workers = executor.workers
        for what, needed, where, limit in (
            ("the job", self.worker_bytes(replace(workers, threads=1)), "each worker", workers.memory),
            (
                "the result",
                max(self.driver_bytes, self.sums_bytes + self.model_bytes),
                "this machine",
                machine_memory(),
            ),
        ):
            if needed > USABLE * limit:
                raise InputError(
                    f"{what} needs about {_gigabytes(needed)} of memory on {where}, which can spare "
                    f"{_gigabytes(USABLE * limit)}; {self.remedy}"
                )
        fewer = (replace(workers, threads=threads) for threads in range(workers.threads, 0, -1))
        return next(own.threads for own in fewer if self.worker_bytes(own) <= USABLE * workers.memory)

    def describe(self, executor: Executor) -> Iterator[str]:
        """Line by line. A job that cannot fit ends in the refusal."""
        workers = executor.workers
        found = self.schedule(workers)
        result = (self.sums_bytes + self.model_bytes) * (not workers.in_process)
        yield f"model:   {self.model}"
        yield f"work:    {self.work}"
        yield (
            f"workers: {workers.count:,} with {workers.threads} thread(s) each, "
            f"of which the work pays for {found.n_workers:,}"
        )
        yield f"tasks:   {found.tasks}"
        yield f"traffic: {_gigabytes(found.traffic)} between workers; {_gigabytes(result)} to the driver"
        yield (
            f"chain:   {found.chain_flops / 1e9:,.1f} GFLOP and {_gigabytes(found.chain_bytes)} in a row; "
            f"{found.seconds:,.1f} s at {FLOPS / 1e9:g} GFLOP/s per thread and {BANDWIDTH / 1e9:g} GB/s"
        )
        peak, model, sums = map(_gigabytes, (self.worker_bytes(workers), self.model_bytes, self.sums_bytes))
        yield f"memory:  {peak} on the fullest worker, of {_gigabytes(workers.memory)}"
        yield f"disk:    {model} for the model, {sums} for its sums"
        threads = self.concurrency(executor)
        yield "fits:    yes" + f", if each worker has at most {threads} thread(s)" * (
            threads < workers.threads
        )


def tree_traffic(count: int, size: Callable[[int], float]) -> tuple[float, float]:
    """The bytes that adding up so many workers' results in pairs moves: in all, and one after another.

    `size(n)` is that of the sum of n workers' results.
    """
    total, chain, step = 0.0, 0.0, 1
    while step < count:
        sent = [size(min(step, count - first)) for first in range(step, count, 2 * step)]
        total, chain, step = total + sum(sent), chain + sent[0], 2 * step
    return total, chain


@dataclass(frozen=True)
class Sampling:
    """The sampling pass, for a sample of `size` rows."""

    source: Source
    size: int

    @property
    def row_bytes(self) -> int:
        return self.source.n_features * self.source.dtype.itemsize + 32

    @property
    def bytes(self) -> int:
        return min(self.size, self.source.n_samples) * self.row_bytes

    def _n_tasks(self, workers: Workers) -> int:
        n, d = self.source.n_samples, self.source.n_features
        count = len(partition_edges(n, d, workers.all_threads, _SAMPLED_PARTITION_ROWS)) - 1
        return count if self.source.store is None else min(count, -(-n // block_rows(d)) or 1)

    def worker_bytes(self, workers: Workers) -> float:
        """A task gathers up to twice the sample and a block, and copies them as it thins them out."""
        n_tasks, d = self._n_tasks(workers), self.source.n_features
        gathered = min(self.source.n_samples / n_tasks, 2 * self.size + block_rows(d))
        return max(min(n_tasks, workers.threads) * 3 * gathered * self.row_bytes, 3 * self.bytes)

    def traffic(self, workers: Workers) -> tuple[float, float]:
        count = min(workers.count, self._n_tasks(workers))
        return tree_traffic(
            count, lambda n: min(self.size, self.source.n_samples * n / count) * self.row_bytes
        )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.{3 if 0 < size < 1e8 else 2}f} GB"
