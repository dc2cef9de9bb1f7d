"""The plain network's and the margin methods' samples hold a class of one row in 10,000."""

import numpy as np
import pytest

from rvfldl_dask import RVFLDLClassifier, SVGDLClassifier
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._margin import method as margin
from rvfldl_dask._rvfldl import drawing
from rvfldl_dask._rvfldl.held_out import HeldOut

N_ROWS, N_RARE = 400_000, 40


def rows(seed):
    X, y = np.random.default_rng(seed).standard_normal((N_ROWS, 3), np.float32), np.zeros(N_ROWS, int)
    y[:: N_ROWS // N_RARE] = 1
    X[y == 1] = X[y == 1] / 2 + 4
    return X, y


def spy_on(monkeypatch, module, name):
    """The arguments of each call."""
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def rare_share(block):
    return np.average(block.labels, weights=block.weights)


def held_out(model):
    state = model._model.kept().state
    by_fold = HeldOut(state.sample, state.feature_map.folds, model._model.task).rows
    return Block(
        None, *(np.concatenate([getattr(own, name) for own in by_fold]) for name in ("labels", "weights"))
    )


def test_tuning_sample_landmarks_and_held_out_rows(monkeypatch):
    (X, y), calls = rows(0), spy_on(monkeypatch, drawing, "TuningSample")
    model = RVFLDLClassifier(8, n_hidden=60, n_runs=1, random_state=0).fit(X, y)

    tuning = calls[0][0]
    fitted, judged = np.split(tuning.labels, [int(0.7 * len(tuning))])
    assert fitted.sum() >= 15 and judged.sum() >= 5
    assert rare_share(tuning) == pytest.approx(1e-4, rel=0.2)

    folds = model._model.kept().state.feature_map.folds
    assert np.isin(folds.hasher.hashes(Block(X[y == 1], None, None)), folds.landmarks).sum() == N_RARE // 2
    assert held_out(model).labels.sum() == N_RARE // 2
    assert rare_share(held_out(model)) == pytest.approx(1e-4, rel=0.5)
    X_new, y_new = rows(1)
    assert model.predict(X_new[y_new == 1]).mean() > 0.8

    model.partial_fit(X_new, y_new)
    assert held_out(model).labels.sum() == N_RARE // 2 + N_RARE
    assert rare_share(held_out(model)) == pytest.approx(1e-4, rel=0.5)


def test_a_margin_method_tries_its_scalings_on_the_rare_class_too(monkeypatch):
    X, y = rows(0)
    calls = spy_on(monkeypatch, margin, "try_scaling")
    SVGDLClassifier(max_iter=0, refit=False, random_state=0).fit(X, y)
    assert len(calls) == 4
    for _, _, sample, _ in calls:
        assert sample.labels.sum() == N_RARE
        assert rare_share(sample) == pytest.approx(1e-4)
