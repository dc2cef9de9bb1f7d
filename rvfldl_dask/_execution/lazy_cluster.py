"""A cluster that is started when a stage first needs it, so that a run with little to do starts none."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._execution.options import ClusterOptions
from rvfldl_dask._execution.progress import Progress, no_progress

if TYPE_CHECKING:
    from rvfldl_dask._execution.cluster import ClusterExecutor
    from rvfldl_dask.storage import Store


class LazyCluster:
    """Gives executors to a run's stages. After `close`, the next stage that asks gets a fresh cluster."""

    def __init__(
        self,
        options: ClusterOptions,
        progress: Progress = no_progress,
        on_dashboard: Callable[[str], None] = lambda url: None,
    ) -> None:
        self._options, self._progress, self._on_dashboard = options, progress, on_dashboard
        self._stack = ExitStack()
        self._executor: ClusterExecutor | None = None

    def workers(self, *stores: "Store", always: bool = False) -> Executor:
        """The cluster, with workers that can read `stores`, if it runs or an option or `always` asks for it.

        Otherwise this process's threads, which do the same work as the default cluster and start at once.
        """
        if self._executor is None:
            if not always and self._options == ClusterOptions():
                return self.here()
            from rvfldl_dask._execution.connect import open_cluster

            self._executor = self._stack.enter_context(open_cluster(self._options, stores, self._progress))
            if self._executor.dashboard:
                self._on_dashboard(self._executor.dashboard)
        elif stores:
            self._executor.require(stores)
        return self._executor

    def here(self) -> Executor:
        """This process's threads, for files that a remote worker may not see."""
        return LocalExecutor(self._progress)

    def close(self) -> None:
        self._executor = None
        self._stack.close()
