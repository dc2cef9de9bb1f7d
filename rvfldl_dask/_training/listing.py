"""Algorithm 2 as listed: nodes drawn once, then eqs. 4.3, 4.8 and 4.6 in turn for each fold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.penalties import Penalties
from rvfldl_dask._maths.recoding import recoder
from rvfldl_dask._maths.ridge import Layer
from rvfldl_dask._training.scoring import HeldOut, score_fold
from rvfldl_dask._training.settings import Settings
from rvfldl_dask._training.solving import Member, solve_job
from rvfldl_dask._training.summing import Recipe


def alternate(
    recipe: Recipe,
    first_sums: Held,
    sum_again: Callable[[list[Recipe]], list[Held]],
    held_out: HeldOut,
    penalties: Penalties,
    settings: Settings,
    n_runs: int,
    executor: Executor,
) -> tuple[Network, dict[str, Any]]:
    """Return the mean of all runs' and folds' D1 and W, which codes new rows by eq. 4.9."""
    folds = range(settings.n_folds)
    # Without labels the listing recodes with mu1 in the place of eta.
    eta = settings.first_eta if settings.labelled else penalties.mu1

    def solve_all(kind: str, run: int, recipes: list[Recipe], sums: list[Held]) -> list[Any]:
        if kind == "classifier" and not settings.labelled:
            return [None for _ in folds]
        jobs = []
        for fold in folds:
            left_out, shift = fold if settings.n_folds > 1 else None, recipes[fold].features.shift
            tags = Member(run, fold, 0).tags
            jobs.append(solve_job(kind, sums[fold], left_out, penalties, shift, recipe.dtype, tags))
        return executor.run(jobs, "Solving")

    def network(dictionary: Layer, classifier: Layer | None) -> Network:
        coder = replace(recoder(dictionary, classifier, settings.mu3, eta), from_labels=None)
        return Network(recipe.scaler, coder, (), dictionary, classifier, recipe.dtype)

    def mean(pairs: list[tuple[Layer, Any]]) -> Network:
        dictionary, classifier = (
            layers[0] and sum(layers[1:], layers[0]) / len(layers) for layers in zip(*pairs, strict=True)
        )
        return network(dictionary, classifier)

    def scores(networks: list[Network]) -> list[Any]:
        layers = [own.classifier or own.dictionary for own in networks]
        return executor.run(
            [
                job("score-held-out-rows", score_fold, networks[f], layers[f], held_out.shared[f])
                for f in folds
            ]
        )

    recipes, sums = [recipe for _ in folds], [first_sums for _ in folds]
    classifiers = solve_all("classifier", 0, recipes, sums)
    shift = None if recipe.features.shift is None else np.zeros(recipe.features.width)
    runs: list[list[tuple[Layer, Any]]] = []
    for run in range(n_runs):
        dictionaries = solve_all("dictionary", run, recipes, sums)
        recoders = [recoder(*pair, settings.mu3, eta) for pair in zip(dictionaries, classifiers, strict=True)]
        recipes = [
            replace(recipe, features=replace(recoders[fold], shift=shift), tags=Member(run, fold, 0).tags)
            for fold in folds
        ]
        sums = sum_again(recipes)
        classifiers = solve_all("classifier", run, recipes, sums)
        runs.append(list(zip(dictionaries, classifiers, strict=True)))

    by_run = [scores([network(*pair) for pair in run]) for run in runs]
    temperature, report = held_out.judge(by_run, scores([mean([run[f] for run in runs]) for f in folds]))
    if settings.n_folds == 1:  # the one model has seen the sample
        report = {"fold_scores": [[None] for _ in runs], "held_out_samples": 0}
    return replace(mean([pair for run in runs for pair in run]), temperature=temperature), report
