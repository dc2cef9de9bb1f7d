import argparse
import subprocess
import sys

import pytest

from rvfldl_dask import ClusterError, InputError
from rvfldl_dask._cli.cluster_flags import add_cluster_flags, cluster_options
from rvfldl_dask._execution.connect import open_cluster
from rvfldl_dask._execution.options import ClusterOptions

HERE = "127.0.0.1:8786"  # never dialled: each case that names it is refused first


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 0}, "workers must be a whole number"),
        ({"timeout": float("nan")}, "timeout must be a positive"),
        ({"scheduler": ""}, "scheduler must be non-empty"),
        ({"scheduler": HERE, "workers": 2}, "either scheduler or workers"),
        ({"max_workers": 3}, "max_workers needs cluster_class"),
        ({"cluster_args": {"cores": 1}}, "cluster_args needs cluster_class"),
        ({"scheduler": HERE, "tls_cert": "a.pem"}, "tls_cert needs tls_ca_file"),
        ({"scheduler": HERE, "memory_limit": "1GB"}, "memory_limit is for a cluster started on this machine"),
        ({"workers": 2, "min_workers": 3}, "at most 2"),
        ({"memory_limit": "plenty"}, "memory_limit must be a size"),
        ({"memory_limit": "8"}, "memory_limit must be a size"),
        ({"dashboard_address": "127.0.0.1:http"}, "dashboard_address must be"),
        ({"performance_report": "no/such/folder/report.html"}, "a folder that exists"),
        ({"scheduler": "127.0.0.1"}, "must be an address such as"),
        ({"scheduler": f"http://{HERE}"}, "must be an address such as"),
        ({"scheduler": f"tls://{HERE}"}, "needs tls_ca_file, tls_cert and tls_key"),
        ({"scheduler": HERE, "tls_ca_file": "absent.pem", "tls_cert": "absent.pem"}, "absent.pem does not"),
        ({"scheduler": HERE, "tls_ca_file": __file__, "tls_cert": __file__}, "not a PEM"),
        ({"scheduler": f"tcp://{HERE}", "tls_ca_file": "a", "tls_cert": "b"}, "not a tls:// address"),
        ({"cluster_class": "no_such_package.Cluster"}, "Cannot import cluster_class"),
        ({"cluster_class": "os.getcwd"}, "not a Dask cluster class"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message), open_cluster(ClusterOptions(**settings)):
        pass


def test_bad_argument_of_a_cluster_class_is_named():
    options = ClusterOptions(cluster_class="distributed.SpecCluster", cluster_args={"colour": "red"})
    with pytest.raises(ClusterError, match=r"Cannot start distributed\.SpecCluster.*colour"):
        open_cluster(options).__enter__()


def test_cluster_arguments_stay_out_of_repr():
    assert "hunter2" not in repr(ClusterOptions(cluster_class="a.B", cluster_args={"token": "hunter2"}))


def test_flags_become_options():
    parser = argparse.ArgumentParser()
    add_cluster_flags(parser)
    args = parser.parse_args(["--scheduler", HERE, "--timeout", "2.5", "--min-workers", "4"])
    assert cluster_options(args) == ClusterOptions(scheduler=HERE, timeout=2.5, min_workers=4)


def test_without_flags_distributed_is_not_imported():
    script = """
import argparse, sys
from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
parser = argparse.ArgumentParser()
add_cluster_flags(parser)
with open_executor(parser.parse_args([])) as executor:
    print(type(executor).__name__, "distributed" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "LocalExecutor False\n"
