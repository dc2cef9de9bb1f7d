"""Hosts in network namespaces of their own, joined by a bridge that has no route out. For tests/real/."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from cluster_programs import until
from flow_projects import Project

BIN = Path(sys.executable).parent


def ip(*words):
    subprocess.run(["ip", *words], check=True)


class Network:
    """Leaving it ends every process that it started, and removes its namespaces."""

    def __init__(self, folder, **env):
        self.folder, self._processes, self._namespaces = folder, [], []
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        homes = {"HOME": str(folder), "TMPDIR": str(folder), "PREFECT_HOME": str(folder / "prefect")}
        self.env = {"PATH": path, "OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1", **homes, **env}

    def __enter__(self):
        self._switch = self._add("switch")
        ip("-n", self._switch, "link", "add", "bridge0", "up", "type", "bridge")
        return self

    def __exit__(self, *error):
        for process in reversed(self._processes):
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for namespace in self._namespaces:
            ip("netns", "delete", namespace)

    def _add(self, name):
        ip("netns", "add", namespace := f"rvfldl-{os.getpid()}-{self.folder.name}-{name}")
        self._namespaces.append(namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def host(self, name):
        namespace, number = self._add(name), len(self._namespaces)
        ip(
            "-n",
            namespace,
            "link",
            "add",
            "eth0",
            "type",
            "veth",
            "peer",
            f"to{number}",
            "netns",
            self._switch,
        )
        ip("-n", self._switch, "link", "set", f"to{number}", "master", "bridge0", "up")
        ip("-n", namespace, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
        ip("-n", namespace, "link", "set", "eth0", "up")
        return Host(self, name, namespace, f"10.77.0.{number}")


class Host:
    def __init__(self, network, name, namespace, address):
        self.network, self.name, self.namespace, self.address = network, name, namespace, address

    def start(self, *command):
        """Start a program. Its output goes to the files `process.out` and `process.log`."""
        network = self.network
        stem = network.folder / f"{len(network._processes)}-{self.name}-{Path(command[0]).name}"
        # Not `ip netns exec`, which would hide /sys/fs/cgroup from slurmd.
        command = ["nsenter", f"--net=/run/netns/{self.namespace}", *map(str, command)]
        with Path(f"{stem}.out").open("w") as out, Path(f"{stem}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=network.folder, env=network.env, stdout=out, stderr=log, start_new_session=True
            )
        process.out, process.log = Path(out.name), Path(log.name)
        network._processes.append(process)
        return process

    def run(self, *command):
        process = self.start(*command)
        assert process.wait(600) == 0, process.log.read_text()
        return process.out.read_text()

    def python(self, program):
        return self.run(sys.executable, "-c", program)

    def await_port(self, port):
        command = ["nsenter", f"--net=/run/netns/{self.namespace}", "ss", "-Hltn", f"sport = :{port}"]
        until(lambda: subprocess.check_output(command))

    def cut(self, other):
        """From now on, packets between the two vanish without an answer."""
        for one, two in ((self, other), (other, self)):
            nobody = ["lladdr", "02:00:00:00:00:01", "nud", "permanent"]
            ip("-n", one.namespace, "neighbour", "replace", two.address, "dev", "eth0", *nobody)

    def mend(self, other):
        for one, two in ((self, other), (other, self)):
            ip("-n", one.namespace, "neighbour", "delete", two.address, "dev", "eth0")


def rows(n_rows, seed):
    X = np.random.default_rng(seed).standard_normal((n_rows, 8), np.float32)
    return {"X": X, "y": (X[:, 0] * X[:, 1] > 0) + (X[:, 2] > 1).astype(int)}


def large_project(folder, **tables):
    """Its training lasts long enough to be disturbed."""
    model = {"n_components": 8, "n_hidden": 600, "scaling": "standard", "gamma": 1.0}
    project = Project(folder, model=model, schedule={"retries": 0})
    project.set(**tables)
    np.savez(folder / "incoming" / "day1.npz", **rows(400_000, 0))
    np.savez(folder / "holdout.npz", **rows(5000, 1))
    return project


def result_of(process, seconds=600):
    assert process.wait(seconds) == 0, process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    return json.loads(process.out.read_text())
