import pickle

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from rvfldl_dask import StorageError
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._output import OutputArray


def output_at(url, shape, chunk_rows=4):
    return OutputArray(locate(url), shape, np.dtype("f4"), chunk_rows)


@pytest.mark.parametrize("shape", [(9000,), (9000, 2), (8192, 2, 2)])
def test_chunks_in_any_order_give_a_plain_zarr_array(anywhere, shape):
    values, output = np.random.default_rng(0).random(shape, dtype="f4"), output_at(anywhere, shape, 4096)
    with output.filling({"what": "codes"}):
        for start in [*reversed(range(0, shape[0], 4096)), 0]:  # a task may run twice
            pickle.loads(pickle.dumps(output)).write(start, values[start : start + 4096])
    array = zarr.open_array(anywhere, mode="r")
    assert_array_equal(array[:], values, strict=True)
    assert array.attrs["what"] == "codes"
    with pytest.raises(StorageError, match="already exists"), output.filling():
        pass


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([(0, 4), (8, 10)], "never written"),
        ([(0, 4), (4, 8)], "never written"),
        ([(0, 4), (2, 6)], "at row 2 do not fit"),
        ([(0, 3)], "do not fit"),
        ([(8, 11)], "do not fit"),
    ],
)
def test_an_array_that_is_not_covered_exactly_is_absent(tmp_path, ranges, message):
    output = output_at(tmp_path / "out", (10,))
    with pytest.raises(StorageError, match=message), output.filling():
        for start, stop in ranges:
            output.write(start, np.ones(stop - start))
    assert not (tmp_path / "out").exists()


def test_of_two_jobs_the_later_one_gets_the_path(tmp_path):
    output = output_at(tmp_path, (3,))
    with pytest.raises(StorageError, match="taken over"), output.filling():
        output.write(0, np.zeros(3))
        with output.filling():
            output.write(0, np.ones(3))
    assert zarr.open_array(tmp_path, mode="r")[:].tolist() == [1, 1, 1]


def test_a_folder_of_the_users_is_not_taken_for_leftovers(tmp_path):
    (tmp_path / "c").write_text("mine")
    with pytest.raises(StorageError, match="already exists"), output_at(tmp_path, (3,)).filling():
        pass
    assert (tmp_path / "c").read_text() == "mine"
