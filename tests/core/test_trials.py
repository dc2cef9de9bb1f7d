"""What training chooses on its pilot sample: eta, and the centres of the nodes."""

import numpy as np
import pytest
from equations import Transcription
from hypothesis import given
from hypothesis import strategies as st

from rvfldl_dask import RVFLDLClassifier
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._rvfldl.centres import deal_by_margin
from rvfldl_dask._rvfldl.tuning import smoothing_eta


@given(st.integers(2, 40), st.integers(1, 5), st.integers(1, 400))
def test_each_draw_gets_distinct_rows_and_half_of_them_lie_close(size, n_members, spare):
    margins = np.random.default_rng(spare).permutation(size + spare)
    for rows in deal_by_margin(margins, size, n_members, np.random.default_rng(0)):
        assert len(set(rows)) == len(rows) == size
        assert (margins[rows] < n_members * (size // 2)).sum() >= size // 2


def test_boundary_centres_gather_where_the_classes_meet():
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    gap = np.linalg.norm(X, axis=1) - 0.8
    y, near = (gap > 0).astype(int), {}
    for centres in ("auto", "random"):
        model = RVFLDLClassifier(n_hidden=200, n_runs=1, centres=centres, random_state=0).fit(X, y)
        near[centres] = np.mean(np.abs(gap[Transcription(model, X, y).centre_rows]) < 0.05)
    assert near["auto"] > 2 * near["random"]


@pytest.mark.parametrize(("params", "eta"), [({"eta": 0.3}, 0.3), ({"nodes": "sigmoid"}, 0.01)])
def test_eta_is_tried_only_where_it_is_free(digits_split, params, eta):
    X, _, y, _ = digits_split
    assert RVFLDLClassifier(30, n_hidden=50, random_state=0, **params).fit(X, y).eta_ == eta


def test_eta_grows_where_faint_directions_are_noise():
    rng = np.random.default_rng(0)
    signal = rng.uniform(-1, 1, (3000, 2))
    X = signal @ rng.standard_normal((2, 60)) + 0.7 * rng.standard_normal((3000, 60))
    y = (np.sin(3 * signal).prod(axis=1) > 0).astype(int)
    tried, fixed = (
        RVFLDLClassifier(60, n_hidden=100, eta=eta, random_state=0).fit(X[:2000], y[:2000])
        for eta in ("auto", 0.01)
    )
    assert tried.eta_ == 1
    assert tried.score(X[2000:], y[2000:]) > fixed.score(X[2000:], y[2000:])


@pytest.mark.parametrize(("n_rows", "eta"), [(1000, 1), (10_000, 0.3), (100_000, 0.1)])
def test_more_rows_are_smoothed_less(n_rows, eta):
    hashes = np.sort(RowHasher(0).hashes(Block(np.arange(n_rows)[:, None], None, None)))
    assert smoothing_eta(hashes[:2000]) == eta
