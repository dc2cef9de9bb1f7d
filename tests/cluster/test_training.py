"""`rvfldl train` on workers elsewhere: over TLS, from S3, and with a store that they cannot read."""

import cluster_jobs
import numpy as np
import pytest
from cluster_programs import Programs
from distributed import Security
from forks import fresh_workers
from s3_server import s3_bucket

from rvfldl_dask import ClusterError, RVFLDLClassifier, load_model
from rvfldl_dask._cli import main
from rvfldl_dask._execution.connect import open_cluster
from rvfldl_dask._execution.jobs import job
from rvfldl_dask._execution.options import ClusterOptions
from rvfldl_dask.storage import write_blocks

SETTINGS = {"n_components": 30, "n_hidden": 100, "n_runs": 2, "scaling": "unit"}
FLAGS = [f"--set={name}={value}" for name, value in SETTINGS.items()]


def assert_as_in_memory(url, digits_split):
    X_train, X_test, y_train, _ = digits_split
    expected = RVFLDLClassifier(**SETTINGS, random_state=0).fit(X_train, y_train).decision_function(X_test)
    np.testing.assert_allclose(load_model(url).decision_function(X_test), expected, atol=1e-6)


def tls_flags(folder):
    """Make a self-signed certificate; Dask's programs and ours take it by the same flags."""
    security = Security.temporary()
    folder.mkdir()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    return ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]


def test_training_over_tls_with_relative_paths(tmp_path, digits_split, monkeypatch, capsys):
    ours, strangers = tls_flags(tmp_path / "ours"), tls_flags(tmp_path / "strangers")
    monkeypatch.chdir(tmp_path)
    write_blocks("store", [tuple(digits_split[::2])])
    with Programs(tmp_path, ours) as programs:
        programs.add_worker()
        assert programs.address.startswith("tls://")
        train = ["train", "store", "model", *FLAGS, "--scheduler"]

        assert main([*train, programs.address, *strangers, "--timeout", "1"]) == 1
        assert "accepts these TLS certificates" in capsys.readouterr().err
        assert main([*train, programs.address.replace("tls:", "tcp:"), "--timeout", "1"]) == 1
        assert "does not need TLS" in capsys.readouterr().err

        assert main([*train, programs.address, *ours, "--timeout=120", "--performance-report=dask.html"]) == 0
    assert_as_in_memory("model", digits_split)
    assert "gram-blocks" in (tmp_path / "dask.html").read_text()


def test_worker_processes_read_from_s3(digits_split):
    with s3_bucket("rows") as bucket, fresh_workers():  # a fork would lack the bucket's variables
        write_blocks(f"{bucket}/store", [tuple(digits_split[::2])])
        arguments = [f"{bucket}/store", f"{bucket}/model", "--workers=1", "--dashboard-address=0"]
        assert main(["train", *arguments, *FLAGS]) == 0
        assert_as_in_memory(f"{bucket}/model", digits_split)


def test_worker_that_cannot_read_the_store_is_refused_early_or_late(tmp_path, digits_split):
    store = write_blocks(tmp_path / "store", [tuple(digits_split[::2])])
    message = r"Worker tcp://\S+ cannot read the store.*same path on every machine"
    with Programs(tmp_path) as programs:
        first = programs.add_worker()
        options = ClusterOptions(scheduler=programs.address, timeout=120)
        with open_cluster(options, [store]) as executor:
            first.kill()
            (tmp_path / "store").rename(tmp_path / "not-mounted")
            programs.add_worker()
            with pytest.raises(ClusterError, match=message):
                executor.run([job("pid", cluster_jobs.pid)])
        write_blocks(tmp_path / "store", [tuple(digits_split[::2])])
        with pytest.raises(ClusterError, match="a different store"), open_cluster(options, [store]):
            pass
