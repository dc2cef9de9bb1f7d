"""Score a bounded sample of rows, each by the models of the fold that left it out."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Held
from rvfldl_dask._maths.calibration import fit_temperature
from rvfldl_dask._maths.network import Network
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.ridge import Layer
from rvfldl_dask._maths.rows import Block, join
from rvfldl_dask._maths.sample import Folds, Sample


def keep_held_out(sample: Sample, folds: Folds, size: int) -> Sample:
    """The first rows that lie in a fold. If none does, the first of all: they still serve to calibrate."""
    in_fold = np.flatnonzero(folds.groups(sample.tickets) < folds.n_folds)
    return replace(sample[in_fold[:size] if len(in_fold) else slice(size)], size=size, clashes=0)


def score_fold(network: Network, layer: Layer, rows: Block) -> Array:
    """Class scores from a classifier's layer; for unlabelled rows, squared errors from a dictionary's."""
    if not len(rows):
        return np.zeros((0,) if rows.labels is None else (0, len(layer.intercept)))
    if rows.labels is not None:
        return replace(network, classifier=layer).scores(rows.X)
    network = replace(network, dictionary=layer)
    errors = [network.decode(network.encode(part.X)) - part.X for part in rows.split(1024)]
    return np.concatenate([np.square(error, dtype=np.float64).mean(axis=1) for error in errors])


class HeldOut:
    """The sample, sorted into folds."""

    def __init__(self, sample: Sample, folds: Folds, class_weights: Array | None) -> None:
        groups = folds.groups(sample.tickets)
        self.is_unseen = bool((groups < folds.n_folds).any())
        self.rows = [sample.rows[groups % folds.n_folds == fold] for fold in range(folds.n_folds)]
        self.shared = [Held(rows, "held-out-rows") for rows in self.rows]
        self._class_weights = class_weights

    def judge(self, by_run: list[list[Array]], by_fold: list[Array] | None) -> tuple[float, dict[str, Any]]:
        """From each run's and fold's output of `score_fold`, find the temperature and the scores.

        `by_fold` is the output of each fold's combined model, by default the mean over the runs.
        """
        by_fold = by_fold or [np.mean(outputs, axis=0) for outputs in zip(*by_run, strict=True)]
        rows, outputs = join(self.rows), np.concatenate(by_fold)
        report = {
            "fold_scores": [list(map(self.score, own, self.rows)) for own in by_run],
            "held_out_mse" if rows.labels is None else "held_out_accuracy": self.score(outputs, rows),
            "held_out_samples": len(rows) if self.is_unseen else 0,
        }
        return self.temperature(outputs, rows), report

    def weighted(self, rows: Block) -> Block:
        """With the class weights applied."""
        if rows.labels is None or self._class_weights is None:
            return rows
        return replace(rows, weights=rows.weights * self._class_weights[rows.labels])

    def temperature(self, scores: Array, rows: Block) -> float:
        if rows.labels is None:
            return 1.0
        weights = self.weighted(rows).weights
        return fit_temperature(scores, rows.labels, weights if weights.any() else rows.weights)

    def score(self, outputs: Array, rows: Block) -> float | None:
        """The accuracy, or for unlabelled rows the mean squared error."""
        if not len(rows) or not self.is_unseen:
            return None
        values = outputs if rows.labels is None else outputs.argmax(axis=1) == rows.labels
        return float(np.average(values, weights=rows.weights))
