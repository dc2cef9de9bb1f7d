"""`explain` against Shapley values by enumeration, and `predict --explain`."""

import csv
from dataclasses import replace
from itertools import product
from math import factorial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import Commands
from flow_projects import Project
from made_tables import TABLE, three_classes, waves
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit, softmax

from rvfldl_dask import InputError, RVFLDLClassifier, RVFLDLRegressor, SVGDLClassifier, load_model
from rvfldl_dask.storage import withdraw, write_blocks

FORMATS = Path(__file__).parent.parent / "storage"
PLAIN = {"method": "network", "n_hidden": 60, "n_runs": 1, "dtype": "float64", "random_state": 0}


def shapley(predict, rows, background):
    """By the definition: every coalition, against every row of the background."""
    n_columns, values = rows.shape[1], np.zeros(rows.shape)
    for inside in map(np.array, product([False, True], repeat=n_columns)):
        mixed = np.where(inside, rows[:, None], background).reshape(-1, n_columns)
        worth, size = predict(mixed).reshape(len(rows), -1).mean(axis=1), inside.sum()
        for column in range(n_columns):
            others = size - inside[column]
            share = factorial(others) * factorial(n_columns - 1 - others) / factorial(n_columns)
            values[:, column] += share * worth * (1 if inside[column] else -1)
    return values


def loans(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    debt, purpose = rng.uniform(0, 4, n_rows).round(2), rng.integers(3, size=n_rows)
    frame = pd.DataFrame(
        {
            "=debt": np.where(rng.random(n_rows) < 0.1, np.nan, debt),
            "purpose": np.array(["=1+1", 'a "car", used', None])[purpose],
            "born": pd.Timestamp("1970-01-01") + pd.to_timedelta(rng.integers(9000, size=n_rows), "D"),
            "noise": rng.standard_normal(n_rows),
        }
    )
    return frame, debt * (1 + purpose) + 0.2 * rng.standard_normal(n_rows)


@pytest.fixture(scope="module")
def regressor():
    return RVFLDLRegressor(**TABLE).fit(*loans(200))


@pytest.mark.parametrize("interaction", [0.5, 4.0])
def test_contributions_are_near_the_exact_shapley_values(interaction):
    X = np.random.default_rng(0).normal(1, 1, (1212, 8))
    y = X[:, :6] @ np.arange(6) / 3 + np.abs(X[:, 6]) + interaction * (X[:, 0] - 1) * (X[:, 1] - X[:, 2])
    model = RVFLDLRegressor(**PLAIN).fit(X[12:], y[12:])
    found, exact = model.explain(X[:12]), shapley(model.predict, X[:12], X[12:262])
    assert np.corrcoef(found[:, :-1].ravel(), exact.ravel())[0, 1] > 0.98
    assert_allclose(found.sum(axis=1), model.predict(X[:12]), atol=1e-9)
    assert_allclose(found[:, -1], y.mean(), atol=0.1 * y.std())


def test_a_table_network_is_explained_as_well():
    X, y = waves(200)
    model, rows = RVFLDLRegressor(**TABLE).fit(X, y), waves(15, 1)[0]
    exact = shapley(model.predict, rows, X)
    assert np.corrcoef(model.explain(rows)[:, :-1].ravel(), exact.ravel())[0, 1] > 0.98


def test_a_row_does_not_depend_on_its_neighbours_or_on_chunks(regressor, tmp_path):
    frame = loans(40, 1)[0]
    found = regressor.explain(frame)
    assert found.shape == (40, 5)
    assert_allclose(found.sum(axis=1), regressor.predict(frame), atol=1e-9)
    assert np.abs(found[:, 2:4]).mean() < 0.1 * np.abs(found[:, :2]).mean()
    regressor.save(tmp_path / "model")
    assert_allclose(load_model(tmp_path / "model").explain(frame[7:8]), found[7:8], atol=1e-9)
    lazy = regressor.explain(dd.from_pandas(frame, npartitions=3))
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), found, atol=1e-9)
    assert_allclose(regressor.explain(write_blocks(tmp_path / "store", [(frame, None)])), found, atol=1e-9)


@pytest.mark.parametrize(
    "model", [RVFLDLClassifier(**PLAIN, keep_sums=False), SVGDLClassifier(12, max_iter=2, random_state=0)]
)
def test_classes_add_up_to_their_log_odds(model):
    X, y = three_classes(200)
    found = model.fit(X, y == 2).explain(X[:20])
    assert_allclose(found.sum(axis=1), logit(model.predict_proba(X[:20])[:, 1]), atol=1e-7)
    assert np.abs(found[:, 2]).mean() > np.abs(found[:, 4]).mean()
    found = model.fit(X, y).explain(da.from_array(X[:20], chunks=(7, 2))).compute()
    assert found.shape == (20, 6, 3)
    assert_allclose(softmax(found.sum(axis=1), axis=1), model.predict_proba(X[:20]), atol=1e-9)


def test_each_target_is_explained_against_the_weighted_rows():
    X = waves(1100)[0]
    model = RVFLDLRegressor(**PLAIN).fit(X, 10 * X[:, :2], sample_weight=np.where(X[:, 0] > 0, 9, 1))
    found = model.explain(X)
    assert_allclose(found.sum(axis=1), model.predict(X), atol=1e-9)
    assert_allclose(found[0, -1], [4, 0], atol=0.6)
    assert_allclose(found[:, 0, 0], 10 * X[:, 0] - 4, atol=1)


def test_the_background_follows_updates_and_loses_withdrawn_rows(tmp_path):
    (X, _), path = waves(400), tmp_path / "store"
    X[200:, 0] += 1
    model = RVFLDLRegressor(**PLAIN).fit(write_blocks(path, [(X[:200], X[:200, 0])], task="regression"))
    first = model.explain(X[:3])
    model.partial_fit(write_blocks(path, [(X[200:], X[200:, 0])], append=True))
    assert_allclose(model.explain(X[:3])[:, -1], X[:, 0].mean(), atol=0.02)
    withdraw(path, 2)
    assert_allclose(model.partial_fit(path).explain(X[:3]), first, atol=0.02)
    assert_array_equal(np.unique(model._model.profile.background.rows.X), np.unique(X[:200]))


@pytest.mark.parametrize("name", ["default", "paper", "gebddl"])
def test_a_model_of_format_1_is_explained(name):
    X, model = (
        np.load(FORMATS / "format_1/models/answers.npz")["X"][:3],
        load_model(FORMATS / "format_1/models" / name),
    )
    found = model.explain(X)
    assert_allclose(softmax(found.sum(axis=1), axis=1), model.predict_proba(X), atol=1e-4)
    assert np.ptp(found[:, :-1], axis=0).max() > 0.01


@pytest.mark.parametrize("name", ["classifier", "plain"])
@pytest.mark.parametrize("has_sums", [True, False])
def test_a_model_of_format_2_is_explained(name, has_sums):
    folder = FORMATS / "format_2" / "flats"
    model = load_model(folder / name)
    if not has_sums:
        model._adopt(replace(model._model, kept=None))
    X = pd.read_csv(folder / "later" / "2025-03.csv", parse_dates=["listed"])[list(model.feature_names_in_)]
    found = model.explain(X)
    assert_allclose(found.sum(axis=1), logit(model.predict_proba(X)[:, 1]), atol=1e-4)
    assert model.feature_names_in_[np.abs(found[:, :-1]).mean(axis=0).argmax()] == "area"


def test_too_many_columns_are_refused():
    X = np.random.default_rng(0).normal(size=(20, 4097))
    model = SVGDLClassifier(4, max_iter=1, random_state=0).fit(X, np.arange(20) % 2)
    with pytest.raises(InputError, match="up to 4,096 columns"):
        model.explain(X)


@pytest.fixture
def rvfldl(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


@pytest.mark.parametrize("source", ["new.csv", "store"])
@pytest.mark.parametrize("on_workers", [False, True])
def test_a_file_has_the_largest_contributions_with_their_values(
    regressor, rvfldl, source, on_workers, request
):
    frame = loans(30, 1)[0]
    regressor.save("model")
    frame.to_csv("new.csv", index=False)
    rvfldl("ingest new.csv store --label-column none")
    cluster = f"--scheduler {request.getfixturevalue('workers').scheduler.address}" if on_workers else ""
    rvfldl(f"predict model {source} out.parquet --explain 9 {cluster}")
    out, expected = pd.read_parquet("out.parquet"), regressor.explain(frame)
    sizes = out[[f"reason{rank}_contribution" for rank in (1, 2, 3, 4)]].to_numpy()
    assert_allclose(sizes.sum(axis=1) + out["reason_baseline"], out["prediction"], atol=1e-9)
    assert (np.diff(np.abs(sizes)) <= 0).all()
    texts = frame.assign(born=frame["born"].astype(str))
    for row, rank in product(range(30), (1, 2, 3, 4)):
        name, text, size = (out[f"reason{rank}_{part}"][row] for part in ("column", "value", "contribution"))
        assert size == pytest.approx(expected[row, frame.columns.get_loc(name)], abs=1e-9)
        given = texts[name][row]
        assert pd.isna(text) if pd.isna(given) else type(given)(text) == given


def test_reasons_stay_text_in_a_csv_file(regressor, rvfldl):
    regressor.save("model")
    loans(30, 1)[0].to_csv("new.csv", index=False)
    rvfldl("predict model new.csv out.csv --explain 2")
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[:4] == ["prediction", "reason1_column", "reason1_value", "reason1_contribution"]
    cells = {cell for row in rows for cell in row}
    assert {"'=debt", "'=1+1", 'a "car", used'} <= cells
    assert not any(cell.startswith("=") for cell in cells)
    assert "1 or more" in rvfldl("predict model new.csv more.csv --explain 0", 1).err


def test_each_target_has_its_own_reasons(rvfldl):
    X = waves(200)[0]
    RVFLDLRegressor(**PLAIN).fit(X, pd.DataFrame({"a": X[:, 3], "b": X[:, 1]})).save("model")
    np.save("X.npy", np.full((2, 5), 0.75))
    rvfldl("predict model X.npy out.csv --explain 1")
    row = pd.read_csv("out.csv").iloc[0]
    assert [row[f"reason1_column_{name}"] for name in "ab"] == ["column 3", "column 1"]


def test_the_prediction_flow_explains_the_predicted_class(tmp_path):
    project, (X, y) = Project(tmp_path), three_classes(200)
    project.set(predict={"source": "new/*", "output": "out", "explain": 5, "settle": 0})
    model = RVFLDLClassifier(**PLAIN).fit(X, y)
    project.registry.promote(project.registry.add(model.save))
    (tmp_path / "new").mkdir()
    np.save(tmp_path / "new" / "X.npy", X[:20])
    project.predict()
    out = pd.read_csv(tmp_path / "out" / "X.npy.predictions.csv")
    total = out.filter(regex="contribution|baseline").sum(axis=1)
    assert_allclose(total, model.explain(X[:20]).sum(axis=1).max(axis=1), atol=1e-9)


def test_a_text_is_one_column_in_files_and_in_the_report(rvfldl):
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "poor", "late", "box", "blue", "tall", "wool", "cheap"], (300, 5))
    frame = pd.DataFrame({"review": [*map(" ".join, words)], "size": rng.normal(size=300)})
    y = pd.Series(2.0 * (words == "good").any(axis=1) + 0.1 * frame["size"], name="stars")
    model = RVFLDLRegressor(**PLAIN, text_columns=["review"]).fit(frame, y)
    found = model.explain(frame[:40])
    assert_allclose(found.sum(axis=1), model.predict(frame[:40]), atol=1e-9)
    assert_array_equal(found[:, 0] > 0, y[:40] > 1)
    model.save("model")
    frame.assign(stars=y)[:40].to_csv("new.csv", index=False)
    rvfldl("ingest new.csv store --label-column stars")
    rvfldl("predict model store out.csv --explain 1")
    assert_array_equal(pd.read_csv("out.csv")["reason1_value"], frame["review"][:40])
    rvfldl("report model new.csv page.html")
    assert frame["review"][found.sum(axis=1).argmax()] in Path("page.html").read_text(encoding="utf-8")
