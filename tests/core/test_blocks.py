"""Properties of the block steps and their merges."""

import pickle
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import array_source
from numpy.testing import assert_allclose, assert_array_equal

from rvfldl_dask import StorageError
from rvfldl_dask._coders.horseshoe.coder import draw_horseshoe
from rvfldl_dask._data.blocks import Block, join, rebatch
from rvfldl_dask._data.hashing import RowHasher, row_hashes
from rvfldl_dask._data.sampling import SampleSize, sample_rows
from rvfldl_dask._data.scaling import SCALINGS, fit_scaler
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._linalg import lapack
from rvfldl_dask._linalg.sums import BlockSummer, add_in_place
from rvfldl_dask._rvfldl.feature_map import EnhancedCodes
from rvfldl_dask._rvfldl.folds import Folds
from rvfldl_dask._stored import flatten, rebuild

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 60), st.integers(1, 40), st.integers(1, 25))
def test_sums_do_not_depend_on_the_blocks(seed, n, d, size):
    rng = np.random.default_rng(seed)
    rows = Block(rng.normal(size=(n, d)), rng.integers(3, size=n), rng.uniform(0.1, 2, n))
    features = EnhancedCodes(
        draw_horseshoe(rng.normal(size=(8, d)), 0.01, 1, 0.01, rng), None, rng.normal(size=8)
    )
    parts = []
    for partition in rows.split(2 * size):
        summer, total = BlockSummer([range(9)], "float64", {}), None
        for block in partition.split(size):
            x1 = features.enhance(features.encode(block.X, None), summer.room(len(block), 9))
            [part] = summer.sums(x1, block.X, np.eye(3)[block.labels], block.weights, as_factors=seed % 2)
            total = add_in_place(total, part)
        parts.append(total)
    sums = sum(parts[1:], parts[0])
    x1 = np.column_stack([features.coder.encode(rows.X) - features.shift, np.ones(n)])
    weighted = x1.T * rows.weights
    assert_allclose(lapack.unpack(sums.gram), np.tril(weighted @ x1), atol=1e-9)
    assert_allclose(sums.cross.multiplied(np.float64), weighted @ rows.X, atol=1e-9)
    assert_allclose(sums.targets, weighted @ np.eye(3)[rows.labels], atol=1e-9)
    assert sums.n_rows == n


@given(seeds, st.integers(1, 200), st.integers(1, 30), st.integers(1, 50), st.integers(0, 9))
def test_the_sample_depends_on_neither_order_nor_partitions(seed, n, size, partition_rows, per_class):
    rng = np.random.default_rng(seed)
    X, labels = rng.integers(6, size=(n, 2)), rng.integers(2, size=n)

    def sample(order, partition_rows):
        source, wanted = array_source(X[order], labels[order], np.arange(2)), SampleSize(size, per_class)
        with patch("rvfldl_dask._data.sampling._PARTITION_ROWS", partition_rows):
            return sample_rows(source, RowHasher(seed), wanted, LocalExecutor()).sample.rows

    whole, pieces = sample(np.arange(n), n), sample(rng.permutation(n), partition_rows)
    for name in ("X", "labels", "weights"):
        assert_array_equal(getattr(whole, name), getattr(pieces, name))
    copies = [
        ((row == X).all(axis=1) & (labels == label)).sum()
        for row, label in zip(whole.X, whole.labels, strict=True)
    ]
    assert_array_equal(whole.weights, copies)
    for label in (0, 1):
        assert (whole.labels == label).sum() >= min(per_class, len(np.unique(X[labels == label], axis=0)))


def test_folds_are_even_and_ignore_the_dtype():
    X = np.random.default_rng(0).integers(256, size=(30_000, 5)).astype(np.uint8)
    assert_array_equal(row_hashes(X), row_hashes(X.astype(np.float64)))
    hashes = RowHasher(3).hashes(Block(X, None, None))
    groups = Folds(RowHasher(3), 3, np.sort(hashes)[:300]).groups(Block(X, None, None))
    assert_allclose(np.bincount(groups), [9900, 9900, 9900, 300], rtol=0.03)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=8).filter(sum), st.integers(1, 12))
def test_rebatching_keeps_every_row_in_order(lengths, size):
    pieces = np.split(np.arange(sum(lengths))[:, None], np.cumsum(lengths)[:-1])
    blocks = list(rebatch((Block(X, None, np.ones(len(X))) for X in pieces), size))
    assert_array_equal(join(blocks).X[:, 0], np.arange(sum(lengths)))
    assert {len(block) for block in blocks[:-1]} <= {size}


@given(seeds, st.integers(1, 30), st.integers(1, 5), st.sampled_from([np.float32, np.float64]))
def test_lapack_agrees_with_numpy(seed, width, columns, dtype):
    rng = np.random.default_rng(seed)
    rows, right = rng.normal(size=(4 * width + 5, width)).astype(dtype), rng.normal(size=(width, columns))
    gram = rows.T.astype(float) @ rows
    packed = lapack.packed_gram(rows, np.empty((width, width), dtype, order="F"))
    assert_allclose(lapack.packed_diagonal(packed), np.diag(gram), rtol=1e-5)
    assert_allclose(lapack.symmetric_product(lapack.unpack(packed), right), gram @ right, atol=1e-3)
    solution = lapack.cholesky_solve(lapack.cholesky_in_place(lapack.unpack(packed)), right)
    assert_allclose(solution, np.linalg.solve(gram, right), atol=1e-5)


@pytest.mark.parametrize("shape", [(6,), (6, 3)])
@pytest.mark.parametrize("lowest", [0.5, -0.5])
def test_a_symmetric_system_is_solved_even_if_it_is_indefinite(lowest, shape):
    rng = np.random.default_rng(0)
    axes, right = np.linalg.qr(rng.normal(size=(6, 6)))[0], rng.normal(size=shape)
    matrix = (axes * [lowest, 1, 2, 3, 4, 5]) @ axes.T
    solution = lapack.solve_nearly_positive(matrix, right)
    assert_allclose(matrix @ solution, right, atol=1e-12)


@pytest.mark.parametrize("kind", [kind for kind in SCALINGS if kind != "unit"])
def test_scalings_can_be_undone(kind):
    X = np.random.default_rng(0).normal(size=(50, 4)) * [1e-3, 1, 1e5, 0] + [0, 1e6, 0, 7]
    scaler = fit_scaler(kind, X)
    assert_allclose(scaler.undo(scaler.apply(X)), X, rtol=1e-9)


def test_only_known_parts_are_saved_or_built():
    with pytest.raises(StorageError, match="cannot store"):
        flatten({"a": object()}, {})
    with pytest.raises(StorageError, match="unknown kind 'later-coder'"):
        rebuild({"part": "later-coder", "fields": {}}, {})


@pytest.mark.parametrize("offset", [0, 3])
def test_a_block_arrives_aligned_and_is_copied_only_for_that(offset):
    """Dask sends a pickle's buffers apart, and receives them as slices of one."""
    sent, buffers = Block(np.arange(12.0).reshape(4, 3), None, np.ones(4)), []
    header = pickle.dumps(sent, protocol=5, buffer_callback=buffers.append)
    message = np.frombuffer(bytes(offset) + b"".join(buffers), np.uint8).copy()
    arrived = pickle.loads(header, buffers=np.split(message[offset:], [sent.X.nbytes]))
    assert arrived.labels is None
    for part, expected in ((arrived.X, sent.X), (arrived.weights, sent.weights)):
        assert_array_equal(part, expected)
        assert part.flags.aligned and np.shares_memory(part, message) == (offset == 0)
