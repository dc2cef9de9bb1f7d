"""The default estimators on frames with categories, times and gaps, and what they tell of the columns."""

import numpy as np
import pandas as pd
import pytest
from made_tables import TABLE, waves
from numpy.testing import assert_allclose

from rvfldl_dask import RVFLDLClassifier, RVFLDLRegressor
from rvfldl_dask._cli import main
from rvfldl_dask.storage import write_blocks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NOISE = 0.3


def orders(n_rows, seed=0):
    """The target follows the colour, the hour, and the size or its gap. `dummy` and `ticket` are noise."""
    rng = np.random.default_rng(seed)
    colour, size, hours = (
        rng.integers(3, size=n_rows),
        rng.lognormal(0, 1, n_rows),
        rng.integers(5000, size=n_rows),
    )
    size[rng.random(n_rows) < 0.2] = np.nan
    frame = pd.DataFrame(
        {
            "dummy": rng.standard_normal(n_rows),
            "colour": np.array(["red", "<b>green</b>", None])[colour],
            "size": size,
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h"),
            "ticket": [f"T{seed}-{number}" for number in range(n_rows)],
        }
    )
    y = 1.5 * colour + np.nan_to_num(np.log(size), nan=2) + 1.5 * (hours % 24 > 15)
    return frame, y + NOISE * rng.standard_normal(n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean(np.square(model.predict(X) - y)))


@pytest.fixture(scope="module")
def regressor():
    return RVFLDLRegressor(random_state=0).fit(*orders(500))


def test_categories_gaps_and_hours_are_learned(regressor):
    frame, y = orders(2000, 1)
    assert rmse(regressor, frame, y) < 1.6 * NOISE
    low, high = regressor.predict_interval(frame)
    assert 0.86 < np.mean((low <= y) & (y <= high)) < 0.95


def test_importances_are_by_source_column(regressor):
    shares = dict(zip(regressor.feature_names_in_, regressor.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares["colour"], shares["size"], shares["when"]) > 0.1
    assert max(shares["dummy"], shares["ticket"]) < 0.01


def test_the_plain_network_has_importances_even_without_its_sums():
    shares = (
        RVFLDLRegressor(n_hidden=200, keep_sums=False, random_state=0).fit(*waves(1000)).feature_importances_
    )
    assert shares[:3].min() > shares[3:].max()


def test_new_levels_new_gaps_and_far_times_give_ordinary_predictions(regressor):
    frame, y = orders(50, 1)
    strange = frame.assign(colour="blue", dummy=np.nan, when=frame["when"] + pd.Timedelta(days=7000))
    assert y.min() - 2 < regressor.predict(strange).min() < regressor.predict(strange).max() < y.max() + 2


@pytest.mark.parametrize("signal", [0.0, 1.0])
def test_a_category_of_many_levels_helps_at_bounded_width_and_leaks_nothing(signal):
    rng = np.random.default_rng(0)
    level, x = rng.integers(300, size=6000), rng.standard_normal(6000)
    y = signal * rng.standard_normal(300)[level] + x + 0.5 * rng.standard_normal(6000)
    frame = pd.DataFrame({"shop": [f"s{own}" for own in level], "x": x})
    model = RVFLDLRegressor(**TABLE | {"dtype": "float32"}).fit(frame[:3500], y[:3500])
    assert model.n_components_ < 300
    assert rmse(model, frame[3500:], y[3500:]) < (0.65 if signal else 0.52)
    assert model._model.record.facts.held_out == pytest.approx(rmse(model, frame[3500:], y[3500:]), rel=0.08)


def test_monthly_updates_with_new_levels_do_not_depend_on_their_cuts(form):
    frame, y = orders(800)
    frame.loc[600:, "colour"] = frame["colour"][600:].replace("red", "blue")
    often, once = (RVFLDLClassifier(**TABLE).fit(frame[:400], y[:400] > 2) for _ in range(2))
    for start in range(400, 800, 100):
        often.partial_fit(frame[start : start + 100], y[start : start + 100] > 2)
    once.partial_fit(frame[400:], y[400:] > 2)
    test = orders(200, 1)[0]
    assert_allclose(often.predict_proba(test), once.predict_proba(test), atol=1e-6)


def test_a_linear_target_is_fitted_closely():
    X = np.random.default_rng(0).standard_normal((600, 10))
    y = X @ np.arange(10.0)
    assert RVFLDLRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9999


def test_many_targets_of_few_distinct_rows_give_their_means(form):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 3)).astype(float)
    means = X.sum(axis=1) % 2
    model = RVFLDLRegressor(**TABLE).fit(X, means + 0.5 * rng.standard_normal(2000))
    assert rmse(model, X, means) < 0.1


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_report_names_the_leading_columns_and_their_levels(task, tmp_path):
    frame, y = orders(300)
    store = write_blocks(tmp_path / "store", [(frame, y if task == "regression" else y > 2)], task=task)
    (RVFLDLRegressor if task == "regression" else RVFLDLClassifier)(**TABLE).fit(store).save(
        tmp_path / "model"
    )
    assert not main(["report", *(str(tmp_path / name) for name in ("model", "store", "page.html"))])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    section = page[page.index("<h2>Columns</h2>") : page.index("<h2>Training</h2>")]
    assert section.index("colour") < section.index("dummy")
    assert all(level in section for level in ("red", "&lt;b&gt;green", "(missing)"))
    assert 'alt="The effect of size"' in section
    assert "atoms" not in page.split("<h2>Training</h2>")[0]
