"""Reconstruction: a dictionary without labels, whose codes give the rows back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from rvfldl_dask._data.blocks import Block, in_blocks
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import BatchVerdict, Predictor, Scores, Task, Tolerances, Usual
from rvfldl_dask._tasks.reconstruction.scores import (
    LOSSLESS_PSNR,
    ReconstructionScores,
    differences,
    psnr,
    score_reconstructions,
)

_FEWEST_BATCH_ROWS = 20


def reconstruct(predictor: Predictor, X: Array) -> Array:
    return predictor.decode(predictor.encode(X))


def squared_errors(predictor: Predictor, X: Array) -> Array:
    """Each row's mean squared reconstruction error, in float64."""
    errors = differences(predictor, X, reconstruct(predictor, X))
    return np.einsum("ij,ij->i", errors, errors) / X.shape[1]


@stored("reconstruction")
@dataclass(frozen=True)
class Reconstruction(Task[ReconstructionScores]):
    name, noun, supervised = "reconstruction", "a dictionary", False
    metric, held_out_metric, scores_type = "psnr", "mse", ReconstructionScores

    @classmethod
    def prepare(cls, source: Source) -> Source:
        return source.unlabelled()

    @classmethod
    def start(cls, source: Source, sampled: SampledRows, params: Mapping[str, Any]) -> Self:
        return cls()

    def tuning_targets(self, rows: Block, scale: Callable[[Array], Array]) -> Array:
        return scale(rows.X)[:, :: max(1, rows.X.shape[1] // 64) | 1]

    def outputs(self, predictor: Predictor, X: Array) -> Array:
        return in_blocks(partial(squared_errors, predictor), X)

    def score(self, scored: Block) -> float:
        return float(np.average(scored.X, weights=scored.weights))

    def evaluate(self, predictor: Predictor, source: Source, executor: Executor, lenient: bool) -> Scores:
        return score_reconstructions(predictor, source, executor)

    def judge_batch(
        self, found: ReconstructionScores, usual: Usual[ReconstructionScores], tolerances: Tolerances
    ) -> BatchVerdict:
        if (validated := usual.validated) is None:
            return BatchVerdict("unchecked", "the current model has no validation score to compare with")
        if found.n_samples < _FEWEST_BATCH_ROWS:
            return BatchVerdict("unchecked", f"too few rows to judge: {found.n_samples}")
        assert found.mse is not None and validated.data_range is not None
        # Both take the validation rows' peak: by its own, a batch in the wrong units would look sound.
        found = replace(found, psnr=psnr(found.mse, validated.data_range))
        sound = found.figure >= min(validated.figure, LOSSLESS_PSNR) - tolerances.batch_psnr_drop
        facts = f"{found.headline} on {found.n_samples} rows, where {validated.figure:.2f} dB is usual"
        return BatchVerdict("accepted" if sound else "set aside", facts)
