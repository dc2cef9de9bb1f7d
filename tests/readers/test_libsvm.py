import bz2
import io

import numpy as np
import pytest
from readers.reading import read, refused, write
from sklearn.datasets import dump_svmlight_file

from rvfldl_dask.storage._readers import Expected

X = np.round(np.random.default_rng(0).normal(size=(120, 6)).clip(0), 3)
y = np.where(np.arange(120) % 2, 1, -1)

pytestmark = pytest.mark.usefixtures("small_pieces")


def dumped(X, y, **options):
    buffer = io.BytesIO()
    dump_svmlight_file(X, y, buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        dumped(X, y, zero_based=False).replace(b"\n1 ", b"\n+1 "),
        dumped(X, y, zero_based=True, comment="from 0"),
        dumped(X, y, zero_based=False, query_id=np.arange(120)),
        b"\xef\xbb\xbf" + dumped(X, y, zero_based=False).replace(b"\n", b" \r\n\r\n"),
        bz2.compress(dumped(X, y, zero_based=False)),
    ],
    ids=["from 1", "from 0", "qid", "Windows", "bzip2"],
)
def test_libsvm_is_told_by_its_content(tmp_path, content):
    read(write(tmp_path / "data", content)).check(X, y)


def test_a_file_need_not_show_every_index(tmp_path):
    inner = X * [0, 1, 1, 1, 1, 0]
    training = read(write(tmp_path / "a.svm", dumped(X, y, zero_based=True))).reading
    path = write(tmp_path / "b.svm", dumped(inner, y, zero_based=True))
    read(path, Expected(6, training.feature_names)).check(inner, y)
    read(path, n_features=6, first_index=0).check(inner, y)
    read(tmp_path).check(np.vstack([X, inner]), [*y, *y])
    path.rename(tmp_path / "0.svm")
    read(tmp_path).check(np.vstack([inner, X]), [*y, *y])


@pytest.mark.parametrize("text", [b"1 2:x", b"1 3:1 2:1", b"1 2:nan", b"cat 1:1", b"1,2 1:1"])
def test_a_bad_line_is_named_or_set_aside(tmp_path, text):
    lines = dumped(X, y, zero_based=False).splitlines()
    lines[100] = text
    path = write(tmp_path / "data", b"\n".join(lines))
    refused(path, "line 101: ", on_error="stop")
    read(path, on_error="skip").check(np.delete(X, 100, axis=0), np.delete(y, 100))


def test_indices_past_the_width_or_the_limit(tmp_path):
    refused(write(tmp_path / "a", "1 1:1 99999999999:1\n"), "more than the limit")
    refused(write(tmp_path / "a", "1 1:1 9:1\n"), "index 9.*beyond 5 features", n_features=5)
    refused(tmp_path / "a", "9 features, and the model has 5", Expected(5, owner="the model"))
