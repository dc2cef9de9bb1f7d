"""`rvfldl demo`, `run` and `serve`, and the work-pool example, as a user runs them."""

import csv
import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import psutil
import pytest
from cluster_programs import until
from flow_projects import Api, X, Y, free_port
from flow_servers import Hook

from rvfldl_dask import load_model
from rvfldl_dask._cli import main
from rvfldl_dask._pipeline.run_lock import run_lock

pytestmark = [pytest.mark.xdist_group("prefect"), pytest.mark.usefixtures("api")]

RVFLDL = [sys.executable, "-c", "import sys; from rvfldl_dask._cli import main; sys.exit(main())"]


def test_the_demo_runs_on_an_embedded_server_beside_a_users_own_packages_and_a_proxy(
    tmp_path, prefect_env, monkeypatch, capsys
):
    for package in ("flows", "storage"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError('the wrong package')")
    with Hook(status=502) as proxy:
        env = {name: value for name, value in prefect_env.items() if not name.lower().endswith("_proxy")}
        env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "all_proxy"), proxy.address)
        done = subprocess.run([*RVFLDL, "demo"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert proxy.requests == []
    assert done.stdout.startswith("Published version 1")
    accuracy = re.search(r"Validation accuracy ([\d.]+)%", done.stdout)
    assert float(accuracy[1]) > 97
    assert "Dask dashboard: http://127.0.0.1:" in done.stderr
    assert "distributed." not in done.stderr

    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    again = capsys.readouterr().out
    assert again.startswith("Nothing to do: version 1 has learned all the data.\n")
    assert accuracy[0] in again


def test_the_exit_status_tells_a_refusal_a_busy_lock_and_an_error_apart(trained, capsys):
    trained.set(model={"n_components": 4, "n_hidden": 4})
    assert main(["run", str(trained.config), "--json"]) == 3
    result = json.loads(capsys.readouterr().out)
    assert (result["status"], result["version"], result["current"]) == ("refused", 2, 1)

    with run_lock(f"{trained.folder}/models.work", "training"):
        assert main(["run", str(trained.config)]) == 4
    assert capsys.readouterr().out.startswith("Skipped: another run")

    trained.set(cluster={"cluster_class": "no_such.Cluster"})
    assert main(["run", str(trained.config), "--retrain"]) == 1
    assert "rvfldl: error: Cannot import cluster_class" in capsys.readouterr().err


def test_a_configured_server_that_is_down_is_a_clear_error(trained, capsys):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with Hook() as hook, temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{free_port()}/api"}):
        trained.set(notify={"webhook": hook.url})
        assert main(["run", str(trained.config)]) == 1
    assert "does not answer" in capsys.readouterr().err
    assert "does not answer" in hook.bodies[0]["message"]


def test_a_server_that_cannot_be_loaded_is_not_blamed_on_its_database(tmp_path, monkeypatch):
    from rvfldl_dask.flows._local_server import LocalServer, PrefectError

    (tmp_path / "uvicorn.py").write_text("raise TypeError('this version does not suit')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(PrefectError, match="cannot be loaded") as raised, closing(LocalServer()) as local:
        _ = local.url
    assert "PREFECT_HOME" not in str(raised.value)


def test_a_port_that_is_taken_is_named():
    from rvfldl_dask.flows._local_server import LocalServer, PrefectError

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(PrefectError, match=f"on port {port}"), closing(LocalServer(True, port)) as local:
            _ = local.url


def test_each_new_file_is_predicted_once_and_a_bad_one_stops_no_other(trained, capsys):
    inbox = trained.folder / "unlabelled"
    for shop, rows in (("north", X[:30]), ("south", X[30:50]), ("narrow", X[:5, :9])):
        (inbox / shop).mkdir(parents=True)
        np.save(inbox / shop / "today.npy", rows)
    trained.set(predict={"source": "unlabelled", "output": "unlabelled/out", "proba": True, "settle": 0})

    def predict():
        assert main(["run", str(trained.config), "--predict", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    result = predict()
    assert [file["n_samples"] for file in result["written"]] == [30, 20]
    assert "narrow" in result["warnings"][0]
    with (inbox / "out" / "south" / "today.npy.predictions.csv").open() as file:
        labels = [int(row["label"]) for row in csv.DictReader(file)]
    assert labels == load_model(trained.folder / "models").predict(X[30:50]).tolist()

    np.save(inbox / "narrow" / "today.npy", X[:5])
    np.save(inbox / "north" / "today.npy", X[:7])
    result = predict()
    assert [file["n_samples"] for file in result["written"]] == [5]
    assert "has changed since it was predicted" in result["warnings"][0]


def test_cron_and_its_time_zone_reach_prefect(project):
    from rvfldl_dask._pipeline.config import load_config
    from rvfldl_dask.flows._launch import deployments

    project.set(
        schedule={"cron": "30 2 * * 1-5", "timezone": "Asia/Tokyo"}, predict={"source": "a", "output": "b"}
    )
    training, prediction = deployments(load_config(project.config))
    (schedule,) = (entry.schedule for entry in training.schedules)
    assert (schedule.cron, schedule.timezone) == ("30 2 * * 1-5", "Asia/Tokyo")
    assert not prediction.schedules
    assert training.parameters == prediction.parameters == {"config": str(project.config)}


def test_serve_fires_twice_and_publishes_the_file_that_arrived_in_between(project, prefect_env, tmp_path):
    project.set(schedule={"interval": "10s"})
    project.arrive("day1", slice(0, 700))
    port, log = free_port(), tmp_path / "serve.log"
    # No server is configured, so this is one that `serve` starts itself, on a database of its own.
    own = Api(f"http://127.0.0.1:{port}/api")
    env = prefect_env | {"PREFECT_HOME": f"{prefect_env['PREFECT_HOME']}/new"}

    def published(count):
        assert serving.poll() is None, log.read_text()
        if (project.registry.current() or 0) < count:
            return None
        runs = [run for run in own.find("flow_runs") if run["state_name"] == "Published"]
        return len(runs) == count and sorted(runs, key=lambda run: run["start_time"])

    with log.open("w") as errors:
        command = [*RVFLDL, "serve", str(project.config), "--port", str(port)]
        serving = subprocess.Popen(command, env=env, stderr=errors)
    try:
        until(lambda: published(1))
        project.arrive("day2", slice(700, 1400))
        first, second = until(lambda: published(2))
        children = psutil.Process(serving.pid).children(recursive=True)
    finally:
        serving.send_signal(signal.SIGTERM)
        status = serving.wait()

    assert first["auto_scheduled"] and second["auto_scheduled"]
    assert first["end_time"] <= second["start_time"]
    assert "Published version 2 (updated: new batch 2)" in second["state"]["message"]
    assert load_model(project.folder / "models").n_samples_seen_ == 1400
    assert status == 0, log.read_text()
    assert "Traceback" not in log.read_text()
    until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))


def test_the_work_pool_example_runs_on_a_prefect_worker(project, api, prefect_env, request):
    project.arrive("day1", slice(0, 600))
    env = prefect_env | {"PREFECT_API_URL": api.url}
    client = httpx.Client(base_url=api.url, trust_env=False)
    client.post("/work_pools/", json={"name": "training", "type": "process"}).raise_for_status()
    example = request.config.rootpath / "examples" / "work_pool.py"
    subprocess.run([sys.executable, example, project.config, "training"], env=env, check=True)

    deployment = client.get("/deployments/name/rvfldl-training/nightly").raise_for_status().json()
    run = client.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).raise_for_status().json()
    worker = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "training", "--run-once"]
    subprocess.run(worker, env=env, cwd=project.folder, check=True)
    assert client.get(f"/flow_runs/{run['id']}").json()["state_name"] == "Published"
    assert load_model(project.folder / "models").score(X[600:], Y[600:]) > 0.9
