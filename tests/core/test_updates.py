"""Learning new rows from kept sums."""

import shutil

import numpy as np
import pytest
from equations import Transcription
from internals import evaluate, plan_update, train, update
from numpy.testing import assert_allclose, assert_array_equal

from rvfldl_dask import InputError, RVFLDictionaryLearning, RVFLDLClassifier, load_model
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask.storage import Store, withdraw, write_blocks

SMALL = {"n_components": 30, "n_hidden": 60, "random_state": 0}
HERE = LocalExecutor()


def append(url, X, y):
    return write_blocks(url, [(X, y)], append=True)


def expected_scores(model, X, y, X_test, weights=None):
    return np.mean(Transcription(model, X, y, weights).scores(X_test), axis=0)


@pytest.mark.parametrize("decay", [1.0, 0.8])
def test_ten_batches_match_one_pass_with_the_same_map(digits_split, tmp_path, decay):
    X, X_test, y, _ = digits_split
    batches = np.array_split(np.arange(len(X)), 10)
    model = RVFLDLClassifier(**SMALL, decay=decay)
    by_arrays = RVFLDLClassifier(**SMALL, decay=decay)
    for night, rows in enumerate(batches):
        by_arrays.partial_fit(X[rows], y[rows])
        store = append(tmp_path / "store", X[rows], y[rows])
        if night not in (3, 4):  # some nights are caught up with later
            model.partial_fit(store).save(tmp_path / f"night-{night}")
            model = load_model(tmp_path / f"night-{night}")
    weights = np.concatenate([np.full(len(rows), decay ** (9 - night)) for night, rows in enumerate(batches)])
    expected = expected_scores(by_arrays, X, y, X_test, weights)
    assert_allclose(by_arrays.decision_function(X_test), expected, atol=1e-8)
    assert_allclose(model.decision_function(X_test), expected, atol=1e-8)
    assert model.n_samples_seen_ == len(X)
    assert model.held_out_accuracy_ == pytest.approx(by_arrays.held_out_accuracy_)


def test_an_update_reads_only_the_new_rows(digits_split, tmp_path):
    X, _, y, _ = digits_split
    model = train(RVFLDLClassifier(**SMALL), append(tmp_path / "store", X[:900], y[:900]), HERE)
    old_segments = list((tmp_path / "store" / "segments").iterdir())
    store = append(tmp_path / "store", X[900:], y[900:])
    for segment in old_segments:
        shutil.rmtree(segment)
    assert update(model, store, HERE).n_samples_seen_ == len(X)
    assert model.n_samples_seen_ == 900


def test_a_class_first_seen_in_the_last_batch_is_predicted(digits_split):
    X, X_test, y, y_test = digits_split
    model = RVFLDLClassifier(**SMALL, class_weight={0: 3, 4: 2} | dict.fromkeys([1, 2, 3, 5, 6, 7, 8, 9], 1))
    model.partial_fit(X[y != 4], y[y != 4]).partial_fit(X[y == 4], y[y == 4])
    assert_array_equal(model.classes_, range(10))
    assert (model.predict(X_test[y_test == 4]) == 4).mean() > 0.9
    weights = np.select([y == 0, y == 4], [3, 2], 1)
    assert_allclose(model.decision_function(X_test), expected_scores(model, X, y, X_test, weights), atol=1e-8)


def test_classes_may_be_declared_before_they_appear(digits_split):
    X, _, y, _ = digits_split
    model = RVFLDLClassifier(**SMALL).partial_fit(X[y == 1], y[y == 1], classes=range(10))
    assert model.predict_proba(X).shape == (len(X), 10)
    assert model.partial_fit(X, y).score(X, y) > 0.85


def test_a_dictionary_improves_with_more_rows(digits_split):
    X, X_test, _, _ = digits_split
    model = RVFLDictionaryLearning(10, n_hidden=60, random_state=0)
    errors = [
        np.mean((model.partial_fit(rows).inverse_transform(model.transform(X_test)) - X_test) ** 2)
        for rows in (X[:100], X[100:])
    ]
    assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("decay", [1.0, 0.5])
def test_a_withdrawn_batch_leaves_no_trace(digits_split, tmp_path, decay):
    X, X_test, y, _ = digits_split
    first, bad, last = (X[:600], y[:600]), (X[600:900], y[300:600] + 5), (X[900:], y[900:])
    clean, spoilt = (RVFLDLClassifier(**SMALL, dtype="float32", decay=decay) for _ in range(2))
    for batch in (first, last):
        clean.partial_fit(append(tmp_path / "clean", *batch))
    for batch in (first, bad, last):
        spoilt.partial_fit(append(tmp_path / "spoilt", *batch))
    assert len(spoilt.classes_) == 15
    store = withdraw(tmp_path / "spoilt", 2)
    assert plan_update(spoilt, store).retrain_reason is None
    mended = update(spoilt, store, HERE)
    assert_allclose(mended.decision_function(X_test), clean.decision_function(X_test), atol=1e-6)
    assert_allclose(mended.predict_proba(X_test), clean.predict_proba(X_test), atol=1e-6)

    store = withdraw(tmp_path / "spoilt", 1)
    assert "supplied atoms" in plan_update(mended, store).retrain_reason
    fresh = RVFLDLClassifier(**SMALL, dtype="float32").fit(*last)
    assert_allclose(
        update(mended, store, HERE).decision_function(X_test), fresh.decision_function(X_test), atol=1e-6
    )


def test_the_reserve_enters_no_sum_and_stays_the_same(digits_split, tmp_path):
    X, _, y, _ = digits_split
    model = train(RVFLDLClassifier(**SMALL), append(tmp_path / "store", X[:700], y[:700]), HERE, reserve=0.2)
    store = append(tmp_path / "store", X[700:], y[700:])
    model = update(model, store, HERE)
    reserved = evaluate(model, Source.of_store(store, 0.2, inside=True), HERE)["n_samples"]
    assert reserved == pytest.approx(0.2 * len(X), rel=0.2)
    assert model._model.kept().state.sums[0].without(None).n_rows == len(X) - reserved


def test_updates_that_cannot_be_exact_are_refused(digits_split, tmp_path):
    X, _, y, _ = digits_split
    store = append(tmp_path / "store", X[:300], y[:300])
    model = train(RVFLDLClassifier(**SMALL), store, HERE)
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    with pytest.raises(InputError, match="not taken from this store"):
        update(model, append(tmp_path / "other", X[:300], y[:300]), HERE)
    later = update(model, append(tmp_path / "store", X[300:400], y[300:400]), HERE)
    with pytest.raises(InputError, match="not those of this store"):
        update(later, append(tmp_path / "copy", X[400:500], y[400:500]), HERE)
    with pytest.raises(InputError, match="later version"):
        update(later, Store.open(tmp_path / "store", version=1), HERE)
    with pytest.raises(InputError, match="n_hidden was 60"):
        later.set_params(n_hidden=61).partial_fit(X, y)
    with pytest.raises(InputError, match=r"svc head.*head='ridge'"):
        update(train(RVFLDLClassifier(**SMALL, head="svc"), store, HERE), store, HERE)
    with pytest.raises(InputError, match="keep_sums=False"):
        RVFLDLClassifier(**SMALL, keep_sums=False).fit(X, y).partial_fit(X, y)
