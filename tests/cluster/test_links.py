"""A worker that the scheduler hears, and others cannot reach. tests/real/ does the same with real links."""

import os
import signal
import threading

import cluster_jobs
import pytest
from cluster_programs import Programs

from rvfldl_dask import ClusterError
from rvfldl_dask._execution.connect import open_cluster
from rvfldl_dask._execution.jobs import job
from rvfldl_dask._execution.options import ClusterOptions

# A firewall inside each process: it refuses the ports that are listed in a file of the process's folder.
FIREWALL = """
import pathlib, sys

def refuse(event, args):
    if event == "socket.connect" and pathlib.Path(f"closed-{args[1][1]}").exists():
        raise ConnectionRefusedError

sys.addaudithook(refuse)
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    (folder / "sitecustomize.py").write_text(FIREWALL)
    env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
    with Programs(folder, first_on_path=folder, env=env) as programs:
        for _ in range(2):
            programs.add_worker(first_on_path=folder)
        yield programs


@pytest.fixture
def executor(programs):
    with open_cluster(ClusterOptions(scheduler=programs.address, min_workers=2, timeout=120)) as executor:
        executor.watchdog.timeout = 3
        yield executor
    open_ports(programs)


def close_ports(processes, addresses):
    for process in processes:
        for address in addresses:
            (process.log.parent / f"closed-{address.rpartition(':')[2]}").touch()


def open_ports(programs):
    for rule in programs.folder.glob("*/closed-*"):
        rule.unlink(missing_ok=True)


def one_result_on_each(executor, folder):
    return executor.persist([job("meet", cluster_jobs.meet, folder, 2) for _ in range(2)])


def test_a_worker_cut_off_from_its_peer_is_named_and_a_short_cut_is_survived(programs, executor, tmp_path):
    addresses = list(executor.watchdog.workers)
    close_ports(programs.processes[1:], addresses)
    adding = [job("add", max, *one_result_on_each(executor, tmp_path))]
    with pytest.raises(
        ClusterError, match="worker {0} cannot be reached from {0}".format(f"({'|'.join(addresses)})")
    ):
        executor.run(adding)

    executor.watchdog.timeout = 30
    threading.Timer(1, open_ports, [programs]).start()
    assert executor.run(adding) == [max(worker.pid for worker in programs.processes[1:])]


def test_a_peer_that_is_frozen_for_a_while_is_not_taken_for_a_cut(programs, executor, tmp_path):
    first, second = one_result_on_each(executor, tmp_path)
    holder = first.value.result()
    (other,) = executor.client.who_has([second.value])[second.value.key]
    os.kill(holder, signal.SIGSTOP)
    threading.Timer(7, os.kill, [holder, signal.SIGCONT]).start()
    both = executor.client.submit(cluster_jobs.nap, 2, [first.value, second.value], workers=[other])
    assert holder in executor.watchdog.call(lambda: executor.client.gather(both, asynchronous=True))


def test_a_worker_that_the_scheduler_cannot_reach_is_named(programs, executor, tmp_path):
    results = one_result_on_each(executor, tmp_path)
    address = min(executor.watchdog.workers)
    close_ports([programs.scheduler], [address])
    executor.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.rpc.remove(address))
    with pytest.raises(ClusterError, match=f"worker {address} cannot be reached from the scheduler"):
        executor.run(results)
