"""Read the trees of scikit-learn's histogram boosting, which it does not publish."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rvfldl_dask._stored import Array

Path = tuple[tuple[tuple[int, float], int], ...]  # of a column and its threshold, with 1 beyond it or else -1
_ENOUGH = 0.9


def boosted_splits(X: Array, y: Array, weights: Array, least_gain: float, **settings: Any) -> Iterator[Path]:
    """The way to the smaller side of each split, in the first trees that bring most of the held-out gain."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    boosting = HistGradientBoostingRegressor(early_stopping=True, **settings)
    with threadpool_limits(1, "openmp"):  # or the rounding of its sums would follow the number of threads
        boosting.fit(X, y, weights)
    gains = boosting.validation_score_ - boosting.validation_score_[0]
    for (tree,) in boosting._predictors[: np.argmax(gains >= _ENOUGH * gains.max())]:
        waiting: list[tuple[int, Path]] = [(0, ())]
        while waiting:
            at, path = waiting.pop()
            if not (node := tree.nodes[at])["is_leaf"]:
                condition = int(node["feature_idx"]), float(node["num_threshold"])
                sides = [(node["left"], (*path, (condition, -1))), (node["right"], (*path, (condition, 1)))]
                if node["gain"] > least_gain:
                    yield min(sides, key=lambda side: tree.nodes[side[0]]["count"])[1]
                waiting += sides
