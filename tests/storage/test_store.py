import io
import pickle
import shutil
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from stored_data import contents, files_in, flip_bit, sample, saver

from rvfldl_dask import InputError, StorageError
from rvfldl_dask.storage import Store, restore, withdraw, write_blocks


def test_append_withdraw_and_old_versions(anywhere):
    first, second = sample(25), sample(7, seed=1, classes=(2, 10))
    one = write_blocks(anywhere, [first], chunk_rows=10)
    two = write_blocks(anywhere, [second], append=True)
    assert (two.version, two.n_samples, two.classes.tolist()) == (2, 32, [0, 1, 2, 10])
    assert two.boundaries() == [0, 10, 20, 25, 32]
    assert_array_equal(contents(two)[0], np.vstack([first[0], second[0]]))
    assert_array_equal(contents(two)[1], np.hstack([first[1], second[1]]))

    three = withdraw(anywhere, 1, "bad labels")
    assert three.classes.tolist() == [2, 10]
    assert [(batch.number, batch.reason) for batch in three.withdrawn] == [(1, "bad labels")]
    assert_array_equal(contents(anywhere)[0], second[0])
    for earlier in (one, Store.open(anywhere, 1), Store.open(f"{anywhere}@1"), three.select([1])):
        assert_array_equal(contents(earlier)[0], first[0])
        assert earlier.data_version == one.data_version
    assert len({one.data_version, two.data_version, three.data_version}) == 3
    assert withdraw(anywhere, 1).version == 3

    four = restore(anywhere, 1)
    assert four.data_version == two.data_version
    assert [batch.restored for batch in four.batches] == [True, False]


@settings(max_examples=25, deadline=None, database=None)
@given(st.lists(st.integers(0, 30), max_size=4), st.integers(4, 40), st.integers(0, 29), st.integers(1, 40))
def test_any_slice_for_any_blocks_and_chunks(tmp_path_factory, cuts, chunk_rows, start, length):
    X, y = sample(30, classes=("b", "c", "a"))
    blocks = zip(np.split(X, sorted(cuts)), np.split(y, sorted(cuts)), strict=True)
    store = write_blocks(tmp_path_factory.mktemp("store"), blocks, chunk_rows=chunk_rows)
    rows, labels = contents(store, start, start + length)
    assert_array_equal(rows, X[start : start + length])
    assert_array_equal(labels, y[start : start + length])
    whole = write_blocks(tmp_path_factory.mktemp("whole"), [(X, y)])
    assert store.batches[0].digest == whole.batches[0].digest


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "u8", "f2", ">f4", "f8"])
def test_zarr_itself_reads_the_segments(tmp_path, dtype):
    X = np.asfortranarray(np.arange(46).reshape(23, 2) // 12).astype(dtype)  # the first chunk is all zeros
    y = sample(23, classes=("z", "a"))[1]
    store = write_blocks(tmp_path, [(X, y)], chunk_rows=5)
    groups = [zarr.open_group(tmp_path / "segments" / s.path, mode="r") for s in store.batches[0].segments]
    assert_array_equal(np.vstack([group["X"][:] for group in groups]), X)
    assert [group.attrs["classes"][code] for group in groups for code in group["y"][:]] == y.tolist()
    assert store.dtype == np.dtype(dtype).newbyteorder("=")
    assert_array_equal(contents(store)[0], X)


def test_dtypes_widen_within_and_across_batches(tmp_path):
    blocks = [np.full((3, 2), value, dtype) for value, dtype in [(200, "u1"), (-5, "i1"), (0.25, "f4")]]
    assert write_blocks(tmp_path, blocks[:2], chunk_rows=2).dtype == np.int16
    store = write_blocks(tmp_path, blocks[2:], append=True)
    assert {X.dtype.name for X, _ in store.slice(0, 9).read()} == {"float32"}
    assert_array_equal(contents(store)[0], np.vstack(blocks))


def test_a_source_may_refill_its_buffer(tmp_path):
    def blocks(buffer):
        for value in range(5):
            buffer[:] = value
            yield buffer

    store = write_blocks(tmp_path, blocks(np.empty((3, 1))), chunk_rows=7)
    assert_array_equal(contents(store)[0][:, 0], np.repeat(range(5), 3))


@pytest.mark.parametrize(
    ("batches", "classes"),
    [
        ([["007", "NA", "7", "తెలుగు"]], ["007", "7", "NA", "తెలుగు"]),
        ([["2", "10"]], ["10", "2"]),
        ([[2.0, 10.0], ["10", "3"]], [2, 3, 10]),
        ([[7, 8], ["007", "7"]], ["007", "7", "8"]),
        ([[0.5, 2.0], np.array([0.1], "f4")], [0.1, 0.5, 2.0]),
        ([[True, False]], [False, True]),
        ([[b"a", b"b"], np.array(["b", 1], object)], ["1", "a", "b"]),
        ([np.array([2**64 - 1, 1], "u8")], ["1", str(2**64 - 1)]),
    ],
)
def test_labels_are_matched_by_text_and_keep_their_type(tmp_path, batches, classes):
    for labels in batches:
        store = write_blocks(tmp_path, [(np.ones((len(labels), 1)), labels)], append=True)
    assert repr(store.classes.tolist()) == repr(classes)
    assert set(contents(store)[1].tolist()) == set(classes)


def test_columns_are_matched_by_name(tmp_path):
    X, _ = sample(5, n_features=3)
    write_blocks(tmp_path, [X], feature_names=["a", "b", "c"])
    store = write_blocks(tmp_path, [X[:, [2, 0, 1]]], feature_names=["c", "a", "b"], append=True)
    assert store.feature_names == ("a", "b", "c")
    assert_array_equal(contents(store)[0], np.vstack([X, X]))


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ([sample(3, n_features=5)], {}, "has 5 features, but the store has 4"),
        ([sample(3)[0]], {}, "has no labels, but the store has labels"),
        ([sample(3)], {"feature_names": "abcx"}, "lacks the store's columns 'd', and has .* 'x'"),
        ([sample(3)], {"image_shape": (4, 1)}, "images of 4x1, but the store has images of 2x2"),
        ([sample(3)], {"image_shape": (3, 3)}, "does not match the 4 features"),
        ([sample(3)], {"feature_names": "ab"}, "2 feature names for 4 features"),
        ([sample(3), sample(3, n_features=2)], {}, "rows of 2 features follow rows of 4"),
        ([sample(3), sample(3)[0]], {}, "some rows have labels"),
        ([sample(3), ([[0, 0, np.inf, 0]], [1])], {}, "infinity in row 3, column 2"),
        ([sample(3), (np.ones((2, 4)), [1, np.nan])], {}, "label in row 4 .* is nan"),
        ([(np.ones((2, 4)), ["a", None])], {}, "label in row 1 .* is None"),
        ([(np.ones((2, 4)), [1])], {}, "2 rows has labels of the shape"),
        ([np.array([["a"] * 4])], {}, "matrix of numbers"),
        ([list(sample(3))], {}, "or a tuple"),
        ([], {}, "no rows"),
        ([sample(3)], {"chunk_rows": 0}, "chunk_rows must be at least 1"),
    ],
)
def test_a_batch_that_does_not_fit_leaves_no_trace(tmp_path, blocks, options, message):
    write_blocks(tmp_path, [sample(3)], feature_names="abcd", image_shape=(2, 2))
    before = files_in(tmp_path)
    with pytest.raises(InputError, match=message):
        write_blocks(tmp_path, blocks, append=True, **{"chunk_rows": 2, **options})
    assert files_in(tmp_path) == before


def test_a_path_that_holds_something_is_left_alone(tmp_path):
    write_blocks(tmp_path / "store", [sample(3)])
    saver(1)(tmp_path / "model")
    (tmp_path / "mine/segments").mkdir(parents=True)
    (tmp_path / "mine/segments/notes.txt").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(StorageError, match="already exists; pass --append"):
        write_blocks(tmp_path / "store", [sample(3)])
    for name in ("model", "mine", "mine/segments/notes.txt", "."):
        with pytest.raises(StorageError, match="already exists and is not empty"):
            write_blocks(tmp_path / name, [sample(3)], append=True)
    with pytest.raises(StorageError, match=r"notes\.txt is a file"):
        write_blocks(tmp_path / "mine/segments/notes.txt/store", [sample(3)])
    assert files_in(tmp_path) == before


def test_asking_for_what_is_not_there(tmp_path):
    store = write_blocks(tmp_path / "store", [sample(3)])
    saver(1)(tmp_path / "model")
    for name, message in [
        ("absent", "does not exist"),
        ("model", "is a model, not a store"),
        (".", "is not a store"),
        ("store@2", "no version 2; its latest is 1"),
    ]:
        with pytest.raises(StorageError, match=message):
            Store.open(tmp_path / name)
    with pytest.raises(InputError, match="no batch 0"):
        withdraw(store.url, 0)
    with pytest.raises(InputError, match="not withdrawn"):
        restore(store.url, 1)


def test_a_store_with_every_batch_withdrawn_is_empty(tmp_path):
    write_blocks(tmp_path, [sample(3)])
    store = withdraw(tmp_path, 1)
    assert (store.n_samples, store.boundaries(), len(store.classes)) == (0, [0], 0)
    assert list(store.slice(0, 0).read()) == []


@pytest.mark.parametrize(
    ("pattern", "harm", "message"),
    [
        ("X/c/0/0", lambda path: path.unlink(), "chunk .*X/c/0/0 is missing"),
        ("y/c/0", lambda path: path.unlink(), "chunk .*y/c/0 is missing"),
        ("X/c/0/0", flip_bit, "chunk 1 of .*X/c/0/0 is damaged"),
        ("y/c/0", flip_bit, "chunk 1 of .*y/c/0 is damaged"),
        ("X/c/0/0", lambda path: path.write_bytes(b""), "is damaged"),
        ("X/c/0/0", lambda path: path.write_bytes(path.read_bytes()[:400]), "chunk 1 of .* is damaged"),
        ("X/c/0/0", lambda path: path.write_bytes(path.read_bytes()[:324] * 3), "chunk 1 of .* is damaged"),
        ("0-0/zarr.json", flip_bit, "zarr.json is damaged"),
        ("0-0", shutil.rmtree, "is missing"),
        ("00000001.json", flip_bit, "00000001.json is damaged"),
    ],
)
def test_damage_is_named(tmp_path, pattern, harm, message):
    write_blocks(tmp_path, [sample(20)], chunk_rows=10)
    harm(next(tmp_path.rglob(pattern)))
    with pytest.raises(StorageError, match=message):
        contents(tmp_path)
    with pytest.raises(StorageError, match=message):
        Store.open(tmp_path).verify()


def test_a_worker_needs_no_working_folder_and_notices_another_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(write_blocks("store", [sample(9)]))
    monkeypatch.chdir("/")
    pickle.loads(sent).check_readable()
    shutil.rmtree(tmp_path / "store")
    write_blocks(tmp_path / "store", [sample(9)])
    with pytest.raises(StorageError, match="holds another store"):
        pickle.loads(sent).check_readable()


def test_writers_at_once_lose_no_rows(anywhere):
    def append(writer):
        for turn in range(2):
            write_blocks(anywhere, [np.full((3, 1), 2 * writer + turn)], append=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    store = Store.open(anywhere)
    assert [batch.number for batch in store.batches] == list(range(1, 9))
    assert_array_equal(np.sort(contents(store)[0][:, 0]), np.repeat(range(8), 3))


def test_a_manifest_in_memory_is_never_read_half_written(monkeypatch):
    def slow_write(self, data):
        time.sleep(0.02)
        return io.BytesIO.write(self, data)

    monkeypatch.setattr(MemoryFile, "write", slow_write)
    test_writers_at_once_lose_no_rows(f"memory://tests/{uuid.uuid4().hex}")


def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak(n_blocks):
        tracemalloc.start()
        store = write_blocks(tmp_path / str(n_blocks), (sample(3000, n_features=64) for _ in range(n_blocks)))
        assert sum(len(X) for X, _ in store.slice(0, store.n_samples).read()) == 3000 * n_blocks
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < 1.2 * peak(4)
