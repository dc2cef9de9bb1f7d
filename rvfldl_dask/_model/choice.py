"""Choose between the table network and the plain RVFLDL network, and stay with the choice in updates."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import SampledRows, SampleSize, first_sample
from rvfldl_dask._data.scaling import looks_like_pixels
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._method import Facts, Method, Trained, Training
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._model.applicability import wanted_method
from rvfldl_dask._rvfldl.method import RVFLDL, RVFLDLState
from rvfldl_dask._tables.method import TableMethod
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tables.settings import FEW_ROWS, TableSettings
from rvfldl_dask._tables.state import TableState
from rvfldl_dask._tasks.base import Predictor, Task

logger = logging.getLogger("rvfldl_dask")

NARROW, WIDEST, _MOST_OUTPUTS = 128, 1000, 500
_TRIAL_ROWS, _FEWEST_TRIAL_ROWS = 5000, 40

NetworkState = TableState | RVFLDLState


@dataclass(frozen=True)
class MethodChoice(Method[NetworkState]):
    """`wanted` is "table", "network" or "auto". A model that exists keeps its method, whatever is wanted."""

    table: TableMethod
    network: RVFLDL
    wanted: str

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> "MethodChoice":
        return cls(TableMethod(TableSettings.of(params)), RVFLDL.of(params), wanted_method(params))

    def _known(self, source: Source) -> Method | None:
        """The method, unless the rows must decide."""
        if self.wanted != "auto":
            return self.table if self.wanted == "table" else self.network
        if source.n_features > WIDEST or source.n_outputs > _MOST_OUTPUTS:
            return self.network
        return self.table if source.n_features <= NARROW else None

    def _owner(self, state: NetworkState) -> Method:
        return self.table if isinstance(state, TableState) else self.network

    def plan(self, source: Source) -> Plan:
        return (self._known(source) or self.network).plan(source)

    def sampling(self, source: Source, state: NetworkState | None = None) -> tuple[RowHasher, SampleSize]:
        if state is not None:
            return self._owner(state).sampling(source, state)
        return (self._known(source) or self.network).sampling(source)

    def start(self, training: Training, sampled: SampledRows) -> NetworkState:
        source, executor = training.source, training.executor
        if method := self._known(source):
            return method.start(training, sampled)
        if looks_like_pixels(sampled.sample.rows.X) or not self._table_wins(training, sampled):
            return self.network.start(training, sampled)
        self.table.plan(source).concurrency(executor)
        return self.table.start(training, first_sample(source, *self.table.sampling(source), executor))

    def _table_wins(self, training: Training, sampled: SampledRows) -> bool:
        """Train both on most of a sample, and compare them on the rest. No parameter of both has a say."""
        sample, task = sampled.sample[:_TRIAL_ROWS], training.task
        if (is_tested := training.split.last_quarter(sample.rows)) is None:
            is_tested = sample.hashes <= sample.hashes[len(sample) // 4]
        tested, learned = sample.rows[is_tested], sample.rows[~is_tested]
        if len(learned) < _FEWEST_TRIAL_ROWS or not all(
            task.weighted(own).weights.any() for own in (tested, learned)
        ):
            return False
        quick: dict[str, Any] = {"n_folds": 3, "fit_dictionary": False, "keep_sums": False}
        table = replace(self.table.settings, n_runs=2 if len(learned) > FEW_ROWS else None, mu2=None, **quick)
        network = replace(self.network.settings, n_runs=1, mu2="auto", **quick)
        losses = []
        with training.stage("choose"):
            for method in list[Method]([TableMethod(table), RVFLDL(network)]):
                predictor = method.trial(training, learned)
                scored = task.weighted(replace(tested, X=predictor.scores(tested.X)))
                errors = np.square(scored.X - task.targets(scored.labels)).sum(axis=1)
                losses.append(task.log_loss(scored) or float(np.average(errors, weights=scored.weights)))
        logger.info("Held-out loss on a sample: %.4g for the table network, %.4g for the plain one", *losses)
        return losses[0] < losses[1]

    def learn(self, training: Training, state: NetworkState) -> Trained[NetworkState]:
        return self._owner(state).learn(training, state)

    def why_not_updatable(self) -> str | None:
        return self.network.why_not_updatable()  # its reasons include the table network's one

    def resume(
        self, state: NetworkState, training: Training, sampled: SampledRows, keep: float, earlier: Task
    ) -> NetworkState:
        return self._owner(state).resume(state, training, sampled, keep, earlier)

    def solve_again(self, training: Training, state: NetworkState) -> Trained[NetworkState]:
        if self._known(training.source) not in (None, self._owner(state)):
            raise InputError("these parameters choose another method than the one that took the sums")
        return self._owner(state).solve_again(training, state)

    def neighbours(self, predictor: Predictor, facts: Facts) -> dict[str, list[Any]]:
        """The table network chooses all that it has, so its one neighbour is the other method."""
        if isinstance(predictor, TableNetwork):
            return {"method": ["network"]}
        return self.network.neighbours(predictor, facts)
