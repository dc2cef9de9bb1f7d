"""The gate, the check of batches and the plan, without Prefect."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from flow_projects import X, Y
from PIL import Image
from scipy.special import softmax

from rvfldl_dask import InputError, RVFLDLClassifier, RVFLDLRegressor
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._pipeline.column_check import column_fault
from rvfldl_dask._pipeline.config import GateSettings, load_config
from rvfldl_dask._pipeline.gate import Comparison, decide
from rvfldl_dask._pipeline.paired import paired_losses
from rvfldl_dask._pipeline.planning import plan
from rvfldl_dask._pipeline.published import RegistryState
from rvfldl_dask._tasks.classification.judging import one_class
from rvfldl_dask._tasks.classification.scores import ClassificationScores
from rvfldl_dask._tasks.reconstruction.scores import ReconstructionScores
from rvfldl_dask.storage import ingest, withdraw
from rvfldl_dask.storage._schema import Schema

SMALL = {"n_hidden": 40, "n_components": 10, "random_state": 0}


def losses(new, current, X, y, **keys):
    labels, classes = (y, new.classes_) if hasattr(new, "classes_") else (y[:, None], None)
    rows = Block(X, labels, np.ones(len(X)))
    return list(paired_losses(new._model, current._model, rows, classes, GateSettings(**keys)))


@pytest.mark.parametrize("estimator", [RVFLDLClassifier, RVFLDLRegressor])
def test_the_gate_tells_chance_from_harm(estimator):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10_600, 5))
    y = X @ [2, 1, 1, 0, 0] + rng.standard_normal(len(X))
    y = (y > 0).astype(int) if estimator is RVFLDLClassifier else y
    one, other = (estimator(**SMALL).fit(X[rows], y[rows]) for rows in (slice(300), slice(300, 600)))
    harmed = estimator(**SMALL).fit(X[:300, ::-1], y[:300])

    def refusals(new, **keys):
        days = np.split(np.arange(600, len(X)), 100)
        return sum(bool(losses(new, one, X[rows], y[rows], **keys)) for rows in days)

    assert refusals(other) <= 2
    assert refusals(harmed) >= 98
    assert refusals(other, accuracy_drop=0, slack_rows=0, rmse_rise=0) >= 10, (
        "a tightened tolerance is a limit"
    )
    assert refusals(harmed, accuracy_drop=1, class_drop=1, rmse_rise=10) == 0


def test_the_gate_guards_each_class_and_rewards_a_new_one():
    whole = RVFLDLClassifier(**SMALL).fit(X[:900], Y[:900])
    lacking = RVFLDLClassifier(**SMALL).fit(X[:900][Y[:900] != 3], Y[:900][Y[:900] != 3])
    lacking.partial_fit(X[:900][Y[:900] == 3][:1], [3])
    (loss,) = losses(lacking, whole, X[900:], Y[900:], accuracy_drop=1, class_drop=0.2)
    assert loss.startswith("the recall of class '3' fell")
    unaware = RVFLDLClassifier(**SMALL).fit(X[:900][Y[:900] != 0], Y[:900][Y[:900] != 0])
    assert losses(whole, unaware, X[900:], Y[900:], class_drop=0.2) == []


@pytest.mark.parametrize("distance", [1.0, 2.5, 3.5])
def test_a_day_whose_rare_class_was_zeroed_is_caught_however_good_the_model(distance):
    """Two normal classes, of which 10 rows of the rarer are expected, and their exact probabilities."""
    rng, shares = np.random.default_rng(0), np.array([0.98, 0.02])
    labels = (rng.random((300, 500)) < shares[1]).astype(int)
    evidence = distance * (rng.standard_normal(labels.shape) + distance * (labels - 0.5))
    chances = softmax(np.log(shares) + evidence[..., None] * [0, 1], axis=-1)

    def n_stopped(labels):
        days = (Block(X, y, np.ones(len(X))) for X, y in zip(chances, labels, strict=True))
        return sum(bool(one_class(day, shares, "01")) for day in days)

    assert n_stopped(0 * labels) >= 294
    assert n_stopped(labels) <= 2


def test_columns_of_one_range_are_told_apart_by_the_values_that_they_take():
    rng = np.random.default_rng(0)

    def rows(order):
        X = np.column_stack([rng.integers(0, 40, 300), 0.5 + rng.integers(0, 40, 300), rng.random(300)])
        return Block(X[:, order], np.zeros(300, np.intp), np.ones(300))

    runs = [rows([0, 1, 2]) for _ in range(4)]
    assert column_fault(rows([0, 1, 2]), runs, Schema(3)) is None
    assert "seem swapped" in column_fault(rows([1, 0, 2]), runs, Schema(3))


def scores(n_rows, a):
    return ClassificationScores(n_rows, a / n_rows)


def psnr(value):
    return ReconstructionScores(9, psnr=value)


def test_a_floor_holds_for_the_first_model_and_cannot_be_passed_unmeasured():
    floor = GateSettings(min_accuracy=0.9)
    assert decide(Comparison(scores(100, a=90)), floor).passed
    assert not decide(Comparison(scores(100, a=89)), floor).passed
    assert not decide(Comparison(None), floor).passed
    assert not decide(Comparison(psnr(19.0)), GateSettings(min_psnr=20)).passed
    assert decide(Comparison(None), GateSettings()).passed


def test_models_are_compared_on_the_reserve_that_both_left_out(project):
    project.set(data={"validation": None, "validation_fraction": 0.1})
    project.arrive("day1", slice(0, 1000))
    small = project.publish().validation.n_samples
    project.set(data={"validation_fraction": 0.3})
    assert project.publish().validation.n_samples == small


def test_a_model_without_a_reserve_is_compared_only_on_later_batches(trained):
    trained.set(data={"validation": None, "validation_fraction": 0.3})
    outcome = trained.publish()
    assert outcome.status == "refused"
    assert "no reserved row is new to both" in outcome.gate.reasons[0]

    trained.arrive("day2", slice(900, 1400))
    outcome = trained.publish()
    assert outcome.status == "published"
    assert 110 < outcome.validation.n_samples < 190


def test_a_dictionary_does_not_replace_a_classifier_unasked(trained):
    trained.set(model={"kind": "dictionary"})
    assert "one is a classifier" in trained.publish().gate.reasons[0]
    assert trained.registry.current() == 1


def test_a_batch_in_the_wrong_units_does_not_hide_behind_its_own_peak(project):
    project.set(model={"kind": "dictionary"})
    project.arrive("day1", slice(0, 300))
    project.publish()
    for name, rows in (("many", slice(300, 400)), ("one", slice(400, 401))):
        np.savez(project.folder / "incoming" / f"{name}.npz", X=16 * X[rows], y=Y[rows])
    project.publish()
    assert [row["outcome"] for row in project.artifacts["batch-checks"]] == ["set aside", "unchecked"]


def test_first_batches_that_each_hold_other_classes_are_all_learned(project):
    for digit in range(0, 10, 2):
        project.arrive(f"pair{digit}", np.flatnonzero(Y[:1400] // 2 == digit // 2))
    assert project.publish().set_aside == []
    assert project.store.n_samples == 1400


def planned(project, days_later=0):
    now = datetime.now(UTC) + timedelta(days_later)
    return plan(load_config(project.config), project.store, RegistryState.of(project.registry), now)


def append(project, name, rows):
    ingest(project.arrive(name, rows), project.folder / "store", append=True)


def test_a_full_training_comes_due_but_only_with_new_data(trained):
    trained.set(schedule={"retrain_every": "7d"})
    assert planned(trained, 8).action == "nothing"
    append(trained, "day2", slice(900, 1000))
    assert [planned(trained, days).action for days in (6, 6.99, 8)] == ["update", "train", "train"]


def test_a_refused_full_training_does_not_block_updates(trained):
    trained.set(schedule={"max_updates": 1}, gate={"accuracy_drop": 1, "class_drop": 1})
    trained.arrive("day2", slice(900, 1000))
    trained.publish()
    trained.set(gate={"min_accuracy": 1})
    trained.arrive("day3", slice(1000, 1100))
    outcome = trained.publish()
    assert (outcome.action, outcome.status) == ("train", "refused")
    append(trained, "day4", slice(1100, 1200))
    assert planned(trained).reason == "new batches 3, 4"


def test_changed_settings_need_a_full_training_and_other_changes_do_not(trained):
    trained.set(model={"keep": 3, "n_folds": 3}, gate={"slack_rows": 0}, cluster={"workers": 2})
    assert planned(trained).action == "nothing"
    trained.set(model={"seed": 1, "n_hidden": 99})
    assert (planned(trained).action, planned(trained).reason) == (
        "train",
        "the settings changed: n_hidden, random_state",
    )


def test_a_model_that_keeps_no_sums_is_trained_in_full(project):
    project.set(model={"head": "svc", "class_weight": {"3": 2.0}, "image_shape": [8, 8]})
    project.arrive("day1", slice(0, 300))
    project.publish()
    assert planned(project).action == "nothing"
    append(project, "day2", slice(300, 400))
    assert planned(project).action == "train"
    assert "svc" in planned(project).reason


def test_a_store_with_every_batch_withdrawn_is_an_error(trained):
    withdraw(trained.folder / "store", 1)
    with pytest.raises(InputError, match="every batch of the store is withdrawn"):
        planned(trained)


def test_a_first_night_of_bad_files_names_their_faults(project):
    rows = X[:50].copy()
    rows[7, 3] = np.inf
    np.savez(project.folder / "incoming" / "holes.npz", X=rows, y=Y[:50])
    with pytest.raises(InputError, match=r"no rows to learn from: .*holes\.npz.*inf"):
        project.publish()


def test_folders_of_images_arrive_as_batches(project):
    def arrive(day, rows):
        for row in rows:
            folder = project.folder / "incoming" / day / str(Y[row])
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(X[row].reshape(8, 8).astype(np.uint8)).save(folder / f"{row}.png")

    project.set(data={"source": "incoming", "batch_per_folder": True}, gate={"class_drop": 1})
    arrive("monday", range(150))
    assert project.publish().validation.accuracy > 0.8
    arrive("tuesday", range(150, 200))
    arrive("wednesday.part", range(200, 210))
    assert project.publish().reason == "new batch 2"
    assert [batch.n_samples for batch in project.store.batches] == [150, 50]
