import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from PIL import Image
from stored_data import contents, files_in, sample

from rvfldl_dask import InputError, StorageError
from rvfldl_dask.storage import ReadOptions, Store, ingest, restore, withdraw


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def arrive(url, seed, n_rows=12, **options):
    X, y = sample(n_rows, seed, **options)
    with fsspec.open(url, "wb") as file:
        np.savez(file, X=X, y=y)
    return X


def names(sources):
    return [Path(name).name for name in sources]


def refuse_to_read(function, items):
    raise AssertionError("a source was read")


def test_files_become_batches_in_order_whichever_finishes_first():
    rows = [arrive(f"in/{day}.npz", day) for day in range(3)]
    report = ingest("in", "store", chunk_rows=5, run=lambda f, items: [*map(f, items[::-1])][::-1])
    assert (report.version, report.batches) == (1, [1, 2, 3])
    assert names(batch.source for batch in Store.open("store").batches) == ["0.npz", "1.npz", "2.npz"]
    assert_array_equal(contents("store")[0], np.vstack(rows))


@pytest.mark.parametrize("remote", [False, True])
def test_the_life_of_a_source(request, tmp_path, remote):
    base = f"{request.getfixturevalue('bucket')}/{tmp_path.name}" if remote else str(tmp_path)
    source, store = f"{base}/in/*.npz", f"{base}/store"
    arrive(f"{base}/in/a.npz", 0)
    assert ingest(source, store, append=True).batches == [1]
    report = ingest(source, store, append=True, run=refuse_to_read)
    assert (report.version, report.batches, names(report.known)) == (1, [], ["a.npz"])

    mended, new = arrive(f"{base}/in/a.npz", 1), arrive(f"{base}/in/b.npz", 2, classes=(2, 7))
    report = ingest(source, store, append=True)
    assert (report.batches, names(report.changed)) == ([2], ["a.npz"])
    assert Store.open(store).classes.tolist() == [0, 1, 2, 7]

    withdraw(store, 1)
    assert ingest(source, store, append=True).batches == [3]
    assert_array_equal(contents(store)[0], np.vstack([new, mended]))
    withdraw(store, 2)
    assert ingest(source, store, append=True, run=refuse_to_read).batches == []
    assert ingest(f"{base}/in/b.npz", store, append=True, again=True).batches == [4]


def test_a_touched_or_copied_file_is_recognised_and_read_only_once():
    arrive("in/a.npz", 0)
    ingest("in", "store")
    os.utime("in/a.npz", (1, 1))
    shutil.copy("in/a.npz", "in/copy.npz")
    for run in (None, refuse_to_read):
        report = ingest("in", "store", append=True, chunk_rows=5, run=run)
        assert (report.version, names(report.known), report.changed) == (1, ["a.npz", "copy.npz"], {})
    assert len(list(Path("store/segments").iterdir())) == 1


def test_a_change_shows_even_with_the_old_size_and_time():
    arrive("in/a.npz", 0)
    before = Path("in/a.npz").stat()
    ingest("in", "store")
    arrive("in/a.npz", 0, classes=(1, 0, 2))
    os.utime("in/a.npz", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path("in/a.npz").stat().st_size == before.st_size
    assert names(ingest("in", "store", append=True).changed) == ["a.npz"]


def test_a_file_of_labels_belongs_to_its_source():
    np.save("X.npy", sample(6)[0])
    np.save("y.npy", np.arange(6) % 2)
    options = ReadOptions(labels="y.npy")
    ingest("X.npy", "store", options)
    np.save("y.npy", np.arange(6) % 3)
    assert names(ingest("X.npy", "store", options, append=True).changed) == ["X.npy"]


def test_equal_files_of_one_ingest_are_both_added_with_a_note():
    for name in "ab":
        arrive(f"in/{name}.npz", 0)
    report = ingest("in", "store")
    assert report.batches == [1, 2]
    assert "it has the same rows as batch 1" in report.added[1].notes


def test_writers_at_once_add_each_source_once():
    rows = [arrive(f"in/{day}.npz", day) for day in range(3)]
    with ThreadPoolExecutor(6) as pool:
        reports = list(pool.map(lambda day: ingest(f"in/{day % 3}.npz", "store", append=True), range(6)))
    assert sorted(number for report in reports for number in report.batches) == [1, 2, 3]
    assert_array_equal(np.sort(contents("store")[0], axis=0), np.sort(np.vstack(rows), axis=0))
    assert len(list(Path("store/segments").iterdir())) == 3


def test_a_writer_that_comes_second_fits_its_columns_to_the_firsts():
    Path("one.csv").write_text("a,b,label\n1,2,x\n3,4,y\n")
    Path("two.csv").write_text("b,a,label\n6,5.5,x\n8,7,z\n")

    def overtaken(function, items):
        ingest("one.csv", "store", append=True)
        return [*map(function, items)]

    assert ingest("two.csv", "store", append=True, run=overtaken).batches == [2]
    X, y = contents("store")
    assert (X.tolist(), y.tolist()) == ([[1, 2], [3, 4], [5.5, 6], [7, 8]], ["x", "y", "x", "z"])


def test_one_bad_file_stops_all_unless_bad_files_are_skipped():
    arrive("in/a.npz", 0)
    ingest("in", "store")
    arrive("in/b-wide.npz", 1, n_features=5)
    Path("in/c-cut.npz").write_bytes(Path("in/a.npz").read_bytes()[:200])
    np.savez("in/d-infinite.npz", X=np.full((2, 4), np.inf), y=[0, 1])
    np.savez("in/e-unlabelled.npz", X=np.ones((2, 4)))
    Path("in/f-empty.csv").touch()
    good = arrive("in/g.npz", 2)
    before = files_in(Path("store"))
    with pytest.raises(InputError):
        ingest("in", "store", append=True)
    assert files_in(Path("store")) == before

    report = ingest("in", "store", append=True, skip_bad=True)
    assert sorted(name[0] for name in names(report.failed)) == list("bcdef")
    assert all(Path(name).name in message for name, message in report.failed.items())
    assert_array_equal(contents(Store.open("store").select(report.batches))[0], good)
    assert len(list(Path("store/segments").iterdir())) == 2


def test_a_stray_first_file_does_not_shape_a_new_store():
    for seed, n_features in enumerate([5, 4, 4]):
        arrive(f"in/{seed}.npz", seed, n_features=n_features)
    assert names(ingest("in", "store", skip_bad=True).failed) == ["0.npz"]


def table(path, header, n_rows):
    rows = (",".join([*(f"{row}.5" for _ in header.split(",")), "xy"[row % 2]]) for row in range(n_rows))
    Path(path).write_text("\n".join([f"{header},label", *rows, ""]))


@pytest.mark.parametrize("stray", ["a,b", "a,b,other", "a,b,c,d"])
def test_the_layout_with_most_rows_founds_a_store(stray):
    table("in/0-stray.csv", stray, 2)
    table("in/1-stray.csv", stray, 3)
    table("in/real.csv", "a,b,c", 40)
    assert names(ingest("in", "store", skip_bad=True).failed) == ["0-stray.csv", "1-stray.csv"]
    assert (Store.open("store").feature_names, Store.open("store").n_samples) == (("a", "b", "c"), 40)


@pytest.mark.parametrize("broken", [False, True])
def test_a_stray_file_settles_neither_types_nor_task(broken):
    Path("in/0-stray.csv").write_text("size,zip,price\nsmall,1,1\nlarge,2,2\n")
    rows = (f"{row},{'AB'[row % 2]}1,{row / 7}\n" for row in range(300))
    Path("in/1-real.csv").write_text("size,zip,price\n" + "".join(rows))
    Path("in/2-short.csv").write_text("size,zip,price\n1,7,1\n2,8,2\n")
    if broken:
        Path("in/3.npz").write_bytes(b"PK\3\4")
    report = ingest("in", "store", ReadOptions(label_column="price"), skip_bad=True)
    assert names(added.batch.source for added in report.added) == ["1-real.csv", "2-short.csv"]
    store = Store.open("store")
    assert (store.column_kinds, store.task) == (("number", "category"), "regression")


def test_monthly_tables_bring_new_categories_and_fill_an_empty_column():
    months = [("007,3,Oslo,,1.5", "008,,Bern,,2"), ("009,4,Rome,fog,3", "010,5,Oslo,,4")]
    options = ReadOptions(task="regression", id_columns=["order"], label_column="delay")
    for month, rows in enumerate(months):
        Path(f"in/{month}.csv").write_text("\n".join(["order,items,town,why,delay", *rows, ""]))
        assert ingest("in", "nightly", options, append=True).batches == [month + 1]
    ingest("in", "at-once", options)
    for store in map(Store.open, ("nightly", "at-once")):
        assert (store.column_kinds, store.target_names) == (("number", "category", "category"), ("delay",))
        data = store.to_xarray()[["order", "items", "town", "why", "y"]].squeeze().to_dataframe()
        assert data[["order", "items", "town", "why", "y"]].astype(object).fillna(0).to_numpy().tolist() == [
            ["007", 3, "Oslo", 0, 1.5],
            ["008", 0, "Bern", 0, 2],
            ["009", 4, "Rome", "fog", 3],
            ["010", 5, "Oslo", 0, 4],
        ]
    os.utime("in/0.csv", (1, 1))
    assert names(ingest("in", "nightly", options, append=True).known) == ["1.csv", "0.csv"]


def test_a_wide_libsvm_file_gives_a_store_of_about_its_size():
    columns = np.sort(np.random.default_rng(0).choice(10**6, (200, 25), replace=False)) + 1
    lines = (f"{row % 2} " + " ".join(f"{at}:0.5" for at in found) for row, found in enumerate(columns))
    Path("wide.libsvm").write_text("\n".join(lines))
    ingest("wide.libsvm", "store", ReadOptions(n_features=10**6))
    assert sum(map(len, files_in(Path("store")).values())) < 1.2 * Path("wide.libsvm").stat().st_size
    assert_array_equal(np.flatnonzero(contents("store", 199)[0]) + 1, columns[199])


def test_appends_stop_at_the_limit_for_classes():
    for day in range(2):
        np.savez(f"in/{day}.npz", X=np.ones((45_000, 1)), y=np.arange(45_000) // 3 + 15_000 * day)
    report = ingest("in", "store", skip_bad=True)
    assert "would bring the store to 30,000 classes, and the limit is 20,000" in report.failed.popitem()[1]


def test_a_large_file_without_names_takes_none_from_a_stray_one():
    table("in/0-stray.csv", "p,q,r", 2)
    arrive("in/1.npz", 0, n_rows=90, n_features=3)
    table("in/real.csv", "a,b,c", 40)
    assert names(ingest("in", "store", skip_bad=True).failed) == ["0-stray.csv"]


def test_a_store_with_every_batch_withdrawn_takes_a_new_layout():
    table("in/0-stray.csv", "p,q", 2)
    ingest("in", "store")
    table("in/real.csv", "a,b,c", 40)
    assert names(ingest("in", "store", append=True, skip_bad=True).failed) == ["real.csv"]
    withdraw("store", 1)
    assert ingest("in", "store", append=True, skip_bad=True).batches == [2]
    store = Store.open("store")
    assert (store.feature_names, contents(store)[0].shape) == (("a", "b", "c"), (40, 3))
    for old in (Store.open("store", 1), store.select([1])):
        assert (old.feature_names, contents(old)[0].shape) == (("p", "q"), (2, 2))
    with pytest.raises(InputError, match="different columns"):
        store.select([1, 2])
    with pytest.raises(InputError, match="once every other batch is withdrawn"):
        restore("store", 1)
    withdraw("store", 2)
    store = restore("store", 1)
    assert (store.feature_names, store.data_version) == (("p", "q"), Store.open("store", 1).data_version)
    assert store.select([2]).n_features == 3


def test_only_bad_files_make_no_store():
    np.savez("in/infinite.npz", X=np.full((2, 4), np.inf), y=[0, 1])
    assert ingest("in", "store", skip_bad=True).version == 0
    assert not Path("store").exists()


def test_a_file_that_grows_while_it_is_read_is_not_added():
    Path("day.csv").write_text("a,b,label\n1,2,x\n3,4,y\n")

    def growing(function, items):
        results = [*map(function, items)]
        with Path("day.csv").open("a") as file:
            file.write("5,6,x\n")
        return results

    with pytest.raises(InputError, match=r"day\.csv changed while it was being read"):
        ingest("day.csv", "store", run=growing)
    assert not Path("store").exists()


def test_workers_with_a_disk_of_their_own_commit_nothing():
    def elsewhere(function, items):
        results = [*map(function, items)]
        shutil.move("store", "their-disk")
        return results

    arrive("in/a.npz", 0)
    with pytest.raises(StorageError, match="not visible here"):
        ingest("in", "store", run=elsewhere)
    assert not Path("store").exists()


def test_every_skipped_row_is_listed():
    Path("day.csv").write_text("a,b,label\n" + "1,2,x\n3,4,y\n5,,y\n" * 150)
    (added,) = ingest("day.csv", "store", ReadOptions(on_error="skip")).added
    listed = "".join(path.read_text() for path in sorted(Path(added.skipped_list).iterdir())).splitlines()
    assert (added.batch.n_samples, added.batch.n_skipped, len(set(listed))) == (300, 150, 150)
    assert list(added.skipped_rows) == listed[:100]


def test_images_keep_their_names():
    files = [f"{label}/{label}{number}.png" for label in ("cat", "é") for number in range(3)]
    for number, name in enumerate(files):
        Path("in", name).parent.mkdir(exist_ok=True)
        Image.new("L", (3, 2), number).save(f"in/{name}")
    ingest("in", "store", chunk_rows=4)
    arrive("more.npz", 0, n_rows=3, n_features=6)
    ingest("more.npz", "store", append=True)
    store = Store.open("store")
    assert store.image_shape == (2, 3)
    assert names(store.sample_names(3, 7)) == [*names(files[3:]), ""]
    assert store.select([2]).sample_names(0, 3) is None
    group = zarr.open_group(f"store/segments/{store.batches[0].segments[0].path}", mode="r")
    assert group["names"][:].tolist() == store.sample_names(0, 4)


def test_a_store_inside_its_source_folder_is_not_ingested():
    arrive("in/a.npz", 0)
    ingest("in", "in/store")
    arrive("in/b.npz", 1)
    assert ingest("in", "in/store", append=True).batches == [2]
