"""Score a bounded sample of rows, each by the models of the fold that left it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._data.blocks import Block, join
from rvfldl_dask._data.hashing import Folds
from rvfldl_dask._data.sampling import Sample
from rvfldl_dask._execution.jobs import Job, Persisted, job
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Task


def keep_held_out(sample: Sample, folds: Folds, size: int) -> Sample:
    """The first rows that lie in a fold. If none does, the first of all: they still serve to calibrate."""
    in_fold = np.flatnonzero(folds.groups(sample.hashes) < folds.n_folds)
    return replace(
        sample[in_fold[:size] if len(in_fold) else np.arange(len(sample))[:size]], size=size, clashes=0
    )


def _outputs(task: Task, network: Network, layer: Layer, rows: Block) -> Array:
    network = replace(network, head=layer) if task.supervised else replace(network, dictionary=layer)
    return (
        task.outputs(network, rows.X)
        if len(rows)
        else task.outputs(network, np.zeros((1, rows.X.shape[1])))[:0]
    )


@dataclass(frozen=True)
class FoldOutputs:
    """The outputs for the held-out rows, and the score of each run's and fold's model."""

    scored: Block
    is_unseen: bool
    fold_scores: Sequence[Sequence[float | None]]


class HeldOut:
    """The sample, sorted into folds."""

    def __init__(self, sample: Sample, folds: Folds, task: Task) -> None:
        groups, self.task = folds.groups(sample.hashes), task
        self.is_unseen = bool((groups < folds.n_folds).any())
        self.rows = [sample.rows[groups % folds.n_folds == fold] for fold in range(folds.n_folds)]
        self._shared = [Persisted(rows, "held-out-rows") for rows in self.rows]

    def job(self, network: Network | Persisted, layer: Any, fold: int, tags: tuple[str, ...] = ()) -> Job:
        """The outputs for a fold's rows, with `layer` as the head, or without labels as the dictionary."""
        return job("score-held-out-rows", _outputs, self.task, network, layer, self._shared[fold], tags=tags)

    def gather(self, by_run: list[list[Array]], by_fold: list[Array] | None = None) -> FoldOutputs:
        """`by_fold` holds the outputs of each fold's combined model, by default the mean over the runs."""

        def score(outputs: Array, rows: Block) -> float | None:
            return self.task.score(replace(rows, X=outputs)) if len(rows) and self.is_unseen else None

        by_fold = by_fold or [np.mean(outputs, axis=0) for outputs in zip(*by_run, strict=True)]
        scored = join(replace(rows, X=outputs) for rows, outputs in zip(self.rows, by_fold, strict=True))
        return FoldOutputs(scored, self.is_unseen, [list(map(score, own, self.rows)) for own in by_run])
