import gc
import logging
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

# Tests run side by side, and their matrices are small: more BLAS threads only contend for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# At Dask's rates, each idle scheduler and worker takes some percent of a core.
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__INTERVAL", "1s")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL", "500ms")

import forks  # noqa: F401  (so that nannies fork their workers)
import pytest
from distributed import Client
from flow_projects import Api
from hypothesis import settings
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from rvfldl_dask._execution import placement

placement.SLOW_SECONDS = 600  # a busy machine must not move the jobs of tests that count what travels

TOGETHER = ("image", "sparse_codes", "storage")
LONGEST = ("prefect", "storage", "image", "docs", "flows", "cluster", "core", "tasks", "tables", "export")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def unchanged_logger():
    """A command sends the log to the standard error of its moment, which pytest closes after the test."""
    logger = logging.getLogger("rvfldl_dask")
    before = logger.handlers[:], logger.level, logger.propagate
    yield
    logger.handlers[:], logger.propagate = before[0], before[2]
    logger.setLevel(before[1])


@pytest.fixture(scope="session")
def digits_split():
    """X_train, X_test, y_train, y_test of scikit-learn's digits, read-only."""
    parts = train_test_split(*load_digits(return_X_y=True), random_state=0)
    for part in parts:
        part.flags.writeable = False
    return parts


@pytest.fixture(scope="session", autouse=True)
def prefect_env(tmp_path_factory):
    """The tests' environment, in which Prefect knows neither the developer's profile nor any server."""
    assert "prefect" not in sys.modules, "Prefect reads its settings at import, so import it inside a test"
    settings = {
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.2",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_SERVER_UI_ENABLED": "false",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        yield dict(os.environ)


@pytest.fixture(scope="session")
def api(prefect_env):
    """A real Prefect server on loopback, to which flows in this process report.

    Its home's folder `new` is a home with an empty database, which takes seconds to create.
    """
    from rvfldl_dask.flows._local_server import LocalServer

    (local := LocalServer()).start()
    from rvfldl_dask.flows._server import prefect_server

    with prefect_server(local):
        (new := Path(prefect_env["PREFECT_HOME"], "new")).mkdir()
        with closing(sqlite3.connect(new.with_name("prefect.db"))) as database:
            database.execute("VACUUM INTO ?", [str(new / "prefect.db")])
        yield Api(local.url)


@pytest.fixture(scope="module")
def workers():
    """A client of two single-threaded worker processes. It is not the default one."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a file's tests in one process, which then builds its fixtures once, and start the longest first.

    A folder in `TOGETHER` shares more: compiled kernels, or a server.
    """

    def rank(item):
        group = item.get_closest_marker("xdist_group").args[0]
        return next((at for at, start in enumerate(LONGEST) if group.startswith(start)), len(LONGEST))

    for item in items:
        if not item.get_closest_marker("xdist_group"):
            file = item.nodeid.partition("::")[0].removeprefix("tests/")
            item.add_marker(pytest.mark.xdist_group(next(filter(file.startswith, TOGETHER), file)))
    items.sort(key=rank)


def pytest_collection_finish():
    """Collecting among the millions of objects that imports leave is slow."""
    gc.freeze()
    gc.set_threshold(20_000)
