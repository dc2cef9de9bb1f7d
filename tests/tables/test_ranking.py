"""The linear discriminant that is added for a rare class."""

import numpy as np
from made_tables import TABLE
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge

from rvfldl_dask import RVFLDLClassifier
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.training import learn_more
from rvfldl_dask._tables import method, ranking


def rare(n, seed, offset=5.5):
    """Rows, labels of which about 4% are 1, and the true log odds."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    odds = 2 * X[:, 0] + X[:, 1] - X[:, 2] - offset
    return X, (rng.random(n) < expit(odds)).astype(int), odds


def test_the_least_likely_rows_are_ranked_by_their_odds(monkeypatch):
    (X, y, _), (X_test, _, odds) = rare(1500, 0), rare(1000, 1)
    unlikely = odds < np.median(odds)

    def agreement():
        chances = RVFLDLClassifier(**TABLE).fit(X, y).predict_proba(X_test[unlikely])[:, 1]
        return spearmanr(chances, odds[unlikely]).statistic

    with_discriminant = agreement()
    monkeypatch.setattr(ranking, "_SHARE", 0.0)
    assert with_discriminant > agreement() + 0.3


def test_it_is_ridge_on_the_codes_and_judged_without_each_row(monkeypatch):
    calls = []

    def recorded(*args):
        calls.append((args[2].rows, ranking.discriminant(*args)))
        return calls[-1][1]

    monkeypatch.setattr(method, "discriminant", recorded)
    RVFLDLClassifier(**TABLE).fit(*rare(300, 0, offset=0)[:2])
    assert calls.pop()[1] is None
    X, y, _ = rare(300, 0)
    codes = RVFLDLClassifier(**TABLE).fit(X, y).transform(X)
    ((held_out, (layer, left_out)),) = calls
    centred, targets = codes - codes.mean(axis=0), np.eye(2)[y] - np.eye(2)[y].mean(axis=0)
    ridge = Ridge(ranking._PENALTY * np.square(centred).sum(), fit_intercept=False)
    assert_allclose(layer(codes), ranking._SHARE * ridge.fit(centred, targets).predict(centred), atol=1e-9)
    at = np.flatnonzero((held_out.X[0] == X).all(axis=1))
    ridge.fit(np.delete(centred, at, 0), np.delete(targets, at, 0))
    assert_allclose(left_out[:1], ranking._SHARE * ridge.predict(centred[at]), atol=1e-9)


def test_updates_stay_exact(form):
    X, y, _ = rare(1200, 0)
    model = RVFLDLClassifier(**TABLE).fit(X[:700], y[:700]).partial_fit(X[700:], y[700:])
    source, fitted = Source.of_rows(ArrayRows(X, y, np.unique(y))), model._model
    one_pass = learn_more(fitted, fitted.spec, source, 0.0, LocalExecutor())
    assert_allclose(fitted.predictor.scores(X), one_pass.predictor.scores(X), atol=1e-6, rtol=0)
