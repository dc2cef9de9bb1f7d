"""The parameter search and `rvfldl tune`."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from rvfldl_dask import InputError, RVFLDictionaryLearning, RVFLDLClassifier
from rvfldl_dask._cli import main
from rvfldl_dask._data.blocks import join
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._operations.tuning import ParameterSearch
from rvfldl_dask._pipeline.config import load_config
from rvfldl_dask._rvfldl import gram_pass
from rvfldl_dask.storage import write_blocks

SMALL = {"n_components": 20, "n_hidden": 40, "n_runs": 1, "scaling": "unit", "random_state": 0}


@pytest.fixture(scope="module")
def store(digits_split, tmp_path_factory):
    X, _, y, _ = digits_split
    return write_blocks(tmp_path_factory.mktemp("tune") / "störe", [(X[:700], y[:700])], image_shape=(8, 8))


def split(store):
    partitions = [Source.of_store(store, 0.2, reserved).partitions(1)[0].value for reserved in (False, True)]
    return [join(partition.blocks()) for partition in partitions]


def from_scratch(estimator, params, store):
    train, held = split(store)
    model = clone(estimator).set_params(**params).fit(train.X, train.labels)
    return np.mean(model.predict(held.X) == held.labels)


@pytest.mark.parametrize(
    ("head", "after_sums"),
    [
        ("ridge", {"mu2": [30, "auto", 1e-3]}),
        ("svc", {"svc_C": [0.01, 10], "mu1": [0.01, 100], "svc_degree": [1, 3]}),
    ],
)
def test_shared_sums_give_the_scores_of_separate_fits(store, monkeypatch, head, after_sums):
    passes, sum_band = [], gram_pass.sum_band
    monkeypatch.setattr(gram_pass, "sum_band", lambda *args: passes.append(1) or sum_band(*args))
    estimator, executor = RVFLDLClassifier(**SMALL, head=head), LocalExecutor()
    executor.threads = 1
    search = ParameterSearch(estimator._spec(), store, executor)
    search.grid({**after_sums, "n_hidden": [10, 40]})
    assert len(passes) == sum(not trial.reused_sums for trial in search.trials) == 2
    expected = [from_scratch(estimator, trial.params, store) for trial in search.trials]
    assert [trial.score for trial in search.trials] == expected
    assert len(set(expected)) > 3
    assert search.best is search.trials[np.argmax(expected)]


def test_a_penalty_that_float32_sums_cannot_bear_gets_a_pass_of_its_own(store, monkeypatch):
    monkeypatch.setattr("rvfldl_dask._rvfldl.settings._SMALL_JOB", 0)
    search = ParameterSearch(RVFLDLClassifier(**SMALL)._spec(), store, LocalExecutor())
    search.grid({"mu2": [1, 0.1, 1e-8]})
    assert [(trial.reused_sums, trial.score > 0.8) for trial in search.trials] == [
        (False, True), (True, True), (False, True)
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("params", "searched"),
    [
        ({}, {"n_components", "sigma2", "tau", "gamma", "mu2"}),
        ({"coder": "patch", "n_patch_atoms": 2, "pool_grid": 2}, {"n_patch_atoms", "gamma", "mu2"}),
        (
            {"head": "svc", "nodes": "sigmoid"},
            {"n_components", "sigma2", "tau", "mu1", "mu2", "mu3", "svc_C", "svc_degree"},
        ),
    ],
)
def test_the_built_in_search_varies_what_matters_and_improves_a_poor_start(store, params, searched):
    estimator = RVFLDLClassifier(**SMALL | {"n_components": 4, "n_hidden": 8}, **params)
    search = ParameterSearch(estimator._spec(), store, LocalExecutor())
    search.one_by_one(fixed=["n_hidden"])
    assert {name for trial in search.trials for name in trial.params} == searched
    assert search.best.score > search.trials[0].score
    assert search.best.score == from_scratch(
        estimator.set_params(image_shape=(8, 8)), search.best.params, store
    )


def test_a_dictionary_is_tuned_for_psnr(store):
    estimator = RVFLDictionaryLearning(**SMALL | {"scaling": "global"})
    search = ParameterSearch(estimator._spec(), store, LocalExecutor())
    search.grid({"mu1": [1e4, 0.01]})
    train, held = split(store)
    model = estimator.set_params(mu1=0.01).fit(train.X)
    mse = np.mean((model.inverse_transform(model.transform(held.X)) - held.X) ** 2)
    assert search.best.params == {"mu1": 0.01}
    assert search.best.score == pytest.approx(10 * np.log10(16**2 / mse))


def test_a_refused_candidate_does_not_end_the_search(store):
    search = ParameterSearch(
        RVFLDLClassifier(**SMALL, coder="patch", n_patch_atoms=2)._spec(), store, LocalExecutor()
    )
    search.grid({"patch_size": [9]})
    with pytest.raises(InputError, match="no candidate could be trained: patch_size=9"):
        _ = search.best
    search.grid({"patch_size": [3]})
    assert search.best.params == {"patch_size": 3}


def test_the_command_writes_a_config_that_gives_the_best_model(store, tmp_path, capsys):
    path = tmp_path / "configs" / "best.toml"
    flags = ["--set", "n_components=20", "--set", "image_shape=8x8", "--seed", "3", "--json"]
    flags += ["--try", "n_hidden=5,60", "--try", "mu2=1e3,0.01", "--dashboard-address", "127.0.0.1:0"]
    assert main(["tune", store.url, str(path), *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [trial["reused_sums"] for trial in result["trials"]] == [False, True, False, True]
    assert result["best"]["params"] == {"n_hidden": 60, "mu2": 0.01}
    config = load_config(path)
    assert Path(config.data.store).samefile(store.url)
    assert (
        from_scratch(RVFLDLClassifier(**config.model.spec("classification").params), {}, store)
        == result["best"]["score"]
    )

    text = path.read_text(encoding="utf-8")
    assert main(["tune", store.url, str(path), *flags]) == 1
    assert "already exists" in capsys.readouterr().err
    assert path.read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--try", "gamma"], "--try takes PARAM=A,B"),
        (["--try", "gama=1,2"], "did you mean gamma"),
        (["--try", "gamma=1,-2"], "gamma must be"),
        (["--try", "tau=1,2", "--set", "tau=1"], "tau is both set and tried"),
        (["--set", "random_state=None"], "fixed seed"),
        (["--validation-fraction", "1", "--dashboard-address", "127.0.0.1:0"], "between 0 and 1"),
    ],
)
def test_mistakes_are_named_and_write_nothing(store, tmp_path, capsys, flags, message):
    assert main(["tune", store.url, str(tmp_path / "best.toml"), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
