"""Which cluster to use. Commands import this as they start, so it needs neither Dask nor pydantic."""

import math
from dataclasses import dataclass, field
from typing import Any

from rvfldl_dask._errors import InputError

DEFAULT_TIMEOUT = 30.0
QUEUE_TIMEOUT = 600.0  # a batch queue or an image pull takes minutes to give a worker


@dataclass(frozen=True)
class ClusterOptions:
    """The keys of a config's [cluster] table. With none, one worker in this process has a thread per core.

    Attributes
    ----------
    workers : single-threaded processes to start here; with `cluster_class`, the size to scale it to
    scheduler : address of a running scheduler
    cluster_class : import path of a Dask cluster class, such as "dask_jobqueue.SLURMCluster"
    cluster_args : that class's keyword arguments
    min_workers : workers to wait for before work starts, and the lower bound of adaptive scaling
    max_workers : turns on adaptive scaling of `cluster_class`, up to this many workers
    timeout : seconds to wait for a worker, or for the scheduler to answer
    tls_ca_file, tls_cert, tls_key : PEM files for a `scheduler` that speaks TLS
    memory_limit : memory of each worker started here, such as "8GB"; by default an equal share
    dashboard_address : HOST:PORT for the dashboard of a cluster started here; by default on loopback
    performance_report : HTML file in which to save Dask's report
    """

    workers: int | None = None
    scheduler: str | None = None
    cluster_class: str | None = None
    cluster_args: dict[str, Any] = field(default_factory=dict, repr=False)  # may hold credentials
    min_workers: int = 1
    max_workers: int | None = None
    timeout: float | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    memory_limit: str | None = None
    dashboard_address: str | None = None
    performance_report: str | None = None

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combination()

    @property
    def wait_seconds(self) -> float:
        """`timeout`, or its default for this kind of cluster."""
        return self.timeout or (QUEUE_TIMEOUT if self.cluster_class else DEFAULT_TIMEOUT)

    @property
    def is_local(self) -> bool:
        """Whether the cluster is started on this machine."""
        return self.scheduler is None and self.cluster_class is None

    def _check_values(self) -> None:
        """Types are checked by whatever parsed the flags or the config."""
        for name, value in vars(self).items():
            if name.endswith("workers") and value is not None and value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
            if isinstance(value, str) and not value.strip() and not name.startswith("tls_"):
                raise InputError(f"{name} must be non-empty text, not {value!r}.")
        if self.timeout is not None and not 0 < self.timeout < math.inf:
            raise InputError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")

    def _check_combination(self) -> None:
        for first, second in (
            ("scheduler", "workers"),
            ("scheduler", "cluster_class"),
            ("workers", "max_workers"),
        ):
            if getattr(self, first) and getattr(self, second):
                raise InputError(f"Give either {first} or {second}, not both.")
        for name, needed in (
            ("cluster_args", "cluster_class"),
            ("max_workers", "cluster_class"),
            ("tls_ca_file", "scheduler"),
            ("tls_ca_file", "tls_cert"),
            ("tls_cert", "tls_ca_file"),
            ("tls_key", "tls_cert"),
        ):
            if getattr(self, name) and not getattr(self, needed):
                raise InputError(f"{name} needs {needed} as well.")
        for name in ("memory_limit", "dashboard_address"):
            if getattr(self, name) and not self.is_local:
                where = "in cluster_args" if self.cluster_class else "where that cluster is started"
                raise InputError(f"{name} is for a cluster started on this machine; set it {where}.")
        most = self.max_workers or self.workers or (1 if self.is_local else math.inf)
        if self.min_workers > most:
            raise InputError(f"min_workers is {self.min_workers}, but the cluster will have at most {most}.")
