"""Partly labelled rows: train a method on the labelled ones and an anchor graph on all, and blend them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize, first_sample, sample_rows
from rvfldl_dask._data.scaling import Columns, looks_like_pixels
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Persisted, job, tree_sum
from rvfldl_dask._graph.anchors import MOST_ANCHORS, AnchorMap, by_ranges, draw_anchors
from rvfldl_dask._graph.share import share_on_images, share_on_tables, spread
from rvfldl_dask._graph.sums import GraphSums, solve_graph, sum_graph
from rvfldl_dask._method import Facts, Method, Trained, Training
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._model.choice import MethodChoice, NetworkState
from rvfldl_dask._rvfldl.method import RVFLDLState
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import Predictor, Task

logger = logging.getLogger("rvfldl_dask")

_DRAWING_ROWS, _DRAWING_VALUES, _JUDGING_ROWS = 30_000, 2**25, 2000


@stored("graph-classifier")
@dataclass(frozen=True)
class GraphClassifier:
    """The graph's scores, plus a share of the `supervised` model's, whose codes and dictionary it has."""

    anchors: AnchorMap
    weights: Array
    supervised: Predictor
    supervised_share: float = 0.0

    n_components = property(lambda self: self.supervised.n_components)
    head = property(lambda self: self.supervised.head)
    dictionary = property(lambda self: self.supervised.dictionary)

    def scores(self, X: Array) -> Array:
        scores = self.anchors.apply(X) @ self.weights
        if self.supervised_share:
            scores += self.supervised_share * self.supervised.scores(X)
        return scores

    def encode(self, X: Array) -> Array:
        return self.supervised.encode(X)

    def decode(self, codes: Array) -> Array:
        return self.supervised.decode(codes)


def supervised_part(predictor: Predictor) -> Predictor:
    return predictor.supervised if isinstance(predictor, GraphClassifier) else predictor


@stored("graph-state")
@dataclass(frozen=True)
class GraphState:
    """The supervised method's state, the graph's, and samples of the labelled rows and of all rows."""

    supervised: NetworkState
    anchors: AnchorMap
    on_images: bool
    sums: GraphSums
    sample: Sample | None = None
    all_rows: Sample | None = None


State = GraphState | NetworkState


def supervised_state(state: State) -> NetworkState:
    return state.supervised if isinstance(state, GraphState) else state


@dataclass(frozen=True)
class PartlyLabelled(Method[State]):
    """A model has a graph if its first training had unlabelled rows, or was told to `expect` them.

    A graph is not monotone in any column, so it gets no share in a model that must be.
    """

    inner: MethodChoice
    expect: bool
    is_monotone: bool

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "PartlyLabelled":
        given = (params.get(name) is not None for name in ("unlabelled_value", "monotonic_cst"))
        return cls(MethodChoice.of(params), *given)

    def plan(self, source: Source) -> Plan:
        plan = self.inner.plan(source.labelled())
        if not (source.partly_labelled or self.expect):
            return plan
        n_anchors = min(MOST_ANCHORS, source.n_samples)
        solving = 8 * n_anchors * (3 * n_anchors + 4 * _JUDGING_ROWS)
        return replace(plan, model=f"{plan.model}; an anchor graph", task_bytes=max(plan.task_bytes, solving))

    def sampling(self, source: Source, state: State | None = None) -> tuple[RowHasher, SampleSize]:
        return self.inner.sampling(source, None if state is None else supervised_state(state))

    def start(self, training: Training, sampled: SampledRows) -> State:
        state, seed = self.inner.start(training, sampled), sampled.hasher.seed
        if training.all_rows is None and not self.expect:
            return state
        source, executor = (training.all_rows or training.source).unlabelled(), training.executor
        with training.stage("anchors"):
            size = SampleSize(int(np.clip(_DRAWING_VALUES // source.n_features, 1000, _DRAWING_ROWS)))
            drawn = first_sample(source, RowHasher(seed), size, executor)
            X = drawn.sample.rows.X
            on_images = source.schema.image_shape is not None or looks_like_pixels(X)
            if isinstance(state, RVFLDLState) and state.feature_map.coder.images() is not None:
                scaler, coder = state.feature_map.scaler, state.feature_map.coder
            else:
                scaler = Columns.of(source, drawn).scaler("centred" if on_images else "standard", X[:3000])
                scaler, coder = scaler if on_images else by_ranges(scaler, X[:3000]), None
            [anchors] = executor.run(
                [job("draw-anchors", draw_anchors, Persisted(X, "sample"), scaler, coder, seed)]
            )
        return GraphState(state, anchors, on_images, GraphSums.none(len(anchors)))

    def resume(
        self, state: State, training: Training, sampled: SampledRows, keep: float, earlier: Task
    ) -> State:
        resumed = self.inner.resume(supervised_state(state), training, sampled, keep, earlier)
        if not isinstance(state, GraphState):
            return resumed
        moved, sample = training.task.moved_outputs(earlier), state.sample
        assert moved is not None and sample is not None
        sample = replace(sample, rows=sample.rows.weighted(keep).relabelled(moved))
        state = replace(state, supervised=resumed, sums=state.sums.carried(keep, moved), sample=sample)
        return state if keep else replace(state, sample=None, all_rows=None)

    def learn(self, training: Training, state: State) -> Trained[State]:
        trained = self.inner.learn(training, supervised_state(state))
        if not isinstance(state, GraphState):
            return trained
        source, everything, executor = (
            training.source,
            training.all_rows or training.source,
            training.executor,
        )

        def sampled(rows: Source, size: SampleSize, earlier: Sample | None) -> Sample:
            sample = sample_rows(rows, RowHasher(0, exact=True), size, executor).sample
            return sample if earlier is None else sample + earlier

        with training.stage("graph"):
            jobs = everything.jobs("sum-graph", sum_graph, executor, state.anchors, training.task)
            [sums] = executor.run([tree_sum("add-graph-sums", jobs, fan_in=8)], "Summing the graph")
            sample = sampled(source, SampleSize.for_classes(_JUDGING_ROWS, source), state.sample)
            state = replace(state, sums=state.sums + sums, sample=sample)
            if not state.on_images:
                size = SampleSize(min(_JUDGING_ROWS, block_rows(source.n_features)))
                state = replace(state, all_rows=sampled(everything.unlabelled(), size, state.all_rows))
            return self._blended(training, trained, state)

    def solve_again(self, training: Training, state: State) -> Trained[State]:
        trained = self.inner.solve_again(training, supervised_state(state))
        return self._blended(training, trained, state) if isinstance(state, GraphState) else trained

    def _blended(
        self, training: Training, supervised: Trained[NetworkState], state: GraphState
    ) -> Trained[State]:
        """Only a method that names its held-out rows is blended, since the blend is calibrated on those."""
        assert state.sample is not None
        task, n_unlabelled = training.task, state.sums.n_unlabelled
        kept = supervised.state and replace(state, supervised=supervised.state)
        trained: Trained[State] = supervised
        trained = replace(trained, state=kept, facts=replace(trained.facts, n_unlabelled=n_unlabelled))
        if not n_unlabelled or self.is_monotone:
            return trained
        rows, theirs = state.sample.balanced(_JUDGING_ROWS).rows, trained.scored
        if theirs is not None and trained.held_out_rows is not None:
            step = -(-len(theirs) // _JUDGING_ROWS)
            rows, theirs = trained.held_out_rows[::step], theirs[::step]
        [(weights, outputs)] = training.executor.run(
            [job("solve-graph", solve_graph, state.sums, state.anchors, task, rows)]
        )
        scored, share = replace(rows, X=outputs), 1.0
        if theirs is not None and state.all_rows is None:
            share = share_on_images(task.weighted(scored), task.weighted(theirs))
        elif theirs is not None and state.all_rows is not None:
            X = state.all_rows.rows.X
            both = state.anchors.apply(X) @ weights, trained.predictor.scores(X)
            share = share_on_tables(task.weighted(scored), task.weighted(theirs), *both)
            if trained.held_out_rows is None:
                share = round(share)
            elif share < 1:
                factor = share * spread(both[1]) / spread(both[0])
                weights, scored = factor * weights, replace(rows, X=factor * outputs + (1 - share) * theirs.X)
        logger.info("The anchor graph has a share of %.2f in the scores.", share)
        if not share:
            return trained
        predictor = GraphClassifier(state.anchors, weights, trained.predictor, 1.0 - share)
        facts = replace(trained.facts, uses_graph=True)
        return replace(trained, predictor=predictor, task=task.calibrated(scored), facts=facts, scored=scored)

    def why_not_updatable(self) -> str | None:
        return self.inner.why_not_updatable()

    def takes_unlabelled(self, state: State) -> bool:
        return isinstance(state, GraphState)

    def neighbours(self, predictor: Predictor, facts: Facts) -> dict[str, list[Any]]:
        return self.inner.neighbours(supervised_part(predictor), facts)
