"""The training flow against a real Prefect server."""

import json
import os
import shutil

import numpy as np
import pytest
from cluster_programs import until
from flow_projects import HOLDOUT, X, Y

from rvfldl_dask import StorageError, load_model
from rvfldl_dask._pipeline import training_run as training
from rvfldl_dask._pipeline.run_lock import run_lock
from rvfldl_dask.storage import Registry

pytestmark = [pytest.mark.xdist_group("prefect"), pytest.mark.usefixtures("api")]

LENIENT = {"accuracy_drop": 1, "class_drop": 1}


def test_a_run_has_a_task_for_each_stage_and_leaves_its_artifacts(project, api):
    project.arrive("day1", slice(0, 900))
    run = project.run()
    result, model = run.result(), load_model(project.folder / "models")

    assert result["validation"]["accuracy"] == model.score(X[HOLDOUT], Y[HOLDOUT]) > 0.95
    stages = ["check-config", "ingest", "check-batches", "watch-drift", "plan", "train"]
    stages += ["evaluate", "gate", "publish"]
    shown = api.artifacts(run)
    assert [row["stage"] for row in shown["stage-times"]] == stages
    assert [row["accuracy"] for row in shown["fold-scores"]] == model.fold_scores_.ravel().tolist()
    assert "http://127.0.0.1:" in shown["dask-dashboard"]
    assert "passed" in shown["gate-decision"]
    assert shown["progress"] == 100
    assert api.flow_run(run)["name"] == "version-1"

    def completed_tasks():
        tasks = [task for task in api.find("task_runs", run) if task["state_type"] == "COMPLETED"]
        return len(tasks) == len(stages) and {task["name"].rpartition("-")[0] for task in tasks}

    assert until(completed_tasks) == set(stages)
    record = project.registry.record(1)
    assert record["config"] == project.tables
    assert (record["seed"], record["data_version"]) == (0, project.store.data_version)

    again = project.run()
    assert (again.name, again.result()["validation"]) == ("Unchanged", result["validation"])
    assert "dask-dashboard" not in api.artifacts(again), "a run with nothing to do starts no cluster"


@pytest.mark.parametrize("keys", [{}, {"dashboard_address": "127.0.0.1:0"}], ids=["default", "asked"])
def test_an_update_starts_a_cluster_only_if_the_config_asks_for_one(trained, api, keys):
    trained.set(cluster=keys)
    trained.arrive("day2", slice(900, 1200))
    run = trained.run()
    assert (run.result()["action"], "dask-dashboard" in api.artifacts(run)) == ("update", bool(keys))


def test_the_gate_stops_a_worse_model_while_the_current_one_serves(trained, api):
    before = trained.scores()
    trained.set(model={"n_components": 4, "n_hidden": 4})
    run = trained.run()

    stored = api.flow_run(run)["state"]
    assert (stored["type"], stored["name"]) == ("FAILED", "Refused")
    assert "version 1 stays current: accuracy fell" in stored["message"]
    assert "refused" in api.artifacts(run)["gate-decision"]
    assert api.flow_run(run)["name"] == "version-2-refused"
    gate = api.ended_task(run, "gate")
    assert (gate["state_type"], gate["state_name"], gate["run_count"]) == ("FAILED", "Refused", 1)
    assert "Traceback" not in api.log(run)
    np.testing.assert_array_equal(trained.scores(), before)
    assert trained.registry.record(2)["gate"]["passed"] is False

    again = trained.run()
    assert again.name == "UnchangedWithWarnings"
    assert "refused version 2" in again.message
    trained.set(gate=LENIENT)
    assert trained.result()["current"] == 3


def test_bad_and_unfinished_files_are_reported_and_stop_nothing(trained, api):
    incoming = trained.folder / "incoming"
    whole = trained.arrive("cut", slice(900, 1000)).read_bytes()
    (incoming / "cut.npz").write_bytes(whole[: len(whole) // 2])
    (incoming / os.fsdecode(b"caf\xe9.npz")).touch()
    np.savez(incoming / "narrow.npz", X=X[:50, :10], y=Y[:50])
    trained.arrive("day1", slice(0, 800))
    trained.arrive("sound", slice(1000, 1200))
    table = np.column_stack([X, Y])[1200:1400]
    with (incoming / "growing.csv").open("w") as file:
        np.savetxt(file, table[:100], "%d", ",")
        file.flush()
        run = trained.run()
        np.savetxt(file, table[100:], "%d", ",")

    assert (run.name, run.result()["ingested"]) == ("PublishedWithWarnings", [2])
    warnings = "\n".join(row["warning"] for row in api.artifacts(run)["warnings"])
    for words in (
        "cut.npz",
        "caf",
        "narrow.npz has 10 features",
        "day1.npz: it has changed",
        "growing.csv: a program",
    ):
        assert words in warnings

    (incoming / "cut.npz").write_bytes(whole)
    assert trained.result()["reason"] == "new batches 3, 4"
    assert [batch.n_samples for batch in trained.store.batches] == [900, 200, 100, 200]


def test_stages_retry_on_a_fresh_cluster_and_publish_once(project, monkeypatch):
    project.set(model={"keep": 5})
    project.arrive("day1", slice(0, 600))
    train, prune, clients, prunes = training.train, Registry.prune, [], []

    def flaky_train(estimator, store, executor, checkpoint):
        clients.append(executor.client)
        if len(clients) == 1:
            raise ConnectionResetError("the network blinked")
        return train(estimator, store, executor, checkpoint)

    def flaky_prune(registry, keep):
        prunes.append(keep)
        if len(prunes) == 1:
            raise StorageError("the disk blinked")
        return prune(registry, keep)

    monkeypatch.setattr(training, "train", flaky_train)
    monkeypatch.setattr(Registry, "prune", flaky_prune)
    assert project.run().name == "Published"
    assert clients[0] is not clients[1]
    assert [client.status for client in clients] == ["closed", "closed"]
    assert (len(prunes), len(project.registry.versions())) == (2, 1)


def test_a_mistake_fails_the_run_at_once_and_without_a_traceback(project, api):
    project.arrive("one-class", np.flatnonzero(Y == 7))
    run = project.run()
    assert run.is_failed()
    assert "only one class" in run.message
    log = api.log(run)
    assert "only one class" in log
    assert "Traceback" not in log
    assert "Retry 1" not in log


def test_a_run_gives_way_to_another(project):
    project.arrive("day1", slice(0, 600))
    with run_lock(f"{project.folder}/models.work", "training"):
        assert project.run().name == "Skipped"
    assert not (project.folder / "store").exists()


def test_a_run_that_has_lost_its_lock_publishes_nothing(trained, api, monkeypatch):
    def update(*args, update=training.update):
        shutil.rmtree(trained.folder / "models.work")
        return update(*args)

    monkeypatch.setattr(training, "update", update)
    trained.arrive("day2", slice(900, 1400))
    run = trained.run()
    assert "has lost the lock" in run.message
    assert api.ended_task(run, "publish")["run_count"] == 1
    assert len(list(trained.folder.glob("models/versions/*"))) == len(trained.registry.versions()) == 1


def test_no_credential_is_recorded(project, api, monkeypatch):
    secrets = ["cluster-secret-1", "url-secret-2", "environment-secret-3"]
    monkeypatch.setenv("SERVICE_TOKEN", secrets[2])
    project.set(
        data={"store": f"memory://me:{secrets[1]}@host/{project.folder.parent.name}"},
        cluster={"cluster_class": "flow_clusters.TokenCluster", "cluster_args": {"api_token": secrets[0]}},
        schedule={"retries": 1},
    )
    project.arrive("day1", slice(0, 600))
    good = project.run()

    def leak(*args, **kwargs):
        raise RuntimeError(f"{project.tables} {secrets[2]}")

    monkeypatch.setattr(training, "train", leak)
    bad = project.run(retrain=True)

    assert (good.name, bad.name) == ("Published", "Failed")
    assert "unexpected RuntimeError" in bad.message
    assert "in leak" in api.log(bad), "an unforeseen error keeps its traceback"
    until(lambda: any(task["state_type"] == "FAILED" for task in api.find("task_runs", bad)))
    views = [[api.flow_run(r), api.log(r), api.artifacts(r), api.find("task_runs", r)] for r in (good, bad)]
    files = [file.read_bytes() for file in (project.folder / "models").rglob("*") if file.is_file()]
    everything = b"".join([json.dumps(views).encode(), *files])
    assert [secret for secret in secrets if secret.encode() in everything] == []
