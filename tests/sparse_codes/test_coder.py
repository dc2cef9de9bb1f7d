"""The sparse coder against plain float64 least squares."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest

from rvfldl_dask import InputError, sparse_encode
from rvfldl_dask._coders.sparse import kernel as sparse_kernel
from rvfldl_dask._coders.sparse.coder import sparse_coder


def planted(n_features=64, n_atoms=128, n_rows=300, decibels=30, seed=0):
    """Signals of 5 Gaussian coefficients in noise; the atoms, the codes and the noise level."""
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((n_atoms, n_features))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = np.zeros((n_rows, n_atoms))
    for code in codes:
        code[rng.choice(n_atoms, 5, replace=False)] = rng.standard_normal(5)
    clean = codes @ atoms
    noise = np.sqrt(np.square(clean).mean()) / 10 ** (decibels / 20)
    return clean + noise * rng.standard_normal(clean.shape), atoms, codes, noise


def least_squares(row, atoms, support):
    values = np.linalg.lstsq(atoms[support].T, row)[0]
    return values, np.square(row - values @ atoms[support]).sum()


def stepwise(row, atoms, size, extra):
    """Forward selection of size + extra atoms, then backward elimination, by trying every choice."""
    support = []
    for _ in range(size + extra):
        others = [[*support, k] for k in range(len(atoms)) if k not in support]
        support = min(others, key=lambda trial: least_squares(row, atoms, trial)[1])
    for _ in range(extra):
        fewer = [[k for k in support if k != gone] for gone in support]
        support = min(fewer, key=lambda trial: least_squares(row, atoms, trial)[1])
    return sorted(support)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cap", [None, 15])
def test_finds_the_true_support_without_being_told_its_size(dtype, cap):
    X, atoms, truth, _ = planted()
    found = sparse_encode(X.astype(dtype), atoms, max_nonzero=cap)
    assert found.dtype == dtype
    hits = np.count_nonzero(found.toarray() * truth)
    assert hits / np.count_nonzero(truth) >= 0.95
    assert hits / found.nnz >= 0.93


def test_estimates_each_rows_own_noise():
    quiet, atoms, _, low = planted(decibels=40)
    loud, _, _, high = planted(decibels=20)
    levels = sparse_coder(atoms).solve(np.vstack([quiet, loud]))[1]
    np.testing.assert_allclose(np.median(levels.reshape(2, -1), axis=1), [low, high], rtol=0.05)


@pytest.mark.parametrize("masked", [False, True])
def test_support_and_values_are_those_of_stepwise_least_squares(masked):
    rng = np.random.default_rng(1)
    coder = sparse_coder(rng.standard_normal((30, 24)) + 1, max_nonzero=6, noise=0)
    rows = rng.standard_normal((6, 24))
    seen = rng.random(rows.shape) < (0.7 if masked else 1)
    codes = coder.solve(np.where(seen, rows, np.nan), seen if masked else None)[0].toarray()
    for row, keep, code in zip(rows, seen, codes, strict=True):
        support = stepwise(row[keep], coder.atoms[:, keep], 6, coder.look_ahead)
        assert np.flatnonzero(code).tolist() == support
        np.testing.assert_allclose(code[support], least_squares(row[keep], coder.atoms[:, keep], support)[0])


def test_values_are_the_posterior_mean_under_the_rows_own_scales():
    X, atoms, _, noise = planted(n_rows=20, decibels=12)
    for row, code in zip(X, sparse_coder(atoms, noise=noise).encode(X), strict=True):
        support = np.flatnonzero(code)
        scales, own = least_squares(row, atoms, support)[0], atoms[support]
        expected = np.linalg.solve(own @ own.T + np.diag(noise**2 / scales**2), own @ row)
        np.testing.assert_allclose(code[support], expected, rtol=1e-8)


def test_a_cap_binds_and_is_used_where_the_rest_is_detail(digits_split):
    train, test = digits_split[:2]
    sizes = np.diff(sparse_encode(test, train[:200], max_nonzero=12).indptr)
    assert sizes.max() == 12
    assert sizes.mean() > 11.5
    assert np.diff(sparse_encode(test, train[:200]).indptr).mean() < 9


def test_rows_under_a_given_noise_level_get_no_atoms():
    rng = np.random.default_rng(1)
    assert sparse_encode(rng.standard_normal((50, 64)), planted()[1], noise=2).nnz == 0


@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_codes_scale_with_the_rows(factor):
    X, atoms, _, _ = planted(n_rows=20)
    coder = sparse_coder(atoms.astype(np.float32))
    scaled = coder.encode((X * factor).astype(np.float32)) / factor
    np.testing.assert_allclose(scaled, coder.encode(X), atol=1e-4)


def test_zero_rows_and_zero_repeated_or_long_atoms():
    atoms = np.array([[0, 0, 0, 0], [3, 0, 0, 0], [3, 0, 0, 0], [0, 0.5, 0.5, 0]])
    X = np.array([[0, 0, 0, 0], [6, 0, 0, 0], [3, 1, 1, 0], [0, 0, 0, 1]], dtype=float)
    codes = sparse_encode(X, atoms, noise=0)
    assert np.diff(codes.indptr).tolist() == [0, 1, 2, 0]
    np.testing.assert_allclose(codes @ atoms, X * [1, 1, 1, 0], atol=1e-12)


def test_nearly_parallel_atoms_do_not_blow_up_in_float32():
    rng = np.random.default_rng(0)
    X = (rng.lognormal(size=(400, 30)) * np.logspace(-3, 3, 30)).astype(np.float32)
    errors = sparse_encode(X[100:], X[:100], noise=0) @ X[:100] - X[100:]
    assert (np.linalg.norm(errors, axis=1) / np.linalg.norm(X[100:], axis=1)).max() < 0.05


def test_threads_may_share_a_coder_and_the_loop_releases_the_gil():
    X, atoms, _, _ = planted()
    coder, results = sparse_coder(atoms), {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: coder.encode(X[n::2])})) for n in (0, 1)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in (0, 1):
        np.testing.assert_allclose(results[n], coder.encode(X)[n::2], atol=1e-12)
    assert sparse_kernel.code_rows.targetoptions["nogil"]
    assert len(pickle.dumps(coder)) == len(pickle.dumps(replace(coder)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_nonzero": 0}, "max_nonzero must be"),
        ({"noise": -1}, "noise must be"),
        ({"dictionary": np.ones((4, 9))}, "atoms must be rows"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        sparse_encode(**{"X": np.ones((2, 4)), "dictionary": np.eye(4), **change})
