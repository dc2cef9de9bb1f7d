"""Any number of rows from MNIST's 60,000, made and written in blocks."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from common import Data

from rvfldl_dask.storage import Store, write_blocks

# The smallest shifts come first. Up to 5 pixels each way gives 121 distinct copies: 7,260,000 rows.
SHIFTS = sorted(product(range(-5, 6), repeat=2), key=lambda shift: (np.hypot(*shift), shift))


def blocks(mnist: Data, n_rows: int, first_copy: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a shifted copy of the training set at a time."""
    padded = np.pad(mnist.X_train.reshape(-1, 28, 28), ((0, 0), (5, 5), (5, 5)))
    for copy, start in enumerate(range(0, n_rows, len(padded)), first_copy):
        (down, right), count = SHIFTS[copy], n_rows - start
        images = padded[:count, 5 + down : 33 + down, 5 + right : 33 + right]
        yield images.reshape(-1, 784), mnist.y_train[:count]


def as_store(mnist: Data, n_rows: int, work: Path, shifted: bool = True) -> Path:
    """A store of these rows, or else of whole, exact copies, unless an earlier run left one."""
    path = work / f"{'shifted' if shifted else 'repeated'}-{n_rows}.zarr"
    if not path.exists():
        exact = [(mnist.X_train, mnist.y_train)] * (n_rows // len(mnist.y_train))
        write_blocks(path, blocks(mnist, n_rows) if shifted else exact)
    assert Store.open(path).n_samples == n_rows
    return path


def as_files(mnist: Data, n_rows: int, work: Path, first_copy: int = 0) -> tuple[Path, Path]:
    """One .npy file of these rows and one of their labels, unless an earlier run left them."""
    rows, labels = (work / f"shifted-{n_rows}-{first_copy}-{part}.npy" for part in "Xy")
    if not labels.exists():
        with rows.open("wb") as file:
            header = {"descr": mnist.X_train.dtype.str, "fortran_order": False, "shape": (n_rows, 784)}
            np.lib.format.write_array_header_1_0(file, header)
            for X, _ in blocks(mnist, n_rows, first_copy):
                X.tofile(file)
        np.save(labels, np.resize(mnist.y_train, n_rows))
    return rows, labels
