import pytest

from rvfldl_dask import RVFLDictionaryLearning


@pytest.fixture(scope="session")
def sparse_model(digits_split):
    model = RVFLDictionaryLearning(
        60, coder="sparse", max_nonzero=5, n_hidden=200, n_rounds=3, image_shape=(8, 8), random_state=0
    )
    return model.fit(digits_split[0])


@pytest.fixture(scope="session")
def dense_model(digits_split):
    return RVFLDictionaryLearning(8, n_hidden=300, n_runs=1, random_state=0).fit(digits_split[0])
