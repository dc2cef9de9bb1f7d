"""Rounds of coding and refitting."""

import numpy as np
import pytest
from internals import array_source

from rvfldl_dask._coders.base import CoderFitting
from rvfldl_dask._coders.horseshoe import HorseshoeSpec
from rvfldl_dask._coders.horseshoe.coder import draw_horseshoe
from rvfldl_dask._coders.rounds import next_atoms, refit
from rvfldl_dask._coders.sparse import SparseSpec
from rvfldl_dask._coders.sparse.coder import sparse_coder
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.scaling import Scaler, unit_rows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.local import LocalExecutor


def start(kind, atoms):
    if kind == "sparse":
        return sparse_coder(atoms, 4)
    return draw_horseshoe(unit_rows(atoms), 0.01, 1, 0.01, np.random.default_rng(0))


def learn(coder, X, n_rounds):
    """Rounds on raw rows, from this coder."""

    class Spec(SparseSpec if coder.is_sparse else HorseshoeSpec):
        def on_atoms(self, *_):
            return coder

    scaler, rng = Scaler("none", np.ones(1)), np.random.default_rng(0)
    fitting = CoderFitting(
        array_source(X), len(X), Block(X, None, None), X, scaler, 1, "float64", rng, LocalExecutor()
    )
    return Spec(supervised=False, seed=0, n_rounds=n_rounds).fit(fitting)


def error(coder, X):
    return np.square(X - coder.encode(X) @ coder.atoms).mean()


@pytest.mark.parametrize("kind", ["sparse", "horseshoe"])
def test_a_refit_is_weighted_least_squares_on_the_codes(kind, digits_split):
    X = digits_split[0][:400]
    weights, coder = np.random.default_rng(0).random(400), start(kind, digits_split[1][:12])
    sums = coder.sums(X[:150], weights[:150]) + coder.sums(X[150:], weights[150:])
    codes, root = coder.encode(X), np.sqrt(weights)[:, None]
    expected = np.linalg.lstsq(root * codes, root * X)[0]
    np.testing.assert_allclose(refit(coder.atoms, sums, mu=0), expected, atol=1e-6)
    squares = np.square(X - codes @ expected).mean(axis=1)
    assert sums.squared_error(expected) / (64 * sums.weight) == pytest.approx(
        np.average(squares, weights=weights)
    )


@pytest.mark.parametrize(("kind", "n_atoms"), [("sparse", 40), ("horseshoe", 8)])
def test_rounds_lower_the_error_however_the_rows_are_cut(kind, n_atoms, digits_split, monkeypatch):
    train, test = digits_split[:2]
    first = start(kind, train[:n_atoms])
    coder, errors = learn(first, train, 3)
    assert len(errors) == 3
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] == pytest.approx(error(coder, train), rel=0.1)
    assert error(coder, test) < 0.75 * error(first, test)
    np.testing.assert_allclose(np.linalg.norm(coder.atoms, axis=1), 1)
    monkeypatch.setattr(Source.partitions, "__defaults__", (300,))
    np.testing.assert_allclose(learn(first, train, 3)[0].atoms, coder.atoms, atol=1e-9)


def test_no_rounds_leave_the_atoms(digits_split):
    first = start("sparse", digits_split[0][:20])
    coder, errors = learn(first, digits_split[0], 0)
    assert errors == ()
    np.testing.assert_array_equal(coder.atoms, first.atoms)


@pytest.mark.parametrize("kind", ["sparse", "horseshoe"])
def test_an_unused_atom_gives_way_to_the_worst_fitted_row(kind):
    X = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 5, 0], [0, 2, 0, 0]])
    coder = start(kind, np.eye(4)[[0, 3, 1]])
    atoms = next_atoms(coder.atoms, coder, coder.sums(X, np.ones(4)), X)
    np.testing.assert_allclose(atoms, [[1, 0, 0, 0], X[2] / np.sqrt(26), [0, 1, 0, 0]])


def test_a_planted_dictionary_is_recovered():
    rng = np.random.default_rng(0)
    truth = unit_rows(rng.standard_normal((40, 32)))
    codes = rng.standard_normal((2000, 40)) * (rng.random((2000, 40)).argsort(axis=1) < 3)
    X = codes @ truth + 0.01 * rng.standard_normal((2000, 32))
    coder, _ = learn(sparse_coder(X[:40]), X, "auto")
    assert (np.abs(truth @ coder.atoms.T).max(axis=1) > 0.99).mean() >= 0.85
