"""Backtests, and updates that follow time and learn new levels."""

from dataclasses import replace

import numpy as np
import pytest
from made_tables import TABLE, daily
from numpy.testing import assert_allclose

from rvfldl_dask import RVFLDLClassifier, RVFLDLRegressor, load_model
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._model.backtest import backtest
from rvfldl_dask._model.training import learn_more
from rvfldl_dask._tables.damping import forward_error
from rvfldl_dask.storage import write_blocks


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def with_new_shop(n_rows, opens):
    frame, y = daily(n_rows, trend=0.05)
    is_new = (frame.index >= opens) & (frame["shop"] == "east")
    return frame.assign(shop=frame["shop"].mask(is_new, "west")), y + 3 * is_new


def store_of(path, frame, y):
    return write_blocks(path, [(frame, y)], task="regression", append=True)


def test_updates_follow_time_and_learn_a_new_level_exactly(form, tmp_path):
    frame, y = with_new_shop(600, 450)
    model = RVFLDLRegressor(**TABLE).fit(frame[:420], y[:420])
    stale = rmse(model, frame[585:], y[585:])
    for rows in np.array_split(np.arange(420, 585), 5):
        model.partial_fit(frame.iloc[rows], y[rows])
    assert rmse(model, frame[585:], y[585:]) < 0.3 * stale
    fitted, source = model._model, Source.of_store(store_of(tmp_path / "store", frame[:585], y[:585]))
    at_once = learn_more(fitted, fitted.spec, source, 0.0, LocalExecutor())
    assert_allclose(model.predict(frame), RVFLDLRegressor()._adopt(at_once).predict(frame), atol=1e-6)


def test_a_grown_model_predicts_alike_saved_row_by_row_and_exported(form, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame, y = with_new_shop(600, 450)
    model = RVFLDLRegressor(**TABLE).fit(frame[:420], y[:420]).partial_fit(frame[420:500], y[420:500])
    rows = frame[::23].assign(day=lambda rows: rows["day"].mask(rows.index == 46))
    expected = model.predict(rows)
    assert_allclose([model.predict(rows[at : at + 1])[0] for at in range(len(rows))], expected, atol=1e-6)
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert_allclose(loaded.predict_interval(rows), model.predict_interval(rows))
    for copy in (loaded, model):
        copy.partial_fit(frame[500:520], y[500:520])
    assert loaded.validation_ == model.validation_
    model.export(tmp_path / "model.onnx", exact=True)  # which runs the file against the model
    seconds = (rows["day"] - np.datetime64("1970")).dt.total_seconds()
    feed = {name: column.to_numpy()[:, None] for name, column in rows.assign(day=seconds).items()}
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)[0]
    assert_allclose(found.ravel(), model.predict(rows), atol=1e-4)


def test_a_trend_is_not_followed_far_and_a_stray_date_sets_no_scale():
    frame, y = daily(450, trend=0.05)
    stray = frame.assign(day=frame["day"].mask(frame.index == 7, np.datetime64("1970-01-01")))
    clean, model = (RVFLDLRegressor(**TABLE).fit(rows[:435], y[:435]) for rows in (frame, stray))
    assert rmse(model, frame[435:], y[435:]) < rmse(clean, frame[435:], y[435:]) + 0.15
    far = frame[:30].assign(day=np.datetime64("2090-06-01"))
    assert model.predict(far).max() < y.max() + 2


def test_each_batch_is_scored_before_it_is_learned_and_the_stated_error_follows():
    frame, y = daily(900)
    y[600:] += np.random.default_rng(1).standard_normal(300) * 3
    model = RVFLDLRegressor(**TABLE | {"n_runs": 1}).fit(frame[:600], y[:600])
    calm, before = model.held_out_rmse_, rmse(model, frame[600:720], y[600:720])
    last = model.partial_fit(frame[600:720], y[600:720]).validation_.periods[-1]
    assert (last.name, last.n_rows, last.learned_later) == ("2024-07-19 to 2024-08-27", 120, True)
    assert last.score == pytest.approx(before)
    model.partial_fit(frame[720:840], y[720:840])
    assert calm < 1 and 2.3 < model.held_out_rmse_ < 3.9
    stated = model.held_out_rmse_
    late = frame[:90].assign(price=frame["price"][:90] + 0.01)
    assert (
        model.partial_fit(late, y[:90]).held_out_rmse_ == stated
    )  # rows of the past say nothing of tomorrow


def test_a_class_may_appear_in_a_later_period():
    frame, y = daily(450)
    labels = np.where((frame.index > 400) & (frame["price"] > 0.5), "a", np.where(y > np.median(y), "b", "c"))
    model = RVFLDLClassifier(**TABLE).fit(frame[:390], labels[:390]).partial_fit(frame[390:], labels[390:])
    assert model.validation_.split == "later rows, by 'day'"
    assert model.predict_proba(frame).shape == (450, 3)
    assert model.held_out_accuracy_ > 0.7


def test_a_backtest_knows_nothing_of_a_period_before_it_scores_it(tmp_path):
    frame, y = daily(300)
    estimator = RVFLDLRegressor(**TABLE | {"n_runs": 1})
    found = backtest(estimator._spec(), Source.of_store(store_of(tmp_path, frame, y)), LocalExecutor(), 2)
    first, second = found.periods
    assert found.split == "later rows, by 'day'"
    assert (first.name, first.n_rows, second.n_rows) == ("2024-02-20 to 2024-03-15", 75, 75)
    assert first.score == pytest.approx(rmse(estimator.fit(frame[:150], y[:150]), frame[150:225], y[150:225]))
    assert second.baseline == pytest.approx(np.sqrt(np.mean((y[225:] - y[150:225].mean()) ** 2)))


def test_the_outputs_of_a_training_s_periods_are_those_of_solves_on_the_earlier_rows():
    frame, y = daily(240)
    model = RVFLDLRegressor(**TABLE | {"n_runs": 1, "mu2": 0.3}).fit(frame, y)
    fitted, codes = model._model, model.transform(frame)
    member = fitted.kept().state.feature_map.members[0]
    shared = member.shared.design(codes, np.zeros((240, 0)))[:, :-1]
    local = member.local.embed(codes)
    kernel = shared @ shared.T / 0.3 + member.local.activate(local, local) / member.penalty
    for period, start in zip(model.validation_.periods, range(120, 240, 24), strict=True):
        system = np.block(
            [[kernel[:start, :start] + np.eye(start), np.ones((start, 1))], [np.ones(start), 0]]
        )
        solution = np.linalg.solve(system, np.append(y[:start], 0))
        errors = kernel[start : start + 24, :start] @ solution[:-1] + solution[-1] - y[start : start + 24]
        assert period.score == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)


def test_the_gradient_of_the_forward_error():
    rng = np.random.default_rng(0)
    past, future = rng.standard_normal((2, 30, 7))
    penalties, step = rng.uniform(1, 5, 5), 1e-6 * rng.standard_normal(5)

    def error(penalties):
        weights = np.linalg.solve(
            past[:, :5].T @ past[:, :5] + np.diag(penalties), past[:, :5].T @ past[:, 5:]
        )
        return np.square(future[:, :5] @ weights - future[:, 5:]).sum()

    found, slope = forward_error(past.T @ past, future.T @ future, penalties)
    assert found == pytest.approx(error(penalties), rel=1e-5)
    assert slope @ step == pytest.approx(error(penalties * np.exp(step)) - error(penalties), rel=1e-3)


def test_the_chunks_of_a_dask_frame_do_not_change_a_series():
    import dask.dataframe as dd

    frame, y = daily(300)
    frame, estimator = frame.drop(columns="day"), RVFLDLRegressor(**TABLE | {"n_runs": 1})
    expected = estimator.fit(frame, y).predict(frame), replace(estimator.validation_)
    assert_allclose(estimator.fit(dd.from_pandas(frame, npartitions=7), y).predict(frame), expected[0])
    assert estimator.validation_ == expected[1]
