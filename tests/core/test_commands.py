"""`rvfldl train`, `update` and `evaluate`."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rvfldl_dask import RVFLDLClassifier, load_model
from rvfldl_dask._cli import main

SMALL = ["--set", "n_components=30", "--set", "n_hidden=100", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def rvfldl(digits_split, tmp_path, monkeypatch, capsys):
    X, X_test, y, y_test = digits_split
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", X=X, y=y)
    np.savez("test.npz", X=X_test, y=y_test)

    def run(*args, status=0):
        capsys.readouterr()
        assert main(args) == status
        return capsys.readouterr()

    run("ingest", "train.npz", "store")
    return run


def test_train_evaluate_and_update(rvfldl, digits_split, tmp_path):
    X, X_test, y, y_test = digits_split
    output = rvfldl("train", "store", "model", "--seed", "3", *SMALL)
    assert "held-out accuracy: 9" in output.out
    assert "http://127.0.0.1:" in output.err
    expected = RVFLDLClassifier(30, n_hidden=100, random_state=3).fit(X, y)
    assert_allclose(
        load_model("model").decision_function(X_test), expected.decision_function(X_test), atol=1e-8
    )

    result = json.loads(rvfldl("evaluate", "model", "test.npz", "--json").out)
    assert (result["n_samples"], result["accuracy"]) == (len(X_test), expected.score(X_test, y_test))
    assert sum(count for true, _, count in result["confusion"] if true == 3) == (y_test == 3).sum()
    assert "accuracy: 9" in rvfldl("evaluate", "model", "store").out

    rvfldl("ingest", "test.npz", "store", "--append")
    assert (
        json.loads(rvfldl("update", "model", "store", "newer", "--json", *SMALL[-2:]).out)["n_samples"]
        == 1797
    )
    assert json.loads(rvfldl("info", "newer", "--json").out)["classes"] == list(range(10))
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_registry_serves_as_input_and_output(rvfldl, digits_split):
    RVFLDLClassifier(30, n_hidden=100).fit("store").save("model")
    rvfldl("models", "add", "registry", "model", "--promote")
    rvfldl("ingest", "test.npz", "store", "--append")
    assert "registry@2" in rvfldl("update", "registry", "store", "registry", *SMALL[-2:]).out
    assert load_model("registry").n_samples_seen_ == len(digits_split[0])
    assert load_model("registry@2").n_samples_seen_ == 1797


def test_unknown_classes_count_as_wrong(rvfldl, digits_split):
    X, X_test, y, y_test = digits_split
    model = RVFLDLClassifier(30, n_hidden=100).fit(X[y > 0], y[y > 0].astype(str))
    model.save("model")
    result = json.loads(rvfldl("evaluate", "model", "test.npz", "--json").out)
    assert result["n_unknown_class"] == (y_test == 0).sum()
    assert result["accuracy"] == model.score(X_test, y_test.astype(str))


def test_the_plan_is_printed_and_nothing_is_written(rvfldl, tmp_path):
    assert "fits:    yes" in rvfldl("train", "store", "model", "--plan").out
    huge = ["--set", "nodes=sigmoid", "--set", "n_hidden=900000"]
    assert "lower n_hidden" in rvfldl("train", "store", "model", "--plan", *huge, status=1).err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["train", "store", "model", "--set", "n_hiden=5"], "did you mean n_hidden"),
        (["train", "store", "model", "--set", "n_folds=many"], "n_folds must be an integer"),
        (["train", "store", "model", "--set", "n_folds"], "PARAM=VALUE"),
        (["train", "store", "model", "--preset", "best"], "no preset 'best'"),
        (["train", "store", "train.npz"], "train.npz"),
        (["train", "store", "store"], "already"),
        (["train", "missing", "model"], "missing"),
        (["evaluate", "store", "store"], "store"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(rvfldl, tmp_path, args, cause):
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    output = rvfldl(*args, status=1)
    assert cause in output.err
    assert not output.out
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_a_damaged_chunk_stops_training(rvfldl, tmp_path, damage):
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    chunk = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content) if damage == "flip" else chunk.unlink()
    error = rvfldl("train", "store", "model", *SMALL, status=1).err
    assert "chunk" in error
    assert "Traceback" not in error
    assert not (tmp_path / "model").exists()


def test_help_imports_no_heavy_library():
    program = "import sys, rvfldl_dask._cli as c; c.build_parser(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numpy", "dask", "sklearn", "prefect", "pydantic"} & set(modules.split())
