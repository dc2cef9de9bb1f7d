"""A column that never varied in training has no effect, and no single value breaks a method."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from rvfldl_dask import (
    GEBDDLClassifier,
    RVFLDictionaryLearning,
    RVFLDLClassifier,
    RVFLDLRegressor,
    SVGDLClassifier,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::rvfldl_dask.DataWarning")

PLAIN = {"n_components": 6, "n_hidden": 10, "n_runs": 1, "random_state": 0}
MODELS = {
    "network": RVFLDLClassifier(**PLAIN, scaling="global"),
    "paper": RVFLDLClassifier.from_preset("paper", **PLAIN),
    "regressor": RVFLDLRegressor(**PLAIN, atoms="gaussian"),
    "graph": RVFLDLClassifier(**PLAIN, unlabelled_value=-1),
    "svgdl": SVGDLClassifier(6, scaling="unit", max_iter=1, random_state=0),
    "gebddl": GEBDDLClassifier(6, max_iter=1, random_state=0),
    "dictionary": RVFLDictionaryLearning(**PLAIN, n_rounds=1),
}


def clusters(name):
    """Far enough apart for the anchor graph to make no mistake, and so to be used."""
    y = np.arange(120) % 2
    X = np.random.default_rng(0).normal(size=(120, 3)) + 8 * y[:, None]
    return X, np.where(np.arange(120) < 30, y, -1) if name == "graph" else y


def answers(model, X):
    method = next(name for name in ("decision_function", "predict", "transform") if hasattr(model, name))
    return getattr(model, method)(X)


@pytest.mark.parametrize("name", MODELS)
def test_in_a_frame(name):
    X, y = clusters(name)
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        rate=3.0, unused=np.nan, town="Ely", day=pd.Timestamp("2025-01-01")
    )
    later = frame.assign(rate=-20.0, unused=7.0, town="Rye", day=pd.Timestamp("2025-06-07 08:00"))
    model = clone(MODELS[name]).fit(frame, y)
    assert name != "graph" or model._model.record.facts.uses_graph
    assert_array_equal(answers(model, later), answers(model, frame))


@pytest.mark.parametrize("name", MODELS)
def test_in_an_array_and_its_export(name, tmp_path):
    X, y = clusters(name)
    X, later = (np.column_stack([X, np.full((120, 2), values)]) for values in ([0, 3], [25, -20]))
    model = clone(MODELS[name]).fit(X, y)
    assert_array_equal(answers(model, later), answers(model, X))
    if name not in ("paper", "dictionary"):
        model.export(tmp_path / "model.onnx", exact=True)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        before, after = (
            session.run(None, {session.get_inputs()[0].name: rows.astype("f4")})[-1] for rows in (X, later)
        )
        assert_array_equal(after, before)


def test_a_dictionary_restores_the_column_and_finds_its_change_novel():
    X = np.column_stack([clusters("dictionary")[0], np.full(120, 3.0)])
    model, later = clone(MODELS["dictionary"]).fit(X), X + np.array([0, 0, 0, 10])
    assert_allclose(model.inverse_transform(model.transform(later))[:, 3], 3, atol=1e-6)
    assert_allclose(model.score_samples(later), model.score_samples(X) - 10**2 / 4, atol=1e-4)


def test_a_column_that_varies_only_outside_the_sample_is_learned():
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    X[:, 1] = np.arange(len(X)) < 2
    model = RVFLDLRegressor(4, n_hidden=0, atoms="gaussian", mu2=1e-6, random_state=1).fit(X, X.sum(axis=1))
    assert not model._model.kept().ranges.high[1]
    assert_allclose(model.predict([[0, 0], [0, 1]]), [0, 1], atol=0.01)


@pytest.mark.parametrize(
    "params", [{"coder": "patch", "n_patch_atoms": 2}, {"augment": 1, "atoms": "gaussian"}]
)
def test_a_blank_border_still_counts_where_pixels_move(params):
    images = np.pad(np.random.default_rng(0).random((60, 4, 4)), ((0, 0), (1, 1), (1, 1)))
    model = RVFLDLClassifier(n_hidden=0, image_shape=(6, 6), random_state=0, **params)
    model.fit(images.reshape(60, -1), np.arange(60) % 2)
    marked = images[:1].copy()
    marked[0, 0] = 1
    assert not np.allclose(model.transform(marked.reshape(1, -1)), model.transform(images[:1].reshape(1, -1)))


@pytest.mark.parametrize("where", [np.s_[:1, 0], np.s_[:9, 0], np.s_[:, 0]], ids=["one", "some", "all"])
@pytest.mark.parametrize("name", MODELS)
def test_values_whose_squares_overflow(name, where):
    X, y = clusters(name)
    X[where] *= 1e200
    for rows in (X, pd.DataFrame(X, columns=list("abc")).assign(town=["Ely", "Rye", None] * 40)):
        assert np.isfinite(answers(clone(MODELS[name]).fit(rows, y), rows)).all()
