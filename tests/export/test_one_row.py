"""A single row takes its own, faster way, which must give what a batch gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from made_tables import FORMS, TABLE, three_classes, waves
from numpy.testing import assert_allclose

from rvfldl_dask import InputError, RVFLDLClassifier, RVFLDLRegressor
from rvfldl_dask._tables import settings


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_rows_alone_and_together(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(settings, "USUAL_LIMITS", FORMS["rows as nodes"])
    X, y = waves(500)
    towns = np.arange(500) % 60
    frame = pd.DataFrame(np.where(X > 0.9, np.nan, X), columns=list("abcde")).assign(
        town=[f"town {n}" if n else None for n in towns], when=pd.date_range("2020", periods=500, freq="7h")
    )
    model = RVFLDLRegressor(**TABLE | {"dtype": dtype}).fit(frame[:400], (y + towns % 2)[:400])
    network, rows = model._model.predictor, frame[370:430].copy()
    assert all(run.share and len(run.cells) > 2 for run in network.runs)
    rows.iloc[0, 0], rows.iloc[1, 5] = 1e300, "Nowhere"
    together = model.predict(rows)
    assert "for_one_row" not in vars(network)
    assert_allclose([model.predict(rows[n : n + 1])[0] for n in range(60)], together, atol=tolerance)
    assert "for_one_row" in vars(network)
    assert "for_one_row" not in vars(pickle.loads(pickle.dumps(model))._model.predictor)


@pytest.fixture(scope="module")
def classifier():
    X, y = three_classes(150)
    return RVFLDLClassifier(**TABLE).fit(pd.DataFrame(X, columns=list("abcde")), y)


def test_classes(classifier):
    rows = pd.DataFrame(three_classes(20, seed=1)[0], columns=list("abcde"))
    for method in (classifier.predict, classifier.predict_proba, classifier.decision_function):
        assert_allclose(np.concatenate([method(rows[n : n + 1]) for n in range(20)]), method(rows), atol=1e-9)


def test_one_row_is_checked_as_many_are(classifier):
    row = pd.DataFrame(np.zeros((1, 5)), columns=list("abcde"))
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(row[list("edcba")])
    with pytest.raises(InputError, match="infinity in row 0, column 1"):
        classifier.predict(row.assign(b=np.inf))
    with pytest.warns(UserWarning, match="valid feature names"):
        classifier.predict(row.to_numpy())


def test_the_threshold_and_its_class_are_attributes(classifier):
    assert (classifier.threshold_, classifier.positive_class_) == (None, None)
    X, y = waves(150)
    model = RVFLDLClassifier(**TABLE, threshold="f1").fit(X, np.where(y > 1, "alarm", "calm"))
    assert model.positive_class_ == "alarm"
    assert ((model.predict_proba(X)[:, 0] >= model.threshold_) == (model.predict(X) == "alarm")).all()
    assert not hasattr(RVFLDLClassifier(), "threshold_")
