"""SVGDLClassifier and GEBDDLClassifier in memory."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_blobs
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from rvfldl_dask import GEBDDLClassifier, InputError, SVGDLClassifier, load_model
from rvfldl_dask._execution.jobs import Workers
from rvfldl_dask._execution.local import LocalExecutor


def all_three(**params):
    return [
        SVGDLClassifier(**params),
        GEBDDLClassifier(**params),
        GEBDDLClassifier(radius="approximate", **params),
    ]


@parametrize_with_checks(all_three(max_iter=2))
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module", params=all_three(random_state=0), ids=["svgdl", "exact", "approximate"])
def model(request, digits_split):
    return request.param.fit(digits_split[0], digits_split[2])


def test_defaults_classify_digits_with_fair_probabilities(model, digits_split):
    _, X, _, y = digits_split
    accuracy = model.score(X, y)
    assert accuracy > 0.95
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


def test_the_objective_falls_and_atoms_stay_in_the_unit_ball(model):
    assert len(model.objective_history_) == model.n_iter_ + 1 == 11
    assert (np.diff(model.objective_history_) < 0).all()
    assert np.linalg.norm(model.dictionary_, axis=1).max() <= 1 + 1e-12


def test_a_saved_model_is_the_same(model, digits_split, tmp_path):
    model.save(tmp_path / "model")
    loaded, X = load_model(tmp_path / "model"), digits_split[1]
    assert type(loaded) is type(model) and loaded.get_params() == model.get_params()
    assert_array_equal(loaded.objective_history_, model.objective_history_)
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-12)
    assert_allclose(loaded.transform(X), model.transform(X), atol=1e-12)


def test_a_fresh_process_predicts_without_the_cluster_libraries(tmp_path):
    GEBDDLClassifier(max_iter=1).fit([[0], [1], [8], [9]], list("aabb")).save(tmp_path / "model")
    code = (
        "import sys, rvfldl_dask; print(*rvfldl_dask.load_model(sys.argv[1]).predict([[0], [9]]),"
        "*{'distributed', 'prefect', 'numba'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True) == "a b\n"


@pytest.mark.parametrize("unit", [False, True])
def test_fitted_attributes_give_the_codes_and_scores(digits_split, unit):
    X, y = digits_split[0][:300] / 60, digits_split[2][:300]
    model = SVGDLClassifier(30, n_axes=20, scaling="none", lambda2=1e-3, max_iter=3, unit_codes=unit).fit(
        X, y
    )
    D = model.dictionary_
    assert D.shape == (30, 64) and np.linalg.matrix_rank(D) == model.n_axes_ == 20
    codes = X @ D.T @ np.linalg.inv(D @ D.T + model.lambda1 * np.eye(30))
    assert_allclose(model.transform(X), codes, atol=1e-10)
    codes /= np.linalg.norm(codes, axis=1, keepdims=True) if unit else 1
    assert_allclose(model.decision_function(X), codes @ model.classifier_ + model.intercept_, atol=1e-9)
    peer = LinearSVC(C=model.theta / 2, intercept_scaling=300, dual=False, tol=1e-12).fit(codes, y)
    assert_allclose(model.classifier_, peer.coef_.T, atol=5e-3)


@pytest.mark.parametrize(
    ("normalised", "params", "unit"),
    [
        (True, {}, True),
        (True, {"scaling": "none"}, True),
        (True, {"refit": False}, False),
        (False, {"scaling": "unit"}, True),
        (False, {"scaling": "global"}, False),
    ],
)
def test_codes_are_brought_to_length_one_where_rows_are(digits_split, normalised, params, unit):
    X, y = digits_split[0][:300], digits_split[2][:300]
    X = X / np.linalg.norm(X, axis=1, keepdims=True) if normalised else X
    assert SVGDLClassifier(20, max_iter=1, random_state=0, **params).fit(X, y).unit_codes_ == unit


def test_radius_and_bound_belong_to_the_objective():
    X, y = load_wine(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0) / 4
    # Before any round the training codes are ridge codes, which `transform` gives.
    exact, rough = (model.fit(X, y) for model in all_three(scaling="none", max_iter=0, lambda2=0.1)[1:])
    S = rough.transform(X)
    assert rough.radius_**2 == pytest.approx(S.var(axis=0).sum() + (1 - 1 / len(S)) / (2 * rough.theta))
    assert exact.radius_ > rough.radius_
    fidelity = np.sum((X - S @ rough.dictionary_) ** 2) + rough.lambda1 * np.sum(S**2)
    for model in (exact, rough):
        assert_allclose(model.objective_history_, [fidelity + 0.1 * model.bound_])


def test_a_larger_lambda2_lowers_the_bound():
    X, y = load_wine(return_X_y=True)
    bounds = [GEBDDLClassifier(lambda2=value, random_state=0).fit(X, y).bound_ for value in (0, 1e-3, 1e-1)]
    assert bounds[0] > 1.1 * bounds[1] > 1.2 * bounds[2]


def test_refit_undoes_the_leak_of_labels_into_the_codes():
    X, y = make_blobs(2600, n_features=8, centers=15, cluster_std=5, random_state=0)
    models = (
        SVGDLClassifier(30, lambda2=0.01, refit=refit, unit_codes=False, random_state=0)
        for refit in (True, False)
    )
    refitted, published = (model.fit(X[:600], y[:600]).score(X[600:], y[600:]) for model in models)
    assert refitted > published + 0.02


def test_tol_ends_the_rounds():
    history = SVGDLClassifier(tol=0.02, max_iter=100).fit(*load_wine(return_X_y=True)).objective_history_
    gains = -np.diff(history) / history[:-1]
    assert gains[-1] <= 0.02 < gains[:-1].min()


@pytest.mark.parametrize(("scale", "offset"), [(1e-150, 0), (1e150, 0), (1, 1e9)])
def test_defaults_work_at_any_scale(scale, offset):
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(GEBDDLClassifier(random_state=0), X * scale + offset, y, cv=2).mean() > 0.9


@pytest.mark.parametrize("model", all_three(scaling="none", theta=1e4, max_iter=3))
def test_stiff_problems_converge(model, caplog):
    X, y = load_wine(return_X_y=True)
    assert model.fit(X * 100, y).score(X * 100, y) == 1
    assert (np.diff(model.objective_history_) <= 0).all() and "not converged" not in caplog.text


@pytest.mark.parametrize("n_components", ["auto", 2, 200])
def test_awkward_rows_train(n_components):
    X, y = make_blobs(40, n_features=6, centers=3, cluster_std=0.3, random_state=0)
    X = np.column_stack([np.vstack([X, X[:5], np.zeros((2, 6)), np.full((1, 6), 9)]), np.zeros(48)])
    y = np.concatenate([y, y[:5], [3, 3, 4]])
    model = GEBDDLClassifier(n_components, random_state=0).fit(X, y)
    assert model.score(X[:40], y[:40]) == 1
    assert n_components == "auto" or model.transform(X).shape == (48, n_components)


@pytest.mark.parametrize("model", all_three())
def test_rows_that_are_all_zero_give_the_commonest_class(model):
    assert model.fit(np.zeros((30, 400)), [0] * 10 + [1] * 20).predict(np.zeros((1, 400))) == 1


def test_hundreds_of_classes():
    X, y = make_blobs(1000, n_features=40, centers=200, random_state=0)
    assert (
        GEBDDLClassifier(40, max_iter=1, random_state=0).fit(X[:800], y[:800]).score(X[800:], y[800:]) > 0.95
    )


def test_a_rare_class_gets_atoms_and_class_weights_lift_it():
    X, y = make_blobs([6000, 12], centers=[[0, 0], [2, 2]], random_state=0)
    plain, balanced = (
        SVGDLClassifier(max_iter=1, class_weight=w, random_state=0) for w in (None, "balanced")
    )
    recalls = [model.fit(X, y).score(X[y == 1], y[y == 1]) for model in (plain, balanced)]
    assert recalls[0] < 0.5 and recalls[1] > 0.8


def test_wide_rows_need_no_square_matrix():
    X, y = make_blobs(60, n_features=32256, centers=3, random_state=0)
    tracemalloc.start()
    try:
        model = GEBDDLClassifier(max_iter=2, random_state=0).fit(X[:40], y[:40])
        accuracy, peak = model.score(X[40:], y[40:]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy == 1 and peak < 32256**2 / 4


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"radius": "rough"}, "radius must be 'exact' or 'approximate'"),
        ({"lambda1": 0}, "lambda1 must be a number > 0"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "no rows are left"),
        ({"scaling": "none"}, "too large for scaling='none'"),
        ({"n_components": 10**7}, "lower n_components"),
    ],
)
def test_bad_settings_are_named(params, message):
    X, y = load_wine(return_X_y=True)
    with pytest.raises(InputError, match=message):
        GEBDDLClassifier(**params).fit(X * 1e200, y)


def test_codes_that_cannot_fit_are_refused(monkeypatch, digits_split):
    monkeypatch.setattr(LocalExecutor, "workers", Workers(1, 1, 10**6, True))
    with pytest.raises(InputError, match=r"needs about .* of memory .* add workers"):
        SVGDLClassifier().fit(digits_split[0], digits_split[2])
