"""The commands give what the estimator's methods give."""

import json

import numpy as np
import pytest
import zarr
from PIL import Image

from rvfldl_dask import RVFLDLClassifier, load_model
from rvfldl_dask._cli import main
from rvfldl_dask._operations import codes


@pytest.fixture(scope="module")
def X(digits_split):
    return digits_split[1][:250]


@pytest.fixture(scope="module")
def home(tmp_path_factory, sparse_model, X):
    folder = tmp_path_factory.mktemp("codes")
    sparse_model.save(folder / "model")
    np.save(folder / "rows.npy", X)
    assert main(["ingest", str(folder / "rows.npy"), str(folder / "store"), "--chunk-rows", "37"]) == 0
    return folder


@pytest.fixture
def run(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(codes, "default_chunk_rows", lambda row_bytes: 100)
    return lambda line: main([word.replace("@", f"{home}/") for word in line.split()])


def read(path):
    return zarr.open_array(path, mode="r")[:]


def test_an_unlabelled_store_trains_and_evaluates(run, X, capsys):
    settings = "--set n_components=30 --set max_nonzero=4 --set n_hidden=20 --set n_rounds=2"
    assert run(f"train @store model --preset sparse {settings}") == 0
    assert "error after each round" in "".join(capsys.readouterr())
    assert run("evaluate model @store --json") == 0
    result, model = json.loads(capsys.readouterr().out), load_model("model")
    assert len(model.round_errors_) == 2
    assert result["psnr"] == pytest.approx(10 * np.log10(-(16**2) / model.score(X)))
    assert 3.5 < result["nonzeros"] <= 4


@pytest.mark.parametrize("source", ["@store", "@rows.npy"])
def test_encode_and_reconstruct(run, sparse_model, X, source):
    assert run(f"encode @model {source} codes.zarr") == 0
    assert run(f"reconstruct @model {source} direct.zarr") == 0
    assert run("reconstruct @model codes.zarr decoded.zarr --from-codes") == 0
    expected = sparse_model.transform(X)
    np.testing.assert_allclose(read("codes.zarr"), expected, atol=1e-9)
    for name in ("direct.zarr", "decoded.zarr"):
        np.testing.assert_allclose(read(name), sparse_model.inverse_transform(expected), atol=1e-8)
    assert zarr.open_array("direct.zarr").attrs["image_shape"] == [8, 8]


def test_workers_write_the_output(run, sparse_model, X):
    assert run("denoise @model @store out.zarr --noise 2 --workers 1") == 0
    np.testing.assert_allclose(read("out.zarr"), sparse_model.denoise(X, 2), atol=1e-8)


def test_inpaint_with_each_kind_of_mask(run, sparse_model, X):
    missing = np.random.default_rng(0).random(X.shape) < 0.3
    np.save("each.npy", missing)
    np.save("holed.npy", np.where(missing, -1, X))
    zarr.save_array("each.zarr", missing.reshape(-1, 8, 8))
    Image.fromarray(missing[0].reshape(8, 8)).save("one.png")
    cases = (
        ("@store", "--mask each.npy", missing),
        ("@store", "--mask each.zarr", missing),
        ("@store", "--mask one.png", missing[0]),
        ("holed.npy", "--missing -1", missing),
    )
    for number, (source, flags, mask) in enumerate(cases):
        assert run(f"inpaint @model {source} {number}.zarr {flags}") == 0
        np.testing.assert_allclose(read(f"{number}.zarr"), sparse_model.inpaint(X, mask), atol=1e-8)


def test_score_writes_errors_and_names_images(run, sparse_model, X, tmp_path):
    assert run("score @model @store all.csv") == 0
    np.testing.assert_allclose(np.loadtxt("all.csv", skiprows=1), -sparse_model.score_samples(X), rtol=1e-7)
    (tmp_path / "images").mkdir()
    Image.fromarray(X[0].reshape(8, 8).astype(np.uint8)).save("images/first.png")
    assert run("score @model images named.csv") == 0
    header, line = (text.split(",") for text in (tmp_path / "named.csv").read_text().splitlines())
    assert header == ["file", "error"]
    assert line[0].endswith("first.png")
    assert float(line[1]) == pytest.approx(-sparse_model.score(X[:1]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inpaint @model @store out", "--mask FILE or --missing VALUE"),
        ("inpaint @model @store out --missing nan", "finite"),
        ("inpaint @model @store out --mask none.npy", "does not exist"),
        ("inpaint @model @store out --mask short.npy", "the mask has the shape (5, 64)"),
        ("inpaint @model @store out --mask empty.npy", "every value of row 240"),
        ("inpaint @model @store out --mask @rows.npy", "a mask must hold"),
        ("inpaint @model @store out --mask @store", "cannot use"),
        ("inpaint @model @store out --mask wide.png", "it is 4 x 16"),
        ("denoise @model @store out --noise -1", "noise must be"),
        ("reconstruct @model @rows.npy out --from-codes", "codes of length 60"),
        ("encode @model @store @model", "model"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(run, tmp_path, capsys, home, line, message):
    np.save("short.npy", np.zeros((5, 64), bool))
    np.save("empty.npy", np.tile(np.arange(250)[:, None] == 240, 64))
    Image.new("L", (16, 4)).save("wide.png")
    assert run(line) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert load_model(home / "model").n_components_ == 60


def test_a_classifier_without_a_dictionary_encodes_but_does_not_reconstruct(run, digits_split, X, capsys):
    model = RVFLDLClassifier(10, n_hidden=0, fit_dictionary=False).fit(X, digits_split[3][:250])
    model.save("model")
    assert run("encode model @store codes.zarr") == 0
    assert read("codes.zarr").shape == (250, 10)
    assert run("reconstruct model @store out.zarr") == 1
    assert "no dictionary" in capsys.readouterr().err
