"""Nights of corrections, late labels, windows and erasures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import Commands
from flow_projects import Project
from keyed_tables import FEATURES, assert_holds, orders, replay, traces
from numpy.testing import assert_allclose
from s3_server import s3_bucket

from rvfldl_dask import load_model
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._pipeline.run_lock import run_lock
from rvfldl_dask.storage import Registry, Store
from rvfldl_dask.storage._bundle import verify_bundle
from rvfldl_dask.storage._checkpoint import Checkpoint

MARKS = ["A00003", "Zzyzx", 7.654321, 8.765432]


class Shop(Project):
    def __init__(self, folder):
        super().__init__(folder)
        data = {"source": "incoming/*", "store": "store", "settle": 0, "task": "regression"}
        self.tables = {
            "data": data | {"key_columns": ["order"], "label_column": "paid"},
            "model": {"output": "models", "n_runs": 1, "dtype": "float64"},
        }
        self.set()
        self.files = []

    def deliver(self, frame):
        self.files.append(frame)
        frame.to_csv(self.folder / "incoming" / f"{len(self.files):02}.csv", index=False)
        return self.result()

    @property
    def model(self):
        return load_model(self.folder / "models")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setattr(LazyCluster, "workers", lambda self, *stores, always=False: self.here())
    return Shop(tmp_path / "shop")


@pytest.fixture
def rvfldl(capsys):
    return Commands(capsys)


def marked_rows():
    rows = orders(range(150))
    rows.loc[3, ["size", "town", "paid"]] = 7.654321, "Zzyzx", 8.765432
    return rows


def keys_file(shop, *keys):
    (file := shop.folder / "forget.csv").write_text("\n".join(["order", *keys, ""]))
    return file


def test_corrections_update_the_model_and_old_versions_lose_their_sums(shop):
    shop.deliver(first := orders(range(200)))
    result = shop.deliver(first[150:])
    assert (result["status"], result["notes"]) == (
        "unchanged", ["Of the new rows: 50 sent again, and counted once"],
    )  # fmt: skip
    result = shop.deliver(orders(range(190, 220), 1))
    assert (result["action"], result["reason"]) == ("update", "new batches 2, 3; earlier rows have changed")
    answers = load_model(f"{shop.folder}/models@1").predict(first[FEATURES])
    shop.deliver(orders(range(220, 240), 2))
    assert_holds(shop.store, replay(shop.files))
    folders = [Path(shop.registry.model_url(version)) for version in (1, 2, 3)]
    assert [any(folder.glob("sums-*")) for folder in folders] == [False, True, True]
    verify_bundle(folders[0])
    assert_allclose(load_model(folders[0]).predict(first[FEATURES]), answers)
    shop.registry.promote(1)
    assert "deleted its sums" in shop.deliver(orders(range(240, 260), 3))["reason"]


def test_a_broken_correction_is_set_aside_and_the_earlier_rows_are_learned(shop):
    shop.deliver(first := orders(range(400)))
    orders(range(400, 450), 1).to_csv(shop.folder / "incoming" / "00.csv", index=False)
    result = shop.deliver(first.assign(paid=first["paid"].sample(frac=1, random_state=0).to_numpy()))
    assert (result["set_aside"], result["status"]) == ([3], "published")
    assert shop.model.n_samples_seen_ > 400
    assert shop.result()["action"] == "nothing"


@pytest.mark.parametrize("classes", [False, True])
def test_late_labels_show_how_the_served_model_did(shop, classes):
    shop.set(predict={"source": "new/*", "output": "out", "settle": 0})
    shop.set(data={"task": "classification"} if classes else {})
    shop.deliver(orders(range(200), classes=classes))
    later = orders(range(200, 260), 1, classes)
    later.loc[0, "order"] = "=A1"  # which the predictions' file guards
    (shop.folder / "new").mkdir()
    later[:40].drop(columns="paid").to_csv(shop.folder / "new" / "day.csv", index=False)
    shop.predict()
    assert shop.deliver(later.drop(columns="paid"))["status"] == "unchanged"
    predicted, real = shop.model.predict(later[FEATURES][:40]), later["paid"][:40]
    result = shop.deliver(later[["order", "paid"]])
    expected = np.mean(predicted == real) if classes else np.sqrt(np.mean((predicted - real) ** 2))
    assert (result["served"]["n_samples"], result["served"]["score"]) == (40, pytest.approx(expected))
    assert (result["action"], result["reason"]) == ("update", "new batches 2, 3")


def test_a_window_drops_older_rows_at_each_update(shop):
    shop.set(model={"window": "100d"}, data={"validation_fraction": 0}, gate={"check_batches": False})
    days = pd.date_range("2024-01-01", periods=200).repeat(2)
    rows = orders(range(400)).assign(day=days)
    shop.deliver(rows[:300])
    assert shop.model.n_samples_seen_ == 200
    stray = orders([999]).assign(day=pd.Timestamp("2099-01-01"))
    result = shop.deliver(pd.concat([rows[300:340], stray]))
    assert (result["action"], shop.model.n_samples_seen_, shop.store.n_samples) == ("update", 201, 341)
    assert shop.result()["action"] == "nothing"


def test_a_new_column_is_learned_once_it_can_help_and_an_ignored_one_goes(shop):
    def with_rush(numbers, seed):
        rows = orders(numbers, seed).assign(rush=np.arange(len(numbers)) % 2)
        return rows.assign(paid=rows["paid"] + 2 * rows["rush"] - 1)

    shop.deliver(orders(range(300)))
    assert shop.deliver(with_rush(range(300, 310), 1))["action"] == "update"
    assert (shop.store.n_features, shop.model.n_features_in_) == (3, 2)
    assert shop.deliver(with_rush(range(310, 600), 2))["action"] == "train"
    assert [*shop.model.feature_names_in_] == [*FEATURES, "rush"]
    result = shop.deliver(with_rush(range(600, 650), 3).assign(size=None).drop(columns="rush"))
    assert "lacks the column 'rush'" in result["warnings"][0]
    shop.set(data={"ignore_columns": ["rush"]})
    (shop.folder / "incoming" / "04.csv").unlink()
    result = shop.deliver(with_rush(range(600, 650), 3).drop(columns="rush"))
    assert (result["ingested"], result["status"], shop.model.n_features_in_) == ([4], "published", 2)


def test_the_weight_column_counts_in_training(shop):
    shop.set(data={"weight_column": "years"})
    sound, noise = orders(range(200)), orders(range(200, 400), 1)
    shop.deliver(pd.concat([sound.assign(years=1), noise.assign(years=0.001, paid=noise["paid"] + 5)]))
    assert abs(np.mean(shop.model.predict(sound[FEATURES]) - sound["paid"])) < 0.1


@pytest.mark.parametrize("remote", [False, True])
def test_an_erasure_reaches_the_store_every_version_and_the_checkpoints(shop, rvfldl, remote, request):
    base = str(shop.folder)
    if remote:
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        base = (server := s3_bucket("erased")).__enter__()
    store, models = f"{base}/store", f"{base}/models"
    shop.set(data={"store": store}, model={"output": models})
    shop.deliver(marked_rows())
    shop.deliver(orders(range(150, 200), 1))
    Checkpoint(f"{models}.work/checkpoints").save("killed", {}, {"X": np.array([7.654321])})
    places = store, models, f"{models}.work"
    assert all(traces(MARKS, place) for place in places)
    shop.set(gate={"max_rmse": 1e-9})
    receipt = rvfldl.json(f"erase {shop.config} --keys {keys_file(shop, 'A00003')}")
    assert (receipt["store"]["rows"], receipt["deleted_versions"], receipt["current"]) == (
        {"1": 1},
        [1, 2],
        3,
    )
    assert "01.csv" in receipt["not_reached"][0]
    (shop.folder / "incoming" / "01.csv").touch()
    assert shop.result()["action"] == "nothing"
    assert traces(MARKS, *places) == set()
    assert_holds(store, replay(shop.files, ["A00003"]))
    assert (
        "Deleted model versions: none" in rvfldl(f"erase {shop.config} --keys {shop.folder}/forget.csv").out
    )


def test_an_erasure_that_stops_leaves_a_model_serving_and_is_finished_by_the_next(shop, rvfldl, monkeypatch):
    shop.deliver(marked_rows())
    command = f"erase {shop.config} --keys {keys_file(shop, 'A00003')}"
    with run_lock(f"{shop.folder}/models.work", "training"):
        assert "Nothing was erased" in rvfldl(command, 4).out
    for step in ("add", "erase"):
        with monkeypatch.context() as patch:
            patch.setattr(Registry, step, lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
            rvfldl(command, 130)
        assert shop.model.n_features_in_ == 2
        assert Store.open(shop.store.url).n_samples == 149
    assert "run `rvfldl erase` again" in shop.result()["warnings"][0]
    assert json.loads(rvfldl(f"{command} --json").out)["trained"] is None
    assert traces(MARKS, shop.folder / "store", shop.folder / "models") == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [("A00003\nA00004\n", "must have a header with 'order'"), ("order,why\n,left\n", "is empty")],
)
def test_a_file_of_keys_that_names_no_row_is_refused(shop, rvfldl, text, message):
    orders(range(9)).to_csv(shop.folder / "a.csv", index=False)
    rvfldl(f"ingest {shop.folder}/a.csv {shop.folder}/store --key-column order --label-column paid")
    (shop.folder / "forget.csv").write_text(text)
    assert message in rvfldl(f"erase {shop.config} --keys {shop.folder}/forget.csv", 1).err
    assert shop.store.version == 1


def test_a_first_night_may_bring_rows_and_labels_apart(shop):
    rows = orders(range(150))
    assert shop.deliver(rows[:100].assign(paid=None))["reason"] == "every row waits for its label"
    rows[100:].drop(columns="paid").to_csv(shop.folder / "incoming" / "rows.csv", index=False)
    assert shop.deliver(rows[["order", "paid"]])["status"] == "published"
    assert_holds(shop.store, rows)


def test_a_project_of_format_2_loses_a_row_by_its_id(shop, rvfldl, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "storage" / "format_2" / "flats", tmp_path / "flats")
    config, url = next(folder.glob("*.toml")), next(folder.rglob("manifests")).parent
    before = Store.open(url)
    flat = before.slice(0, 1).ids()["flat"][0].as_py()
    (tmp_path / "forget.csv").write_text(f"Flat\n{flat}\n")
    receipt = rvfldl.json(f"erase {config} --keys {tmp_path}/forget.csv")
    assert (receipt["deleted_versions"], receipt["current"]) == ([1, 2], 3)
    assert Store.open(url).n_samples == before.n_samples - 1
