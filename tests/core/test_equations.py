"""The estimators against a plain transcription of the paper."""

import equations
import numpy as np
import pytest
from equations import Transcription
from numpy.testing import assert_allclose
from sklearn.svm import SVC

from rvfldl_dask import InputError, RVFLDictionaryLearning, RVFLDLClassifier
from rvfldl_dask._coders.horseshoe.coder import draw_horseshoe, with_sampling
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._rvfldl.recoding import recoder

SMALL = {"n_components": 30, "n_hidden": 40, "n_runs": 2, "dtype": "float64", "random_state": 0}
PRINTED = {**SMALL, "nodes": "sigmoid", "fit_intercept": False, "scaling": "unit", "mu1": 0.2, "mu2": 0.2}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scaling": "log", "n_components": 90},
        {"scaling": "standard", "n_folds": 1},
        {"scaling": "global", "redraw": "fold", "fit_intercept": False},
        {"scaling": "unit", "nodes": "sigmoid", "atoms": "gaussian"},
    ],
    ids=str,
)
def test_the_model_is_the_mean_of_the_equations_models(digits_split, options):
    X, X_test, y, _ = digits_split
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X))
    model = RVFLDLClassifier(**{**SMALL, **options}).fit(X, y, sample_weight=weights)
    paper = Transcription(model, X, y, weights)
    assert_allclose(model.decision_function(X_test), np.mean(paper.scores(X_test), axis=0), atol=1e-8)
    rebuilt = model._model.predictor.scaler.undo(np.mean(paper.reconstructions(X_test), axis=0))
    assert_allclose(
        model._model.predictor.decode(model._model.predictor.encode(X_test)), rebuilt, atol=1e-7, rtol=1e-7
    )


def test_float32_products_stay_close_to_float64(digits_split):
    X, X_test, y, _ = digits_split
    options = {**SMALL, "mu1": 0.1, "mu2": 0.1}
    single, double = (RVFLDLClassifier(**{**options, "dtype": t}).fit(X, y) for t in ("float32", "float64"))
    difference = np.abs(single.decision_function(X_test) - double.decision_function(X_test)).max()
    assert 0 < difference < 1e-3
    assert single._model.kept().state.sums[0].groups[0].gram.dtype == np.float64


def test_fold_scores_come_from_rows_that_the_fold_left_out(digits_split):
    X, _, y, _ = digits_split
    model = RVFLDLClassifier(**SMALL).fit(X, y)
    paper = Transcription(model, X, y)
    scores = np.reshape(paper.scores(X), (2, 3, len(X), 10))
    right = scores.argmax(axis=3) == y
    expected = [[right[run, fold, paper.groups == fold].mean() for fold in range(3)] for run in range(2)]
    assert_allclose(model.fold_scores_, expected)
    rows = np.flatnonzero(paper.groups < 3)
    held_out = scores.mean(axis=0)[paper.groups[rows], rows].argmax(axis=1) == y[rows]
    assert model.held_out_accuracy_ == pytest.approx(held_out.mean())
    assert (paper.groups[paper.centre_rows] == 3).all()


def test_the_penalty_minimises_the_held_out_error(digits_split):
    X, _, y, _ = digits_split
    model = RVFLDLClassifier(**{**SMALL, "n_hidden": 450, "n_runs": 1}).fit(X, y)
    paper = Transcription(model, X, y)
    X1 = paper.x1(X, 0)

    def error(mu):
        squares = []
        for fold in range(3):  # the search takes folds until they hold 500 rows, which here is all
            held = paper.groups == fold
            W, b = equations.ridge(paper.H[:, ~held], X1[:, ~held], mu, intercept=True)
            squares.extend(((paper.H - W @ X1 - b)[:, held] ** 2).sum(axis=0))
        return np.mean(squares)

    for point in model._model.summary()["penalty_curve"]:
        assert point["classifier_error"] == pytest.approx(error(point["mu"]), rel=1e-6)
    assert error(model.mu2_) <= 1.1 * min(error(mu) for mu in 10 ** np.arange(-5, 2, 0.5))
    losses = {point["mu"]: point["log_loss"] for point in model._model.summary()["penalty_curve"]}
    assert min(losses) < model.mu2_ < max(losses)
    assert losses[model.mu2_] <= 1.02 * min(losses.values())


@pytest.mark.parametrize("label_codes", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_papers_head_is_an_svc_on_recoded_rows(digits_split, classes, label_codes):
    X, X_test, y, _ = digits_split
    X, y = X[y < classes], y[y < classes]
    options = {**PRINTED, "n_hidden": 60, "redraw": "fold", "averaging": "elementwise"}
    paper = Transcription(RVFLDLClassifier(**options).fit(X, y), X, y)
    model = RVFLDLClassifier(**options, head="svc", svc_label_codes=label_codes).fit(X, y)
    D1, W = (np.mean([member[part][0] for member in paper.members], axis=0) for part in (2, 3))
    assert_allclose(model.dictionary_, D1.T, atol=1e-8)
    assert_allclose(model.classifier_, W.T, atol=1e-8)

    codes = equations.recoded(D1, W, paper.Y, paper.H if label_codes else None).T
    gamma = 1 / (codes**2).sum(axis=1).mean()
    svc = SVC(kernel="poly", degree=2, coef0=model.svc_coef0, gamma=gamma, break_ties=True).fit(codes, y)
    test_codes = equations.recoded(D1, W, equations.scaled(X_test, paper.map.scaler)).T
    assert (model.predict(X_test) == svc.predict(test_codes)).mean() > 0.99
    if classes > 2:
        assert np.median(np.abs(model.decision_function(X_test) - svc.decision_function(test_codes))) < 1e-3


def test_eqs_4_8_and_4_9():
    rng = np.random.default_rng(0)
    D1, W, Y, labels = (
        rng.normal(size=(9, 14)),
        rng.normal(size=(3, 14)),
        rng.normal(size=(9, 6)),
        np.arange(6) % 3,
    )
    coder = recoder(Layer(D1.T, np.zeros(9)), Layer(W.T, np.zeros(3)), 0.1, 0.01)
    assert_allclose(coder.encode(Y.T), equations.recoded(D1, W, Y).T, atol=1e-9)
    assert_allclose(coder.encode(Y.T, labels), equations.recoded(D1, W, Y, np.eye(3)[labels].T).T, atol=1e-9)


def test_the_listing_alternates_the_three_equations(digits_split):
    X, _, y, _ = digits_split
    paper = Transcription(RVFLDLClassifier(**{**PRINTED, "n_runs": 1}).fit(X, y), X, y)
    model = RVFLDLClassifier(**{**PRINTED, "n_runs": 3}, algorithm="listing").fit(X, y)
    found = []
    for fold in range(3):
        Y, H, X1 = (M[:, paper.groups != fold] for M in (paper.Y, paper.H, paper.x1(X, 0)))
        W, _ = equations.ridge(H, X1, 0.2)
        for _ in range(3):
            D1, _ = equations.ridge(Y, X1, 0.2)
            X1 = equations.recoded(D1, W, Y, H)
            W, _ = equations.ridge(H, X1, 0.2)
            found.append((D1, W))
    assert_allclose(model.dictionary_, np.mean([D1 for D1, _ in found], axis=0).T, atol=1e-8)
    assert_allclose(model.classifier_, np.mean([W for _, W in found], axis=0).T, atol=1e-8)


def test_the_listing_without_labels_recodes_from_the_rows_alone(digits_split):
    X, X_test, _, _ = digits_split
    model = RVFLDictionaryLearning(30, n_hidden=40, algorithm="listing", mu1=0.01, random_state=0).fit(X)
    codes = model.transform(X_test)
    assert codes.shape == (len(X_test), 70)
    assert np.mean((model.inverse_transform(codes) - X_test) ** 2) < 0.1 * X_test.var(axis=0).mean()


def test_sampled_codes_have_algorithm_1s_covariance_and_repeat():
    rng = np.random.default_rng(0)
    mean = draw_horseshoe(rng.normal(size=(4, 6)), 0.5, 2.0, 0.01, rng)
    sampled, rows = with_sampling(mean, 0.5, 2.0, seed=1), rng.normal(size=(40_000, 6))
    expected = np.linalg.inv(np.diag(1 / (2.0 * mean.scales) ** 2) + mean.atoms @ mean.atoms.T / 0.5)
    assert_allclose(
        np.cov((sampled.encode(rows) - mean.encode(rows)).T), expected, atol=0.03 * expected.max()
    )
    assert_allclose(sampled.encode(rows[7:9]), sampled.encode(rows)[7:9])


def test_a_penalty_under_the_float32_noise_is_honoured_or_refused(digits_split, monkeypatch):
    X, _, y, _ = digits_split
    monkeypatch.setattr("rvfldl_dask._rvfldl.settings._SMALL_JOB", 0)
    options = {**SMALL, "dtype": "auto"}
    assert RVFLDLClassifier(**options).fit(X, y)._model.summary()["dtype"] == "float32"
    model = RVFLDLClassifier(**options, mu2=1e-7).fit(X, y)
    assert (model.mu2_, model._model.summary()["dtype"]) == (1e-7, "float64")
    with pytest.raises(InputError, match=r"mu2 = 1e-07 is below the rounding noise.*float64"):
        RVFLDLClassifier(**{**options, "dtype": "float32"}, mu2=1e-7).fit(X, y)
