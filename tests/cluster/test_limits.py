"""The memory that a plan may count on."""

import subprocess
import sys

import psutil
import pytest

from rvfldl_dask._execution import limits
from rvfldl_dask._execution.connect import open_cluster
from rvfldl_dask._execution.options import ClusterOptions

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(own, files):
        for name, value in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    return write


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "memory.low": 0}, psutil.virtual_memory().total),
        ("0::/", {"memory.max": 2 * GB, "memory.high": GB}, GB),
        ("0::/job/step", {"job/memory.max": GB, "job/step/memory.max": "max", "other/memory.max": 1}, GB),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": GB}, GB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63, "memory/memory.soft_limit_in_bytes": GB}, GB),
    ],
    ids=["none", "container", "batch job", "batch job under cgroup v1", "soft limit under cgroup v1"],
)
def test_the_lowest_limit_of_any_enclosing_group_counts(cgroups, own, files, expected):
    cgroups(own, files)
    assert limits.machine_memory() == expected


def test_a_local_cluster_has_no_more_than_the_limit(cgroups):
    cgroups("0::/", {"memory.high": GB})
    with open_cluster(ClusterOptions(dashboard_address="0")) as executor:
        assert [worker["memory_limit"] for worker in executor.watchdog.workers.values()] == [GB]


def test_a_limit_on_resident_memory_counts_as_it_does_for_dask():
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_RSS, ({GB}, {GB}))
from distributed.system import memory_limit
from rvfldl_dask._execution.limits import machine_memory
print(machine_memory(), memory_limit())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{GB} {GB}\n"
