"""The training flow on a Slurm of one node, which has a config, a key and a network of its own."""

import os
import socket
import time

import pytest
from cluster_programs import until
from real_hosts import Network, large_project, result_of

CONFIG = """
ClusterName=rvfldl
SlurmctldHost={node}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={node} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=short Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(
        CONFIG.format(node=socket.gethostname().partition(".")[0], folder=folder)
    )
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # unused, and v2 would want systemd
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(256))
    with Network(folder, SLURM_CONF=str(folder / "slurm.conf")) as network:
        node = network.host("node")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        node.start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists, 30)
        for daemon, port in (("slurmctld", 6817), ("slurmd", 6818)):
            node.start(daemon, "-D")
            node.await_port(port)
        until(lambda: node.run("sinfo", "--noheader", "--format=%t") == "idle\n", 60)
        try:
            yield node
        finally:
            node.run("scancel", "--partition=short")
            until(lambda: not jobs(node), 60)


def jobs(node, states="all"):
    time.sleep(0.5)
    return node.run(
        "squeue", "--noheader", "--format=%i", *[f"--states={states}"] * (states != "all")
    ).split()


def start(node, folder, queue="short", **size):
    arguments = {"cores": 1, "memory": "3GB", "queue": queue, "scheduler_options": {"host": "127.0.0.1"}}
    arguments["worker_extra_args"] = ["--host", "127.0.0.1"]
    cluster = {"cluster_class": "dask_jobqueue.SLURMCluster", "cluster_args": arguments, **size}
    return node.start("rvfldl", "run", large_project(folder, cluster=cluster).config, "--json")


def test_min_workers_alone_submits_jobs_and_none_is_left(node, tmp_path):
    run = start(node, tmp_path, min_workers=2)
    until(lambda: len(jobs(node, "running")) == 2 or run.poll() is not None)
    assert result_of(run)["validation"]["accuracy"] > 0.75
    until(lambda: not jobs(node), 60)


def test_an_adaptive_cluster_replaces_a_job_that_is_cancelled(node, tmp_path):
    run = start(node, tmp_path, max_workers=2)
    until(lambda: "Dask dashboard" in run.log.read_text() or run.poll() is not None)
    cancelled = jobs(node, "running")
    node.run("scancel", *cancelled)
    until(lambda: set(jobs(node, "running")) - set(cancelled) or run.poll() is not None)
    assert result_of(run)["validation"]["accuracy"] > 0.75
    until(lambda: not jobs(node), 60)


def test_a_refused_job_ends_the_run_with_slurms_reason(node, tmp_path):
    run = start(node, tmp_path, queue="absent", workers=2, timeout=3600)
    assert run.wait(300) == 1
    assert "invalid partition specified: absent" in run.log.read_text().splitlines()[-1]
    assert "Traceback" not in run.log.read_text()


def test_sigterm_cancels_the_jobs(node, tmp_path):
    run = start(node, tmp_path, workers=3)
    until(lambda: "Dask dashboard" in run.log.read_text() or run.poll() is not None)
    assert len(jobs(node)) == 3
    run.terminate()
    assert run.wait(120) != 0
    until(lambda: not jobs(node), 30)
