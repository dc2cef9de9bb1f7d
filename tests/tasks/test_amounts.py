"""Counts, amounts and rates: never negative, scored by their deviance, and not taken for wild values."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from rvfldl_dask import DataWarning, RVFLDLRegressor, load_model
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._pipeline.paired import paired_losses
from rvfldl_dask.storage import withdraw, write_blocks

PLAIN = {"n_hidden": 30, "dtype": "float64", "random_state": 0}
TABLE = {"method": "table", "n_runs": 1, "dtype": "float64", "random_state": 0}


def policies(n_rows, seed=0, level=0.0):
    """Rows, their rates and their exposures."""
    rng = np.random.default_rng(seed)
    X, years = rng.standard_normal((n_rows, 2)), rng.uniform(0.5, 1, n_rows)
    return X, rng.poisson(years * np.exp(X[:, 0] + level) * (X[:, 1] > -0.5)) / years, years


X, Y, YEARS = policies(600)
X_TEST, Y_TEST, YEARS_TEST = policies(4000, 1)


@pytest.fixture(scope="module", params=[TABLE, PLAIN], ids=["table", "network"])
def model(request):
    return RVFLDLRegressor(**request.param).fit(X, Y, YEARS)


def test_nothing_is_negative_in_python_in_files_or_in_onnx(model, rvfldl):
    rows = 2 * X_TEST[:500].astype(np.float32)
    predicted = model.predict(rows)
    assert predicted.min() >= 0.999e-3 * np.average(Y, weights=YEARS)
    assert model.predict(rows[[predicted.argmin()]]) == pytest.approx(predicted.min(), rel=1e-4)
    assert model.predict_interval(rows, 0.99)[0].min() == 0
    model.save("model")
    np.save("rows.npy", rows)
    rvfldl("predict model rows.npy out.csv --interval 0.9 --quantiles 0.01")
    assert pd.read_csv("out.csv").min(axis=None) == 0
    onnxruntime = pytest.importorskip("onnxruntime")
    model.export("model.onnx", exact=True)
    assert onnxruntime.InferenceSession("model.onnx").run(None, {"X": rows})[0].min() > 0


def test_the_scores_are_scikit_learns_with_the_weights_as_exposure(model, rvfldl):
    model.save("model")
    frame = pd.DataFrame(X_TEST).add_prefix("x").assign(y=Y_TEST, years=YEARS_TEST)
    frame.to_parquet("test.parquet")
    found, predicted = rvfldl.json("evaluate model test.parquet --weight-column years"), model.predict(X_TEST)
    for key, power in (("poisson_deviance", 1), ("tweedie_deviance", 1.5)):
        expected = metrics.mean_tweedie_deviance(Y_TEST, predicted, sample_weight=YEARS_TEST, power=power)
        assert found[key] == found["per_target"][0][key] == pytest.approx(expected, rel=1e-5)
    assert found["total_ratio"] == pytest.approx(predicted @ YEARS_TEST / (Y_TEST @ YEARS_TEST), rel=1e-5)
    frame.assign(y=Y_TEST - 1).to_parquet("refunds.parquet")
    found = rvfldl.json("evaluate model refunds.parquet --weight-column years")
    assert (found["poisson_deviance"], found["total_ratio"]) == (None, None)


def test_one_negative_row_lifts_the_floor_of_its_target_until_it_is_withdrawn(tmp_path):
    def lowest_bounds(model):
        return np.sign(model.predict_interval(X_TEST)[0].min(axis=0)).tolist()

    store = write_blocks(tmp_path / "store", [(X, np.c_[Y, Y])], task="regression")
    RVFLDLRegressor(**PLAIN).fit(store).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert lowest_bounds(model) == [0, 0]
    model.partial_fit(write_blocks(store.url, [(X_TEST[:1], np.array([[1, -0.1]]))], append=True))
    assert lowest_bounds(model) == [0, -1]
    model.partial_fit(write_blocks(store.url, [(X_TEST[1:9], np.ones((8, 2)))], append=True))
    assert lowest_bounds(model) == [0, -1]
    assert lowest_bounds(model.partial_fit(withdraw(store.url, 2))) == [0, 0]


def test_a_negative_row_counts_although_no_sample_holds_it():
    rows, y, _ = policies(200_000)
    model = RVFLDLRegressor(**PLAIN | {"n_runs": 1, "scaling": "standard"}).fit(rows, np.r_[-0.4, y[1:]])
    assert model._model.kept().state.sample.rows.labels.min() == 0
    assert model.predict(X_TEST).min() < 0


def sound_targets():
    rows, rates, years = policies(1500, level=-3)
    yield "a claim in a day", np.r_[365, rates[1:]], np.r_[1 / 365, years[1:]]
    amounts = (rates > 0) * np.random.default_rng(0).pareto(1.2, len(rows))
    yield "a large loss", np.r_[30 * amounts.max(), amounts[1:]], np.ones(len(rows))
    hours = np.random.default_rng(0).lognormal(0, 3, len(rows))
    yield "a few large employers", 1 + np.log1p(hours), hours


@pytest.mark.parametrize(("name", "y", "weights"), [*sound_targets()], ids=lambda value: str(value)[:21])
def test_sound_heavy_tails_are_learned_as_they_are(name, y, weights):
    rows = policies(1500)[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        model = RVFLDLRegressor(**PLAIN, mu2=1e9).fit(rows, y, weights)
        updated = RVFLDLRegressor(**PLAIN, mu2=1e9).fit(rows[500:], y[500:], weights[500:])
        updated.partial_fit(rows[:500], y[:500], weights[:500])
    assert not [warning for warning in caught if "far beyond" in str(warning.message)]
    assert model._model.task.mean == pytest.approx(np.average(y, weights=weights))
    task = updated._model.task
    assert_allclose(task.targets(y[:, None]) * task.scale + task.mean, y[:, None], atol=1e-9)


def test_a_wild_count_is_still_clipped():
    with pytest.warns(DataWarning, match="row 0 .* far beyond the other targets"):
        model = RVFLDLRegressor(**PLAIN).fit(X, np.r_[999_999, Y[1:]], YEARS)
    assert model.predict(X_TEST) @ YEARS_TEST == pytest.approx(Y_TEST @ YEARS_TEST, rel=0.2)


def test_the_gate_counts_the_rare_events_and_can_follow_a_deviance():
    def losses(new, current, **keys):
        rows = Block(test_rows, np.r_[999_999, test_rates[1:]][:, None], test_years)
        return list(paired_losses(new._model, current._model, rows, None, GateSettings(**keys)))

    (rows, rates, years), (test_rows, test_rates, test_years) = (policies(8000, seed, -3) for seed in (0, 1))
    sound, silent = (RVFLDLRegressor(**PLAIN).fit(rows, factor * rates, years) for factor in (1, 0.01))
    assert not losses(sound, silent)
    assert not losses(sound, silent, metric="poisson_deviance")
    [loss] = losses(silent, sound, metric="poisson_deviance")
    predicted = silent.predict(test_rows[1:])
    assert (
        f"to {metrics.mean_poisson_deviance(test_rates[1:], predicted, sample_weight=test_years[1:]):.4g}"
        in loss
    )


def test_tune_follows_a_deviance(rvfldl):
    write_blocks("store", [(X, Y)], task="regression")
    command = "tune store best.toml --set n_hidden=30 --try mu2=1e6,1 --metric"
    found = json.loads(rvfldl(f"{command} tweedie_deviance --json").out)
    assert (found["metric"], found["best"]["params"]) == ("tweedie_deviance", {"mu2": 1})


def test_quantiles_of_a_target_that_is_mostly_zero_are_zero_there():
    def costs(n_rows, seed):
        rng = np.random.default_rng(seed)
        risk = rng.uniform(0, 1, (n_rows, 1))
        return risk, (rng.random(n_rows) < risk[:, 0] ** 2) * rng.exponential(100, n_rows)

    model = RVFLDLRegressor(**PLAIN | {"n_components": 3}).fit(*costs(30_000, 0))
    found, shares = model.predict_quantiles([[0.4], [0.9]], [0.1, 0.5, 0.95]), np.array([[0.16], [0.81]])
    expected = 100 * np.log(shares / [0.9, 0.5, 0.05]).clip(0)
    assert (found[expected == 0] == 0).all()
    assert_allclose(found, expected, rtol=0.25)


def test_intervals_hold_where_rows_are_predicted_alike():
    """There, a row's leave-one-out prediction falls as its target rises."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop": rng.choice(["north", "south"], 5000)})
    y = 3 * (rows["shop"] == "north") + rng.standard_normal(5000)
    lower, upper = RVFLDLRegressor(**TABLE).fit(rows[:1000], y[:1000]).predict_interval(rows[1000:])
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) == pytest.approx(0.9, abs=0.04)
