"""Every later release must read the files in format_1/. Never write them again; add a folder instead."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from stored_data import contents, flip_bit, saver

from rvfldl_dask import StorageError, load_model
from rvfldl_dask.storage import ReadOptions, Registry, Store, ingest, restore, withdraw, write_blocks
from rvfldl_dask.storage._bundle import read_arrays, read_meta
from rvfldl_dask.storage._recognition import _options_text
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


def test_a_store_keeps_its_identity_through_changes_in_a_later_format(tmp_path):
    old, copy = Store.open(FILES / "store"), shutil.copytree(FILES / "store", tmp_path / "copy")
    assert (old.data_version, old.task, old.column_kinds) == ("37f2dd51bbb410f9", "classification", None)
    write_blocks(copy, [({"b": [np.nan], "a": [9]}, ["new"])], append=True)
    assert restore(copy, 3).n_samples == 6
    withdraw(copy, 3)
    for store in (withdraw(copy, 4), Store.open(copy, 4), Store.open(copy, 5).select([1, 2])):
        assert (store.store_id, store.data_version) == (old.store_id, old.data_version)
        store.verify()
    np.testing.assert_array_equal(contents(Store.open(copy, 5))[0][-2:], [[7, 8], [9, np.nan]])


def test_a_source_is_known_by_its_rows_however_they_are_typed_now(tmp_path):
    copy, (X, y) = (
        shutil.copytree(FILES / "store", tmp_path / "copy"),
        contents(Store.open(FILES / "store", 1)),
    )
    for name, rows in [("same", X.astype("f2")), ("other", X + np.array([[0], [1]]))]:
        np.savez(tmp_path / f"{name}.npz", X=rows, y=y)
    report = ingest(tmp_path / "*.npz", copy, append=True)
    assert {Path(name).stem: batch.number for name, batch in report.known.items()} == {"same": 1}
    assert [Path(added.batch.source).stem for added in report.added] == ["other"]


@pytest.mark.parametrize(("harm", "message"), [(Path.unlink, "is missing"), (flip_bit, "is damaged")])
def test_harm_to_a_chunk_is_named(tmp_path, harm, message):
    copy = shutil.copytree(FILES / "store", tmp_path / "copy")
    harm(next(copy.rglob("X/c/1/0")))
    for read in (contents, Store.verify):
        with pytest.raises(StorageError, match=f"chunk .*X/c/1/0 {message}"):
            read(Store.open(copy))


def test_fingerprints_hash_the_options_as_they_did():
    text = (
        "(None, 'y', (), None, None, None, None, None, None, None, (), None, None, None, None, None, 'stop')"
    )
    for on_error in (None, "stop"):
        assert _options_text(ReadOptions(label_column="y", on_error=on_error)) == text
    assert _options_text(ReadOptions(label_column="y", id_columns=["id"])) != text


def test_a_registry_and_its_models(tmp_path):
    registry = Registry(shutil.copytree(FILES / "registry", tmp_path / "copy"))
    assert [(entry.version, entry.record) for entry in registry.versions()] == [
        (n, {"seed": n}) for n in (1, 2)
    ]
    assert read_meta(resolve_model(registry.url)[0]) == {"value": 2}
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
