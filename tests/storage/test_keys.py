"""Rows that later files replace, repeat, label or erase, and columns that come and go."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import Commands
from keyed_tables import as_frame, assert_holds, orders, replay, traces
from numpy.testing import assert_array_equal
from scipy import sparse
from stored_data import contents, files_in, flip_bit

from rvfldl_dask import InputError, StorageError, load_model
from rvfldl_dask.storage import ReadOptions, Registry, Store, ingest, restore, withdraw, write_blocks
from rvfldl_dask.storage._erasure import erase_rows


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def deliver(frame, name=None, store="store", **options):
    name = name or f"{len([*Path().glob('*.*')])}.csv"
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name, index=False)
    options = {"key_columns": ["order"], "label_column": "paid"} | options
    return ingest(name, store, ReadOptions(**options), append=True, chunk_rows=4)


def erase(keys, store="store", column="order"):
    return erase_rows(store, pa.table({column: keys}))


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_equals_a_pandas_replay(seed, classes):
    rng, task = np.random.default_rng(seed), "classification" if classes else "regression"
    files, withdrawn, erased = {1: orders(range(12), seed, classes)}, set(), []
    deliver(files[1], task=task)
    for step in range(16):
        action = rng.choice(["rows", "waiting", "labels", "again", "withdraw", "erase"])
        frame = orders(rng.choice(24, 6, replace=False), rng.integers(2), classes)
        if action == "withdraw" and len(files) > 1:
            number = int(rng.integers(2, len(files) + 1))
            (restore if number in withdrawn else withdraw)("store", number)
            withdrawn ^= {number}
        elif action == "erase":
            erased.append(frame["order"][0])
            erase(erased[-1:])
        else:
            if action == "again":
                frame = files[int(rng.integers(1, len(files) + 1))].sample(frac=0.7, random_state=step)
            elif action == "labels":
                frame = frame[["order", "paid"]]
            elif action == "waiting":
                frame = frame.drop(columns="paid") if step % 2 else frame.assign(paid=frame["paid"][::2])
            for number in deliver(frame, f"s{step}.{rng.choice(['csv', 'parquet'])}").batches:
                files[number] = frame
        expected = replay([frame for number, frame in files.items() if number not in withdrawn], erased)
        store = Store.open("store")
        assert_holds(store, expected)
        assert sum(store.select([batch.number]).n_samples for batch in store.batches) == len(expected)
        assert store.class_counts == (expected["paid"].value_counts().to_dict() if classes else {})
    store.verify()


def test_an_identical_row_changes_nothing_and_a_withdrawal_brings_the_earlier_one_back(anywhere):
    first = orders(range(10))
    deliver(first, store=anywhere)
    before = Store.open(anywhere).data_version
    (added,) = deliver(first[2:7], "again.parquet", anywhere).added
    assert (added.counts.repeated, Store.open(anywhere).data_version) == (5, before)
    (added,) = deliver(later := orders([3, 4, 10], 1), store=anywhere).added
    assert (added.counts.repeated, added.counts.replaced) == (0, 2)
    assert_holds(anywhere, replay([first, later]))
    assert_holds(Store.open(anywhere, 2), first)
    assert withdraw(anywhere, 3).data_version == before
    assert_holds(withdraw(anywhere, 1), first[2:7].reset_index(drop=True))


def test_a_key_of_several_columns_is_the_same_in_every_format():
    shops = pd.DataFrame({"shop": [1, 1, 2], "day": [date(2024, 5, day) for day in (1, 2, 1)]})
    options = {"key_columns": ["shop", "day"], "time_column": "day", "task": "regression"}
    deliver(shops.assign(size=[1.5, 2.5, 3.5], paid=[1.5, 2, 3]), "a.parquet", **options)
    Path("b.csv").write_text("day,shop,size,paid\n2024-05-02T00:00:00,1.0,9.5,9\n")
    ingest("b.csv", "store", append=True)
    assert sorted(contents("store")[0][:, 1]) == [1.5, 3.5, 9.5]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            "A1,9.5,Rye,2.5",
            r"one key .*row 0 \(order 'A1'\) and row 2 \(order 'A1'\) differ in column 'size'",
        ),
        ("A1,1.5,Rye,3.5", "differ in the label"),
        (" ,1.5,Rye,2.5", r"an empty key .*row 2 \(order ''\)"),
    ],
)
def test_a_clashing_or_empty_key_is_shown_and_nothing_is_stored(row, message):
    Path("in").mkdir()
    Path("in/bad.csv").write_text(f"order,size,town,paid\nA1,1.5,Rye,2.5\nA2,2.5,Ely,1.5\n{row}\n")
    options = ReadOptions(key_columns=["order"], label_column="paid", task="regression")
    with pytest.raises(InputError, match=message):
        ingest("in", "store", options)
    assert not Path("store").exists()
    deliver(orders(range(5)), task="regression")
    before = files_in(Path("store"))
    with pytest.raises(InputError, match=message):
        ingest("in", "store", options, append=True)
    assert files_in(Path("store")) == before
    orders([7]).to_csv("in/good.csv", index=False)
    report = ingest("in", "store", options, append=True, skip_bad=True)
    assert ([Path(name).name for name in report.failed], report.batches) == (["bad.csv"], [2])


def test_late_labels_are_counted_and_join_their_rows(capsys):
    rvfldl, rows = Commands(capsys), orders(range(10), classes=True)
    rows[:4].to_csv("a.csv", index=False)
    rows[4:8].drop(columns="paid").to_csv("b.csv", index=False)
    rows[6:][["order", "paid"]].to_csv("c.csv", index=False)
    rows[8:].assign(paid=None).to_csv("d.csv", index=False)
    rvfldl("ingest a.csv store --key-column order --label-column paid")
    assert "4 waiting for a label" in rvfldl("ingest b.csv store --append").out
    assert rvfldl.json("info store")["n_samples"] == 4
    assert "2 giving a stored row its label; 2 with a label for an unknown key" in (
        rvfldl("ingest c.csv store --append").out
    )
    facts = rvfldl.json("info store")
    assert (facts["n_samples"], facts["n_unlabelled"], facts["n_unmatched_labels"]) == (6, 2, 2)
    rvfldl("ingest d.csv store --append")
    assert_holds("store", rows.drop([4, 5]).reset_index(drop=True))
    assert as_frame(Store.open("store").select([3]))["order"].tolist() == ["A00006", "A00007"]


def test_a_changed_file_restates_its_rows_and_a_moved_one_does_not():
    deliver(first := orders(range(6)), "extract.csv", task="regression")
    deliver(second := orders(range(3), 1), "fix.csv")
    Path("done").mkdir()
    assert not deliver(first, "done/extract.csv").added
    assert_holds("store", replay([first, second]))
    deliver(third := orders(range(2, 5), 2), "extract.csv")
    assert_holds("store", replay([first, second, third]))


def test_a_store_of_format_2_takes_an_id_column_as_its_key():
    url = shutil.copytree(Path(__file__).with_name("format_2") / "table", "store")
    Path("fix.csv").write_text("id,price,town,at,paid\n007,99,Bern,2025-02-01,yes\n")
    ingest("fix.csv", url, ReadOptions(key_columns=["id"]), append=True)
    assert as_frame(url)[["id", "paid"]].to_numpy().tolist() == [
        ["007", "yes"], ["10", "late"], ["8", "yes"], ["9", "no"],
    ]  # fmt: skip
    assert erase(["10"], column="id").rows == {2: 1}
    assert Store.open(url).classes.tolist() == ["no", "yes"]


def test_a_store_takes_its_key_without_a_new_file():
    for frame in (first := orders(range(6))), (second := orders(range(3), 1)):
        deliver(frame, key_columns=[], id_columns=["order"], task="regression")
    assert not ingest("*.csv", "store", ReadOptions(key_columns=["order"]), append=True).added
    assert_holds("store", replay([first, second]))


def test_a_damaged_index_or_mask_is_made_again():
    deliver(first := orders(range(8)), task="regression")
    deliver(second := orders(range(3), 1))
    deliver(orders([9]))
    for file in Path("store").rglob("*.index"):
        flip_bit(file)
    flip_bit(next(Path("store/masks").rglob("*.npz")), 200)
    with pytest.raises(StorageError, match="damaged"):
        Store.open("store")
    assert_holds(withdraw("store", 3), replay([first, second]))


def test_without_a_key_a_row_that_is_sent_again_counts_once():
    rows, plain = orders(range(60)).drop(columns="order"), {"key_columns": [], "task": "regression"}
    deliver(pd.concat([rows[:40], rows[:1]]), **plain)
    (added,) = deliver(rows[20:].iloc[:, ::-1], "window.parquet", **plain).added
    assert (added.counts.repeated, Store.open("store").n_samples) == (20, 61)
    assert sorted(contents(withdraw("store", 1))[0][:, 0]) == sorted(rows["size"][20:])
    assert restore("store", 1).n_samples == 61
    assert ingest("window.parquet", "store", append=True, again=True).added[0].counts.repeated == 0


@pytest.mark.parametrize("later", ["u1", "i2", "f4"])
def test_pixels_that_are_sent_again_count_once_in_any_dtype(later):
    X, y = np.random.default_rng(0).integers(256, size=(90, 13)), np.arange(90) % 3
    X[85], y[85] = X[0] + (np.arange(13) == 12), y[0]  # no copy, though only its last pixel differs
    for number, (rows, dtype) in enumerate(
        [(slice(40), "u1"), (slice(30, 60), "u1"), (slice(35, 90), later)]
    ):
        np.savez(f"{number}.npz", X=X[rows].astype(dtype), y=y[rows])
        ingest(f"{number}.npz", "store", append=True)
    np.testing.assert_array_equal(contents("store")[0], X.astype(later))


@pytest.mark.parametrize("kind", ["switches", "products"])
def test_rows_that_repeat_by_chance_all_count(kind):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2, (200, 4)) if kind == "switches" else rng.normal(size=(20, 8)).round(2)
    for _ in range(3):
        X = patterns[rng.integers(len(patterns), size=200)]
        deliver(pd.DataFrame(X).add_prefix("x").assign(paid=X.sum(axis=1) % 2 >= 1), key_columns=[])
    assert Store.open("store").n_samples == 600


def test_weights_follow_their_rows():
    first, second = orders(range(9)).assign(years=np.arange(9.0)), orders([2], 1).assign(years=0.5)
    deliver(first, weight_column="years", task="regression")
    deliver(second)
    erase(["A00004"])
    assert Store.open("store").slice(0, 8).weights().tolist() == [0, 1, 3, 5, 6, 7, 8, 0.5]


def test_columns_come_and_go():
    deliver(orders(range(3)), "a.csv", task="regression")
    (added,) = deliver(orders(range(3, 5)).assign(door=["red", "blue"])).added
    assert any("'door' is new" in note for note in added.notes)
    assert as_frame("store")["door"].fillna("").tolist() == ["", "", "", "red", "blue"]
    assert withdraw("store", 2).feature_names == ("size", "town")
    assert restore("store", 2).feature_names == ("size", "town", "door")
    lacking = orders([5]).assign(door="red").drop(columns="town")
    with pytest.raises(InputError, match="lacks the column 'town'"):
        deliver(lacking)
    deliver(lacking, ignore_columns=["town"])
    assert not ingest("a.csv", "store", ReadOptions(**{
        "key_columns": ["order"], "label_column": "paid", "task": "regression", "ignore_columns": ["town"]
    }), append=True).added  # fmt: skip
    erase(["A00000"])
    store = Store.open("store")
    assert (store.feature_names, store.n_samples) == (("size", "door"), 5)
    towns = as_frame(store.with_features(["town"]))["town"]
    assert towns.fillna("").tolist() == [*orders(range(3))["town"][1:], *orders(range(3, 5))["town"], ""]


def test_an_erasure_leaves_no_trace_and_no_source_brings_the_row_back(anywhere):
    rows, marks = orders(range(10), classes=True), ["A00003", "Zzyzx", 7.654321, "secret", "hidden", "9e9e9"]
    rows.loc[3, ["size", "town", "paid"]] = 7.654321, "Zzyzx", "secret"
    bad = rows[3:4].assign(size="9e9e9")
    deliver(rows, "a.csv", anywhere)
    deliver(pd.concat([rows[2:5].assign(size=1.25), bad]), "b.csv", anywhere, on_error="skip")
    deliver(rows[3:5][["order"]].assign(paid=["hidden", "low"]), "c.csv", anywhere)
    withdraw(anywhere, 2, "Zzyzx is no town")
    assert {mark for mark, _ in traces(marks, anywhere)} == set(marks)
    expected = as_frame(anywhere).drop(3).reset_index(drop=True)
    erased = erase(["A00003", "A99999"], anywhere)
    assert (erased.n_keys, erased.n_found, erased.rows) == (2, 1, {1: 1, 2: 1, 3: 1})
    assert not deliver(rows, "a.csv", anywhere).added
    (added,) = deliver(rows[:4], "copy.parquet", anywhere).added
    assert added.batch.n_erased == 1
    assert_holds(anywhere, expected)
    assert traces(marks, anywhere) == set()
    Store.open(anywhere).verify()
    with pytest.raises(StorageError, match="deleted by an erasure"):
        Store.open(anywhere, 1)


def test_rows_are_erased_by_another_id_column_and_their_labels_with_them():
    rows = orders(range(6)).assign(customer=[*"xyxyzz"])
    deliver(rows, id_columns=["customer"], task="regression")
    deliver(rows[["order"]].assign(paid=[1.5, 7.654321, 2, 3, 4, 5]))
    assert erase(["y"], column="customer").rows == {1: 2, 2: 2}
    assert as_frame("store")["customer"].tolist() == [*"xxzz"]
    assert traces(["A00001", 7.654321], "store") == set()


def test_a_writer_that_began_before_an_erasure_changes_nothing():
    deliver(orders(range(6)), task="regression")

    def blocks():
        yield orders([7]).drop(columns="paid"), [1.5]
        erase(["A00001"])

    with pytest.raises(StorageError, match="an erasure ran"):
        write_blocks("store", blocks(), append=True)
    Store.open("store").verify()
    assert Store.open("store").n_samples == 5


def test_sparse_rows_without_ids_stay_as_they_are_beside_an_erasure():
    X = sparse.random_array((5, 2), density=0.5, rng=0)
    write_blocks("store", [(X, np.arange(5))])
    write_blocks(
        "store", [({"id": [1, 2], "a": [1, 2], "b": [3, 4]}, [0, 1])], append=True, id_columns=["id"]
    )
    erase([1, 2], column="id")
    assert_array_equal(contents("store")[0], X.toarray())


def test_a_version_of_format_2_predicts_the_same_without_its_sums():
    folder = Path(__file__).with_name("format_2") / "flats"
    registry = Registry(shutil.copytree(folder / "registry", "registry"))
    model = load_model("registry@1")
    X = np.zeros((2, model.n_features_in_))
    for _ in range(2):
        registry.add(model.save, promote=True)
    registry.drop_old_sums()
    assert not [*Path(registry.model_url(1)).glob("sums-*")]
    stripped = load_model("registry@1")
    assert_array_equal(stripped._model.predictor.scores(X), model._model.predictor.scores(X))
    with pytest.raises(InputError, match="deleted its sums"):
        stripped.partial_fit(Store.open(folder / "store"))
