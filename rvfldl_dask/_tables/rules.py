"""Nodes that are 1 inside a box and 0 outside, such as "age over 60 and region is north".

On a noisy table, a few sharp interactions hide from the small patches on which a metric is learned. A short
run of boosting on the sample finds them. Only its boxes are kept: their weights come from the ridge solve.
"""

from dataclasses import dataclass, field

import numpy as np

from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.sklearn_hooks import boosted_splits

FEWEST_ROWS, MOST_RULES = 3000, 256
_LEAVES = 8
_LEAST_SCORE = 12.0  # a squared z score. Splits are the best of many, so chance alone gives several.
_BOOSTING = {
    "max_iter": MOST_RULES // (_LEAVES - 1),
    "max_leaf_nodes": _LEAVES,
    "learning_rate": 0.4,
    "min_samples_leaf": 40,
    "l2_regularization": 300.0,
    "max_bins": 64,
    "validation_fraction": 0.2,
    "n_iter_no_change": 12,
}


@stored("table-rules")
@dataclass(frozen=True)
class Rules:
    """Conditions, each that one of `inputs` exceeds its threshold, and the rules that join them.

    `sides` has a row for each condition and a column for each rule: 1 if it must hold, and -1 if it must not.
    """

    inputs: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    thresholds: Array = field(default_factory=lambda: np.zeros(0))
    sides: Array = field(default_factory=lambda: np.zeros((0, 0), np.int8))

    def __len__(self) -> int:
        return self.sides.shape[1]

    def first_inputs(self) -> Array:
        return self.inputs[np.abs(self.sides).argmax(axis=0)] if len(self) else self.inputs

    def hold(self, inputs: Array) -> Array:
        met = (inputs[:, self.inputs] > self.thresholds).astype(np.float32) @ self.sides.astype(np.float32)
        return met == (self.sides > 0).sum(axis=0, dtype=np.float32)


def fit_rules(inputs: Array, residuals: Array, weights: Array, seed: int) -> Rules:
    """One rule for each split of the trees, which stop growing when held-out rows stop gaining."""
    least_gain = _LEAST_SCORE * np.mean(weights * residuals**2)
    paths = boosted_splits(inputs, residuals, weights, least_gain, random_state=seed % 2**32, **_BOOSTING)
    if not (boxes := [dict(path) for path in dict.fromkeys(map(frozenset, paths))]):
        return Rules()
    conditions = sorted({condition for box in boxes for condition in box})
    sides = [[box.get(condition, 0) for box in boxes] for condition in conditions]
    columns = {column: np.unique(inputs[:, column]) for column in {column for column, _ in conditions}}
    thresholds = [_between_values(columns[column], threshold) for column, threshold in conditions]
    return Rules(
        np.array([column for column, _ in conditions]), np.array(thresholds), np.array(sides, np.int8)
    )


def _between_values(values: Array, threshold: float) -> float:
    """A threshold at a value that rows have would let rounding to float32 change their side."""
    return values[values <= threshold].max() / 2 + values[values > threshold].min() / 2
