"""Partly labelled rows: the anchor graph, and when it is used."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles, make_moons

from rvfldl_dask import DataWarning, RVFLDLClassifier, load_model
from rvfldl_dask._graph import sums
from rvfldl_dask._model.partly_labelled import GraphClassifier
from rvfldl_dask.storage import Store, withdraw, write_blocks

PARTLY = {"unlabelled_value": -1, "random_state": 0}
pytestmark = pytest.mark.xdist_group("tasks-on-dask")


def hidden(y, per_class):
    kept = np.concatenate([np.flatnonzero(y == label)[:per_class] for label in np.unique(y)])
    return np.where(np.isin(np.arange(len(y)), kept), y, -1)


@pytest.fixture(scope="module")
def digits(digits_split):
    X, X_test, y, y_test = digits_split
    return X, hidden(y, 3), X_test, y_test


@pytest.fixture(scope="module")
def model(digits):
    return RVFLDLClassifier(image_shape=(8, 8), **PARTLY).fit(*digits[:2])


def test_unlabelled_rows_help(model, digits):
    X, y, X_test, y_test = digits
    alone = RVFLDLClassifier(random_state=0).fit(X[y >= 0], y[y >= 0]).score(X_test, y_test)
    assert model.classes_.tolist() == list(range(10))
    assert model.score(X_test, y_test) > max(alone + 0.05, 0.85)
    assert model.score(X, y) == np.mean(model.predict(X[y >= 0]) == y[y >= 0])


def test_the_weights_solve_the_dense_equations(model, digits):
    (X, y, _, _), graph = digits, model._model.predictor
    Z = graph.anchors.apply(X).toarray()
    G, degrees, known = Z.T @ Z, Z.sum(axis=0), Z[y >= 0]
    L = (G - G @ np.diag(1 / degrees) @ G) / degrees.mean()
    matrix = known.T @ known + sums._SLOPE * L + sums._CURVATURE * L @ L
    weights = np.linalg.solve(matrix + sums._RIDGE * np.eye(len(G)), known.T @ np.eye(10)[y[y >= 0]])
    assert_allclose(graph.weights, weights * len(X) / 10 / (Z @ weights).sum(axis=0), atol=1e-8)


def test_without_the_parameter_minus_one_is_a_class():
    X, y = make_moons(60, noise=0.1, random_state=0)
    assert RVFLDLClassifier(random_state=0).fit(X, y - 1).score(X, y - 1) > 0.9


def test_where_the_graph_does_not_help_the_model_is_that_of_the_labelled_rows():
    X = np.random.default_rng(0).standard_normal((1500, 15))
    y = hidden((X[:, 0] > 0).astype(int), 30)
    model, alone = (
        RVFLDLClassifier(**PARTLY).fit(X, y),
        RVFLDLClassifier(random_state=0).fit(X[y >= 0], y[y >= 0]),
    )
    assert_allclose(model.predict_proba(X), alone.predict_proba(X))


@pytest.fixture(scope="module")
def blend(digits_split):
    """Without an image shape, the digits are a table."""
    X, _, y, _ = digits_split
    return RVFLDLClassifier(**PARTLY).fit(X, hidden(y, 5))


def test_on_a_table_the_blend_beats_the_labelled_rows_and_is_calibrated(blend, digits_split):
    X, X_test, y, y_test = digits_split
    known = hidden(y, 5) >= 0
    alone = RVFLDLClassifier(random_state=0).fit(X[known], y[known]).score(X_test, y_test)
    assert 0 < blend._model.predictor.supervised_share < 1
    assert blend.score(X_test, y_test) > alone + 0.03
    assert blend.predict_proba(X_test).max(axis=1).mean() == pytest.approx(
        blend.score(X_test, y_test), abs=0.07
    )


def test_a_blend_is_saved_and_updated_alike_on_workers(blend, digits_split, workers, tmp_path):
    _, X, _, y = digits_split
    blend.save(tmp_path / "model")
    often, once, y = load_model(tmp_path / "model"), load_model(tmp_path / "model"), hidden(y, 1)
    assert_allclose(once.predict_proba(X), blend.predict_proba(X))
    with Client(workers.scheduler.address):
        for rows in (slice(200, None), slice(200)):
            often.partial_fit(da.from_array(X[rows], (100, -1)), y[rows])
    assert 0 < often._model.predictor.supervised_share < 1
    assert_allclose(often.decision_function(X), once.partial_fit(X, y).decision_function(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Held out, the file has")
def test_a_blend_is_exported(blend, digits_split, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X = digits_split[1].astype(np.float32)
    blend.export(tmp_path / "model.onnx", exact=True)
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"X": X})[0]
    assert_allclose(found, blend.predict_proba(X), atol=1e-3)
    blend.export(tmp_path / "rowless.onnx")
    labels = onnxruntime.InferenceSession(tmp_path / "rowless.onnx").run(["label"], {"X": X})[0]
    assert np.mean(labels == blend.predict(X)) > 0.9


def test_classes_that_are_clusters_follow_the_graph_unless_the_model_must_be_monotone():
    X, y = make_circles(600, noise=0.05, factor=0.5, random_state=0)
    assert RVFLDLClassifier(**PARTLY).fit(X, hidden(y, 3)).score(X, y) > 0.99
    model = RVFLDLClassifier(monotonic_cst=[1, 0], **PARTLY).fit(X, hidden(y, 3))
    assert (np.diff(model.decision_function(np.c_[np.linspace(-1, 1, 50), np.zeros(50)])) >= 0).all()


def test_later_batches_of_either_kind_update_a_saved_model(model, digits, tmp_path):
    _, _, X, y = digits
    model.save(tmp_path / "model")
    often, once, y = (
        load_model(tmp_path / "model"),
        load_model(tmp_path / "model"),
        np.where(np.arange(450) < 10, y, -1),
    )
    often.partial_fit(X[200:], y[200:]).partial_fit(X[:10], y[:10]).partial_fit(X[10:200], y[10:200])
    assert isinstance(often._model.predictor, GraphClassifier)
    assert_allclose(often.decision_function(X), once.partial_fit(X, y).decision_function(X), atol=1e-8)
    assert np.abs(often.decision_function(X) - model.decision_function(X)).max() > 0.01


def test_workers_give_the_same_model_and_a_withdrawal_leaves_no_trace(model, digits, workers, tmp_path):
    X, y, X_test, _ = digits
    store = write_blocks(
        tmp_path / "store", [(X, np.ma.masked_equal(y, -1))], chunk_rows=100, image_shape=(8, 8)
    )
    with Client(workers.scheduler.address):
        stored = RVFLDLClassifier(random_state=0).fit(store)
        stored.partial_fit(write_blocks(store.url, [(X_test, np.zeros(450, int))], append=True))
        stored.partial_fit(withdraw(store.url, 2))
    assert_allclose(stored.decision_function(X_test), model.decision_function(X_test), atol=1e-6)


@pytest.mark.parametrize("mark", ["", "?"])
def test_the_commands_take_partly_labelled_files_on_request(digits, rvfldl, mark):
    X, y, X_test, y_test = digits
    frame = pd.DataFrame(X.astype(int)).add_prefix("p")
    frame.assign(label=np.where(y < 0, mark, y.astype(str))).to_csv("train.csv", index=False)
    (frame[:50] + 1).assign(label=mark).to_csv("more.csv", index=False)
    pd.DataFrame(X_test).add_prefix("p").assign(label=y_test).to_csv("test.csv", index=False)
    rvfldl(f"ingest train.csv store --image-shape 8x8 --unlabelled-value={mark}")(
        "train store model --seed 0"
    )
    assert (Store.open("store").n_samples, Store.open("store").n_unlabelled) == (len(X), len(X) - 30)
    rvfldl(f"ingest more.csv store --append --unlabelled-value={mark}")("update model store updated")
    assert rvfldl.json("info updated")["n_unlabelled"] == len(X) + 20
    assert rvfldl.json("evaluate updated test.csv")["accuracy"] > 0.85
    assert rvfldl.json("evaluate updated store")["n_samples"] == 30
    rvfldl("report updated store page.html")


def test_a_model_without_a_graph_says_that_it_passes_over_unlabelled_rows(digits_split, tmp_path):
    X, _, y, _ = digits_split
    model = RVFLDLClassifier(n_hidden=50).fit(write_blocks(tmp_path / "store", [(X[:200], y[:200])]))
    store = write_blocks(tmp_path / "store", [(X[200:400], np.ma.masked_less(y[200:400], 5))], append=True)
    with pytest.warns(DataWarning, match="have no label"):
        assert model.partial_fit(store).n_samples_seen_ == 200 + (y[200:400] >= 5).sum()
