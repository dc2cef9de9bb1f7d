"""Exact files, fed as their users would feed them, against the estimators' own results."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from made_tables import FORMS, TABLE, three_classes, waves
from numpy.testing import assert_allclose, assert_array_equal
from onnx_files import feed, shop

from rvfldl_dask import (
    DataWarning,
    GEBDDLClassifier,
    InputError,
    RVFLDictionaryLearning,
    RVFLDLClassifier,
    RVFLDLRegressor,
    StorageError,
    SVGDLClassifier,
    _export,
    load_model,
)
from rvfldl_dask._cli import main
from rvfldl_dask._export import graph, tables
from rvfldl_dask._export import model as whole
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._model.partly_labelled import GraphClassifier
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._tables import settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:the file's input")
FORMAT_1 = Path(__file__).parent.parent / "storage" / "format_1" / "models"
SMALL = {"n_components": 20, "n_hidden": 40, "scaling": "standard", "random_state": 0}
PATCHES = {"coder": "patch", "n_patch_atoms": 6, "n_hidden": 30, "n_runs": 1, "random_state": 0}


@pytest.fixture
def exported(tmp_path):
    def session(model):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        model.export(path, exact=True)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path)

    return session


def assert_agrees(session, model, X):
    X = X if isinstance(X, pd.DataFrame) else X.astype(np.float32).astype(float)
    if isinstance(model, RVFLDLRegressor):
        found = np.array(session.run(["prediction", "lower", "upper"], feed(X)))
        expected = np.array([model.predict(X), *model.predict_interval(X, coverage=0.9)])
        assert found.shape == expected.shape
        assert_allclose(found, expected, atol=1e-4 * np.ptp(expected), rtol=0)
        return
    label, probabilities = session.run(["label", "probabilities"], feed(X))
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)
    assert label.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    "model",
    [
        *(RVFLDLClassifier(**SMALL | {"scaling": kind}) for kind in ("unit", "log", "none")),
        RVFLDLClassifier(**SMALL, dtype="float32", n_runs=3, redraw="fold"),
        RVFLDLClassifier(**SMALL | {"n_hidden": 0}),
        RVFLDLClassifier(**SMALL, nodes="sigmoid", algorithm="listing"),
        RVFLDLClassifier.from_preset("paper", n_components=20, head="ridge", random_state=0),
        RVFLDLRegressor(**SMALL),
        SVGDLClassifier(20, scaling="unit", max_iter=1, random_state=0),
        GEBDDLClassifier(20, scaling="centred", max_iter=1, random_state=0),
    ],
    ids=repr,
)
def test_models_of_numbers(model, digits_split, exported):
    X, X_test, y, _ = digits_split
    session = exported(model.fit(X[:300], y[:300]))
    assert [(own.name, own.type, own.shape) for own in session.get_inputs()] == [
        ("X", "tensor(float)", ["n", 64])
    ]
    assert_agrees(session, model, np.where(X_test == 5, np.nan, np.where(X_test == 7, 1e30, X_test)))


@pytest.mark.parametrize("shape", [(8, 8), (4, 16), (75, 68, 3)], ids=str)
@pytest.mark.parametrize("layers", [1, 2])
def test_patch_models(shape, layers, digits_split, exported):
    X, y = digits_split[0][:50], digits_split[2][:50] % 3
    if len(shape) == 3:  # large enough to be shrunk, by a factor that leaves a rest
        X = np.kron(X.reshape(-1, 8, 8, 1), np.ones((10, 9, 1)) * [1, 0.5, -2])[:, :75, :68].reshape(50, -1)
    settings = {"image_shape": shape, "patch_size": 8 if len(shape) == 3 else "auto", "patch_layers": layers}
    model = RVFLDLClassifier(**PATCHES, **settings).fit(X[:40], y[:40])
    coder = model._model.predictor.coder
    assert (coder.frame.shrink > 1) == (len(shape) == 3)
    assert_agrees(exported(model), model, np.vstack([X[40:], np.full(X.shape[1], 3.0)]))
    # What the tuning may choose on other images. The head only has to be of the right width.
    coder = replace(coder, mirror=not coder.mirror, brightness=0.5, threshold=0.0)
    head = Layer(np.random.default_rng(0).normal(0, 0.05, (coder.n_components, 3)), np.zeros(3))
    model._adopt(
        replace(model._model, predictor=replace(model._model.predictor, coder=coder, nodes=(), head=head))
    )
    assert_agrees(exported(model), model, np.vstack([X[40:], np.full(X.shape[1], 3.0)]))


@pytest.mark.parametrize(
    ("form", "dtype", "at_load"), [("rows as nodes", "float32", True), ("kept sums", "float64", False)]
)
def test_cells(form, dtype, at_load, exported, monkeypatch):
    monkeypatch.setattr(settings, "USUAL_LIMITS", FORMS[form])
    monkeypatch.setattr(tables, "_MOST_EMBEDDED", 2**30 * at_load)
    frame, y = shop(400)
    model = RVFLDLRegressor(**TABLE | {"dtype": dtype}).fit(frame, np.column_stack([y, 1e6 + y**2]))
    network = model._model.predictor
    assert all(run.share and len(run.cells) > 2 for run in network.runs)
    assert network.code.variables.levels[1].n_means
    session = exported(model)
    for rows in (frame, shop(200, seed=1)[0]):
        assert_agrees(session, model, rows)
    assert session.run(None, feed(frame[:0]))[0].shape == (0, 2)


def test_rows_far_from_the_others_lose_no_digits(exported):
    """With sharp nodes, float32 cannot tell how near a row is to a centre that lies far out."""
    X, y = waves(300)
    model = RVFLDLRegressor(**TABLE | {"dtype": "float32"}).fit(X, y)
    network = model._model.predictor
    runs = []
    for run in network.runs:
        local = replace(run.member.local, weights=run.member.local.weights * 100, shape=0.1)
        runs.append(
            replace(run, member=replace(run.member, local=local), node_weights=run.node_weights * 0 + 0.5)
        )
    sharp = replace(network, runs=tuple(runs))
    model._adopt(replace(model._model, predictor=sharp))
    assert_allclose(sharp.outputs(X), replace(sharp, dtype="float64").outputs(X), atol=1e-4)
    assert_agrees(exported(model), model, X)


@pytest.mark.parametrize(
    "model",
    [RVFLDLClassifier(**TABLE), RVFLDLClassifier(**SMALL), SVGDLClassifier(20, max_iter=1, random_state=0)],
    ids=repr,
)
def test_tables_with_text_survive_saving_and_keep_their_threshold(model, exported, tmp_path):
    (frame, y), new = shop(300), shop(200, seed=1)[0]
    model.set_params(threshold="recall=0.95").fit(frame, np.where(y > 4.5, "high", "low"))
    model.save(tmp_path / "model")
    session = exported(load_model(tmp_path / "model"))
    kinds = {own.name: own.type for own in session.get_inputs()}
    assert list(kinds) == list(frame)
    assert [name for name in kinds if kinds[name] == "tensor(string)"] == ["colour", "town", "ticket"]
    new.loc[:9, "town"], new.loc[10:19, "town"], new.loc[20, "size in m²"] = "Nowhere", None, 1e300
    assert_agrees(session, model, new)
    assert (model.predict(new) != model.classes_[model.predict_proba(new).argmax(axis=1)]).any()
    assert json.loads(session.get_modelmeta().custom_metadata_map["threshold"]) == model.threshold_
    spelled = {"red": "  red ", "vert pâle": unicodedata.normalize("NFD", "vert pâle"), "7": "7.0"}
    respelled = new.assign(colour=new["colour"].map(spelled))
    assert_array_equal(session.run(None, feed(respelled))[1], session.run(None, feed(new))[1])
    assert_agrees(session, model, new[new["colour"].isna()][:1])
    assert b"T0-17" not in max(tmp_path.glob("*.onnx")).read_bytes()


@pytest.mark.parametrize("columns", [["colour"], ["when"], ["ticket", "member"]], ids=str)
@pytest.mark.parametrize("params", [TABLE, SMALL], ids=["table", "network"])
def test_tables_that_lack_a_kind_of_column(columns, params, exported):
    frame, y = shop(80)
    frame = frame[columns].set_axis(range(len(columns)), axis=1)
    model = RVFLDLRegressor(**params).fit(frame, y)
    assert_agrees(exported(model), model, frame)


def test_texts_come_from_dask_frames_and_outlast_updates(exported):
    frame, y = shop(200)
    model = RVFLDLRegressor(**TABLE).fit(dd.from_pandas(frame[:120], npartitions=3), y[:120])
    model.partial_fit(frame[120:].assign(colour="blue"), y[120:])
    assert_agrees(exported(model), model, pd.concat([frame, frame.assign(colour="blue")]))


@pytest.mark.parametrize("params", [SMALL, PATCHES], ids=["pixels", "patches"])
def test_the_anchor_graph(params, digits_split, exported):
    X, X_test, y, _ = digits_split
    model = RVFLDLClassifier(**params, image_shape=(8, 8), unlabelled_value=-1).fit(
        X, np.where(np.arange(len(y)) < 60, y, -1)
    )
    assert isinstance(model._model.predictor, GraphClassifier)
    assert_agrees(exported(model), model, X_test)


@pytest.mark.parametrize(
    ("classes", "kind"),
    [([False, True], "bool"), (np.uint8([3, 9]), "int64"), ([-1.0, 2.0], "double"), (["é", "z"], "string")],
)
def test_labels_keep_their_type(classes, kind, exported):
    X, y = waves(80)
    model = RVFLDLClassifier(**SMALL).fit(X, np.array(classes)[(y > 0.5).astype(int)])
    session = exported(model)
    assert session.get_outputs()[0].type == f"tensor({kind})"
    assert_agrees(session, model, X)


@pytest.mark.parametrize("name", ["default", "image", "svgdl", "gebddl"])
def test_models_of_format_1(name, exported):
    model = load_model(FORMAT_1 / name)
    with np.load(FORMAT_1 / "answers.npz") as answers:
        assert_agrees(exported(model), model, answers["X"])


def test_the_command_takes_a_model_from_a_store_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame, y = shop(150)
    frame.drop(columns="member").assign(price=y).to_csv("shop.csv", index=False)
    assert main(["ingest", "shop.csv", "store", "--label-column", "price", "--id-column", "ticket"]) == 0
    assert main(["train", "store", "model", "--set", "n_runs=2", "--set", "method=table"]) == 0
    assert main(["export", "model", "shop.onnx", "--exact"]) == 0
    assert "holds training rows" in capsys.readouterr().out
    written = Path("shop.onnx").read_bytes()
    assert_agrees(onnxruntime.InferenceSession(written), load_model("model"), frame.iloc[:, :4])
    assert main(["export", "model", "shop.onnx"]) == 1
    assert "shop.onnx already exists" in capsys.readouterr().err
    assert Path("shop.onnx").read_bytes() == written
    assert main(["export", "model", "rowless.onnx"]) == 0
    said = capsys.readouterr().out
    assert "holds no training row" in said
    assert f"the model RMSE {load_model('model').held_out_rmse_:.6g}" in said


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (RVFLDLClassifier(**SMALL, head="svc"), "head='svc'"),
        (RVFLDLClassifier(**SMALL, sample_codes=True), "sample_codes=True"),
        (RVFLDLRegressor(**SMALL, coder="sparse"), "coder='sparse'"),
        (RVFLDictionaryLearning(**SMALL), "RVFLDictionaryLearning"),
    ],
)
def test_what_has_no_graph_is_refused_by_name(model, named, tmp_path):
    with pytest.raises(InputError, match=f"{named} cannot be exported"):
        model.fit(*three_classes(60)).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_other_refusals(tmp_path, monkeypatch):
    frame, y = shop(60)
    model, out = RVFLDLRegressor(**SMALL), tmp_path / "model.onnx"
    with pytest.raises(InputError, match="its column 'prediction' would become an input"):
        model.fit(frame.rename(columns={"town": "prediction"}), y).export(out)
    with pytest.raises(StorageError, match="already exists"):
        model.fit(frame, y).export(tmp_path)
    monkeypatch.setattr(graph, "_MOST_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the 2 GB"):
        model.export(out)
    monkeypatch.setattr(_export, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"rvfldl-dask\[onnx\]"):
        model.export(out)
    assert not out.exists()


@pytest.mark.parametrize("kind", [RVFLDLClassifier, RVFLDLRegressor])
def test_a_file_that_disagrees_is_not_written(kind, tmp_path, monkeypatch):
    model, right = kind(**SMALL).fit(*three_classes(100)), whole._SCORES[Network]
    monkeypatch.setitem(whole._SCORES, Network, lambda *args: right(*args) * 1.02)
    with pytest.raises(InputError, match="results would differ"):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_with_other_labels_is_not_written(tmp_path, monkeypatch):
    model, right = RVFLDLClassifier(**SMALL).fit(*three_classes(100)), whole._classes
    monkeypatch.setattr(
        whole, "_classes", lambda task, scores: right(replace(task, classes=task.classes[::-1]), scores)
    )
    with pytest.raises(InputError, match="labels would differ"):
        model.export(tmp_path / "model.onnx")


def test_columns_too_fine_for_float32_get_a_warning(tmp_path):
    X, y = waves(100)
    with pytest.warns(DataWarning, match="X is float32") as caught:
        RVFLDLRegressor(**TABLE).fit(X + 1e7, y).export(tmp_path / "model.onnx")
    assert caught[0].filename == __file__


def test_levels_are_respelled_as_in_python(exported):
    levels = ["a b c", "a\tb", "0007", "0012", "TRUE", "word", None]
    frame = pd.DataFrame({"level": levels * 12, "x": np.random.default_rng(0).random(84)})
    model = RVFLDLRegressor(**SMALL).fit(frame, np.arange(84.0) % 7)
    session = exported(model)
    known = ["a\u00a0b\u202fc", "\ta b c\u00a0\r\n", "a\tb", " a\tb ", "7.00", "7", "\t012.0", "true", "\t"]
    new = pd.DataFrame({"level": [*known, "a b", "a\tb c", "7.5", "a  b c", "0" * 30, "9" * 30], "x": 0.5})
    assert len(set(model.predict(new).round(3))) >= 7
    for rows in (new, *(new[at : at + 1] for at in range(len(new)))):
        assert_allclose(session.run(["prediction"], feed(rows))[0], model.predict(rows), atol=1e-3)
