"""Default exports, attacked through the file alone; and what they say of their error."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from made_tables import FORMS, TABLE, daily, waves
from made_texts import reviews
from onnx_files import feed, shop
from sklearn.metrics import roc_auc_score

from rvfldl_dask import (
    DataWarning,
    InputError,
    RVFLDLClassifier,
    RVFLDLRegressor,
    SVGDLClassifier,
    load_model,
)
from rvfldl_dask._estimators.frames import frame_matrix
from rvfldl_dask._export.masking import _masked_knots
from rvfldl_dask._export.means import neighbours
from rvfldl_dask._export.rowless import without_rows
from rvfldl_dask._tables import drawing, settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Held out, the file")
STORED = Path(__file__).parent.parent / "storage"
PLAIN = {"method": "network", "n_hidden": 300, "scaling": "standard", "random_state": 0}
PATCHES = {"n_patch_atoms": 12, "patch_size": 3, "pool_grid": 3, "patch_threshold": 1.0, "mirror": False}
RARE = ["Tiny Ham", "Nine Elms", "Copy Cat", "Late Comer"]


def clients(n_rows, seed):
    """Each income and balance names its row. Towns have from 9 rows to hundreds."""
    rng = np.random.default_rng(seed)
    town = np.minimum(rng.geometric(0.04, n_rows), 70)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(8, 0.7, n_rows),
            "balance": rng.normal(0, 3000, n_rows),
            **{f"x{number}": rng.standard_normal(n_rows) for number in range(6)},
            "town": [f"town {number}" for number in town],
        }
    )
    y = np.log(frame["income"]) + np.tanh(frame["x0"] * frame["x1"]) + 0.5 * (town % 2)
    return frame, y.to_numpy() + 0.5 * rng.standard_normal(n_rows)


def learned_clients():
    frame, y = clients(1500, 0)
    frame.loc[:1, "town"], frame.loc[2:10, "town"], frame.loc[11, "town"] = RARE[:3]
    frame.loc[20:29, "town"] = "Ten Mile"
    rows = np.append(np.arange(1500), [11] * 12)
    return frame.iloc[rows], y[rows]


def constants(path):
    """All the file's floats."""
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])


def membership_auc(path, members, others):
    """A row's score is its nearness to the nearest centre, by the file's own coding and distances."""
    file = onnx.load(path)
    activations = [node.output[0] for node in file.graph.node if node.op_type == "Exp"]
    file.graph.output.extend(onnx.ValueInfoProto(name=name) for name in activations)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    sides = zip(*(session.run(activations, feed(rows)) for rows in (members, others)), strict=True)
    is_member = np.arange(len(members) + len(others)) < len(members)
    return max(
        roc_auc_score(is_member, np.vstack(pair).max(axis=1)) for pair in sides if pair[0].shape[1] > 2
    )


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


@pytest.fixture(
    scope="module",
    params=[TABLE | {"dtype": "float32"}, TABLE | {"keep_sums": False}, PLAIN, PLAIN | {"keep_sums": False}],
    ids=["table", "table without sums", "plain", "plain without sums"],
)
def files(request, tmp_path_factory):
    """A model that was saved and loaded, the scores of its default file, and the folder of both files."""
    folder = tmp_path_factory.mktemp("files")
    RVFLDLRegressor(**request.param).fit(*learned_clients()).save(folder / "model")
    model = load_model(folder / "model")
    model.export(folder / "exact.onnx", exact=True)
    return model, model.export(folder / "default.onnx"), folder


def test_training_rows_lie_no_nearer_to_the_centres_than_new_ones(files):
    rows = learned_clients()[0], clients(3000, 1)[0]
    assert membership_auc(files[2] / "default.onnx", *rows) <= 0.55
    assert membership_auc(files[2] / "exact.onnx", *rows) > 0.58


def test_no_single_value_is_among_the_constants(files):
    def n_found(name):
        values, found = learned_clients()[0][["income", "balance"]].to_numpy(), constants(files[2] / name)
        return np.isin(values, found).sum()

    assert n_found("default.onnx") == 0 < n_found("exact.onnx")


def test_levels_of_under_ten_distinct_rows_are_left_out(files):
    default, exact = ((files[2] / name).read_bytes() for name in ("default.onnx", "exact.onnx"))
    assert b"town 1" in default
    assert b"Ten Mile" in default or files[0].method == "network"  # which holds only some of its rows
    assert b"Nine Elms" in exact
    assert [name for name in RARE if name.encode() in default] == []


def test_the_stated_error_and_the_intervals_hold_on_new_rows(files):
    (model, scores, folder), (frame, y) = files, clients(3000, 1)
    session = onnxruntime.InferenceSession(folder / "default.onnx")
    predicted, lower, upper = session.run(["prediction", "lower", "upper"], feed(frame))
    assert (scores.metric, scores.model) == ("rmse", model.held_out_rmse_)
    assert 0.95 < scores.file / rmse(predicted, y) < 1.15
    assert rmse(predicted, y) < (1.1 if model.method == "table" else 1.25) * rmse(model.predict(frame), y)
    assert 0.86 < np.mean((lower <= y) & (y <= upper)) < 0.95
    described = session.get_modelmeta().custom_metadata_map
    assert [json.loads(described[key]) for key in ("holds_training_rows", "held_out_rmse")] == [
        False,
        scores.file,
    ]


def test_a_model_gives_the_same_file_again(files, tmp_path):
    load_model(files[2] / "model").export(tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (files[2] / "default.onnx").read_bytes()


@pytest.mark.parametrize(("n_rows", "n_tied"), [(10, 0), (21, 0), (1003, 0), (300, 297), (300, 150)])
def test_each_mean_has_ten_rows_of_its_own(n_rows, n_tied):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((n_rows, 3)) * (np.arange(n_rows) >= n_tied)[:, None]
    groups = neighbours(points, n_rows, rng)
    assert min(map(len, groups)) >= 10
    assert len(np.unique(np.concatenate(groups))) == sum(map(len, groups)) > 0.9 * n_rows


@pytest.mark.parametrize("seed", range(20))
def test_masked_knots_rise_and_only_common_values_stay(seed):
    rng = np.random.default_rng(seed)
    rare = rng.lognormal(0, 2, rng.integers(1, 60)) * rng.choice([-1, 1])
    values = np.concatenate([np.repeat([0.0, 1.0, 2.0, 98.0], 10), rare])
    knots = np.unique(values)
    masked, is_rare = _masked_knots(knots, values), np.isin(knots, rare)
    assert (np.diff(masked) > 0).all()
    assert (masked[~is_rare] == knots[~is_rare]).all()
    assert not np.isin(masked, rare).any()


@pytest.mark.parametrize("form", ["rows as nodes", "kept sums"])
def test_a_series_after_an_update_is_judged_on_later_rows(form, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "USUAL_LIMITS", FORMS[form])
    frame, y = daily(660)
    frame.loc[590:596, "shop"] = RARE[3]
    model = RVFLDLRegressor(**TABLE).fit(frame[:540], y[:540]).partial_fit(frame[540:600], y[540:600])
    model.export(tmp_path / "exact.onnx", exact=True)
    scores = model.export(tmp_path / "default.onnx")
    assert [RARE[3].encode() in path.read_bytes() for path in sorted(tmp_path.iterdir())] == [False, True]
    assert scores.file == pytest.approx(scores.model, rel=0.3)
    assert scores.file > 1.2 * rmse(model.predict(frame[:600]), y[:600])
    [predicted] = onnxruntime.InferenceSession(tmp_path / "default.onnx").run(
        ["prediction"], feed(frame[600:])
    )
    assert rmse(predicted, y[600:]) < 1.3 * rmse(model.predict(frame[600:]), y[600:])


@pytest.mark.parametrize(
    ("model", "n_labels"),
    [
        (RVFLDLClassifier(coder="patch", image_shape=(8, 8), n_hidden=50, n_runs=1, **PATCHES), 900),
        (RVFLDLClassifier(n_hidden=40, image_shape=(8, 8), scaling="centred", unlabelled_value=-1), 60),
        (SVGDLClassifier(60, scaling="unit", max_iter=1), 900),
    ],
    ids=["patches", "graph", "margin"],
)
def test_the_other_methods_lose_their_atoms_and_stay_useful(model, n_labels, digits_split, tmp_path):
    X, X_test, y, y_test = digits_split
    model.set_params(random_state=0).fit(X[:900], np.where(np.arange(900) < n_labels, y[:900], -1))
    model.export(tmp_path / "exact.onnx", exact=True)
    scores = model.export(tmp_path / "default.onnx")
    [labels] = onnxruntime.InferenceSession(tmp_path / "default.onnx").run(["label"], feed(X_test))
    assert np.mean(labels == y_test) > model.score(X_test, y_test) - (0.05 if n_labels == 900 else 0.1)
    assert scores.file == pytest.approx(np.mean(labels == y_test), abs=0.1)
    for tensor in onnx.load(tmp_path / "exact.onnx").graph.initializer:
        atoms = onnx.numpy_helper.to_array(tensor)
        if atoms.dtype.kind == "f" and atoms.ndim == 2 and min(atoms.shape) > 10:
            assert np.isin(atoms, constants(tmp_path / "default.onnx")).mean() < 0.5


@pytest.mark.parametrize(
    "name",
    [
        *(f"format_1/models/{name}" for name in ("default", "svgdl")),
        *(f"format_2/models/{name}" for name in ("table", "frozen", "network", "graph")),
    ],
)
def test_models_of_earlier_formats(name, tmp_path):
    model = load_model(STORED / name)
    model.export(tmp_path / "model.onnx")
    if "format_1" in name:
        X = np.load(STORED / "format_1/models/answers.npz")["X"]
    else:
        X = pd.read_csv(STORED / "format_2/models/rows.csv")[["size", "town", "share"]]
    found, expected = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed(X))[0],
        model.predict(X),
    )
    agreement = (
        np.mean(found == expected) if hasattr(model, "classes_") else np.corrcoef(found, expected)[0, 1]
    )
    assert agreement > 0.75


@pytest.mark.parametrize("keep_sums", [True, False])
def test_monotone_counts_with_combined_categories_and_a_text(keep_sums, tmp_path):
    (frame, rating), rng = reviews(1200), np.random.default_rng(0)
    shop, shelf = rng.integers(70, size=1200), rng.integers(4, size=1200)
    frame = frame.assign(shop=[f"shop {number}" for number in shop], shelf=np.array([*"abcd"])[shelf])
    frame.loc[:2, "shop"] = RARE[0]
    y = rng.poisson(np.exp(0.3 * rating + np.sin(9 * frame["price"]) + (shop + shelf) % 2))
    model = RVFLDLRegressor(**TABLE, keep_sums=keep_sums, monotonic_cst={"price": 1}).fit(frame, y)
    network = model._model.predictor
    assert network.link and network.code.variables.combinations and model._model.text
    model.export(tmp_path / "exact.onnx", exact=True)
    model.export(tmp_path / "default.onnx")
    assert [RARE[0].encode() in path.read_bytes() for path in sorted(tmp_path.iterdir())] == [False, True]
    grid = frame.iloc[np.arange(20).repeat(50)].assign(price=np.tile(np.linspace(-0.5, 1.5, 50), 20))
    [found] = onnxruntime.InferenceSession(tmp_path / "default.onnx").run(["prediction"], feed(grid))
    steps = np.diff(found.reshape(20, 50))
    assert found.min() > 0 and steps.min() >= 0 and (steps.max(axis=1) > 0).all()


def test_a_file_keeps_what_common_levels_tell_beside_rare_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "LEAST_GAIN", 1.0)  # no cells
    rng = np.random.default_rng(0)
    team, tool = ((rng.pareto(0.6, 16_000) * size).astype(int) % 2000 for size in (100, 10))
    levels = np.column_stack([team, team // 5, team // 40, team % 50, tool, tool // 20])
    effects = rng.standard_normal((6, 2000))[np.arange(6), levels] @ [1.5, 1, 0.5, 0.5, 1, 0.5]
    y = rng.logistic(size=16_000) < 10 + 2.5 * effects
    frame = pd.DataFrame(levels, columns=list("abcdef")).astype("category")
    model = RVFLDLClassifier(n_runs=1, keep_sums=False, random_state=0).fit(frame[:11_000], y[:11_000])
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    found = session.run(["probabilities"], feed(frame[11_000:].astype(str)))[0]
    scores = [roc_auc_score(y[11_000:], p[:, 1]) for p in (found, model.predict_proba(frame[11_000:]))]
    assert scores[0] > scores[1] - 0.03
    # The file's tangent is taken where the model's is, though rare levels no longer move its pilot.
    X = frame_matrix(frame[11_000:], model._model.schema)
    networks = model._model.predictor, without_rows(model._model)[0].predictor
    pilots = [network.link.pilot(network.encode(X)).mean() for network in networks]
    assert pilots[1] == pytest.approx(pilots[0], abs=0.02)


def test_equal_rows_that_are_separate_observations_count(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"deck": rng.choice(["upper", "lower"], 600), "role": rng.choice(["crew", "guest"], 600)}
    )
    model = RVFLDLClassifier(**TABLE).fit(
        frame, rng.random(600) < np.where(frame["deck"] == "upper", 0.8, 0.2)
    )
    model.export(tmp_path / "model.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], feed(frame))
    np.testing.assert_allclose(found, model.predict_proba(frame), atol=0.05)


def test_equal_rows_with_other_targets_are_no_copies(tmp_path):
    frame, y = shop(200)
    model = RVFLDLRegressor(**PLAIN).fit(frame[["colour"]], y)
    model.export(tmp_path / "model.onnx")
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["prediction"], feed(frame[["colour"]])
    )
    np.testing.assert_allclose(found, model.predict(frame[["colour"]]), atol=0.05)


def test_too_few_distinct_rows_are_refused(tmp_path):
    X, y = waves(25)
    model = RVFLDLRegressor(**PLAIN).fit(np.tile(X, (4, 1)), np.tile(y, 4))
    with pytest.raises(InputError, match=r"learned 25 distinct rows.*--exact"):
        model.export(tmp_path / "model.onnx")
    with pytest.raises(InputError, match=r"holds 9, .*--exact"):
        load_model(STORED / "format_1/models/image").export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_that_loses_much_is_warned_of(tmp_path):
    model = RVFLDLRegressor(**PLAIN).fit(*waves(300, noise=0))
    with pytest.warns(DataWarning, match="Held out, the file has RMSE .* exact=True") as caught:
        model.export(tmp_path / "model.onnx")
    assert caught[0].filename == __file__
