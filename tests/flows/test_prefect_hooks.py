"""If one of these fails after an upgrade of Prefect, mend the hook that it names in flows/*_hooks.py.

Prefect is imported inside the tests, after the `api` fixture has given it a home.
"""

import inspect
import logging

import httpx
import pytest

pytestmark = [pytest.mark.xdist_group("prefect"), pytest.mark.usefixtures("api")]


def test_create_app_takes_the_arguments_of_the_server_program():
    from prefect.server.api.server import create_app

    parameters = inspect.signature(create_app).parameters
    assert {"ephemeral", "final"} <= set(parameters), "Prefect's create_app has other parameters"


def test_draining_the_workers_delivers_the_logs_and_stops_the_events():
    from prefect import flow, get_run_logger, task
    from prefect.settings import get_current_settings

    from rvfldl_dask.flows._prefect_hooks import drain_workers

    @task
    def speak():
        get_run_logger().warning("sent in the background")

    @flow
    def drained():
        speak()

    run = str(drained(return_state=True).state_details.flow_run_id)
    drain_workers(60)
    with httpx.Client(base_url=get_current_settings().api.url, trust_env=False, timeout=60) as server:
        logs = server.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": [run]}}}).text
    assert "sent in the background" in logs, "APILogWorker.drain_all no longer sends the logs"

    from prefect.events.worker import EventsWorker

    assert not EventsWorker._instances, "EventsWorker.drain_all leaves a worker running"


def test_the_link_to_the_ui_starts_with_view_at(caplog, monkeypatch):
    from prefect import flow

    from rvfldl_dask.flows._prefect_hooks import is_not_ui_link

    logger = logging.getLogger("prefect.flow_runs")
    monkeypatch.setattr(logger, "filters", [])
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    flow(lambda: None, name="linked")()
    links = [record for record in caplog.records if "/flow-run/" in record.getMessage()]
    assert links, "prefect.flow_runs no longer logs a link to the UI"
    assert not any(map(is_not_ui_link, links)), "the link to the UI no longer starts with 'View at '"
