"""Every later release must read the files in format_1/. Never write them again; add a folder instead."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_data import contents, saver

from rvfldl_dask import load_model
from rvfldl_dask.storage import Registry, Store, write_blocks
from rvfldl_dask.storage._bundle import read_arrays, read_meta
from rvfldl_dask.storage._registry import resolve_model

FILES = Path(__file__).with_name("format_1")


def test_a_store(tmp_path):
    store = Store.open(FILES / "store")
    X, y = contents(store)
    assert X.tolist() == [[1, 2], [3, 4], [5.5, 6], [7, 8]]
    assert y.tolist() == ["007", "é", "7", "é"]
    assert (store.version, store.feature_names, store.image_shape) == (4, ("a", "b"), (1, 2))
    assert [(batch.number, batch.reason) for batch in store.withdrawn] == [(3, "a mistake")]
    assert store.select([3]).sample_names(0, 1) == ["x/only.png"]
    assert Store.open(FILES / "store", 1).n_samples == 2
    grown = write_blocks(shutil.copytree(FILES / "store", tmp_path / "copy"), [([[9, 9]], [7])], append=True)
    assert contents(grown)[1].tolist() == [*y, "7"]


def test_a_registry_and_its_models(tmp_path):
    registry = Registry(shutil.copytree(FILES / "registry", tmp_path / "copy"))
    assert [(entry.version, entry.record) for entry in registry.versions()] == [
        (n, {"seed": n}) for n in (1, 2)
    ]
    assert read_meta(resolve_model(registry.url)) == {"value": 2}
    assert np.array_equal(read_arrays(registry.model_url(), "model")["weights"], [[2, 2]])
    assert (registry.rollback(), registry.add(saver(3))) == (1, 3)


@pytest.mark.parametrize("name", ["default", "paper", "image", "dense", "sparse", "svgdl", "gebddl"])
def test_an_estimator_answers_and_learns_as_it_did(name):
    """The models were fitted on the middle pixels of 60 of scikit-learn's digits."""
    answers, model = np.load(FILES / "models" / "answers.npz"), load_model(FILES / "models" / name)
    X, labelled = answers["X"], hasattr(model, "classes_")

    def answer():
        return model.predict_proba(X) if labelled else model.inverse_transform(model.transform(X))

    np.testing.assert_allclose(answer(), answers[name], atol=1e-6)
    if name in ("default", "image", "dense", "sparse"):
        assert model.partial_fit(X, answers["y"]).n_samples_seen_ == 90
        np.testing.assert_allclose(answer(), answers[f"{name} updated"], atol=1e-4)
