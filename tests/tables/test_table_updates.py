"""Updates, withdrawals and saved models of the table network, in each of its forms."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from made_tables import FORMS, TABLE, three_classes, waves
from numpy.testing import assert_allclose, assert_array_equal

from rvfldl_dask import InputError, RVFLDLClassifier, load_model
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.training import learn_more
from rvfldl_dask._tables import drawing, settings
from rvfldl_dask.storage import withdraw, write_blocks

X_TEST, Y_TEST = three_classes(1000, 99)


def one_pass(model, X, y, weights=None):
    """The scores of a model that has this one's map, and learns all rows at once."""
    fitted = model._model
    source = Source.of_rows(ArrayRows(X, y, np.unique(y), weights))
    return learn_more(fitted, fitted.spec, source, 0.0, LocalExecutor()).predictor.scores(X_TEST)


@pytest.mark.parametrize("decay", [1.0, 0.7])
def test_updates_equal_one_pass_though_a_class_comes_late(form, decay):
    batches = [three_classes(n, seed) for seed, n in enumerate([600, 100, 1, 300])]
    batches[0] = tuple(part[batches[0][1] != 1] for part in batches[0])
    batches.append(tuple(part[:50] for part in batches[0]))  # copies of learned rows
    model = RVFLDLClassifier(**TABLE, decay=decay, class_weight={0: 2, 1: 0.5, 2: 1})
    for X, y in batches:
        model.partial_fit(X, y)
    X, y = map(np.concatenate, zip(*batches, strict=True))
    weights = np.repeat(decay ** np.arange(4.0, -1, -1), [len(own) for own, _ in batches])
    assert_allclose(model.decision_function(X_TEST), one_pass(model, X, y, weights), atol=1e-6, rtol=0)
    assert model.n_samples_seen_ == len(y)
    assert (model._model.kept().state.frozen is not None) == (form == "kept sums")


def test_a_model_passes_from_rows_to_sums_in_an_update(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "USUAL_LIMITS", FORMS["kept sums"])
    batches = [three_classes(n, seed) for seed, n in enumerate([150, 120, 200, 100])]
    model, versions = RVFLDLClassifier(**TABLE), []
    for batch in batches:
        model.partial_fit(write_blocks(tmp_path / "store", [batch], append=True))
        versions.append(model._model.record.facts.map_version)
    assert versions == [0, 0, 1, 1]
    X, y = map(np.concatenate, zip(*batches, strict=True))
    assert_allclose(model.decision_function(X_TEST), one_pass(model, X, y), atol=1e-6, rtol=0)
    # The frozen centres come from three batches, and must go if one of those is withdrawn.
    assert list(model._model.record.origins[0].map_batches) == [1, 2, 3]
    centres = model.partial_fit(withdraw(tmp_path / "store", 2))._model.predictor.centres
    assert not np.isin(centres, batches[1][0]).any()


def test_a_withdrawn_batch_leaves_no_trace(form, tmp_path):
    first, good, (X, y) = (three_classes(n, seed) for seed, n in enumerate([400, 100, 200]))
    clean, spoilt = RVFLDLClassifier(**TABLE), RVFLDLClassifier(**TABLE)
    for batch in (first, good):
        clean.partial_fit(write_blocks(tmp_path / "clean", [batch], append=True))
    for batch in (first, (X, (y + 1) % 4), good):
        spoilt.partial_fit(write_blocks(tmp_path / "spoilt", [batch], append=True))
    assert len(spoilt.classes_) == 4
    spoilt.partial_fit(withdraw(tmp_path / "spoilt", 2))
    assert_allclose(spoilt.predict_proba(X_TEST), clean.predict_proba(X_TEST), atol=1e-8, rtol=0)
    assert not np.isin(spoilt._model.predictor.centres, X).any()


def test_a_saved_model_predicts_and_updates_alike(form, tmp_path):
    model = RVFLDLClassifier(**TABLE).fit(*three_classes(400))
    model.save(tmp_path / "model")
    copies = [load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for own in copies:
        assert_array_equal(own.predict_proba(X_TEST), model.predict_proba(X_TEST))
    expected = model.partial_fit(*three_classes(100, 1)).predict_proba(X_TEST)
    for own in copies:
        assert_allclose(own.partial_fit(*three_classes(100, 1)).predict_proba(X_TEST), expected, atol=1e-9)


def test_predicting_does_not_enlarge_a_pickled_model():
    model = RVFLDLClassifier(**TABLE).fit(*three_classes(200))
    size = len(pickle.dumps(model))
    model.predict(X_TEST)
    assert len(pickle.dumps(model)) < 1.02 * size


def test_a_model_from_a_small_first_batch_grows_with_its_updates():
    X, y = three_classes(2000)
    model = RVFLDLClassifier(random_state=0).partial_fit(X[:30], y[:30])
    before = model.score(X_TEST, Y_TEST)
    assert model.partial_fit(X[30:], y[30:]).score(X_TEST, Y_TEST) > max(0.8, before + 0.1)
    assert model._model.record.facts.n_local_nodes == 2000


def test_kept_sums_do_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(settings, "USUAL_LIMITS", replace(FORMS["kept sums"], held_out_rows=50))
    model = RVFLDLClassifier(**TABLE).fit(*three_classes(400))
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.partial_fit(*three_classes(5000, 1)))) < 1.02 * size


def test_without_its_sums_a_model_refuses_updates(form):
    model = RVFLDLClassifier(**TABLE, keep_sums=False).fit(*three_classes(400))
    assert model._model.kept is None
    with pytest.raises(InputError, match="keep_sums=False"):
        model.partial_fit(*three_classes(10, 1))


def test_a_regressors_updates_do_not_depend_on_their_cuts(form):
    from rvfldl_dask import RVFLDLRegressor

    X, y = waves(900)
    y = np.c_[y, 1000 * X[:, 3] + 5]
    often, once = (RVFLDLRegressor(**TABLE).fit(X[:400], y[:400]) for _ in range(2))
    for rows in np.array_split(np.arange(400, 900), 4):
        often.partial_fit(X[rows], y[rows])
    once.partial_fit(X[400:], y[400:])
    assert_allclose(often.predict(X_TEST), once.predict(X_TEST), atol=1e-6)
    assert_allclose(often.predict_interval(X_TEST), once.predict_interval(X_TEST), atol=1e-6)


@pytest.mark.parametrize("noise", [0.05, 20])
def test_cells_that_gain_nothing_get_no_nodes(monkeypatch, noise):
    from rvfldl_dask import RVFLDLRegressor

    monkeypatch.setattr(settings, "USUAL_LIMITS", settings.TableLimits(node_rows=3100, n_nodes=1600))
    monkeypatch.setattr(drawing, "_TELLING_ROWS", 3000)
    X, y = waves(3200, noise=noise)
    model = RVFLDLRegressor(n_runs=1, random_state=0).fit(X, y)
    assert model._model.record.facts.n_local_nodes == (1600 if noise < 1 else 0)
