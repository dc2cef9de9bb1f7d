"""Input that would give a useless model either gives a sound one or a warning."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from rvfldl_dask import (
    DataWarning,
    InputError,
    RVFLDictionaryLearning,
    RVFLDLClassifier,
    SVGDLClassifier,
    load_model,
)
from rvfldl_dask.storage import write_blocks

ALL, LABELS = make_blobs(1400, 6, centers=4, cluster_std=2.5, random_state=0)
X, Y, X_TEST, Y_TEST = ALL[:300], LABELS[:300], ALL[300:], LABELS[300:]
KINDS = {
    "table": lambda **own: RVFLDLClassifier(method="table", n_runs=2, random_state=0, **own),
    "network": lambda **own: RVFLDLClassifier(n_components=20, n_hidden=80, random_state=0, **own),
    "margin": lambda **own: SVGDLClassifier(20, max_iter=3, random_state=0, **own),
}
UPDATABLE = pytest.mark.parametrize("make", [KINDS["table"], KINDS["network"]], ids=["table", "network"])
EVERY_KIND = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
pytestmark = pytest.mark.filterwarnings("error::rvfldl_dask.DataWarning")


def accuracy(model, change=lambda rows: rows):
    return model.fit(change(ALL)[:300], Y).score(change(ALL)[300:], Y_TEST)


@EVERY_KIND
@pytest.mark.parametrize("step", [60.0, 1e9], ids=["Unix times", "large IDs"])
def test_a_column_of_large_useless_numbers_does_no_harm(make, step):
    column = 1.7e9 + step * np.random.default_rng(0).permutation(len(ALL))
    assert accuracy(make(), lambda rows: np.c_[rows, column]) > accuracy(make()) - 0.02


@UPDATABLE
@settings(max_examples=6)
@given(column=st.integers(0, 5), power=st.integers(-9, 9), shift=st.sampled_from([0, 1e3, -1e7]))
def test_rescaling_or_shifting_a_column_does_no_harm(make, column, power, shift):
    moved = ALL.copy()
    moved[:, column] = (moved[:, column] + shift) * 10.0**power
    assert accuracy(make(), lambda _: moved) > accuracy(make()) - 0.02


@EVERY_KIND
def test_renaming_the_classes_changes_no_prediction(make):
    names = np.array(["z", "10", "9", "a"])
    renamed, plain = (make().fit(X, own).predict(X_TEST) for own in (names[Y], Y))
    assert np.mean(renamed == names[plain]) > 0.99


@pytest.mark.parametrize("scaling", ["auto", "unit", "centred", "standard", "log", "global", "none"])
@pytest.mark.parametrize(("wild", "dtype"), [(2147483647, "float64"), (1e30, "float32")])
def test_one_wild_cell_is_named_and_does_no_harm(scaling, wild, dtype):
    spoiled, model = X.copy(), KINDS["network"](scaling=scaling, dtype=dtype)
    spoiled[17, 2], clean = wild, accuracy(model)
    with pytest.warns(DataWarning, match="row 17, column 2"):
        assert model.fit(spoiled, Y).score(X_TEST, Y_TEST) > clean - 0.02
    clean = model.fit(X[100:], Y[100:]).partial_fit(X[:100], Y[:100]).score(X_TEST, Y_TEST)
    with pytest.warns(DataWarning, match="row 17, column 2"):
        assert (
            model.fit(X[100:], Y[100:]).partial_fit(spoiled[:100], Y[:100]).score(X_TEST, Y_TEST)
            > clean - 0.02
        )


@UPDATABLE
def test_with_decay_a_batch_that_lacks_a_class_keeps_its_labels(make, tmp_path):
    write_blocks(tmp_path / "store", [(X[:150], Y[:150])])
    later = Y[150:] > 0
    store = write_blocks(tmp_path / "store", [(X[150:][later], Y[150:][later])], append=True)
    assert make(decay=0.9).fit(store).score(X_TEST, Y_TEST) > accuracy(make()) - 0.02


@UPDATABLE
def test_each_row_of_a_store_counts_once(make, tmp_path):
    store = write_blocks(tmp_path / "store", [(X[:200], Y[:200])])
    model = make().fit(store).partial_fit(X[200:], Y[200:])
    before = model.decision_function(X_TEST)
    assert model.partial_fit(store).n_samples_seen_ == 300
    assert_allclose(model.decision_function(X_TEST), before)
    model = make().partial_fit(store, classes=range(5)).partial_fit(store, classes=range(5))
    assert model.n_samples_seen_ == 200


@UPDATABLE
@settings(max_examples=5)
@given(cuts=st.lists(st.integers(1, 149), max_size=3, unique=True), by_class=st.booleans())
def test_any_cutting_into_batches_gives_one_model(make, cuts, by_class):
    first, later = np.flatnonzero(Y[:150] > 0), np.arange(150, 300)
    often, once = (make(dtype="float64").fit(X[first], Y[first]) for _ in range(2))
    for rows in np.split(later[np.argsort(Y[later])] if by_class else later, sorted(cuts)):
        often.partial_fit(X[rows], Y[rows])
    once.partial_fit(X[later], Y[later])
    assert_allclose(often.decision_function(X_TEST), once.decision_function(X_TEST), atol=1e-6)


def test_a_model_remembers_its_label_column(rvfldl):
    frame = pd.DataFrame(ALL).add_prefix("x").assign(converted=LABELS % 2, town=[*"abcdefg"] * 200)
    frame[:300].drop(columns="town").to_csv("train.csv", index=False)
    frame[300:].to_csv("test.csv", index=False)
    frame[300:].assign(converted=7).to_csv("other.csv", index=False)
    rvfldl("ingest train.csv store --label-column converted")("train store model --seed 0")
    assert rvfldl.json("evaluate model test.csv")["accuracy"] > 0.9
    assert "none of the data's" in rvfldl("evaluate model other.csv", status=1).err


@EVERY_KIND
def test_a_model_without_skill_is_warned_of(make):
    with pytest.warns(DataWarning, match="no better than"):
        make().fit(X, np.random.default_rng(0).random(300) < 0.1)


def test_the_commands_warn_too(rvfldl):
    write_blocks("noise", [(X, np.random.default_rng(0).permutation(Y))])
    assert "no better than" in rvfldl("train noise useless --seed 0").err
    write_blocks("store", [(X, Y)])
    rvfldl("train store first --seed 0")
    write_blocks("store", [(1000 * X_TEST, Y_TEST)], append=True)
    assert "train in full" in rvfldl("update first store second").err


@UPDATABLE
@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ([1] * 7, "vary in column 6"),
        ([1000] * 6 + [0], "far outside the model's range in column 0"),
        ([0.001] * 6 + [0], "far smaller scale"),
    ],
)
def test_an_update_that_does_not_fit_the_feature_map_is_named(make, factors, cause):
    model = make().fit(np.c_[X, np.zeros(300)], Y)
    with warnings.catch_warnings(record=True, action="always") as found:
        model.partial_fit(np.c_[X_TEST, Y_TEST] * factors, Y_TEST)
    assert cause in str(found[0].message)


def test_parameters_between_updates_are_compared_by_value():
    model = KINDS["network"](tau=1, class_weight={0: 2}).fit(X[Y < 3], Y[Y < 3])
    with pytest.raises(InputError, match="class_weight was"):
        model.set_params(class_weight={0: 5}).partial_fit(X, Y)
    assert len(model.set_params(tau=1.0, class_weight={0: 2.0, 3: 4}).partial_fit(X, Y).classes_) == 4


def test_the_listing_denoises_and_inpaints(digits_split, tmp_path):
    train, clean = digits_split[0][:400], digits_split[1][:40]
    RVFLDictionaryLearning(30, n_hidden=40, algorithm="listing", random_state=0).fit(train).save(
        tmp_path / "m"
    )
    model, rng = load_model(tmp_path / "m"), np.random.default_rng(0)
    noisy, known = clean + rng.normal(0, 4, clean.shape), rng.random(clean.shape) < 0.7
    assert np.square(model.denoise(noisy) - clean).mean() < np.square(noisy - clean).mean()
    assert (
        np.square(model.inpaint(clean * known, ~known) - clean).mean()
        < 0.5 * np.square(clean * ~known).mean()
    )


def test_fit_inside_the_only_thread_of_a_cluster():
    from distributed import Client

    def fit(X, y):
        return RVFLDLClassifier(n_hidden=50, random_state=0).fit(da.from_array(X, 100), y).score(X, y)

    with Client(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        assert client.submit(fit, X, Y).result(timeout=120) > 0.9
