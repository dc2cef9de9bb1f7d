"""Work described as a graph of jobs, apart from where it runs."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol


@dataclass(frozen=True, eq=False)
class Job:
    """A call of `function(*args)`. An argument that is a `Job`, `Persisted` or `Chunk` stands for its value.

    A job may run twice, so it never changes its arguments. `name` is the stage in hyphenated words, as the
    dashboard shows it; `tags` tell the jobs of one stage apart, such as ("run 2", "fold 1").
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Persisted:
    """A value that jobs share. It enters a graph once, however many jobs take it.

    `Executor.persist` returns these for results that stay on the workers.
    """

    value: Any
    name: str = "shared"


@dataclass(frozen=True, eq=False)
class Chunk:
    """One key of a Dask collection's graph."""

    graph: Any
    key: Any


class Executor(Protocol):
    """Runs jobs. `label` names the work on a progress bar; without one there is no bar."""

    @property
    def threads(self) -> int:
        """How many jobs run at once."""

    @property
    def memory(self) -> int:
        """Bytes that all threads together may use."""

    @property
    def worker_memory(self) -> int:
        """Bytes that the smallest worker may use, and so the most that one job can count on."""

    def run(self, jobs: Sequence[Job | Persisted], label: str = "") -> list[Any]:
        """Compute the jobs as one graph and bring their results here."""

    def persist(self, jobs: Sequence[Job], label: str = "") -> list[Persisted]:
        """Compute the jobs as one graph and leave their results where they are, for later jobs.

        A result lost with its worker is computed again from the jobs that made it.
        """

    def stream(self, jobs: Iterable[Job], label: str = "", total: int | None = None) -> Iterator[Any]:
        """Yield the jobs' results in order, with only a few in memory at a time."""


def job(name: str, function: Callable[..., Any], *args: Any, tags: tuple[str, ...] = ()) -> Job:
    """Shorthand for building a `Job`."""
    return Job(name, function, args, tags)


def add_all(*parts: Any) -> Any:
    """Add results from left to right."""
    return reduce(operator.add, parts)


def tree_sum(name: str, parts: Sequence[Job | Persisted], tags: tuple[str, ...] = (), fan_in: int = 2) -> Job:
    """Add results in a tree of fixed shape, so that the rounding does not depend on timing."""
    level = list(parts)
    while len(level) > 1 or not isinstance(level[0], Job):
        groups = [level[start : start + fan_in] for start in range(0, len(level), fan_in)]
        level = [
            group[0] if len(group) == 1 < len(groups) else job(name, add_all, *group, tags=tags)
            for group in groups
        ]
    return level[0]


def mapping_on(executor: Executor) -> Callable[[Any, Sequence[Any]], list[Any]]:
    """A function like `map` that runs on an executor, as `ingest` takes one."""
    return lambda function, items: executor.run(
        [job("ingest-files", function, item) for item in items], "Ingesting"
    )
