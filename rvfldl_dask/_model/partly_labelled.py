"""Partly labelled rows: train a method on the labelled ones and an anchor graph on all; keep the better."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import Sample, SampledRows, SampleSize, first_sample, sample_rows
from rvfldl_dask._data.scaling import Columns, looks_like_pixels
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Persisted, job, tree_sum
from rvfldl_dask._graph.anchors import MOST_ANCHORS, AnchorMap, draw_anchors
from rvfldl_dask._graph.sums import GraphSums, solve_graph, sum_graph
from rvfldl_dask._method import Facts, Method, Trained, Training
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._model.choice import MethodChoice, NetworkState
from rvfldl_dask._rvfldl.method import RVFLDLState
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import Predictor, Task

logger = logging.getLogger("rvfldl_dask")

_DRAWING_ROWS, _DRAWING_VALUES, _JUDGING_ROWS = 30_000, 2**25, 2000
# By how many standard errors the graph must lead on the held-out labels. Images lie on manifolds, so there
# it may trail. A table's distances are mostly noise until labels have weighed its columns.
_LEAD_ON_IMAGES, _LEAD_ON_TABLES = -2.0, 1.5


@stored("graph-classifier")
@dataclass(frozen=True)
class GraphClassifier:
    """Scores by the anchor graph. Codes, head and dictionary are those of the `supervised` model."""

    anchors: AnchorMap
    weights: Array
    supervised: Predictor

    n_components = property(lambda self: self.supervised.n_components)
    head = property(lambda self: self.supervised.head)
    dictionary = property(lambda self: self.supervised.dictionary)

    def scores(self, X: Array) -> Array:
        return self.anchors.apply(X) @ self.weights

    def encode(self, X: Array) -> Array:
        return self.supervised.encode(X)

    def decode(self, codes: Array) -> Array:
        return self.supervised.decode(codes)


def supervised_part(predictor: Predictor) -> Predictor:
    return predictor.supervised if isinstance(predictor, GraphClassifier) else predictor


@stored("graph-state")
@dataclass(frozen=True)
class GraphState:
    """The supervised method's state, the graph's, and a sample of labelled rows on which to judge it."""

    supervised: NetworkState
    anchors: AnchorMap
    on_images: bool
    sums: GraphSums
    sample: Sample | None = None


State = GraphState | NetworkState


def supervised_state(state: State) -> NetworkState:
    return state.supervised if isinstance(state, GraphState) else state


@dataclass(frozen=True)
class PartlyLabelled(Method[State]):
    """A model has a graph if its first training had unlabelled rows, or was told to `expect` them."""

    inner: MethodChoice
    expect: bool

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "PartlyLabelled":
        return cls(MethodChoice.of(params), params.get("unlabelled_value") is not None)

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
                coder = None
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
        return replace(
            state, supervised=resumed, sums=state.sums.carried(keep, moved), sample=sample if keep else None
        )

    def learn(self, training: Training, state: State) -> Trained[State]:
        trained = self.inner.learn(training, supervised_state(state))
        if not isinstance(state, GraphState):
            return trained
        source, executor = training.source, training.executor
        with training.stage("graph"):
            jobs = (training.all_rows or source).jobs(
                "sum-graph", sum_graph, executor, state.anchors, training.task
            )
            [sums] = executor.run([tree_sum("add-graph-sums", jobs, fan_in=8)], "Summing the graph")
            hasher, size = RowHasher(0, exact=True), SampleSize.for_classes(_JUDGING_ROWS, source)
            sample = sample_rows(source, hasher, size, executor).sample
            sample = sample if state.sample is None else sample + state.sample
            return self._better(training, trained, replace(state, sums=state.sums + sums, sample=sample))

    def solve_again(self, training: Training, state: State) -> Trained[State]:
        trained = self.inner.solve_again(training, supervised_state(state))
        return self._better(training, trained, state) if isinstance(state, GraphState) else trained

    def _better(
        self, training: Training, supervised: Trained[NetworkState], state: GraphState
    ) -> Trained[State]:
        assert state.sample is not None
        task = training.task
        rows = state.sample.balanced(_JUDGING_ROWS).rows
        n_unlabelled = state.sums.n_unlabelled
        kept = supervised.state and replace(state, supervised=supervised.state)
        trained: Trained[State] = supervised
        trained = replace(trained, state=kept, facts=replace(trained.facts, n_unlabelled=n_unlabelled))
        if not n_unlabelled:
            return trained
        [(weights, outputs)] = training.executor.run(
            [job("solve-graph", solve_graph, state.sums, state.anchors, task, rows)]
        )
        scored = replace(rows, X=outputs)
        lead = (
            np.inf if trained.scored is None else _lead(task.weighted(scored), task.weighted(trained.scored))
        )
        helps = lead >= (_LEAD_ON_IMAGES if state.on_images else _LEAD_ON_TABLES)
        logger.info(
            "On held-out labels, the anchor graph leads by %.1f standard errors, and is %s.",
            lead,
            "used" if helps else "not used",
        )
        if not helps:
            return trained
        predictor = GraphClassifier(state.anchors, weights, trained.predictor)
        facts = replace(trained.facts, uses_graph=True)
        return replace(trained, predictor=predictor, task=task.calibrated(scored), facts=facts, scored=scored)

    def why_not_updatable(self) -> str | None:
        return self.inner.why_not_updatable()

    def takes_unlabelled(self, state: State) -> bool:
        return isinstance(state, GraphState)

    def neighbours(self, predictor: Predictor, facts: Facts) -> dict[str, list[Any]]:
        return self.inner.neighbours(supervised_part(predictor), facts)


def _lead(first: Block, second: Block) -> float:
    """The first's lead in held-out accuracy, in standard errors. Without any mistake it is infinite."""
    accuracies = [
        np.average(own.X.argmax(axis=1) == own.labels, weights=own.weights + 1e-300)
        for own in (first, second)
    ]
    if accuracies[0] == 1:
        return np.inf
    # From both sides' rows together: a faultless few say nothing of their own error.
    pooled = np.average(accuracies, weights=[len(first), len(second)])
    variance = pooled * (1 - pooled) * (1 / len(first) + 1 / len(second))
    return float((accuracies[0] - accuracies[1]) / np.sqrt(variance + 1e-12))
