"""A folder with a config and arriving digits, and a view of what a Prefect server recorded."""

import json
import socket
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from cluster_programs import until
from sklearn.datasets import load_digits

from rvfldl_dask import load_model
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._pipeline.config import load_config
from rvfldl_dask._pipeline.scrubbing import Scrubber
from rvfldl_dask._pipeline.stages import Stages, run_prediction, run_training, training_stages
from rvfldl_dask.storage import Registry, Store

X, Y = load_digits(return_X_y=True)
_ORDER = np.random.default_rng(0).permutation(len(X))
X, Y = X[_ORDER], Y[_ORDER]
HOLDOUT = slice(1400, None)


def flats(n_rows, seed):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 120, n_rows), rng.choice(["Ely", "Rye", "Wells"], n_rows)
    rent = area * pd.Series(town).map({"Ely": 8, "Rye": 12, "Wells": 10}) + rng.normal(0, 20, n_rows)
    floor = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(0, 6, n_rows))
    ids = [f"{seed:02}{row:04}" for row in range(n_rows)]
    return pd.DataFrame({"flat": ids, "area": area, "town": town, "floor": floor, "rent": rent})


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stages_on_threads(path):
    config = load_config(path)
    cluster = LazyCluster(config.cluster)
    cluster.workers = lambda *stores, always=False: cluster.here()
    return Stages(config, cluster, Scrubber())


class Project:
    def __init__(self, folder: Path, **tables):
        self.folder, self.config = folder, folder / "nightly.toml"
        (folder / "incoming").mkdir(parents=True)
        np.savez(folder / "holdout.npz", X=X[HOLDOUT], y=Y[HOLDOUT])
        self.tables = {
            "data": {"source": "incoming/*", "store": "store", "validation": "holdout.npz", "settle": 0},
            "model": {
                "output": "models",
                "n_components": 32,
                "n_hidden": 150,
                "n_runs": 1,
                "dtype": "float64",
            },
            "schedule": {"retry_delay": 0},
        }
        self.registry = Registry(folder / "models")
        self.set(**tables)

    def set(self, **tables):
        """Change keys of the config; None removes one."""
        for name, keys in tables.items():
            merged = self.tables.get(name, {}) | keys
            self.tables[name] = {key: value for key, value in merged.items() if value is not None}
        lines = []
        for name, keys in self.tables.items():
            lines += [f"[{name}]", *(f"{key} = {toml(value)}" for key, value in keys.items())]
        self.config.write_text("\n".join(lines))

    def arrive(self, name, rows, y=None):
        unfinished = self.folder / "incoming" / ".upload.npz"
        np.savez(unfinished, X=X[rows], y=Y[rows] if y is None else y)
        return unfinished.replace(self.folder / "incoming" / f"{name}.npz")

    def arrive_scrambled(self, name, rows):
        return self.arrive(name, rows, np.random.default_rng(1).permutation(Y[rows]))

    def run(self, **parameters):
        """Run the training flow on Prefect and Dask, and return its final state. It needs `api`."""
        from rvfldl_dask.flows import training_flow

        return training_flow(str(self.config), **parameters, return_state=True)

    def night(self, retrain=False):
        """Run the same stages on this process's threads, far more quickly, and return their `Ending`.

        What they show is left in `artifacts`. An error is raised, where the flow would end as Failed.
        """
        return run_training(self._stages(), retrain)

    def result(self, retrain=False):
        """The result of a `night` that the gate does not refuse."""
        end = self.night(retrain)
        assert end.name != "Refused", end.message
        return end.result

    def publish(self, retrain=False):
        """As `night`, but return the `Outcome`."""
        return training_stages(self._stages(), retrain)

    def predict(self):
        """As `night`, for the prediction flow."""
        return run_prediction(self._stages())

    def _stages(self):
        stages = stages_on_threads(self.config)
        self.artifacts = stages.artifacts
        return stages

    @property
    def store(self):
        return Store.open(self.folder / "store")

    def scores(self):
        """What the current model makes of the holdout rows."""
        return load_model(self.folder / "models").decision_function(X[HOLDOUT])


class Api:
    def __init__(self, url):
        self.url, self._client = (
            url,
            httpx.Client(trust_env=False, timeout=60, headers={"Connection": "close"}),
        )

    def find(self, kind, run=None):
        """The server's flow_runs, task_runs, artifacts or logs; of one flow run if its state is given."""
        body = {}
        if run is not None:
            body = {kind: {"flow_run_id": {"any_": [str(run.state_details.flow_run_id)]}}}
        return self.post(f"{kind}/filter", body)

    def flow_run(self, run):
        url = f"{self.url}/flow_runs/{run.state_details.flow_run_id}"
        return self._client.get(url).raise_for_status().json()

    def ended_task(self, run, name):
        """The run's task of this name, once its end has arrived."""

        def ended():
            return [t for t in self.find("task_runs", run) if t["name"].startswith(name) and t["end_time"]]

        return until(ended, 60)[0]

    def post(self, path, body):
        return self._client.post(f"{self.url}/{path}", json=body).raise_for_status().json()

    def artifacts(self, run):
        found = self.find("artifacts", run)
        return {a["key"]: json.loads(a["data"]) if a["type"] == "table" else a["data"] for a in found}

    def log(self, run):
        """The run's whole log, once its last line has arrived."""

        def whole():
            logs = self.find("logs", run)
            ended = any(not log["task_run_id"] and "Finished in state" in log["message"] for log in logs)
            return ended and "\n".join(log["message"] for log in logs)

        return until(whole)
