"""Models that read a table's texts: what they learn, and that every way in and out gives the same."""

import copy
import shutil
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import zarr
from commands import Commands
from distributed import Client
from flow_projects import Project
from keyed_tables import traces
from made_texts import LANGUAGES, gibberish, reviews, rmse
from numpy.testing import assert_allclose

from rvfldl_dask import InputError, RVFLDLClassifier, RVFLDLRegressor, load_model
from rvfldl_dask._data import sources
from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._model import text_fitting
from rvfldl_dask.storage import Store, _segment_writer, _tally, write_blocks

pytestmark = pytest.mark.xdist_group("text")
TABLE = {"n_runs": 1, "dtype": "float64", "random_state": 0}
QUICK = {"method": "network", "n_hidden": 20, **TABLE}
X, Y = reviews(400)
X_TEST, Y_TEST = reviews(200, 1)


def columns_read(model):
    return model._model.summary()["text_columns"]


def stored(path, frame, y, **options):
    return write_blocks(path, [(frame, pd.Series(y, name="rating"))], task="regression", **options)


@pytest.fixture(scope="module")
def model():
    return RVFLDLRegressor(**TABLE).fit(X, pd.Series(Y, name="rating"))


@pytest.fixture
def rvfldl(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


def test_words_are_learned_and_the_stated_error_holds(model):
    assert columns_read(model) == ["review"]
    assert rmse(model, X_TEST, Y_TEST) < 0.4
    assert 0.8 < rmse(model, X_TEST, Y_TEST) / model.held_out_rmse_ < 1.25
    assert model.n_features_in_ == len(model.feature_importances_) == 2
    assert model.feature_importances_[1] > 0.7
    contributions = model.explain(X_TEST[:20])
    assert_allclose(contributions.sum(axis=1), model.predict(X_TEST[:20]), atol=1e-4)
    assert contributions[:, 1].std() > 2 * contributions[:, 0].std()


@pytest.mark.parametrize("language", [*LANGUAGES][1:])
def test_any_script(language):
    found = RVFLDLRegressor(**QUICK).fit(*reviews(400, 0, language))
    assert rmse(found, *reviews(200, 1, language)) < 0.5


def test_each_class_gets_its_words():
    rng, topics = np.random.default_rng(0), ["invoice", "password", "delivery", "refund", "warranty"]
    y = rng.integers(5, size=500)
    frame = pd.DataFrame(
        {"ticket": [f"{word} my {topics[at]}" for word, at in zip(gibberish(500), y, strict=True)]}
    )
    assert RVFLDLClassifier(**QUICK).fit(frame[:400], y[:400]).score(frame[400:], y[400:]) > 0.97


def test_a_dirty_category_is_read_and_stays_a_category():
    """Two common titles have the same words and other wages, so only their levels tell them apart."""
    rng = np.random.default_rng(0)
    senior, kind = rng.integers(2, size=600), rng.integers(4, size=600)
    rare = [
        f"{'Senior' if high else 'Junior'} {word}" for high, word in zip(senior, gibberish(600), strict=True)
    ]
    frame = pd.DataFrame({"title": np.select([kind == 0, kind == 1], ["Clerk +", "Clerk -"], rare)})
    y = np.select([kind == 0, kind == 1], [2, -2], senior) + rng.normal(0, 0.1, 600)
    found = RVFLDLRegressor(**TABLE).fit(frame[:450].astype("category"), y[:450])
    assert rmse(found, frame[450:], y[450:]) < 0.2


def test_ids_plain_categories_and_idle_texts_are_not_read_unless_declared(tmp_path):
    others = {"id": [f"T{n:06}" for n in range(400)], "colour": ["dark red", "light blue"] * 200}
    frame = X.assign(**others, name=gibberish(400), note=reviews(400, 2)[0]["review"])
    assert columns_read(RVFLDLRegressor(**QUICK).fit(frame, Y)) == ["review"]
    store = stored(tmp_path / "store", frame, Y, text_columns=["note"])
    assert columns_read(RVFLDLRegressor(**QUICK).fit(store)) == ["review", "note"]
    assert columns_read(RVFLDLRegressor(**QUICK, text_columns=["note"]).fit(frame, Y)) == ["note"]
    assert columns_read(RVFLDLRegressor(**QUICK, text_columns=[]).fit(store)) == []
    with pytest.raises(InputError, match="text_columns names 'price'"):
        RVFLDLRegressor(text_columns=["price"]).fit(frame, Y)
    with pytest.raises(InputError, match="text_columns must be"):
        RVFLDLRegressor(text_columns="review").fit(frame, Y)
    with pytest.warns(match="the words of 'review' are not read"):
        RVFLDLRegressor(**QUICK, text_columns=["review"]).fit(X[:40], Y[:40])


@pytest.mark.parametrize("most_rows", [300, 1000])
@pytest.mark.parametrize("split", ["time", "group"])
def test_words_that_name_a_day_or_a_group_do_not_flatter_the_score(split, most_rows, monkeypatch):
    monkeypatch.setattr(text_fitting, "_MOST_ROWS", most_rows)
    rng, owner = np.random.default_rng(0), np.arange(1000) // 25
    names = np.array(gibberish(40))[owner]
    frame = pd.DataFrame({"note": [f"{a} {b}" for a, b in zip(names, gibberish(1000, 1), strict=True)]})
    y = rng.normal(size=40)[owner] + rng.normal(0, 0.1, 1000)
    if split == "time":
        frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(owner, "D")
    found = RVFLDLRegressor(**QUICK, text_columns=["note"])
    with pytest.warns(match="no better than"):
        found.fit(frame, y, groups=owner if split == "group" else None)
    assert found.held_out_rmse_ > 0.6


def test_rows_alone_and_all_kinds_of_frame_get_the_same_answer(model, tmp_path):
    frame = X_TEST[:40].copy()
    frame.loc[:2, "review"] = [None, "?!", "words never seen"]
    expected = model.predict(frame)
    model.save(tmp_path / "model")
    for found in (
        load_model(tmp_path / "model").predict(frame.astype({"review": "category"})),
        model.predict(pl.from_pandas(frame)),
        model.predict(dd.from_pandas(frame, npartitions=3)).compute(scheduler="sync"),
        model.predict(stored(tmp_path / "store", frame, Y_TEST[:40])),
    ):
        assert_allclose(found, expected, atol=1e-9)
    assert_allclose([model.predict(frame[at : at + 1])[0] for at in range(5)], expected[:5], atol=1e-6)


def test_order_chunks_and_workers_do_not_matter(model, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_ROWS", 90)
    order = np.random.default_rng(0).permutation(len(Y))
    store = stored(tmp_path / "store", X.iloc[order], Y[order], chunk_rows=16)
    with Client(workers.scheduler.address):
        found = [RVFLDLRegressor(**TABLE).fit(*rows) for rows in [(store,), (dd.from_pandas(X, 3), Y)]]
    for other in found:
        assert_allclose(other.predict(X_TEST), model.predict(X_TEST), atol=1e-8)


def test_a_slice_finds_its_texts_in_earlier_chunks_and_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(_segment_writer, "_MOST_CHUNKS", 20)
    monkeypatch.setattr(_tally, "_REMEMBERED_KEYS", 100)
    texts = np.random.default_rng(0).choice(gibberish(150), 600).tolist()
    store = write_blocks(tmp_path, [{"text": texts[at : at + 10]} for at in range(0, 600, 10)], chunk_rows=4)
    for start in range(0, 600, 37):
        rows = store.slice(start, start + 50)
        keys = np.concatenate([block[:, 0] for block, _ in rows.read()])
        assert [*map(rows.category_names(keys).get, keys)] == texts[start : start + 50]


def test_updates_are_exact_however_the_rows_come(model):
    more, y = reviews(120, 3)
    at_once = copy.copy(model).partial_fit(more, y)
    in_turn = (
        copy.copy(model).partial_fit(more[70:], y[70:]).partial_fit(dd.from_pandas(more[:70], 2), y[:70])
    )
    assert_allclose(in_turn.predict(X_TEST), at_once.predict(X_TEST), atol=1e-8)
    assert rmse(at_once, X_TEST, Y_TEST) < 0.4


def test_a_correction_elsewhere_in_a_row_does_not_show_it_its_own_target(tmp_path):
    frame = pd.DataFrame({"id": range(300), "seen": 1.0 + np.arange(300) % 2})
    words = np.random.default_rng(0).choice(gibberish(300), (300, 30))
    frame["note"], noise = [" ".join(row) for row in words], np.random.default_rng(1).normal(size=300)
    store = stored(tmp_path / "store", frame, noise, key_columns=["id"], text_columns=["note"])
    with pytest.warns(match="no better than"):
        found = RVFLDLRegressor(**QUICK).fit(store)
    store = stored(store.url, frame.assign(seen=3 - frame["seen"]), noise, append=True)
    assert found.partial_fit(store).held_out_rmse_ > 0.9 * noise.std()


def test_the_commands_agree_with_the_estimator(model, rvfldl):
    X.assign(rating=Y).to_csv("train.csv", index=False)
    X_TEST.assign(rating=Y_TEST)[["rating", "review", "price"]].to_csv("test.csv", index=False)
    rvfldl("ingest train.csv store --label-column rating --text-column review")
    assert "looks like an ID" not in rvfldl("ingest test.csv test --label-column rating").out + rvfldl.err
    assert rvfldl.json("info store")["text_columns"] == ["review"]
    model.save("model")
    for source in ("test.csv", "test"):
        rvfldl(f"predict model {source} {source}.parquet")
        assert "drift" not in rvfldl.err
        assert_allclose(pd.read_parquet(f"{source}.parquet")["prediction"], model.predict(X_TEST), atol=1e-6)
        found = rvfldl.json(f"evaluate model {source}")
        assert found["rmse"] == pytest.approx(rmse(model, X_TEST, Y_TEST), rel=1e-5)
    rvfldl("encode model test codes.zarr")
    assert_allclose(zarr.open("codes.zarr")[:], model.transform(X_TEST), atol=1e-6)
    rvfldl("report model test.csv report.html")
    assert "review" in Path("report.html").read_text()
    reviews(200, 1, "Russian")[0].to_csv("other.csv", index=False)
    assert "in the column 'review'" in rvfldl("predict model other.csv other.parquet").err
    assert (
        "must be a feature" in rvfldl("ingest train.csv no --label-column rating --text-column rating", 1).err
    )


def test_a_store_of_format_2_has_its_categories_read(tmp_path):
    old = Store.open(
        shutil.copytree(Path(__file__).parent.parent / "storage/format_2/table", tmp_path / "old")
    )
    frame = X.rename(columns={"review": "town"}).assign(at=pd.Timestamp("2024-01-01"), id=range(400))
    store = write_blocks(old.url, [(frame, np.where(Y > 0.5, "yes", "no"))], append=True)
    found = RVFLDLClassifier(**QUICK, time_column=None).fit(store)
    assert columns_read(found) == ["town"]
    assert found.held_out_accuracy_ > 0.8


@pytest.mark.parametrize("language", ["English", "Chinese"])
def test_the_exported_file_reads_texts_and_holds_no_rare_word(language, model, tmp_path):
    frame, y = reviews(400, 0, language)
    frame.loc[:8, "review"] += " zzyzx"
    found = RVFLDLRegressor(**(TABLE if language == "English" else QUICK)).fit(frame, y)
    found.export(tmp_path / "model.onnx", exact=True)
    later = reviews(30, 1, language)[0]
    odd = ["", " \tLOVELY,\n\uff53oft\u00a0perfect 好😀 ", "awful " * 700 + "lovely " * 100, "zzyzx", "7.0"]
    later.loc[: len(odd) - 1, "review"] = odd
    feed = {name: later[[name]].to_numpy() for name in later}
    [predicted] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["prediction"], feed)
    assert_allclose(predicted, found.predict(later), atol=1e-4)
    [scan] = (node for node in onnx.load(tmp_path / "model.onnx").graph.node if node.op_type == "Scan")
    pools = [part.ints for node in scan.attribute[0].g.node for part in node.attribute if "pool" in part.name]
    terms = "".join(map(chr, pools[0]))
    assert LANGUAGES[language][0].split()[1] in terms
    assert "zy" not in terms


def test_the_flow_updates_checks_and_erases(tmp_path, rvfldl, monkeypatch):
    monkeypatch.setattr(LazyCluster, "workers", lambda self, *stores, **how: self.here())
    project = Project(tmp_path / "project")
    data = {"source": "incoming/*", "store": "store", "settle": 0, "label_column": "rating"}
    data |= {"key_columns": ["order"], "text_columns": ["review"]}
    project.tables = {"data": data, "model": {"output": "models", **TABLE}}
    project.set()

    def deliver(number, frame, y):
        frame = frame.assign(order=[f"{number}-{row}" for row in range(len(y))], rating=y)
        frame.to_csv(project.folder / "incoming" / f"{number}.csv", index=False)
        return project.result()

    marked = X.assign(review=X["review"] + np.where(X.index < 15, " zzyzx", ""))
    assert deliver(1, marked, Y)["status"] == "published"
    result = deliver(2, X_TEST, Y_TEST)
    assert (result["action"], result["status"], result["set_aside"]) == ("update", "published", [])
    assert deliver(3, X_TEST.assign(review=reviews(200, 4)[0]["review"]), Y_TEST)["set_aside"] == [3]
    places = [project.folder / name for name in ("store", "models", "models.work")]
    assert all(traces(["zzyzx"], place) for place in places[:2])
    Path("keys.csv").write_text("\n".join(["order", *(f"1-{row}" for row in range(15))]))
    rvfldl(f"erase {project.config} --keys keys.csv")
    assert traces(["zzyzx"], *places) == set()
    assert rmse(load_model(places[1]), *reviews(200, 5)) < 0.4
