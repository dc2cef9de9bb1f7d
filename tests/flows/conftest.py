import os

import pytest
from flow_projects import Api, Project, free_port


@pytest.fixture(scope="session")
def prefect_env(tmp_path_factory):
    """An environment in which Prefect knows neither the developer's profile nor any server."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return env | {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.2",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture(scope="session")
def api(prefect_env):
    """A real Prefect server on loopback, to which flows in this process report."""
    with pytest.MonkeyPatch.context() as patch:
        for name in {*os.environ} - {*prefect_env}:
            patch.delenv(name)
        for name, value in prefect_env.items():
            patch.setenv(name, value)
        from rvfldl_dask.flows._server import prefect_server  # isort: skip  (turns telemetry off first)
        from prefect.settings import get_current_settings

        assert str(get_current_settings().home) == prefect_env["PREFECT_HOME"], (
            "Prefect was imported too soon"
        )
        with prefect_server(port=free_port()):
            yield Api(get_current_settings().api.url)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def trained(project):
    """A project whose version 1 has learned one batch."""
    project.arrive("day1", slice(0, 900))
    assert project.publish().status == "published"
    return project
