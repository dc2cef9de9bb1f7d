"""The flags that say where a command's work runs."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rvfldl_dask._execution.jobs import Executor
    from rvfldl_dask._execution.options import ClusterOptions
    from rvfldl_dask.storage import Store

_FLAGS = (
    ("workers", int, "N", "start N single-threaded worker processes (default: threads of this process)"),
    ("scheduler", str, "ADDRESS", "use a running Dask scheduler, such as tcp://HOST:8786"),
    ("min_workers", int, "N", "with --scheduler, wait for N workers before starting (default: 1)"),
    ("timeout", float, "SECONDS", "how long to wait for a worker or for the scheduler (default: 30)"),
    ("tls_ca_file", str, "FILE", "certificate authority of a tls:// scheduler"),
    ("tls_cert", str, "FILE", "this client's TLS certificate"),
    ("tls_key", str, "FILE", "the certificate's key, if it is in a file of its own"),
    ("memory_limit", str, "SIZE", "memory for each local worker, such as 8GB (default: an equal share)"),
    ("dashboard_address", str, "HOST:PORT", "where the local dashboard listens (default: 127.0.0.1:8787)"),
    ("performance_report", str, "FILE", "save Dask's performance report as an HTML file"),
)


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag for each field of `ClusterOptions` that makes sense without a config."""
    group = parser.add_argument_group("cluster")
    for name, kind, metavar, text in _FLAGS:
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)


def cluster_options(args: argparse.Namespace) -> "ClusterOptions":
    """The options that the flags give."""
    from rvfldl_dask._execution.options import ClusterOptions

    return ClusterOptions(
        **{name: value for name, *_ in _FLAGS if (value := getattr(args, name)) is not None}
    )


@contextmanager
def open_executor(
    args: argparse.Namespace, stores: Iterable["Store"] = (), always: bool = False
) -> Iterator["Executor"]:
    """A cluster if a flag or `always` asks for one; otherwise plain threads, which start at once."""
    from rvfldl_dask._execution.lazy_cluster import LazyCluster
    from rvfldl_dask._execution.progress import progress_bar

    with closing(LazyCluster(cluster_options(args), progress_bar)) as cluster:
        yield cluster.workers(*stores, always=always)
