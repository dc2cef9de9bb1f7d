"""The gate, the check of batches and the plan, without Prefect."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from flow_projects import X, Y
from PIL import Image

from rvfldl_dask import InputError
from rvfldl_dask._pipeline.config import GateSettings, load_config
from rvfldl_dask._pipeline.gate import Comparison, decide
from rvfldl_dask._pipeline.planning import plan
from rvfldl_dask._pipeline.published import RegistryState
from rvfldl_dask._tasks.base import Usual
from rvfldl_dask._tasks.classification.batch_check import Baseline
from rvfldl_dask._tasks.classification.scores import ClassificationScores, ClassScore
from rvfldl_dask._tasks.reconstruction import Reconstruction
from rvfldl_dask._tasks.reconstruction.scores import ReconstructionScores
from rvfldl_dask.storage import ingest, withdraw


def scores(n_rows, **right):
    """Of a classifier that gets so many of each class's `n_rows` right."""
    per_class = [ClassScore(name, n_rows, n / n_rows) for name, n in right.items()]
    total = n_rows * len(right)
    return ClassificationScores(total, sum(right.values()) / total, per_class=per_class)


def psnr(value, n_rows=9, **others):
    return ReconstructionScores(n_rows, psnr=value, **others)


@pytest.mark.parametrize(
    ("new", "current", "fault"),
    [
        (scores(1000, a=890, b=890), scores(1000, a=900, b=900), None),
        (scores(1000, a=889, b=890), scores(1000, a=900, b=900), "accuracy fell from 90.00% to 88.95%"),
        (scores(1000, a=850, b=990), scores(1000, a=900, b=900), None),
        (scores(1000, a=849, b=990), scores(1000, a=900, b=900), "the recall of class 'a' fell"),
        (scores(10, a=7, b=10), scores(10, a=10, b=10), None),
        (scores(10, a=6, b=10), scores(10, a=10, b=6), "the recall of class 'a' fell"),
        (scores(100, a=50, new=99), scores(100, a=99, new=0), "the recall of class 'a' fell"),
        (psnr(20.6), psnr(21.0), None),
        (psnr(20.4), psnr(21.0), "PSNR fell from 21.00 dB to 20.40 dB"),
        (psnr(70.0), psnr(None), None),
        (psnr(40.0), psnr(None), "PSNR fell"),
    ],
)
def test_the_gate_holds_to_its_tolerances(new, current, fault):
    decision = decide(Comparison(new, current), GateSettings())
    assert decision.passed == (fault is None)
    assert fault is None or decision.reasons[0].startswith(fault)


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


@pytest.mark.parametrize("n_rows", [1, 5, 20, 200])
def test_chance_alone_does_not_set_a_sound_batch_aside(n_rows):
    usual = Baseline(0.85, {"a": (0.85, 1000)}, None, {"a": 1.0})
    right = np.random.default_rng(0).binomial(n_rows, 0.85, 2000)
    outcomes = [usual.judge(scores(n_rows, a=n), GateSettings()).outcome for n in right]
    assert outcomes.count("set aside") <= 2


@pytest.mark.parametrize(
    ("found", "outcome"),
    [
        ({"easy": (0.1, 20)}, "set aside"),
        ({"easy": (0.8, 1000)}, "set aside"),
        ({"easy": (0.9, 1000)}, "accepted"),
        ({"hard": (0.6, 1000)}, "accepted"),
        ({"hard": (0.1, 1000)}, "set aside"),
        ({"easy": (0.0, 2)}, "unchecked"),
        ({}, "unchecked"),
    ],
)
def test_a_batch_is_held_against_the_usual_for_its_classes(found, outcome):
    usual = Baseline(0.9, {"easy": (0.98, 500), "hard": (0.6, 500)}, None, {"easy": 0.5, "hard": 0.5})
    per_class = [ClassScore(name, n_rows, recall) for name, (recall, n_rows) in found.items()]
    batch = ClassificationScores(sum(own.n_samples for own in per_class), None, per_class=per_class)
    assert usual.judge(batch, GateSettings()).outcome == outcome


def test_a_batch_in_the_wrong_units_does_not_hide_behind_its_own_peak():
    def outcome(n_rows, mse):
        found, usual = psnr(20.0, n_rows, mse=mse, data_range=255.0), psnr(20.0, mse=0.01, data_range=1.0)
        return Reconstruction().judge_batch(found, Usual(usual), GateSettings()).outcome

    assert [outcome(100, 650.25), outcome(5, 650.25), outcome(100, 0.03)] == [
        "set aside",
        "unchecked",
        "accepted",
    ]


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
