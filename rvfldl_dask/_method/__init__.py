"""What a model asks of a training method: a plan, a sample to start from, and a way to learn rows."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import SampledRows, SampleSize, first_sample
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Backtest, Split
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._method.plan import Plan
from rvfldl_dask._tasks.base import Predictor, Task

State = TypeVar("State")
_Kept_co = TypeVar("_Kept_co", covariant=True)


@dataclass(frozen=True)
class Training:
    """The rows to learn, the task, and where the work runs. `seconds` gathers the time of each stage.

    `all_rows` also has the rows without a label, if there are any.
    """

    source: Source
    task: Task
    executor: Executor
    checkpoint: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    all_rows: Source | None = None
    split: Split = field(default_factory=Split)

    @classmethod
    def of(
        cls,
        source: Source,
        task: Task,
        split: Split,
        executor: Executor,
        checkpoint: str | None,
        since: float,
    ) -> "Training":
        """The time `since` then went into sampling."""
        seconds = {"sample": time.perf_counter() - since}
        all_rows = source if source.partly_labelled else None
        return cls(source.labelled(), task, executor, checkpoint, seconds, all_rows, split)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
        logging.getLogger("rvfldl_dask").info("Stage %r took %.1f s", name, time.perf_counter() - start)


@dataclass(frozen=True)
class Facts:
    """What a method chose and found. `held_out` is the task's score on training rows that it left out.

    `map_version` rises when an update freezes more of the feature map, on all rows learned by then.
    """

    n_components: int
    scaling: str
    held_out: float | None = field(default=None, kw_only=True)
    map_version: int = field(default=0, kw_only=True)
    n_unlabelled: int = field(default=0, kw_only=True)
    uses_graph: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Trained(Generic[_Kept_co]):
    """A method's result.

    `task` is calibrated. `scored` holds the outputs for rows that they were not learned from, if there are
    any. `state` is what an update goes on from, if the method keeps it. With a `backtest`, the `numbers` of
    `scored` are its periods. `held_out_rows` are those same rows with their features, if the method says.
    """

    predictor: Predictor
    task: Task
    facts: Facts
    scored: Block | None
    state: _Kept_co | None = None
    backtest: Backtest | None = None
    held_out_rows: Block | None = None


class Method(ABC, Generic[State]):
    """A way to train, with its settings. A training is `start`, an update `resume`; then `learn`.

    Its `State` holds the frozen feature map and what it has learned of the rows so far.
    """

    @abstractmethod
    def plan(self, source: Source) -> Plan:
        """What a training will need."""

    @abstractmethod
    def sampling(self, source: Source, state: State | None = None) -> tuple[RowHasher, SampleSize]:
        """The sample that `start` takes; given a state, the one that `resume` takes."""

    @abstractmethod
    def start(self, training: Training, sampled: SampledRows) -> State:
        """Choose all that stays frozen, and return the state of a model that has learned no row."""

    @abstractmethod
    def learn(self, training: Training, state: State) -> Trained[State]:
        """Learn the rows of the training, beside those that the state holds."""

    def trial(self, training: Training, rows: Block) -> Predictor:
        """Train on some of the training's sampled rows alone, under its split."""
        rows = rows[np.argsort(training.split.places(rows), kind="stable")]  # their order may be the clock
        trial = Training(
            training.source.of_block(rows), training.task, training.executor, split=training.split
        )
        sampled = first_sample(trial.source, *self.sampling(trial.source), trial.executor)
        return self.learn(trial, self.start(trial, sampled)).predictor

    def why_not_updatable(self) -> str | None:
        return "its method alternates over all rows and keeps no sums; retrain in full"

    def resume(
        self, state: State, training: Training, sampled: SampledRows, keep: float, earlier: Task
    ) -> State:
        """The state for an update: its rows' weights times `keep`, in terms of the training's task."""
        raise NotImplementedError

    def solve_again(self, training: Training, state: State) -> Trained[State]:
        """Solve a state under these settings, which differ from its own only in what acts after the sums."""
        raise NotImplementedError

    def takes_unlabelled(self, state: State) -> bool:
        return False

    def neighbours(self, predictor: Predictor, facts: Facts) -> dict[str, list[Any]]:
        """For `rvfldl tune`: values of each parameter that matters, on both sides of the one used."""
        return {}
