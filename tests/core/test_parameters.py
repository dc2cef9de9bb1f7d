"""Each parameter acts, is refused, or is reported. None takes a table from the table network in silence."""

import warnings

import numpy as np
import pandas as pd
import pytest
from made_tables import three_classes

from rvfldl_dask import (
    DataWarning,
    InputError,
    RVFLDictionaryLearning,
    RVFLDLClassifier,
    RVFLDLRegressor,
    SVGDLClassifier,
)

X, Y = three_classes(60)
FRAME = pd.DataFrame(X, columns=list("abcde"))
OF_BOTH = {
    *("method", "n_runs", "n_folds", "mu1", "mu2", "fit_dictionary", "class_weight", "threshold", "decay"),
    *("unlabelled_value", "time_column", "keep_sums", "dtype", "random_state", "verbose", "image_shape"),
    *("text_columns", "monotonic_cst"),
}
WORDS = {
    **{"scaling": "unit", "coder": "sparse", "atoms": "gaussian", "nodes": "sigmoid", "centres": "random"},
    **{"head": "svc", "redraw": "fold", "averaging": "elementwise", "algorithm": "listing", "mirror": True},
    "svc_degree": 3,
}


def fit(model, rows=FRAME):
    """The model, and what its training said about its parameters."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        model.set_params(random_state=0).fit(rows, Y)
    texts = [str(warning.message) for warning in caught]
    return model, [text for text in texts if "no effect" in text or "plain network" in text]


def is_table_network(model):
    return model._model.summary().get("method") == "table"


@pytest.mark.parametrize("kind", [RVFLDLClassifier, RVFLDLRegressor])
def test_parameters_of_both_networks_keep_the_table_network(kind):
    model, said = fit(kind(n_runs=2, n_folds=5, mu1=0.5, mu2=0.25, fit_dictionary=True))
    assert is_table_network(model) and not said
    assert (model.fold_scores_.shape, model.mu1_, model.mu2_) == ((2, 5), 0.5, 0.25)


@pytest.mark.parametrize("name", sorted(RVFLDLClassifier().get_params().keys() - OF_BOTH))
def test_the_table_network_refuses_every_other_parameter(name):
    default = RVFLDLClassifier().get_params()[name]
    value = WORDS.get(name, not default if isinstance(default, bool) else 2)
    with pytest.raises(InputError, match=f"the table network has no {name};.*method='network'"):
        RVFLDLClassifier(method="table", **{name: value}).fit(FRAME, Y)


@pytest.mark.parametrize(
    ("name", "need"),
    [("svc_C", "head='svc'"), ("max_nonzero", "coder='sparse'"), ("pool_grid", "coder='patch'")],
)
def test_a_parameter_that_needs_another(name, need):
    with pytest.raises(InputError, match=f"no {name};.*method='network' with {need}"):
        RVFLDLClassifier(**{name: 2}).fit(FRAME, Y)
    _, said = fit(RVFLDLClassifier(method="network", n_hidden=5, **{name: 2}))
    assert said == [f"{name} has no effect without {need}"]


def test_an_image_shape_chooses_the_plain_network():
    assert fit(RVFLDLClassifier(image_shape=(1, 5), max_nonzero=2))[1] == [
        "max_nonzero has no effect without coder='sparse'"
    ]


def test_other_estimators_report_idle_parameters_too():
    assert fit(RVFLDLRegressor(n_runs=1, mu1=1.0))[1] == ["mu1 has no effect without fit_dictionary=True"]
    assert fit(SVGDLClassifier(refit=False, unit_codes=True))[1] == [
        "unit_codes has no effect without refit=True"
    ]


def test_a_sparse_dictionary_has_no_idle_parameter_by_default():
    assert not fit(RVFLDictionaryLearning(4, coder="sparse", n_hidden=0, n_rounds=0, mu1=1.0), X)[1]


def test_a_parameter_of_the_plain_network_chooses_it_and_says_so():
    model, [said] = fit(RVFLDLClassifier(n_hidden=5))
    assert not is_table_network(model)
    assert "leave n_hidden unset, or set method='network'" in said
    meant, said = fit(RVFLDLClassifier(n_hidden=5, method="network"))
    assert not said
    np.testing.assert_array_equal(meant.predict_proba(FRAME), model.predict_proba(FRAME))
    assert model.set_params(method="network").partial_fit(FRAME, Y).n_samples_seen_ == 2 * len(Y)


@pytest.mark.parametrize("head", ["svc", "ridge"])
def test_the_papers_preset_has_r_times_k_models_and_no_warning(head):
    model, said = fit(RVFLDLClassifier.from_preset("paper", n_components=5, head=head))
    assert (model.fold_scores_.shape, said) == ((3, 3), [])
