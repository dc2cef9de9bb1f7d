import pytest
from commands import Commands
from distributed import Client


@pytest.fixture
def rvfldl(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.fixture(scope="session")
def workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client
