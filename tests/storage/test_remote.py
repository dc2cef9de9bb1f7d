"""Stores on servers that count, fail and refuse."""

import http.server
import socket
import threading
import time
import uuid
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stored_data import contents, sample, saver

from rvfldl_dask import StorageError
from rvfldl_dask.storage import Registry, Store, _remote, write_blocks
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import MissingError, TakenError
from rvfldl_dask.storage._readers.files import File

DATA = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def url(bucket):
    return f"{bucket}/team/{uuid.uuid4().hex}"


def test_opening_takes_few_requests_and_reading_fewer_than_chunks(url, front, tmp_path):
    for value in range(40):
        write_blocks(tmp_path, [sample(200, value)], append=True, chunk_rows=10)
    for path in [*tmp_path.glob("manifests/*"), *min(tmp_path.glob("segments/*")).rglob("*")]:
        if path.is_file():
            (locate(url) / str(path.relative_to(tmp_path))).put(path.read_bytes())
    front.requests.clear()
    store = Store.open(url)
    assert (store.version, store.n_samples) == (40, 8000)
    assert len(front.requests) <= 5
    folder = min(tmp_path.glob("segments/*")).name
    (number,) = (batch.number for batch in store.batches if batch.segments[0].path.startswith(folder))
    for n_requests in (3, 2):  # for 20 chunks; the segment's metadata is read once
        front.requests.clear()
        assert_array_equal(contents(store.select([number]))[0], sample(200, number - 1)[0])
        assert len(front.requests) == n_requests


def test_every_request_may_fail_once(url, front):
    failures = iter(
        [(503, "ServiceUnavailable"), None, (500, "InternalError"), None, (502, "Bad"), None] * 999
    )
    front.rule = lambda request: next(failures) if request.method != "HEAD" else None
    X, y = sample(30)
    assert_array_equal(contents(write_blocks(url, [(X, y)]))[0], X)


@pytest.mark.parametrize(
    "refusal", [(503, "ServiceUnavailable"), (403, "AccessDenied"), (400, "ExpiredToken")]
)
def test_a_refusal_is_neither_damage_nor_a_missing_file(url, front, monkeypatch, refusal):
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.2)
    store = write_blocks(f"{url}/store", [sample(3)])
    Registry(f"{url}/registry").add(saver(1))
    for only, use in [
        ("", lambda: Store.open(store.url)),
        ("", locate(store.url).exists),
        ("/X/", lambda: contents(store)),
        (".npz", lambda: Registry(f"{url}/registry").promote(1)),
    ]:
        front.rule = lambda request, only=only: refusal if only in request.path else None
        with pytest.raises(StorageError, match=r"^cannot (read|list) ") as caught:
            use()
        assert not isinstance(caught.value, MissingError)
        assert ("tried for 0.2 s" in str(caught.value)) == (refusal[0] == 503)


def test_a_policy_that_allows_a_prefix_alone(url, front):
    written = set()

    def policy(request):
        key = request.path.removeprefix("/bucket").lstrip("/")
        written.update([key] * (request.method == "PUT"))
        # Without the right to list the whole bucket, S3 answers 403 for a key that is missing.
        hidden = key and request.method in ("GET", "HEAD") and key not in written
        allowed = (key or request.args.get("prefix", "")).startswith("team/") and not hidden
        return None if allowed else (403, "AccessDenied")

    front.rule = policy
    for _ in range(3):
        store = write_blocks(f"{url}/store", [sample(3)], append=True)
    assert len(contents(store)[0]) == 9
    assert Registry(f"{url}/registry").add(saver(1), promote=True) == 1
    with pytest.raises(StorageError, match="AccessDenied"):
        write_blocks("s3://bucket/other/store", [sample(3)])


@pytest.mark.parametrize("refusal", [(501, "NotImplemented"), (400, "InvalidArgument")])
def test_a_server_without_conditional_writes_serves_one_writer(url, front, caplog, refusal):
    _remote._warn_of_one_writer.cache_clear()
    front.rule = lambda request: refusal if "If-None-Match" in request.headers else None
    for _ in range(2):
        store = write_blocks(url, [sample(3)], append=True)
    assert store.n_samples == 6
    assert caplog.text.count("let one writer work at a time") == 1
    with pytest.raises(TakenError):
        (locate(url) / "manifests" / "00000001.json").write(b"another")


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves DATA. Each GET takes the next of the server's `faults`: a status, "cut" or "slow"."""

    def do_HEAD(self):
        self.answer(self.server.status, b"")

    def do_GET(self):
        self.server.paths.append(self.path)
        fault = next(self.server.faults, self.server.status)
        body = self.answer(fault if isinstance(fault, int) else 200, DATA)
        self.server.sent += len(body)
        for piece in np.array_split(np.frombuffer(body, "u1"), 6)[: 3 if fault == "cut" else 6]:
            time.sleep(0.1 * (fault == "slow"))
            self.wfile.write(piece)

    def answer(self, status, body):
        size = len(DATA) * (status == 200)
        if status == 200 and self.server.ranged and "Range" in self.headers:
            start, last = self.headers["Range"].removeprefix("bytes=").split("-")
            status, size = 206, len(body := body[int(start) : int(last) + 1])
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        return body[:size]

    def log_message(self, *_):
        pass


@contextmanager
def web(faults=(), status=200, ranged=True, after=0.0):
    """The server refuses connections for the first `after` seconds."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        vars(server).update(faults=iter(faults), status=status, ranged=ranged, sent=0, paths=[])
        server.server_bind()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Timer(after, lambda: (server.server_activate(), server.serve_forever(0.01))).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("ranged", [True, False])
def test_a_download_goes_on_after_an_outage_a_503_and_a_cut(ranged):
    with web([503, 200, "cut", 503, "cut"], ranged=ranged, after=0.3) as server:
        with File.inspected(f"{server.url}/data") as file, file.open(buffer=50_000) as stream:
            assert b"".join(iter(lambda: stream.read(7000), b"")) == DATA
        assert (file.seekable, list(server.faults)) == (ranged, [])


def test_small_reads_fetch_no_more_than_the_buffer():
    with web() as server, locate(f"{server.url}/data").open(buffer=1000) as file:
        for position in (-8, -200_000, -100_000):
            file.seek(position, 2)
            assert file.read(8) == DATA[position:][:8]
        assert server.sent == 2008


@pytest.mark.parametrize(("status", "error"), [(404, "is missing"), (403, "403"), (503, "503.*tried for")])
def test_only_a_404_is_a_missing_file(monkeypatch, status, error):
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.1)
    with web(status=status) as server:
        place = locate(f"{server.url}/data")
        for use in (place.size, place.read, place.open):
            with pytest.raises(StorageError, match=error) as caught:
                use()
            assert isinstance(caught.value, MissingError) == (status == 404)


def test_a_download_has_no_time_limit_while_bytes_flow(monkeypatch, request):
    import aiohttp.client

    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.3))
    monkeypatch.setattr(_remote, "SILENCE_SECONDS", 0.5)
    _remote._client_options.cache_clear()
    request.addfinalizer(_remote._client_options.cache_clear)
    with web(["slow"] * 99) as server:
        assert locate(f"{server.url}/data").read() == DATA


def test_the_environments_proxy_is_used(monkeypatch):
    with web() as proxy, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/data"
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert (locate(address).read(), proxy.paths) == (DATA, [address])
