"""A training's memory, work and tasks, estimated before it starts. One that cannot fit is refused."""

from collections.abc import Iterator
from dataclasses import dataclass

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._execution.local import machine_memory

_USABLE = 0.85  # of a memory limit; Dask pauses a worker at about this level


@dataclass(frozen=True)
class Plan:
    """Sizes are in bytes. `model`, `work`, `tasks` and `remedy` are text for the user.

    Attributes
    ----------
    task_bytes : the most that one task holds, with its inputs
    resident_bytes : what the workers hold together, besides their running tasks
    model_bytes, sums_bytes : the result, which comes to the driver
    """

    model: str
    work: str
    tasks: str
    remedy: str
    task_bytes: int
    resident_bytes: int
    model_bytes: int
    sums_bytes: int = 0

    def total_bytes(self, concurrency: int) -> int:
        """For all workers together, with so many tasks at once."""
        return self.resident_bytes + concurrency * self.task_bytes

    def concurrency(self, executor: Executor) -> int | None:
        """How many tasks fit in memory at once, or None if all threads may work. Refuses if none fits."""
        for what, needed, where, limit in (
            ("one task", self.task_bytes, "the smallest worker", executor.worker_memory),
            ("the job", self.total_bytes(1), "all workers together", executor.memory),
            ("the result", self.sums_bytes + self.model_bytes, "this machine", machine_memory()),
        ):
            if needed > _USABLE * limit:
                raise InputError(
                    f"{what} needs about {_gigabytes(needed)} of memory, and {where} can spare "
                    f"{_gigabytes(_USABLE * limit)}; {self.remedy}"
                )
        concurrency = int((_USABLE * executor.memory - self.resident_bytes) // self.task_bytes)
        return None if concurrency >= executor.threads else concurrency

    def describe(self, executor: Executor) -> Iterator[str]:
        """Line by line. A job that cannot fit ends in the refusal."""
        total, available = self.total_bytes(executor.threads), executor.memory
        sums = _gigabytes(self.sums_bytes)
        yield f"model:   {self.model}"
        yield f"work:    {self.work}; cores: {executor.threads}"
        yield f"tasks:   {self.tasks}"
        yield (
            f"memory:  {_gigabytes(self.task_bytes)} for one task; "
            f"{_gigabytes(total)} in all, of {_gigabytes(available)}"
        )
        yield f"disk:    {_gigabytes(self.model_bytes)} for the model, {sums} for its sums"
        yield f"fits:    yes, {self.concurrency(executor) or executor.threads} tasks at once"


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
