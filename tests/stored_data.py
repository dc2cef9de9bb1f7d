"""Small stores and models for the tests of storage."""

import numpy as np

from rvfldl_dask.storage import Store
from rvfldl_dask.storage._bundle import write_bundle


def sample(n_rows, seed=0, n_features=4, classes=(0, 1, 2)):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)), np.array(classes)[np.arange(n_rows) % len(classes)]


def contents(store, start=0, stop=None):
    """A store's rows and labels."""
    store = store if isinstance(store, Store) else Store.open(store)
    rows, labels = zip(*store.slice(start, store.n_samples if stop is None else stop).read(), strict=True)
    return np.concatenate(rows), None if store.classes is None else store.classes[np.concatenate(labels)]


def saver(value):
    """A `save` function for a model that can be told by its value."""
    groups = {"model": {"weights": np.full(900, str(value))}, "sums": {"gram": np.eye(40)}}
    return lambda url: write_bundle(url, {"value": value}, groups)


def flip_bit(path, position=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    path.write_bytes(data)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
