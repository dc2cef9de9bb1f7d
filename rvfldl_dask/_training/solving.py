"""From sums to a model: choose the penalties, fan out the r x k solves, average, score and calibrate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, Job, job, tree_sum
from rvfldl_dask._maths.features import EnhancedCodes
from rvfldl_dask._maths.lapack import packed_diagonal
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.penalties import Penalties, choose_penalties
from rvfldl_dask._maths.ridge import Layer, noise_floor, solve_classifier, solve_dictionary, stack_layers
from rvfldl_dask._maths.rows import Block
from rvfldl_dask._maths.scaling import Scaler
from rvfldl_dask._maths.sums import FoldSums
from rvfldl_dask._training.drawing import RandomMap, drowned
from rvfldl_dask._training.scoring import HeldOut, score_fold
from rvfldl_dask._training.settings import Settings

_JUDGED_ROWS = 2500


@dataclass(frozen=True)
class Member:
    """One of the r x k models that are averaged."""

    run: int
    fold: int
    draw: int

    @property
    def tags(self) -> tuple[str, str]:
        return f"run {self.run + 1}", f"fold {self.fold + 1}"


def members(settings: Settings, n_draws: int) -> list[Member]:
    k = settings.n_folds
    if settings.redraw == "fold":
        return [Member(draw // k, draw % k, draw) for draw in range(n_draws)]
    return [Member(draw, fold, draw) for draw in range(n_draws) for fold in range(k)]


def _enhanced(rows: Block, scaler: Scaler, features: EnhancedCodes, dtype: str) -> Block:
    """Rows as the pass summed them."""
    x1 = features.enhance(features.coder.encode(scaler.apply(rows.X, dtype)))
    if features.shift is not None:
        x1 = np.hstack([x1 - features.shift.astype(dtype), np.ones((len(x1), 1), dtype)])
    return replace(rows, X=x1)


def _penalties(sums: FoldSums, random_map: RandomMap, by_fold: list[Block], settings: Settings) -> Penalties:
    dtype = random_map.dtype
    present = [group for group in sums.groups if group is not None]
    if not present:
        raise InputError("no rows are left to learn from: the class weights are zero for all of them")
    diagonal = sum(packed_diagonal(group.gram) for group in present)
    if not np.isfinite(diagonal).all():
        raise InputError(f"the sums overflow {dtype}; scale the data, or train with dtype='float64'")
    fixed, intercept = settings.fixed_penalties(), settings.fit_intercept
    floor = noise_floor(np.asarray(diagonal)[: -1 if intercept else None], dtype)
    for name, penalty in fixed.items():
        if dtype == "float32" and penalty < floor / 2:
            raise InputError(drowned(name, penalty, floor))
    if len(fixed) == settings.fit_dictionary + settings.labelled:
        return Penalties(fixed.get("mu1", np.nan), fixed.get("mu2", np.nan))

    def held_rows(fold: int) -> Block:
        return _enhanced(by_fold[fold], random_map.scaler, random_map.features(0), dtype)

    given = (fixed.get("mu1"), fixed.get("mu2"))
    return choose_penalties(sums, held_rows if settings.labelled else None, *given, intercept, dtype)


def find_penalties(
    sums: Held, random_map: RandomMap, held_out: HeldOut, settings: Settings, executor: Executor
) -> Penalties:
    """One search, on the first draw's sums, serves all runs."""
    first_draw = replace(random_map, nodes=random_map.nodes[:1], shifts=random_map.shifts[:1])
    rows = [held_out.weighted(own[: _JUDGED_ROWS * settings.labelled]) for own in held_out.rows]
    search = job("choose-penalties", _penalties, sums, first_draw, rows, settings)
    return executor.run([search], "Choosing penalties")[0]


def _dictionary(sums: FoldSums, fold: int | None, mu1: float, shift: Array | None, dtype: str) -> Layer:
    return solve_dictionary(sums.without(fold), mu1, shift, dtype)


def _classifier(sums: FoldSums, fold: int | None, mu2: float, shift: Array | None) -> Layer:
    return solve_classifier(sums.labels_only().without(fold), mu2, shift)


def solve_job(
    kind: str, sums: Held, fold: int | None, penalties: Penalties, shift: Array | None, dtype: str, tags: Any
) -> Job:
    """Eq. 4.3 or eq. 4.6 on all rows but a fold's."""
    if kind == "dictionary":
        return job("solve-dictionary", _dictionary, sums, fold, penalties.mu1, shift, dtype, tags=tags)
    return job("solve-classifier", _classifier, sums, fold, penalties.mu2, shift, tags=tags)


def _mean(kind: str, layers: Sequence[Job | Held], tags: tuple[str, ...] = ()) -> Job:
    total = tree_sum(f"add-{kind}-solutions", layers, tags)
    return job(f"average-{kind}", Layer.__truediv__, total, len(layers), tags=tags)


def _stacked(n_linear: int, *layers: Layer) -> Layer:
    return layers[0] if len(layers) == 1 else stack_layers(list(layers), n_linear)


def _limited(jobs: dict[Any, Job], executor: Executor, lanes: int | None) -> dict[Any, Job | Held]:
    """Where memory is short, compute the jobs a few at a time now rather than all at once later."""
    if lanes is None:
        return dict(jobs)
    waiting = list(jobs.values())
    held = [executor.hold(waiting[at : at + lanes], "Solving") for at in range(0, len(waiting), lanes)]
    return dict(zip(jobs, (result for batch in held for result in batch), strict=True))


def solve(
    random_map: RandomMap,
    sums: Sequence[Held],
    held_out: HeldOut,
    penalties: Penalties,
    settings: Settings,
    executor: Executor,
    lanes: int | None = None,
) -> tuple[Network, dict[str, Any]]:
    """Return the averaged model and its held-out scores."""
    team, dtype = members(settings, len(sums)), random_map.dtype
    kinds = ["dictionary"] * settings.fit_dictionary + ["classifier"] * settings.labelled
    scored, one_fold = kinds[-1], settings.n_folds == 1

    def solution(kind: str, member: Member, fold: int | None) -> Job:
        shift = random_map.shifts[member.draw]
        return solve_job(kind, sums[member.draw], fold, penalties, shift, dtype, member.tags)

    jobs = {(kind, m): solution(kind, m, None if one_fold else m.fold) for kind in kinds for m in team}
    if one_fold:  # the model learns from every row, so its score comes from a sibling that leaves some out
        jobs.update({("sibling", member): solution(scored, member, 0) for member in team})
    layers = _limited(jobs, executor, lanes)
    unseen = {member: layers["sibling" if one_fold else scored, member] for member in team}

    stacked = settings.averaging == "stack"
    averages = []
    for kind in kinds:
        if stacked:
            by_draw = [[m for m in team if m.draw == draw] for draw in range(len(sums))]
            means = [_mean(kind, [layers[kind, m] for m in own], own[0].tags[:1]) for own in by_draw]
            averages.append(job(f"stack-{kind}", _stacked, random_map.coder.n_components, *means))
        else:
            averages.append(_mean(kind, [layers[kind, member] for member in team]))

    nodes = [() if drawn is None else (drawn,) for drawn in random_map.nodes]
    bare = [Network(random_map.scaler, random_map.coder, own, None, None, dtype) for own in nodes]
    shared = [Held(network, "random-map") for network in bare]
    scores = [
        job(
            "score-held-out-rows", score_fold, shared[m.draw], unseen[m], held_out.shared[m.fold], tags=m.tags
        )
        for m in team
    ]
    # An element-wise mean is not the mean of the members' outputs, so it is scored by itself.
    for fold in range(0 if stacked else settings.n_folds):
        mixed = _mean(scored, [unseen[member] for member in team if member.fold == fold])
        scores.append(job("score-held-out-rows", score_fold, shared[0], mixed, held_out.shared[fold]))

    results = executor.run([*averages, *scores], "Solving")
    found = dict(zip(kinds, results, strict=False))
    outputs = dict(zip(team, results[len(kinds) :], strict=False))
    by_run = [[outputs[m] for m in team if m.run == run] for run in range(team[-1].run + 1)]
    by_fold = None if stacked else results[len(kinds) + len(team) :]
    temperature, report = held_out.judge(by_run, by_fold)
    kept = sum(nodes, ()) if stacked else nodes[0]
    dictionary, classifier = found.get("dictionary"), found.get("classifier")
    return Network(
        random_map.scaler, random_map.coder, kept, dictionary, classifier, dtype, temperature
    ), report
