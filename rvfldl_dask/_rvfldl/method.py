"""RVFLDL from start to end, and learning more rows with the same feature map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from rvfldl_dask._coders import CODERS
from rvfldl_dask._coders.base import around, halved_and_doubled
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Persisted, tree_sum
from rvfldl_dask._linalg.penalties import PenaltyScore
from rvfldl_dask._linalg.sums import FoldSums
from rvfldl_dask._method import Facts, Method, Trained, Training
from rvfldl_dask._method.checkpoint import SumsCheckpoint
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._rvfldl.drawing import draw_map
from rvfldl_dask._rvfldl.feature_map import FeatureMap
from rvfldl_dask._rvfldl.gram_pass import GramPass, GramSpec
from rvfldl_dask._rvfldl.held_out import HeldOut, keep_held_out
from rvfldl_dask._rvfldl.listing import alternate
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.plan import make_plan
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes, candidates, choose_sizes, first_dtype
from rvfldl_dask._rvfldl.solving import Ensemble, find_penalties, fold_models
from rvfldl_dask._rvfldl.svc_head import add_svc_head
from rvfldl_dask._stored import from_values, plain, stored
from rvfldl_dask._tasks.base import Task
from rvfldl_dask._version import __version__

_MANY_COPIES = 8


@stored("training-state", feature_map="random_map")
@dataclass(frozen=True)
class RVFLDLState:
    """What an update needs: the frozen map, each member's sums, and a bounded sample of held-out rows."""

    feature_map: FeatureMap
    sums: tuple[FoldSums, ...]
    sample: Sample
    n_runs: int
    round_errors: tuple[float, ...] = ()

    @property
    def sizes(self) -> NetworkSizes:
        own = self.feature_map
        return NetworkSizes(
            own.coder.n_components, own.n_hidden, self.n_runs, len(own.nodes), len(own.folds.landmarks)
        )


@stored("ridge-facts")
@dataclass(frozen=True)
class RidgeFacts(Facts):
    n_hidden: int
    n_runs: int
    gamma: float | None
    eta: float
    dtype: str
    mu1: float | None
    mu2: float | None
    penalty_curve: Sequence[PenaltyScore]
    fold_scores: Sequence[Sequence[float | None]]
    held_out_samples: int
    round_errors: Sequence[float] = ()


@dataclass(frozen=True)
class RVFLDL(Method):
    settings: NetworkSettings

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "RVFLDL":
        return cls(from_values(NetworkSettings, params, coder=from_values(CODERS[params["coder"]], params)))

    def plan(self, source: Source, threads: int) -> Plan:
        """With the sizes that there will be if all rows are distinct."""
        sizes = choose_sizes(self.settings, source.n_features, candidates(source.n_samples))
        dtype = first_dtype(self.settings, sizes, source.n_samples, source.n_features)
        return make_plan(source, self.settings, sizes, dtype, threads)

    def sampling(self, source: Source, state: RVFLDLState | None = None) -> tuple[RowHasher, SampleSize]:
        size = _held_out_size(source)
        if state is None:
            n_landmarks = choose_sizes(self.settings, source.n_features).n_landmarks
            return RowHasher(self.settings.seed), SampleSize(n_landmarks + max(size, n_landmarks // 2))
        # Rows outside the folds take up room in the sample until they are dropped from it.
        folds = state.feature_map.folds
        return folds.hasher, SampleSize((size if folds.n_folds > 1 else 2 * size) + len(folds.landmarks))

    def start(self, training: Training, sampled: SampledRows) -> RVFLDLState:
        settings, d, n_distinct = (
            self.settings,
            training.source.n_features,
            len(np.unique(sampled.sample.hashes)),
        )
        wanted = choose_sizes(settings, d)
        # Where a few distinct rows make up all the data, new rows will be copies too: none is held out.
        all_seen = n_distinct <= min(wanted.n_landmarks, wanted.width, sampled.n_rows / _MANY_COPIES)
        sizes = choose_sizes(settings, d, n_distinct if all_seen else candidates(n_distinct))
        with training.stage("draw"):
            dtype = first_dtype(settings, sizes, sampled.n_rows, d)
            feature_map, errors = draw_map(training, sampled, settings, sizes, dtype)
        sample = keep_held_out(sampled.sample, feature_map.folds, _held_out_size(training.source))
        return RVFLDLState(feature_map, (), sample, sizes.n_runs, errors)

    def why_not_updatable(self) -> str | None:
        return self.settings.why_not_updatable()

    def resume(
        self, state: RVFLDLState, training: Training, sampled: SampledRows, keep: float, earlier: Task
    ) -> RVFLDLState:
        sample, sums = sampled.sample, state.sums if keep else ()
        if keep:
            rows = state.sample.rows.weighted(keep)
            if (moved := training.task.moved_outputs(earlier)) is not None:
                rows = rows.relabelled(moved)
                sums = tuple(own.with_classes(moved, training.task.n_outputs) for own in sums)
            sample += replace(state.sample, rows=rows)
        sample = keep_held_out(sample, state.feature_map.folds, _held_out_size(training.source))
        return replace(state, sums=tuple(own.scaled(keep) for own in sums), sample=sample)

    def learn(self, training: Training, state: RVFLDLState) -> Trained:
        with training.stage("sum"):
            gram_pass = GramPass(
                training, self._gram_specs(training, state), self._checkpoint(training, state)
            )
            sums = gram_pass.run(self._concurrency(training, state))
            del gram_pass  # it would keep the new rows' sums beside the totals
            if state.sums:
                pairs = zip((Persisted(own, "earlier-sums") for own in state.sums), sums, strict=True)
                sums = training.executor.persist([tree_sum("add-earlier-sums", pair) for pair in pairs])
        return self._solve(training, replace(state, sums=()), sums)

    def solve_again(self, training: Training, state: RVFLDLState) -> Trained:
        return self._solve(training, state, [Persisted(sums, "sums") for sums in state.sums])

    def neighbours(self, predictor: Network, facts: RidgeFacts) -> dict[str, list[Any]]:
        settings, svc = self.settings, self.settings.head == "svc"
        coder = settings.coder.neighbours(predictor.coder)
        found = dict(islice(coder.items(), 1), n_hidden=halved_and_doubled(facts.n_hidden)) | coder
        if facts.gamma is not None:
            found["gamma"] = around(facts.gamma, 0.25, 0.5, 2)
        if facts.mu1 is not None and (svc or not settings.supervised):
            found["mu1"] = around(facts.mu1, 0.1, 0.3, 3, 10)
        if facts.mu2 is not None:
            found["mu2"] = around(facts.mu2, 0.1, 0.3, 3, 10)
        if svc:
            found["mu3"] = around(settings.mu3 or 0.1, 0.3, 3)
            found["svc_degree"] = [degree for degree in (2, 3, 4) if degree != settings.svc_degree]
            found["svc_C"] = around(settings.svc_C, 0.1, 10, 100)
        return found

    def _concurrency(self, training: Training, state: RVFLDLState) -> int | None:
        plan = make_plan(training.source, self.settings, state.sizes, state.feature_map.dtype, 1)
        return plan.concurrency(training.executor)

    def _gram_specs(self, training: Training, state: RVFLDLState) -> list[GramSpec]:
        own, settings = state.feature_map, self.settings
        models = fold_models(settings, len(own.nodes))
        tags = {model.member: model.tags[: 2 if settings.redraw == "fold" else 1] for model in models}
        shared = (
            own.folds,
            training.task,
            own.dtype,
            settings.fit_dictionary,
            settings.augment,
            settings.image_shape,
        )
        return [GramSpec(own.scaler, own.features(member), *shared, tags[member]) for member in tags]

    def _checkpoint(self, training: Training, state: RVFLDLState) -> SumsCheckpoint | None:
        if training.checkpoint is None or training.source.version is None:
            return None
        own = state.feature_map
        # Besides the settings, what was chosen from the data: near a tie, another machine may differ.
        choices = (own.scaler.kind, own.gamma, own.eta, own.dtype, state.sizes, own.folds.landmarks.tobytes())
        job_description = (__version__, training.source.version, self.settings, choices, plain(training.task))
        return SumsCheckpoint(training.checkpoint, *job_description)

    def _solve(self, training: Training, state: RVFLDLState, sums: Sequence[Persisted]) -> Trained:
        settings, own, task, executor = self.settings, state.feature_map, training.task, training.executor
        held_out, concurrency = HeldOut(state.sample, own.folds, task), self._concurrency(training, state)
        with training.stage("penalties"):
            penalties = find_penalties(sums[0], own, held_out, settings, executor)
        with training.stage("solve"):
            if settings.algorithm == "listing":
                first, again = (
                    self._gram_specs(training, state)[0],
                    lambda specs: GramPass(training, specs).run(concurrency),
                )
                network, outputs = alternate(
                    first, sums[0], again, held_out, penalties, settings, state.n_runs, executor
                )
            else:
                network, outputs = Ensemble(own, settings).solve(
                    sums, held_out, penalties, executor, concurrency
                )
        if settings.head == "svc":
            with training.stage("svc"):
                network, scored = add_svc_head(network, training, held_out, settings)
            outputs = replace(outputs, scored=scored)
        unseen = outputs.scored if outputs.is_unseen else None
        facts = RidgeFacts(
            network.n_components, own.scaler.kind, own.n_hidden, state.n_runs, own.gamma, own.eta, own.dtype,
            mu1=penalties.mu1 if settings.fit_dictionary else None,
            mu2=penalties.mu2 if settings.supervised else None,
            penalty_curve=penalties.curve,
            fold_scores=outputs.fold_scores,
            held_out=None if unseen is None else task.score(unseen),
            held_out_samples=len(unseen or ()),
            round_errors=state.round_errors,
        )  # fmt: skip
        kept = (
            None
            if self.why_not_updatable()
            else replace(state, sums=tuple(executor.run([s])[0] for s in sums))
        )
        return Trained(network, task.calibrated(outputs.scored), facts, unseen, kept)


def _held_out_size(source: Source) -> int:
    """How many held-out rows are scored and calibrated on."""
    return int(np.clip(2**24 // max(source.n_features, 4 * source.n_outputs), 1000, 10_000))
