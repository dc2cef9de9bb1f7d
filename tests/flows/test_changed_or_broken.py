"""The batch check, the gate and the history, on tables whose world moves or whose files break."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import Commands
from flow_projects import Project, Y

from rvfldl_dask import load_model
from rvfldl_dask.storage import withdraw


def month(number, n_rows=200, level=1.0):
    """Rentals that follow the hour and a seasonal temperature."""
    rng = np.random.default_rng(number)
    hours = 720 * number + np.sort(rng.choice(720, n_rows, replace=False))
    warmth = 15 - 10 * np.cos(hours * 2 * np.pi / 8640) + rng.normal(0, 2, n_rows)
    hour, wind = hours % 24, rng.gamma(2, 3, n_rows)
    rentals = level * (
        150 + 80 * np.sin(hour * np.pi / 12) + 3 * warmth - 4 * wind + rng.normal(0, 10, n_rows)
    )
    times = pd.Timestamp("2021-01-01") + pd.to_timedelta(hours, "h")
    columns = {"time": times, "month": number % 12 + 1, "hour": hour, "warmth": warmth, "wind": wind}
    return pd.DataFrame(columns | {"dock": rng.choice(["north", "south"], n_rows), "rentals": rentals})


def deliver(project, rows):
    incoming = project.folder / "incoming"
    rows.to_parquet(incoming / f"{len(list(incoming.iterdir())):03}.parquet", index=False)
    return project


def shuffled(rows):
    return rows.assign(rentals=np.random.default_rng(0).permutation(rows["rentals"]))


def bike_project(folder):
    project = Project(folder)
    project.tables["model"] = {"output": "models", "n_runs": 1}
    project.set(data={"label_column": "rentals", "validation": None})
    return project


@pytest.fixture(scope="module")
def first_months(tmp_path_factory):
    project = bike_project(tmp_path_factory.mktemp("bikes") / "project")
    deliver(project, pd.concat([month(number, 150) for number in range(4)])).result()
    return project.folder


@pytest.fixture
def bikes(first_months, tmp_path):
    project = bike_project(tmp_path / "bikes")
    shutil.copytree(first_months, project.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shuffled, "labels do not follow"),
        (lambda rows: rows.assign(rentals=300 - rows["rentals"]), "inverted"),
        (lambda rows: rows.assign(rentals=rows["hour"], hour=rows["rentals"]), "'hour' and the target"),
        (lambda rows: rows.assign(warmth=rows["wind"], wind=rows["warmth"]), "'warmth' and column 'wind'"),
        (lambda rows: rows.assign(wind=rows["wind"] * 100), "unit of column 'wind'"),
        (lambda rows: rows.assign(warmth=rows["warmth"] / 100), "unit of column 'warmth'"),
        (lambda rows: rows.assign(rentals=rows["rentals"] / 100), "unit of the target"),
    ],
)
def test_a_broken_month_is_set_aside_with_its_cause(bikes, spoil, cause):
    result = deliver(bikes, spoil(month(4))).result()
    assert result["set_aside"] == [2]
    assert cause in result["warnings"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(rentals=rows["rentals"] * 4),
        lambda rows: rows.assign(rentals=rows["rentals"] + 20_000),
        lambda rows: rows.assign(rentals=100 + 20 * rows["wind"]),
    ],
    ids=["growth", "a new level", "a new relation"],
)
def test_a_month_of_a_changed_world_is_learned(bikes, change):
    result = deliver(bikes, change(month(4))).result()
    assert (result["status"], result["set_aside"]) == ("published", [])


def test_one_wild_target_blinds_neither_the_check_nor_the_gate(bikes):
    wild = month(4)
    wild.loc[0, "rentals"] = 999_999
    assert deliver(bikes, wild).result()["set_aside"] == []
    assert deliver(bikes, shuffled(month(5))).result()["set_aside"] == [3]

    validation = month(6)
    validation.loc[0, "rentals"] = 1e200
    validation.to_parquet(bikes.folder / "later.parquet", index=False)
    bikes.set(
        data={"validation": "later.parquet"}, model={"n_hidden": 2, "n_components": 1, "method": "network"}
    )
    assert "the RMSE of 'rentals' rose" in bikes.night().message


def test_a_run_is_no_success_once_batches_are_set_aside_twice_running(bikes):
    names = [deliver(bikes, rows).night() for rows in (shuffled(month(4)), shuffled(month(5)), month(6))]
    assert [end.result["status"] for end in names] == ["unchanged", "refused", "published"]
    assert (names[1].name, "set aside twice running" in names[1].message) == ("Refused", True)
    assert deliver(bikes, shuffled(month(7))).night().name == "UnchangedWithWarnings"


def test_without_the_check_the_gate_stops_a_shuffled_batch_on_a_small_store(bikes):
    bikes.set(gate={"check_batches": False})
    end = deliver(bikes, shuffled(month(4))).night()
    assert (end.name, "batch 2 is broken" in end.message) == ("Refused", True)
    withdraw(bikes.folder / "store", 2)
    assert deliver(bikes, month(5)).result()["status"] == "published"


def test_the_history_outlives_the_full_training_that_falling_behind_brings(bikes, capsys, tmp_path):
    results = []
    for number in range(4, 7):
        rows, model = month(number, level=number - 2), load_model(bikes.folder / "models")
        results.append(deliver(bikes, rows).result())
        errors = model.predict(rows.drop(columns="rentals")) - rows["rentals"]
        assert results[-1]["history"][-1]["score"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
        assert results[-1]["history"][-1]["stated"] == model.held_out_rmse_
    assert [result["action"] for result in results] == ["update", "update", "train"]
    assert "the last 3 batches" in results[-1]["reason"]
    assert [entry["batch"] for entry in bikes.registry.record(4)["history"]] == [2, 3, 4]
    assert results[1]["expected"]["score"] > 3 * results[0]["history"][0]["stated"]
    assert results[1]["expected"]["split"] == "later rows, by 'time'"
    recent = np.sqrt(np.mean([entry["score"] ** 2 for entry in results[2]["history"][-2:]]))
    assert results[2]["expected"]["score"] == pytest.approx(recent, rel=0.03)

    Commands(capsys)(f"report {bikes.folder}/models {bikes.folder}/store {tmp_path}/page.html")
    page = Path(tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(text in page for text in ('alt="Backtest"', 'alt="History"', "held out, on later rows"))


def test_a_full_training_states_the_error_of_the_history_unless_its_settings_are_new(bikes):
    rows = month(4, 150)
    rows["rentals"] += np.random.default_rng(0).normal(0, 60, len(rows))
    updated = deliver(bikes, rows).result()["expected"]["score"]
    assert bikes.result(retrain=True)["expected"]["score"] == pytest.approx(updated, rel=1e-4)
    bikes.set(model={"seed": 1})
    assert bikes.night().result["expected"]["score"] != pytest.approx(updated, rel=0.01)


@pytest.mark.parametrize(("n_later", "n_compared"), [(80, 80), (20, 120)])
def test_the_gate_compares_on_the_rows_later_than_both_models_if_there_are_30(bikes, n_later, n_compared):
    pd.concat([month(1, 100), month(4, n_later)]).to_parquet(bikes.folder / "later.parquet", index=False)
    worse = {"n_hidden": 2, "n_components": 1, "method": "network"}
    bikes.set(data={"validation": "later.parquet"}, model=worse)
    result = bikes.night().result
    assert result["validation"]["n_samples"] == 100 + n_later
    assert f"on {n_compared} rows (rmse_rise" in result["gate"]["reasons"][0]


def test_the_gate_of_a_long_series_scores_only_its_latest_rows(bikes, monkeypatch):
    monkeypatch.setattr("rvfldl_dask._pipeline.comparison._RECENT_ROWS", 15)  # of 300 rows, and not of 700
    assert 5 <= deliver(bikes, month(4, 100)).result()["validation"]["n_samples"] <= 24


def test_much_growth_and_many_new_levels_each_bring_a_full_training(bikes):
    assert "new levels in column 'dock'" in deliver(bikes, month(4).assign(dock="east")).result()["reason"]
    assert "rows grew" in deliver(bikes, pd.concat([month(n, 600) for n in (5, 6, 7)])).result()["reason"]


def test_a_new_column_hides_no_fault_and_is_no_obstacle_to_the_gate(bikes):
    assert deliver(bikes, shuffled(month(4)).assign(price=np.arange(200) % 7)).result()["set_aside"] == [2]
    result = deliver(bikes, month(5).assign(price=np.arange(200) % 7)).result(retrain=True)
    assert "price" in load_model(bikes.folder / "models").feature_names_in_
    assert "against the current model's" in result["gate"]["reasons"][0]
    assert [entry["batch"] for entry in result["history"]] == [3]


def test_the_clock_and_the_seasons_are_no_drift(bikes):
    assert deliver(bikes, month(6)).result()["warnings"] == []
    rows = month(7)
    (warning,) = deliver(bikes, rows.assign(wind=rows["wind"] + 6)).result()["warnings"]
    assert warning.endswith("drift from the training rows in the column 'wind'")


def test_a_backtest_puts_a_naive_forecast_beside_each_period(first_months, capsys):
    rvfldl, command = Commands(capsys), f"backtest {first_months}/store --periods 2 --set n_runs=1"
    found = rvfldl.json(command)
    assert (found["metric"], found["split"], len(found["periods"])) == ("rmse", "later rows, by 'time'", 2)
    assert all(10 < 2 * period["score"] < period["baseline"] for period in found["periods"])
    assert found["periods"][1]["name"] in rvfldl(command).out.splitlines()[-1]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.random.default_rng(0).integers(10, size=300), "labels do not follow"),
        ((Y[900:1200] + 1) % 10, "classes seem exchanged"),
        (np.array([0, 1, 2, 8, 4, 5, 6, 7, 3, 9])[Y[900:1200]], "labelled '3' look like '8'"),
        (np.full(300, 4), "another class than '4'"),
    ],
    ids=["coin flips", "shifted", "two exchanged", "constant"],
)
def test_broken_classes_are_set_aside(trained, labels, cause):
    trained.arrive("day2", slice(900, 1200), labels)
    assert cause in trained.result()["warnings"][0]


def test_sound_batches_of_one_class_or_of_a_few_rows_are_learned(trained):
    trained.arrive("sevens", 900 + np.flatnonzero(Y[900:1200] == 7))
    for size in range(1, 13):
        trained.arrive(f"few{size}", slice(1200 + size * 12, 1200 + size * 13))
    assert trained.result()["set_aside"] == []


@pytest.mark.parametrize(
    ("keys", "aside"), [({}, []), ({"batch_accuracy_drop": 0.02}, [2]), ({"batch_metric_drop": 0.01}, [2])]
)
def test_a_tolerance_for_batches_is_a_limit(trained, keys, aside):
    trained.set(gate=keys)
    trained.arrive("day2", slice(900, 1400), np.where(np.arange(500) % 7, Y[900:1400], Y[:500]))
    assert trained.publish().set_aside == aside


def test_a_tolerance_for_a_batchs_error_is_a_limit(bikes):
    bikes.set(gate={"batch_rmse_rise": 1})
    assert "batch_rmse_rise = 1" in deliver(bikes, month(4, level=4)).result()["warnings"][0]
