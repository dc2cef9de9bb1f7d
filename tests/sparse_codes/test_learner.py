"""RVFLDictionaryLearning as a compressor, denoiser, inpainter and novelty detector."""

import copy

import dask.array as da
import numpy as np
import pytest
from internals import array_source, evaluate
from scipy import sparse
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.decomposition import PCA
from sklearn.linear_model import orthogonal_mp
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

from rvfldl_dask import InputError, RVFLDictionaryLearning, RVFLDLClassifier, load_model
from rvfldl_dask._execution.local import LocalExecutor
from rvfldl_dask._tasks.reconstruction.scores import structural_similarities


def mse(a, b):
    return np.square(a - b).mean()


def round_trip(model, X):
    return model.inverse_transform(model.transform(X))


@pytest.fixture(params=["sparse_model", "dense_model"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def X(digits_split):
    return digits_split[1][:200]


@pytest.fixture
def missing(X):
    return np.random.default_rng(0).random(X.shape) < 0.5


def test_scikit_learns_checks_with_the_sparse_coder():
    learner = RVFLDictionaryLearning(3, coder="sparse", max_nonzero=2, n_hidden=4, n_rounds=1)
    check_estimator(learner, on_skip=None)


def test_nonlinear_atoms_improve_on_the_linear_ones(sparse_model, X):
    codes, network = sparse_model.transform(X), sparse_model._model.predictor
    assert np.count_nonzero(codes, axis=1).max() == 5
    linear = mse(X, network.scaler.undo(codes @ network.coder.atoms))
    assert mse(X, sparse_model.inverse_transform(codes)) < 0.99 * linear
    assert sparse_model.round_errors_[-1] == pytest.approx(linear, rel=0.25)


def test_a_dense_code_beats_pca_of_its_length(dense_model, digits_split, X):
    assert mse(X, round_trip(dense_model, X)) < 0.8 * mse(X, round_trip(PCA(8).fit(digits_split[0]), X))


def test_sparse_output_holds_the_same_codes(model, X):
    other = copy.copy(model).set_params(sparse_output=True)
    codes = other.transform(X)
    assert isinstance(codes, sparse.csr_array)
    np.testing.assert_array_equal(codes.toarray(), model.transform(X))
    np.testing.assert_array_equal(other.inverse_transform(codes), round_trip(model, X))
    lazy = other.transform(da.from_array(X, chunks=70))
    np.testing.assert_allclose(lazy.compute().toarray(), codes.toarray(), atol=1e-9)
    np.testing.assert_allclose(other.inverse_transform(lazy).compute(), round_trip(model, X), atol=1e-9)


def test_a_saved_model_gives_the_same_results(sparse_model, X, tmp_path):
    sparse_model.save(tmp_path / "model")
    np.testing.assert_array_equal(round_trip(load_model(tmp_path / "model"), X), round_trip(sparse_model, X))


def test_noise_is_in_the_units_of_the_data(digits_split):
    def sizes(factor, noise):
        model = RVFLDictionaryLearning(
            40, coder="sparse", noise=noise, n_hidden=0, n_rounds=0, random_state=0
        )
        return np.count_nonzero(model.fit_transform(digits_split[0] * factor), axis=1).mean()

    # Rows are drawn by their values, so the two models have different atoms.
    assert sizes(1024, 1024) == pytest.approx(sizes(1, 1), rel=0.2)
    assert sizes(1, 1) > 1.5 * sizes(1, 3)


def test_a_classifier_can_use_sparse_codes(digits_split):
    train, test, labels, truth = digits_split
    model = RVFLDLClassifier(60, coder="sparse", max_nonzero=6, n_hidden=200, n_rounds=1, random_state=0)
    assert model.fit(train, labels).score(test, truth) > 0.94


@pytest.mark.parametrize("noise", [3.0, "auto"])
def test_denoising_beats_matching_pursuit_at_its_best(model, X, noise):
    noisy, atoms = (
        X + 3 * np.random.default_rng(0).standard_normal(X.shape),
        model._model.predictor.coder.atoms,
    )
    path = orthogonal_mp(atoms.T, noisy.T, n_nonzero_coefs=8, return_path=True, precompute=True)
    clean = model.denoise(noisy, noise)
    assert mse(X, clean) < min(mse(X, codes @ atoms) for codes in path.T)
    assert mse(X, clean) < (0.9 if noise == "auto" else 0.7) * mse(X, noisy)
    np.testing.assert_allclose(model.denoise(noisy[7:9], noise), clean[7:9], atol=1e-8)


def test_denoising_without_noise_changes_nothing(model, X):
    np.testing.assert_allclose(model.denoise(X, 0), X, atol=1e-9)


def test_inpainting_fills_only_what_is_missing(model, digits_split, X, missing):
    filled = model.inpaint(np.where(missing, 99, X), missing)
    np.testing.assert_array_equal(filled[~missing], X[~missing])
    assert mse(X, filled) < 0.65 * mse(X, np.where(missing, digits_split[0].mean(axis=0), X))
    np.testing.assert_array_equal(model.inpaint(np.where(missing, np.nan, X)), filled)
    np.testing.assert_array_equal(model.inpaint(X), X)


def test_masks_may_be_images_shared_or_lazy(sparse_model, X, missing):
    each, shared = sparse_model.inpaint(X, missing), sparse_model.inpaint(X, np.tile(missing[0], (200, 1)))
    for mask, expected in ((missing.reshape(-1, 8, 8), each), (missing[0].reshape(8, 8) * 255, shared)):
        np.testing.assert_array_equal(sparse_model.inpaint(X.astype(np.uint8), mask), expected)
        lazy = sparse_model.inpaint(da.from_array(X, chunks=(70, 30)), mask)
        np.testing.assert_allclose(lazy.compute(), expected, atol=1e-8)


def test_bad_masks_are_refused(sparse_model, X, missing):
    holed, emptied = np.where(missing, np.nan, X), missing.copy()
    emptied[150] = True
    for rows, mask, message in (
        (holed, ~missing, "which the mask does not mark; true means missing"),
        (X, missing.T, r"the mask has the shape \(64, 200\)"),
        (X, X, "a mask must hold"),
        (X, emptied, "every value of row 150"),
        ("a/store", missing, "rvfldl inpaint"),
    ):
        with pytest.raises(InputError, match=message):
            sparse_model.inpaint(rows, mask)
    with pytest.raises(InputError, match="every value of row 150"):
        sparse_model.inpaint(da.from_array(X, chunks=70), emptied).compute()


def test_restoring_refuses_what_it_cannot_do(sparse_model, X):
    with pytest.raises(InputError, match="noise must be"):
        sparse_model.denoise(X, -1)
    with pytest.raises(InputError, match="discards each row's norm"):
        RVFLDictionaryLearning(4, n_hidden=0, scaling="unit").fit(X).denoise(X)


def test_novel_rows_score_lower(model, X):
    np.testing.assert_allclose(model.score_samples(X), -np.square(X - round_trip(model, X)).mean(axis=1))
    assert model.score(X) == pytest.approx(-mse(X, round_trip(model, X)))
    turned = X.reshape(-1, 8, 8).transpose(0, 2, 1).reshape(X.shape)
    assert roc_auc_score(np.arange(400) < 200, model.score_samples(np.vstack([X, turned]))) > 0.98


def test_evaluation_agrees_with_scikit_image(sparse_model, dense_model, X):
    result, decoded = evaluate(sparse_model, array_source(X), LocalExecutor()), round_trip(sparse_model, X)
    pairs = zip(X.reshape(-1, 8, 8), decoded.reshape(-1, 8, 8), strict=True)
    assert result["n_samples"] == 200
    assert result["psnr"] == pytest.approx(peak_signal_noise_ratio(X, decoded, data_range=16))
    assert result["ssim"] == pytest.approx(np.mean([structural_similarity(*p, data_range=16) for p in pairs]))
    assert result["nonzeros"] == np.count_nonzero(sparse_model.transform(X)) / 200
    assert evaluate(dense_model, array_source(X), LocalExecutor())["ssim"] is None


@pytest.mark.parametrize(("shape", "window"), [((9, 12, 3), 7), ((4, 9, 1), 3), ((6, 5, 2), 5)])
def test_ssim_of_colour_and_small_images(shape, window):
    X, Y = np.random.default_rng(0).random((2, 5, *shape))
    options = {"data_range": 1, "channel_axis": 2, "win_size": window}
    expected = [structural_similarity(x, y, **options) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(
        structural_similarities(X.reshape(5, -1), Y.reshape(5, -1), shape, 1), expected
    )
