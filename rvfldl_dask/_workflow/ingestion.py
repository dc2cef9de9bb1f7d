"""Let `ingest` convert the parts of a source on an executor."""

from collections.abc import Callable, Sequence
from typing import Any

from rvfldl_dask._execution.jobs import Executor, job


def mapping_on(executor: Executor) -> Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]:
    """The `run` argument of `ingest`."""

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return executor.run([job("ingest-files", function, item) for item in items], "Ingesting")

    return run
