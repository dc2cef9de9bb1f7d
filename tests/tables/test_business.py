"""Links, combinations, rules, monotone curves, and models without cells."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from made_tables import TABLE
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

from rvfldl_dask import RVFLDLClassifier, RVFLDLRegressor, load_model
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.training import learn_more
from rvfldl_dask._tables import drawing
from rvfldl_dask._tables.shared_solve import SharedSystem, solve_shared

ONE_RUN = {"n_runs": 1, "random_state": 0}


def claims(n_rows, seed=0):
    """Rows, their claims for each unit of exposure, the exposure, and the true rate."""
    rng = np.random.default_rng(seed)
    X, exposure = rng.uniform(-1, 1, (n_rows, 3)), rng.uniform(0.05, 1, n_rows)
    rate = np.exp(2 * X[:, 0] - 1.5 * X[:, 1] - 1)
    return X, rng.poisson(rate * exposure) / exposure, exposure, rate


def defaults(n_rows, seed=0):
    """Rows, labels of which few are 1, and the log odds. These dip with column 0, and jump in one corner."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 4)).round(2)
    odds = X[:, 0] - np.sin(3 * X[:, 0]) - X[:, 1] + 3 * ((X[:, 2] > 0.5) & (X[:, 3] < -0.5)) - 3.5
    return X, (rng.random(n_rows) < expit(odds)).astype(int), odds


def exported(model, path, feed, output, exact=True):
    model.export(path, exact=exact)
    return onnxruntime.InferenceSession(path).run([output], feed)[0]


def test_rates_multiply_and_add_up_to_the_total(tmp_path):
    (X, y, exposure, _), (X_test, y_test, test_exposure, rate) = claims(1500), claims(4000, 1)
    model = RVFLDLRegressor(**ONE_RUN).fit(X, y, sample_weight=exposure)
    found = model.predict(X_test)
    ours, truth = (
        mean_poisson_deviance(y_test, rates, sample_weight=test_exposure) for rates in (found, rate)
    )
    assert ours < 1.03 * truth
    assert model.predict(X) @ exposure == pytest.approx(y @ exposure, rel=0.01)
    assert_allclose(model.predict(X_test[:1]), found[:1], rtol=1e-4)
    feed = {"X": X_test.astype(np.float32)}
    assert_allclose(exported(model, tmp_path / "m.onnx", feed, "prediction"), found, rtol=1e-3)


@pytest.mark.parametrize(("factor", "shift"), [(4, 0), (0.5, 0), (1, -5)])
def test_a_frozen_link_follows_targets_that_move_far(factor, shift):
    (X, y, _, _), (X_later, _, _, rate) = claims(500), claims(700, 1)
    model = RVFLDLRegressor(**ONE_RUN, decay=0.001).fit(X, y)
    assert model._model.predictor.link is not None
    later = factor * rate + shift
    model.partial_fit(X_later[:500], later[:500])
    assert np.median(model.predict(X_later[500:]) / later[500:]) == pytest.approx(1, abs=0.1)


def test_updates_with_a_link_are_exact_even_for_a_new_class(form):
    X, y, odds = defaults(900)
    y = np.where((np.arange(900) > 600) & (X[:, 0] < -1), 0, 1 + (odds + 3 * y > -3))
    model = RVFLDLClassifier(**TABLE).fit(X[:500], y[:500])
    assert model._model.predictor.link is not None
    fitted = model.partial_fit(X[500:], y[500:])._model
    one_pass = learn_more(
        fitted, fitted.spec, Source.of_rows(ArrayRows(X, y, np.unique(y))), 0.0, LocalExecutor()
    )
    assert_allclose(fitted.predictor.scores(X), one_pass.predictor.scores(X), atol=1e-6, rtol=0)
    assert model.score(X[600:], y[600:]) > 0.7


@pytest.fixture(scope="module")
def noisy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "_TELLING_ROWS", 5000)
        return RVFLDLClassifier(random_state=0, dtype="float64").fit(*defaults(8000)[:2])


def test_a_noisy_table_gets_rules_in_place_of_cells(noisy, tmp_path):
    X, y, odds = defaults(6000, 1)
    chances, network = noisy.predict_proba(X), noisy._model.predictor
    assert len(network.runs) == 1
    assert noisy._model.record.facts.n_local_nodes == 0
    assert len(network.code.rules)
    assert roc_auc_score(y, chances[:, 1]) > roc_auc_score(y, odds) - 0.012
    unlikely = odds < np.median(odds)
    assert spearmanr(chances[unlikely, 1], odds[unlikely]).statistic > 0.5
    corner = np.flatnonzero((X[:, 2] > 0.5) & (X[:, 3] < -0.5))[:1]
    assert_allclose(noisy.predict_proba(X[corner]), chances[corner], atol=1e-6)
    assert_allclose(
        exported(noisy, tmp_path / "m.onnx", {"X": X.astype("f4")}, "probabilities"), chances, atol=1e-3
    )


def test_a_model_without_cells_updates_exactly_from_its_sums(noisy, tmp_path):
    noisy.save(tmp_path / "model")
    (X, y, _), (X_new, y_new, _) = defaults(8000), defaults(500, 2)
    fitted = load_model(tmp_path / "model").partial_fit(X_new, y_new)._model
    source = Source.of_rows(ArrayRows(np.vstack([X, X_new]), np.append(y, y_new), np.arange(2)))
    one_pass = learn_more(fitted, fitted.spec, source, 0.0, LocalExecutor())
    assert_allclose(fitted.predictor.scores(X_new), one_pass.predictor.scores(X_new), atol=1e-6, rtol=0)


def test_a_pair_of_many_valued_categories_is_found(tmp_path):
    rng = np.random.default_rng(0)
    shop, product, other = rng.integers(100, size=(3, 3000))
    product = (shop + product % 4) % 100
    y = rng.standard_normal((100, 100))[shop, product] + 0.3 * rng.standard_normal(3000)
    frame = pd.DataFrame({"shop": shop, "product": product, "other": other}).map("n{}".format)
    model = RVFLDLRegressor(**ONE_RUN).fit(frame[:2400], y[:2400])
    found = model.predict(frame[2400:])
    error = np.sqrt(np.mean((found - y[2400:]) ** 2))
    assert error < 0.45
    assert model.held_out_rmse_ == pytest.approx(error, rel=0.25)
    feed = {name: frame[[name]][2400:].to_numpy(object) for name in frame}
    assert_allclose(exported(model, tmp_path / "m.onnx", feed, "prediction"), found, atol=1e-3)


def test_the_signed_solve_is_bounded_least_squares():
    rng = np.random.default_rng(0)
    design, signs = (
        np.column_stack([rng.standard_normal((60, 8)), np.ones(60)]),
        np.array([1, 1, 1, -1, -1, 0]),
    )
    y = design @ [1, -1, 0.1, 1, -1, -1, 1, 1, 2] + rng.standard_normal(60)
    gram = np.column_stack([design, y]).T @ np.column_stack([design, y])
    found = solve_shared(SharedSystem(gram, np.diagonal(gram), 60), np.arange(8), "float64", 2.0, None, signs)
    wanted = np.append(signs, [0, 0, 0])
    bounds = np.where(wanted > 0, 0, -np.inf), np.where(wanted < 0, 0, np.inf)
    ridge = np.vstack([design, np.sqrt(2) * np.eye(9)[:8]]), np.append(y, np.zeros(8))
    assert_allclose(found.weights[:, 0], lsq_linear(*ridge, bounds, "bvls").x, atol=1e-9)


def along(column, X):
    """Each of some rows with each of many values, also far beyond those learned."""
    values = np.concatenate([[-1e6], np.linspace(-5, 5, 61), [1e6]])
    grid = np.repeat(X[:40, None], len(values), axis=1)
    grid[:, :, column] = values
    return grid.reshape(-1, X.shape[1])


def rises(outputs):
    return np.diff(outputs.reshape(40, -1), axis=1)


def test_a_monotone_classifier_stays_so_after_updates_and_in_its_files(form, tmp_path):
    (X, y, _), names = defaults(900), ["arrears", "income", "a", "b"]
    frame = pd.DataFrame(X, columns=names)
    model = RVFLDLClassifier(**ONE_RUN, monotonic_cst={"arrears": 1, "income": -1}).fit(frame[:600], y[:600])
    model.partial_fit(frame[600:], y[600:])
    for column, sign in enumerate([1, -1]):
        grid = along(column, X)
        steps = sign * rises(model.predict_proba(pd.DataFrame(grid, columns=names))[:, 1])
        assert steps.min() >= 0
        assert steps.sum(axis=1).mean() > 0.1
    for exact in (True, False):
        chances = exported(
            model, tmp_path / f"{exact}.onnx", {"X": grid.astype("f4")}, "probabilities", exact
        )
        assert rises(chances[:, 1]).max() <= 0


def test_a_monotone_regressor_flattens_a_dip_that_a_free_one_follows():
    X, _, y = defaults(500)
    free, bound = (
        RVFLDLRegressor(**ONE_RUN, monotonic_cst=signs).fit(X, y) for signs in (None, [1, 0, 0, 0])
    )
    assert rises(free.predict(along(0, X))).min() < -0.1
    assert rises(bound.predict(along(0, X))).min() >= 0
    assert bound.score(X, y) > 0.85


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"monotonic_cst": {"age": 1}}, "names 'age', which is not among"),
        ({"monotonic_cst": {"shop": 1}}, "needs numbers.*'shop'"),
        ({"monotonic_cst": [1]}, "has 1 entries, and the data 2"),
        ({"monotonic_cst": [2, 0]}, "must be None or 1, -1 or 0"),
        ({"monotonic_cst": [1, 0], "method": "network"}, "plain network has no monotonic_cst"),
        ({"monotonic_cst": [1, 0]}, "two classes, and the data has 3"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(params, message):
    frame = pd.DataFrame({"x": np.arange(30.0), "shop": ["a", "b"] * 15})
    with pytest.raises(ValueError, match=message):
        RVFLDLClassifier(**params).fit(frame, np.arange(30) % 3)
