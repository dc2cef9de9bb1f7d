"""Algorithm 2 as listed: nodes drawn once, then eqs. 4.3, 4.8 and 4.6 in turn for each fold."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._linalg.penalties import Penalties
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._method import Training
from rvfldl_dask._rvfldl.bands import MemberSums
from rvfldl_dask._rvfldl.feature_map import EnhancedCodes
from rvfldl_dask._rvfldl.gram_pass import GramPass, GramSpec, Layout
from rvfldl_dask._rvfldl.held_out import FoldOutputs, HeldOut
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.recoding import recoder
from rvfldl_dask._rvfldl.settings import NetworkSettings
from rvfldl_dask._rvfldl.solving import FoldModel, solve_job


def alternate(
    training: Training,
    spec: GramSpec,
    first_sums: MemberSums,
    layout: Layout,
    held_out: HeldOut,
    penalties: Penalties,
    settings: NetworkSettings,
    n_runs: int,
) -> tuple[Network, FoldOutputs]:
    """Return the mean of all runs' and folds' D1 and W, which codes new rows by eq. 4.9."""
    folds, executor = range(settings.n_folds), training.executor
    # Without labels the listing recodes with mu1 in the place of eta.
    eta = settings.first_eta if settings.supervised else penalties.mu1

    def solve_all(kind: str, run: int, specs: list[GramSpec], sums: list[MemberSums]) -> list[Any]:
        if kind == "classifier" and not settings.supervised:
            return [None for _ in folds]
        jobs = []
        for fold in folds:
            left_out, shift = fold if settings.n_folds > 1 else None, specs[fold].features.shift
            tags = FoldModel(run, fold).tags
            jobs.append(solve_job(kind, sums[fold], left_out, penalties, shift, spec.dtype, tags, executor))
        return executor.run(jobs, "Solving")

    def network(dictionary: Layer, classifier: Layer | None) -> Network:
        coder = replace(recoder(dictionary, classifier, settings.mu3, eta), from_labels=None)
        return Network(spec.scaler, coder, (), dictionary, classifier, spec.dtype)

    def mean(pairs: list[tuple[Layer, Any]]) -> Network:
        dictionary, classifier = (
            layers[0] and sum(layers[1:], layers[0]) / len(layers) for layers in zip(*pairs, strict=True)
        )
        return network(dictionary, classifier)

    def scores(networks: list[Network]) -> list[Any]:
        layers = [own.head or own.dictionary for own in networks]
        return executor.run([held_out.job(networks[fold], layers[fold], fold) for fold in folds])

    specs, sums = [spec for _ in folds], [first_sums for _ in folds]
    classifiers = solve_all("classifier", 0, specs, sums)
    shift = None if spec.features.shift is None else np.zeros_like(spec.features.shift)
    runs: list[list[tuple[Layer, Any]]] = []
    for run in range(n_runs):
        dictionaries = solve_all("dictionary", run, specs, sums)
        recoders = [recoder(*pair, settings.mu3, eta) for pair in zip(dictionaries, classifiers, strict=True)]
        specs = [
            replace(spec, features=EnhancedCodes(recoders[fold], None, shift), tags=FoldModel(run, fold).tags)
            for fold in folds
        ]
        sums = GramPass(training, specs, layout).run()
        classifiers = solve_all("classifier", run, specs, sums)
        runs.append(list(zip(dictionaries, classifiers, strict=True)))

    by_run = [scores([network(*pair) for pair in run]) for run in runs]
    outputs = held_out.gather(by_run, scores([mean([run[fold] for run in runs]) for fold in folds]))
    if settings.n_folds == 1:  # the one model has seen the sample
        outputs = FoldOutputs(outputs.scored, False, [[None] for _ in runs])
    return mean([pair for run in runs for pair in run]), outputs
