import pickle
from itertools import pairwise

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from rvfldl_dask import StorageError
from rvfldl_dask.storage._output import output_array


@pytest.mark.parametrize("shape", [(9000,), (9000, 2), (8192, 2, 2)])
def test_ranges_in_any_order_give_a_plain_zarr_array(anywhere, shape):
    values = np.random.default_rng(0).random(shape, dtype="f4")
    ranges = list(pairwise([0, 10, 10, 20, 8192, shape[0]]))
    with output_array(anywhere, shape, "f4", {"what": "codes"}) as output:
        for start, stop in [*reversed(ranges), ranges[0]]:  # a task may run twice
            blocks = np.array_split(values[start:stop], 3)
            assert pickle.loads(pickle.dumps(output)).write(start, blocks) == stop - start
    array = zarr.open_array(anywhere, mode="r")
    assert_array_equal(array[:], values, strict=True)
    assert array.attrs["what"] == "codes"
    with pytest.raises(StorageError, match="already exists"), output_array(anywhere, shape, "f4"):
        pass


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ([(0, 4), (6, 10)], "row 4 .* never written"),
        ([(0, 9)], "row 9 .* never written"),
        ([(0, 6), (4, 10)], "row 4 .* two tasks"),
        ([(0, 11)], "do not fit"),
    ],
)
def test_an_array_that_is_not_covered_exactly_is_absent(tmp_path, ranges, message):
    with pytest.raises(StorageError, match=message), output_array(tmp_path / "out", (10,), "f8") as output:
        for start, stop in ranges:
            output.write(start, [np.ones(stop - start)])
    assert not (tmp_path / "out").exists()


def test_of_two_jobs_the_later_one_gets_the_path(tmp_path):
    with pytest.raises(StorageError, match="taken over"), output_array(tmp_path, (3,), "f8") as first:
        first.write(0, [np.zeros(3)])
        with output_array(tmp_path, (3,), "f8") as second:
            second.write(0, [np.ones(3)])
    assert zarr.open_array(tmp_path, mode="r")[:].tolist() == [1, 1, 1]


def test_a_folder_of_the_users_is_not_taken_for_leftovers(tmp_path):
    (tmp_path / "c").write_text("mine")
    with pytest.raises(StorageError, match="already exists"), output_array(tmp_path, (3,), "f8"):
        pass
    assert (tmp_path / "c").read_text() == "mine"
