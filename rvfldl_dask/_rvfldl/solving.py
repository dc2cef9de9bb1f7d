"""From sums to a model: choose the penalties, fan out the r x k solves, average them and score them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby, islice
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import Block, join
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, in_waves, job, tree_sum
from rvfldl_dask._linalg.lapack import packed_diagonal
from rvfldl_dask._linalg.penalties import Fold, Outline, Penalties, WholeFold, choose_penalties, side_by_side
from rvfldl_dask._linalg.ridge import (
    Layer,
    as_layer,
    naming,
    noise_floor,
    solve_dictionary,
    solve_head,
    stack_layers,
)
from rvfldl_dask._linalg.sums import FoldSums
from rvfldl_dask._rvfldl.bands import MemberSums, TiledSums
from rvfldl_dask._rvfldl.drawing import below_noise_floor
from rvfldl_dask._rvfldl.feature_map import FeatureMap, encode_rows
from rvfldl_dask._rvfldl.held_out import FoldOutputs, HeldOut
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.settings import NetworkSettings
from rvfldl_dask._rvfldl.tiled_solve import TiledFold, TiledSolver
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task

_JUDGED_ROWS = 2500


@dataclass(frozen=True)
class FoldModel:
    """One of the r x k models that are averaged, and the ensemble member whose nodes it has."""

    run: int
    fold: int
    member: int = 0

    @property
    def tags(self) -> tuple[str, str]:
        return f"run {self.run + 1}", f"fold {self.fold + 1}"


def fold_models(settings: NetworkSettings, n_members: int) -> list[FoldModel]:
    k = settings.n_folds
    if settings.redraw == "fold":
        return [FoldModel(member // k, member % k, member) for member in range(n_members)]
    return [FoldModel(member, fold, member) for member in range(n_members) for fold in range(k)]


def _check_sums(groups: Sequence[Outline | None], settings: NetworkSettings, dtype: str) -> None:
    diagonal = np.sum([group.diagonal for group in groups if group is not None], axis=0)
    if not np.ndim(diagonal):
        raise InputError("no rows are left to learn from: the class weights are zero for all of them")
    if not np.isfinite(diagonal).all():
        raise InputError(f"the sums overflow {dtype}; scale the data, or train with dtype='float64'")
    floor = noise_floor(diagonal[: -1 if settings.fit_intercept else None], dtype)
    for name, penalty in settings.fixed_penalties().items():
        if dtype == "float32" and penalty < floor / 2:
            raise below_noise_floor(name, penalty, floor)


def _whole_penalties(sums: FoldSums, *how: Any) -> Penalties:
    groups = [None if own is None else Outline.of(own, packed_diagonal(own.gram)) for own in sums.groups]
    return _penalties(groups, partial(WholeFold, sums), *how)


def _penalties(
    groups: Sequence[Outline | None], open_fold: Callable[[int, Array], Fold], first: FeatureMap,
    by_fold: list[Block], task: Task, settings: NetworkSettings,
) -> Penalties:  # fmt: skip
    _check_sums(groups, settings, first.dtype)
    fixed, features = settings.fixed_penalties(), first.features(0)
    if len(fixed) == settings.fit_dictionary + settings.supervised:
        return Penalties(fixed.get("mu1", np.nan), fixed.get("mu2", np.nan))

    @cache
    def as_summed(fold: int) -> Array:
        return features.enhance(encode_rows(by_fold[fold].X, first.scaler, first.coder, first.dtype))

    def log_loss(heads: dict[int, Array]) -> float | None:
        scored = [replace(by_fold[n], X=as_summed(n) @ head) for n, head in heads.items() if len(by_fold[n])]
        return task.log_loss(join(scored)) if scored else None

    return choose_penalties(
        groups, open_fold, log_loss, fixed.get("mu1"), fixed.get("mu2"), settings.fit_intercept, first.dtype
    )


def find_penalties(
    sums: MemberSums,
    feature_map: FeatureMap,
    held_out: HeldOut,
    settings: NetworkSettings,
    executor: Executor,
) -> Penalties:
    """One search, on the first member's sums, serves all runs."""
    first = replace(feature_map, nodes=feature_map.nodes[:1], shifts=feature_map.shifts[:1])
    rows = [held_out.task.weighted(own[: _JUDGED_ROWS * settings.supervised]) for own in held_out.rows]
    if isinstance(sums, TiledSums):
        solver = TiledSolver(sums, executor)
        return _penalties(solver.outlines, partial(TiledFold, solver), first, rows, held_out.task, settings)
    search = job(
        "choose-penalties", _whole_penalties, sums, first, rows, held_out.task, settings, place=sums.place
    )
    return executor.run([search], "Choosing penalties")[0]


def solve_job(
    kind: str, sums: MemberSums, fold: int | None, penalties: Penalties, shift: Array | None, dtype: str,
    tags: tuple[str, ...], executor: Executor,
) -> Job | Persisted:  # fmt: skip
    """Eq. 4.3 or eq. 4.6 on all rows but a fold's. One in tiles takes all its workers, so it runs now."""
    is_head, name = kind == "classifier", f"solve-{kind}"
    if isinstance(sums, TiledSums):
        penalty, dtype = (penalties.mu2, "float64") if is_head else (penalties.mu1, dtype)
        targets = partial(side_by_side, columns=None if is_head else slice(None), head=is_head)
        with naming("mu2" if is_head else "mu1", penalty):
            found = TiledSolver(sums, executor).solve(fold, targets, penalty, shift is not None, dtype, tags)
        return Persisted(as_layer(found.astype(dtype, copy=False), shift), name, sums.held[0].place)
    if is_head:
        return job(name, solve_head, sums, fold, penalties.mu2, shift, tags=tags, place=sums.place)
    return job(name, solve_dictionary, sums, fold, penalties.mu1, shift, dtype, tags=tags, place=sums.place)


def _mean(kind: str, layers: Sequence[Job | Persisted], tags: tuple[str, ...] = ()) -> Job:
    total = tree_sum(f"add-{kind}-solutions", layers, tags)
    return job(f"average-{kind}", Layer.__truediv__, total, len(layers), tags=tags, place=total.place)


def _stacked(n_linear: int, *layers: Layer) -> Layer:
    return layers[0] if len(layers) == 1 else stack_layers(list(layers), n_linear)


def _limited(
    jobs: dict[Any, Job | Persisted], executor: Executor, at_once: int
) -> dict[Any, Job | Persisted]:
    """Compute the solves now, a few at a time, unless one worker has the memory for all its threads."""
    if executor.workers.count == 1 and at_once >= min(len(jobs), executor.threads):
        return jobs
    waiting = {key: own for key, own in jobs.items() if isinstance(own, Job)}
    return jobs | dict(
        zip(waiting, in_waves(list(waiting.values()), at_once, executor, "Solving"), strict=True)
    )


@dataclass(frozen=True)
class Ensemble:
    """The r x k models over a feature map."""

    feature_map: FeatureMap
    settings: NetworkSettings

    @cached_property
    def models(self) -> list[FoldModel]:
        return fold_models(self.settings, len(self.feature_map.nodes))

    @property
    def kinds(self) -> list[str]:
        """The layers to solve. The last is the one that is scored."""
        return ["dictionary"] * self.settings.fit_dictionary + ["classifier"] * self.settings.supervised

    def solve(
        self, sums: Sequence[MemberSums], held_out: HeldOut, penalties: Penalties, executor: Executor,
        at_once: int,
    ) -> tuple[Network, FoldOutputs]:  # fmt: skip
        """Return the averaged model, and its members' outputs on held-out rows."""
        layers = _limited(self._solves(sums, penalties, executor), executor, at_once)
        averages = [self._average(kind, layers) for kind in self.kinds]
        results = iter(executor.run([*averages, *self._scorings(layers, held_out)], "Solving"))
        found = dict(zip(self.kinds, results, strict=False))
        by_run = [list(islice(results, self.settings.n_folds)) for _ in range(self.models[-1].run + 1)]
        members = range(len(sums) if self.settings.averaging == "stack" else 1)
        network = self._network(members, found.get("dictionary"), found.get("classifier"))
        return network, held_out.gather(by_run, list(results))

    def _network(
        self, members: Iterable[int], dictionary: Layer | None = None, head: Layer | None = None
    ) -> Network:
        own = self.feature_map
        nodes = tuple(nodes for member in members if (nodes := own.nodes[member]) is not None)
        return Network(own.scaler, own.coder, nodes, dictionary, head, own.dtype)

    def _solves(
        self, sums: Sequence[MemberSums], penalties: Penalties, executor: Executor
    ) -> dict[tuple[str, FoldModel], Job | Persisted]:
        def solution(kind: str, model: FoldModel, fold: int | None) -> Job | Persisted:
            shift, dtype = self.feature_map.shifts[model.member], self.feature_map.dtype
            return solve_job(kind, sums[model.member], fold, penalties, shift, dtype, model.tags, executor)

        if self.settings.n_folds > 1:
            return {
                (kind, model): solution(kind, model, model.fold)
                for kind in self.kinds
                for model in self.models
            }
        # The model learns from every row, so its score comes from a sibling that leaves some out.
        siblings = {("sibling", model): solution(self.kinds[-1], model, 0) for model in self.models}
        return {
            (kind, model): solution(kind, model, None) for kind in self.kinds for model in self.models
        } | siblings

    def _average(self, kind: str, layers: Mapping[Any, Job | Persisted]) -> Job:
        if self.settings.averaging != "stack":
            return _mean(kind, [layers[kind, model] for model in self.models])
        by_member = [list(models) for _, models in groupby(self.models, lambda model: model.member)]
        means = [_mean(kind, [layers[kind, model] for model in own], own[0].tags[:1]) for own in by_member]
        return job(
            f"stack-{kind}", _stacked, self.feature_map.coder.n_components, *means, place=means[0].place
        )

    def _scorings(self, layers: Mapping[Any, Job | Persisted], held_out: HeldOut) -> Iterator[Job]:
        kind = self.kinds[-1] if self.settings.n_folds > 1 else "sibling"
        networks = [Persisted(self._network([n]), "feature-map") for n in range(len(self.feature_map.nodes))]
        for model in self.models:
            yield held_out.job(networks[model.member], layers[kind, model], model.fold, model.tags)
        # An element-wise mean is not the mean of the models' outputs, so it is scored by itself.
        for fold in range(0 if self.settings.averaging == "stack" else self.settings.n_folds):
            mean = _mean(self.kinds[-1], [layers[kind, model] for model in self.models if model.fold == fold])
            yield held_out.job(networks[0], mean, fold)
