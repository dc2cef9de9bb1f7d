"""The run lock, and files that are not yet complete."""

import json
import os
import socket
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from cluster_programs import until
from s3_server import s3_bucket

from rvfldl_dask import StorageError
from rvfldl_dask._pipeline.arrivals import settled
from rvfldl_dask._pipeline.run_lock import BusyError, LockLostError, run_lock
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._readers import Unit

HOLDER = """
import sys
from rvfldl_dask._pipeline.run_lock import run_lock
with run_lock(sys.argv[1], "training"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["folder", "s3"])
def workspace(request, tmp_path):
    if request.param == "folder":
        yield str(tmp_path / "models.work")
    else:
        with s3_bucket("locks") as url:
            yield f"{url}/models.work"


def test_the_lock_keeps_out_other_processes_until_its_holder_dies(workspace):
    command = [sys.executable, "-c", HOLDER, workspace]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "held\n"
        with run_lock(workspace, "prediction"), pytest.raises(BusyError), run_lock(workspace, "training"):
            pass
        holder.kill()
    for _ in range(2):
        with run_lock(workspace, "training"):
            pass


def test_another_machines_claim_holds_until_it_expires_and_ours_is_renewed(tmp_path):
    workspace = f"memory://{tmp_path.name}"
    folder = locate(workspace) / "training.lock"

    def claim(until):
        (folder / "theirs").write(json.dumps({"host": "elsewhere", "pid": 1, "until": until}).encode(), True)

    claim(time.time() + 3600)
    with pytest.raises(BusyError), run_lock(workspace, "training"):
        pass
    claim(time.time() - 1)
    with run_lock(workspace, "training", lease=3):
        (ours,) = folder.names()
        first = (folder / ours).read()
        until(lambda: (folder / ours).read() != first)
    assert folder.names() == []


@pytest.mark.parametrize("pids", [{"pids": "another container's"}, {}], ids=["container", "release"])
def test_a_claim_with_our_host_name_is_not_judged_by_our_processes(tmp_path, pids):
    workspace = f"memory://{tmp_path.name}"
    claim = locate(workspace) / "training.lock" / "theirs"
    holder = {"host": socket.gethostname(), "pid": 2**22 + 1, "until": time.time() + 3600}
    claim.write(json.dumps(holder | pids).encode())
    with pytest.raises(BusyError), run_lock(workspace, "training"):
        pass
    assert claim.exists()


def test_a_lock_that_was_removed_is_lost(workspace):
    with run_lock(workspace, "training") as require_lock:
        require_lock()
        locate(workspace).remove()
        with run_lock(workspace, "training") as require_second:
            with pytest.raises(LockLostError, match="was removed"):
                require_lock()
            require_second()


def test_a_lease_that_lapsed_in_an_outage_is_not_revived(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise StorageError("the store is down")

    workspace = f"memory://{tmp_path.name}"
    with run_lock(workspace, "training", lease=0.5) as require_lock:
        with monkeypatch.context() as patch:
            patch.setattr(type(locate(workspace)), "write", refuse)
            time.sleep(0.7)
        time.sleep(0.2)  # time for some renewals
        with run_lock(workspace, "training"), pytest.raises(LockLostError, match="could not be renewed"):
            require_lock()


def test_a_file_waits_until_it_has_been_left_alone(tmp_path):
    units = []
    for name, age in {"old": 7200, "young": 60, "nearly": 3599.7, "wrong-clock": -86400}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time.time() - age,) * 2)
        units.append(Unit(name, (str(tmp_path / name),)))
    ready, waiting = settled(units, timedelta(hours=1))
    assert [unit.name for unit in ready] == ["old", "nearly", "wrong-clock"]
    assert [problem.partition(":")[0] for problem in waiting] == ["young"]
