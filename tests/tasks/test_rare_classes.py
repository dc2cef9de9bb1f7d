"""Metrics, thresholds, samples, the gate and the batch check, where one class is rare."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from internals import array_source
from made_tables import FORMS, TABLE
from scipy.special import expit
from sklearn import metrics

from rvfldl_dask import DataWarning, InputError, RVFLDLClassifier, SVGDLClassifier, load_model
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._pipeline.batch_check import _by_labels, scored_by
from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._pipeline.paired import paired_losses
from rvfldl_dask._tables import settings

PLAIN = {"n_hidden": 60, "n_components": 10, "random_state": 0}
COSTS = {"false_positive": 2, "false_negative": 18}


def claims(n_rows, seed=0):
    """About 4% are positive, and the best ROC AUC is about 0.92."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 4))
    return X, (rng.random(n_rows) < expit(2 * X[:, 0] + X[:, 1] - 5.1)).astype(int)


X, Y = claims(6000)
X_TEST, Y_TEST = claims(20_000, 1)


@pytest.fixture(scope="module")
def model():
    return RVFLDLClassifier(**PLAIN).fit(X, Y)


def scores_of(model, X, y):
    classes, labels = np.unique(y, return_inverse=True)
    return model._model.evaluate(array_source(X, labels, classes), LocalExecutor(), lenient=True)


def test_the_metrics_are_scikit_learns(model, rvfldl):
    model.save("model")
    np.savez("test.npz", X=X_TEST, y=Y_TEST)
    found, chances = rvfldl.json("evaluate model test.npz"), model.predict_proba(X_TEST)[:, 1]
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(Y_TEST, chances), abs=1e-4)
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(Y_TEST, chances), abs=1e-3
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(Y_TEST, chances), rel=1e-5)
    share = Y_TEST.mean()
    trivial = {"accuracy": 1 - share, "balanced_accuracy": 0.5, "roc_auc": 0.5, "average_precision": share}
    assert found["mean_cost"] is found["baseline"].pop("mean_cost") is None
    assert found["baseline"] == pytest.approx(
        trivial | {"log_loss": metrics.log_loss(Y_TEST, 0 * Y_TEST + share)}
    )
    assert "trivial" in rvfldl("evaluate model test.npz").out


def test_the_auc_of_many_classes_is_the_mean_against_the_rest(digits_split):
    X, X_test, y, y_test = digits_split
    model = RVFLDLClassifier(**PLAIN).fit(X[:200], y[:200])
    expected = metrics.roc_auc_score(y_test, model.predict_proba(X_test), multi_class="ovr")
    assert scores_of(model, X_test, y_test).roc_auc == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("params", [PLAIN, TABLE | {"dtype": "auto"}], ids=["network", "table"])
def test_a_threshold_meets_its_goal_on_new_rows_and_is_saved(params, tmp_path):
    model = RVFLDLClassifier(threshold="recall=0.8", **params).fit(X, np.array(["no", "claim"])[Y])
    model.save(tmp_path / "model")
    found = load_model(tmp_path / "model").predict(X_TEST) == "claim"
    # Two standard errors of a recall that 45 held-out positives fix.
    assert metrics.recall_score(Y_TEST, found) == pytest.approx(0.8, abs=0.12)
    assert (found == (model.predict_proba(X_TEST)[:, 0] >= model._model.task.threshold)).all()


def test_thresholds_for_a_precision_for_f1_and_as_given(model):
    def predicted(threshold):
        return RVFLDLClassifier(threshold=threshold, **PLAIN).fit(X, Y).predict(X_TEST)

    chances = model.predict_proba(X_TEST)[:, 1]
    best = max(metrics.f1_score(Y_TEST, chances > own) for own in np.linspace(0.05, 0.6, 12))
    assert metrics.f1_score(Y_TEST, predicted("f1")) > best - 0.03
    assert metrics.precision_score(Y_TEST, predicted("precision=0.4")) == pytest.approx(0.4, abs=0.06)
    assert (predicted(0.1) == (chances >= 0.1)).all()


def test_a_threshold_follows_updates_and_serves_the_margin_methods():
    model = RVFLDLClassifier(**PLAIN).fit(X[:3000], Y[:3000])
    model.set_params(threshold="recall=0.9").partial_fit(X[3000:], Y[3000:])
    margin = SVGDLClassifier(8, max_iter=2, threshold="recall=0.9", random_state=0).fit(X[:3000], Y[:3000])
    for own in (model, margin):
        assert metrics.recall_score(Y_TEST, own.predict(X_TEST)) == pytest.approx(0.9, abs=0.08)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_threshold_from_costs_is_about_as_cheap_as_the_best(class_weight, rvfldl):
    def mean_cost(flagged):
        return np.mean(np.where(Y_TEST, 18, 2) * (flagged != Y_TEST))

    model = RVFLDLClassifier(class_weight=class_weight, **PLAIN).fit(X[:5000], Y[:5000])
    model.set_params(threshold=COSTS).partial_fit(X[5000:], Y[5000:]).save("model")
    chances, cost = model.predict_proba(X_TEST)[:, 1], mean_cost(load_model("model").predict(X_TEST))
    assert class_weight or model.threshold_ == pytest.approx(0.1)
    assert cost < 1.05 * min(mean_cost(chances > threshold) for threshold in np.linspace(0, 1, 101))
    np.savez("test.npz", X=X_TEST, y=Y_TEST)
    found = rvfldl.json("evaluate model test.npz")
    assert (found["mean_cost"], found["baseline"]["mean_cost"]) == pytest.approx((cost, mean_cost(0)))
    assert "mean cost" in rvfldl("evaluate model test.npz").out


def test_the_gate_judges_both_models_by_the_new_ones_costs(model):
    def losses(new, current, **keys):
        rows = Block(X_TEST, Y_TEST, np.ones(len(Y_TEST)))
        return list(paired_losses(new._model, current._model, rows, model.classes_, GateSettings(**keys)))

    costly, blind = (
        RVFLDLClassifier(threshold=COSTS, **PLAIN).fit(rows, Y) for rows in (X, X * [0, 1, 1, 1])
    )
    assert not losses(costly, model)
    assert losses(costly, model, metric="accuracy")
    assert "the mean cost rose" in losses(blind, costly)[0]
    with pytest.raises(InputError, match="a classifier does not have"):
        losses(costly, model, metric="poisson_deviance")


def test_a_threshold_that_cannot_serve_is_named():
    with pytest.raises(InputError, match="threshold must be"):
        RVFLDLClassifier(threshold={"false_negative": 5}, **PLAIN).fit(X, Y)
    with pytest.raises(InputError, match="needs two classes"):
        RVFLDLClassifier(threshold=0.3, **PLAIN).fit(X[:90], np.arange(90) % 3)
    with pytest.raises(InputError, match="threshold"):
        RVFLDLClassifier(threshold="recall=80", **PLAIN).fit(X, Y)
    with pytest.warns(DataWarning, match="cannot be met"):
        RVFLDLClassifier(threshold="precision=0.9", **PLAIN).fit((X[:, :2] > 0) + 0.0, Y)


@pytest.mark.filterwarnings("error::rvfldl_dask.DataWarning")
def test_the_table_network_sees_a_class_of_one_in_ten_thousand(monkeypatch):
    limits = replace(FORMS["kept sums"], node_rows=1500, kept_rows=2000, n_nodes=400, held_out_rows=400)
    monkeypatch.setattr(settings, "USUAL_LIMITS", limits)
    X, y = np.random.default_rng(0).standard_normal((400_000, 2)), np.arange(400_000) % 10_000 == 0
    X[y] = 0.3 * X[y] + 4
    model = RVFLDLClassifier(method="table", n_runs=1, random_state=0).fit(X, y)
    assert (model._model.predictor.centres.min(axis=1) > 3).sum() >= 20
    assert model._model.record.skill.is_shown
    assert model._model.task.shares[1] == pytest.approx(1e-4, rel=1)
    assert model.predict([[4, 4], [0, 0]]).tolist() == [True, False]


def test_the_gate_judges_a_rare_class_by_its_ranking(model):
    def losses(new, **keys):
        rows = Block(X_TEST, Y_TEST, np.ones(len(Y_TEST)))
        return list(paired_losses(new._model, eager._model, rows, model.classes_, GateSettings(**keys)))

    eager = RVFLDLClassifier(threshold=0.1, **PLAIN).fit(X, Y)
    blind = RVFLDLClassifier(**PLAIN).fit(np.c_[X[:, 0], X[::-1, 1], X[:, 2:]], Y)
    assert not losses(model)
    assert losses(model, class_drop=0.05)
    assert losses(model, metric="balanced_accuracy")
    assert blind.score(X_TEST, Y_TEST) > eager.score(X_TEST, Y_TEST)
    assert not losses(blind, metric="roc_auc", metric_drop=0.2)
    chances = blind.predict_proba(X_TEST)[:, 1]
    for metric, measure in (
        ("auto", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
        ("log_loss", metrics.log_loss),
    ):
        assert f"to {measure(Y_TEST, chances):.4g} on" in losses(blind, metric=metric)[0]


def test_the_batch_check_sets_bad_days_aside_and_few_sound_ones(model):
    def outcome(rows, labels):
        source, day = array_source(rows, labels, model.classes_), Block(rows, labels, np.ones(len(rows)))
        scored = scored_by(model._model, day, model.classes_)
        return _by_labels(day, scored, source, model._model, GateSettings(), LocalExecutor()).outcome

    days = [claims(1000, seed) for seed in range(2, 52)]
    assert not any(outcome(*day) == "set aside" for day in days)
    for rows, labels in days[:3]:
        assert {outcome(rows, bad) for bad in (0 * labels, 1 - labels, np.roll(labels, 1))} == {"set aside"}


def test_drift_names_its_columns_and_sound_files_pass(rvfldl):
    def frame(rows, town="abc"):
        return pd.DataFrame(rows, columns=[*"wxyz"]).assign(town=np.resize([*town], len(rows)))

    RVFLDLClassifier(method="table", n_runs=1, random_state=0).fit(frame(X[:2000]), Y[:2000]).save("model")
    files = {
        "sound": frame(X_TEST[:3000]),
        "few": frame(X_TEST[:15]),
        "shifted": frame(X_TEST[:3000] + np.array([3, 0, 0, 0])),
        "moved": frame(X_TEST[:3000], "axy").assign(z=np.nan),
    }
    said = {}
    for name, rows in files.items():
        rows.to_csv(f"{name}.csv", index=False)
        said[name] = rvfldl(f"predict model {name}.csv {name}-out.csv").err
    assert "drift" not in said["sound"] + said["few"]
    assert "in the column 'w', and in the predictions" in said["shifted"]
    assert "in the columns 'z', 'town'" in said["moved"]


@pytest.mark.parametrize("source", ["test.csv", "store"])
def test_the_report_leads_with_the_ranking_and_names_mistakes_by_id(model, rvfldl, source):
    ids = [f"<{number:05}>" for number in range(3000)]
    pd.DataFrame(X_TEST[:3000]).add_prefix("x").assign(ticket=ids, y=Y_TEST[:3000]).to_csv(
        "test.csv", index=False
    )
    model.save("model")
    rvfldl("ingest test.csv store --id-column ticket --label-column y")
    rvfldl(f"report model {source} page.html" + " --id-column ticket --label-column y" * (source != "store"))
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.index("ROC AUC") < page.index("accuracy; the commonest class has")
    assert all(f'alt="{chart}"' in page for chart in ("Precision and recall", "Calibration"))
    worst = np.argmin(np.where(Y_TEST[:3000], model.decision_function(X_TEST[:3000]), np.inf))
    assert f"ticket &lt;{worst:05}&gt;" in page
