"""Sources on a web server or S3: how much is fetched, and whose fault an error is."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from readers.reading import read, refused
from s3_server import Front, s3_bucket
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from rvfldl_dask import StorageError
from rvfldl_dask.storage import _remote
from rvfldl_dask.storage._files import locate

X = np.random.default_rng(0).integers(1, 10**9, (12_000, 20)).astype(float)
y = np.arange(len(X)) % 3
FRAME = pd.DataFrame(X).add_prefix("x").assign(label=y)


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=X, chunks=(1000, 20), compression="gzip")
        file["y"] = y


SAVERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv(index=False).encode(), 1)),
    "a.parquet": lambda path: FRAME.to_parquet(path, row_group_size=5000),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.svm": lambda path: dump_svmlight_file(X, y, str(path)),
    "a.npy": lambda path: np.save(path, X),
    "f.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "a.npz": lambda path: np.savez(path, X=X, y=y),
    "a.mat": lambda path: savemat(path, {"X": X, "y": y}, do_compression=True),
    "a.h5": save_hdf5,
    "a.zarr": lambda path: zarr.create_array(path, data=X, chunks=(3000, 20)),
}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_HEAD(self):
        path, server = self.server.folder / self.path[1:], self.server
        data, status = (path.read_bytes(), 200) if path.is_file() else (b"", 404)
        if self.command == "GET" and server.sent > server.healthy_bytes and server.faults:
            data, status = b"", server.faults.pop()
        elif "Range" in self.headers and status == 200:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            data, status = data[first : last + 1], 206
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return data

    def do_GET(self):
        data = self.do_HEAD()
        self.server.sent += len(data)
        self.wfile.write(data)


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.sent, server.healthy_bytes, server.faults = tmp_path, 0, 0, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def bucket():
    with s3_bucket("sources", front := Front()) as url:
        yield url, front


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_is_fetched_once_from_s3(tmp_path, bucket, name):
    url, front = bucket
    SAVERS[name](tmp_path / name)
    sizes = {}
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        key = path.relative_to(tmp_path).as_posix()
        (locate(url) / key).put(path.read_bytes())
        sizes[f"/sources/{key}"] = path.stat().st_size
    front.requests.clear()
    np.testing.assert_array_equal(read(f"{url}/{name}").X, X)
    sent = 0
    for request in (own for own in front.requests if own.method == "GET" and own.path in sizes):
        size = sizes[request.path]
        sent += len(range(*(request.range.range_for_length(size) or [0]))) if request.range else size
    assert 0.9 < sent / sum(sizes.values()) <= 1.2


@pytest.mark.parametrize("name", SAVERS)
def test_a_file_is_fetched_once(tmp_path, server, name):
    SAVERS[name](tmp_path / name)
    np.testing.assert_array_equal(read(f"{server.url}/{name}").X, X)
    assert server.sent <= 1.2 * sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.npz", "a.h5", "a.mat", "a.zarr"])
def test_a_fault_of_the_stream_is_retried_and_never_called_damage(tmp_path, server, monkeypatch, name):
    SAVERS[name](tmp_path / name)
    server.healthy_bytes, server.faults = 10**5, [503]
    np.testing.assert_array_equal(read(f"{server.url}/{name}").X, X)
    assert not server.faults
    monkeypatch.setattr(_remote, "RETRY_SECONDS", 0.05)
    for status in (403, 503):
        server.sent, server.faults = 0, [status] * 99
        with pytest.raises(StorageError, match=f"cannot read .*{status}"):
            read(f"{server.url}/{name}")


def test_a_damaged_file_is_the_files_fault(tmp_path, server):
    SAVERS["a.parquet"](path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-50])
    refused(f"{server.url}/a.parquet", "damaged or cut short")
