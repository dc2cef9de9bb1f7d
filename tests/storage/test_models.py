"""Saved models, checkpoints and registries."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stored_data import files_in, flip_bit, sample, saver

from rvfldl_dask import InputError, StorageError
from rvfldl_dask.storage import Registry, write_blocks
from rvfldl_dask.storage._bundle import read_arrays, read_meta, require_free, write_bundle
from rvfldl_dask.storage._checkpoint import Checkpoint
from rvfldl_dask.storage._registry import resolve_model


def served(url):
    return read_meta(resolve_model(url)[0])["value"]


def test_a_bundle_gives_back_what_it_was_given(anywhere):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = {
        "runs.0.weights": matrix.T,
        "file": matrix[:, ::2].astype("f4"),
        "": np.array(["007", "తెలుగు"]),
        "empty": np.zeros((0, 3), bool),
        "scalar": np.array(2**63, "u8"),
        "dates": np.array(["2024-02-29"], "M8[D]"),
    }
    write_bundle(anywhere, {"name": "é", "sizes": [1, None]}, {"model": arrays, "sums": {}})
    assert read_meta(anywhere) == {"name": "é", "sizes": [1, None]}
    assert read_arrays(anywhere, "sums") == {}
    loaded = read_arrays(anywhere, "model")
    for name, array in arrays.items():
        assert_array_equal(loaded[name], array, strict=True)
    with pytest.raises(StorageError, match="already exists"):
        saver(2)(anywhere)


def test_objects_are_never_pickled(tmp_path):
    with pytest.raises(StorageError, match="holds Python objects"):
        write_bundle(tmp_path / "model", {}, {"model": {"a": np.ones(2)}, "sums": {"b": np.array([None])}})
    assert not (tmp_path / "model").exists()


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    write_bundle(tmp_path, {"value": 1}, {"model": {"weights": np.arange(20.0)}})
    for path, data in files_in(tmp_path).items():
        refused = 0
        for position in range(0, len(data), 3):
            flip_bit(path, position)
            try:
                meta, arrays = read_meta(tmp_path), read_arrays(tmp_path, "model")
            except StorageError:
                refused += 1
            else:  # the bit was padding, or a time in the zip file
                assert meta == {"value": 1}
                assert_array_equal(arrays["weights"], np.arange(20.0), strict=True)
            path.write_bytes(data)
        assert refused > len(data) / 6


def test_missing_and_foreign_files_are_named(tmp_path):
    for value in (1, 2):
        saver(value)(tmp_path / str(value))
    mine, other = (next(tmp_path.glob(f"{value}/model-*.npz")) for value in (1, 2))
    other.replace(mine)
    with pytest.raises(StorageError, match="is damaged"):
        read_arrays(tmp_path / "1", "model")
    with pytest.raises(StorageError, match=r"\.npz is missing"):
        read_arrays(tmp_path / "2", "model")
    (tmp_path / "2/model.json").unlink()
    with pytest.raises(StorageError, match="is incomplete"):
        read_meta(tmp_path / "2")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    saver(1)(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 4}))
    with pytest.raises(StorageError, match=r"model format 4.*upgrade rvfldl-dask"):
        read_meta(tmp_path)


def test_only_an_empty_place_is_free(tmp_path):
    require_free(tmp_path)
    (tmp_path / "model-old.npz").write_text("mine")
    for path in (tmp_path, tmp_path / "model-old.npz"):
        with pytest.raises(StorageError, match="already exists"):
            require_free(path)


def test_checkpoints_are_replaced_by_key(anywhere):
    checkpoint = Checkpoint(anywhere)
    assert checkpoint.load("a/b") is None
    for key, done in [("a/b", 1), ("other", 5), ("a/b", 2)]:
        checkpoint.save(key, {"done": done}, {"sum": np.full(3, done)})
    meta, arrays = Checkpoint(anywhere).load("a/b")
    assert (meta, arrays["sum"].tolist()) == ({"done": 2}, [2, 2, 2])
    assert checkpoint.load("other")[0] == {"done": 5}
    checkpoint.clear()
    assert checkpoint.load("other") is None


def test_a_damaged_checkpoint_counts_as_none_and_clearing_spares_other_files(tmp_path):
    checkpoint = Checkpoint(tmp_path)
    checkpoint.save("key", {}, {"sum": np.ones(500)})
    flip_bit(next(tmp_path.iterdir()))
    assert checkpoint.load("key") is None
    (tmp_path / "checkpoint-mine.npz").write_text("mine")
    checkpoint.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-mine.npz"]


def test_publish_roll_back_and_prune(anywhere):
    registry = Registry(anywhere)
    assert (registry.versions(), registry.current()) == ([], None)
    assert registry.add(saver("a"), {"metrics": {"accuracy": 0.5}}) == 1
    with pytest.raises(StorageError, match="no current version"):
        served(anywhere)
    registry.promote(1)
    registry.add(saver("refused"))
    assert served(anywhere) == "a"
    assert registry.add(saver("c"), promote=True) == 3
    assert (served(anywhere), served(f"{anywhere}@2")) == ("c", "refused")
    assert registry.rollback() == 1  # not 2, which never served
    assert [(v.version, v.current) for v in registry.versions()] == [(1, True), (2, False), (3, False)]
    assert registry.record(1) == {"metrics": {"accuracy": 0.5}}
    with pytest.raises(StorageError, match="no version that was current earlier"):
        registry.rollback()
    gone = registry.model_url(2)
    assert registry.prune(1) == [2]
    with pytest.raises(StorageError, match="does not exist"):
        read_meta(gone)
    with pytest.raises(StorageError, match="no version 2; it has 1, 3"):
        registry.promote(2)
    assert (served(anywhere), registry.add(saver("d"))) == ("a", 4)


def test_retention_spares_the_current_version_and_the_rollback(tmp_path):
    registry = Registry(tmp_path)
    for value in range(1, 12):
        registry.add(saver(value), promote=value <= 3)
    assert registry.prune(2) == [1, 4, 5, 6, 7, 8, 9]
    assert [version.version for version in registry.versions()] == [2, 3, 10, 11]
    assert len(list((tmp_path / "versions").iterdir())) == 4
    assert (served(tmp_path), registry.rollback(), served(tmp_path)) == (3, 2, 2)
    with pytest.raises(InputError, match="at least 1"):
        registry.prune(0)


def test_a_damaged_model_never_becomes_current(tmp_path):
    registry = Registry(tmp_path)
    registry.add(saver(1), promote=True)
    (damaged,) = tmp_path.glob("versions/*/model-*.npz")
    registry.add(saver(2), promote=True)
    flip_bit(damaged)
    for move in (registry.rollback, lambda: registry.promote(1)):
        with pytest.raises(StorageError, match="damaged"):
            move()
    with pytest.raises(StorageError, match="no model"):
        registry.add(lambda url: None, promote=True)
    assert (served(tmp_path), len(registry.versions())) == (2, 2)


def test_publishers_at_once_get_their_own_numbers(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda value: Registry(tmp_path).add(saver(value)), range(8)))
    assert sorted(numbers) == list(range(1, 9))
    assert [served(f"{tmp_path}@{number}") for number in numbers] == list(range(8))


def test_a_registry_takes_no_place_that_holds_something_else(tmp_path):
    write_blocks(tmp_path / "store", [sample(3)])
    saver(1)(tmp_path / "model")
    before = files_in(tmp_path)
    for name, message in [("store", "is a store"), ("model", "is a model"), (".", "not empty")]:
        with pytest.raises(StorageError, match=message):
            Registry(tmp_path / name).add(saver(2))
    assert files_in(tmp_path) == before
    with pytest.raises(StorageError, match="is a model, not a registry"):
        served(tmp_path / "model@1")
    saver(5)(tmp_path / "model@1")
    assert served(tmp_path / "model@1") == 5
