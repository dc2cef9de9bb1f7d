"""Rank the rows that are least likely to be of a rare class, by adding a little of a linear discriminant.

Under a squared loss their outputs scatter around zero, in no useful order. A linear model goes on falling
with the distance from the rare class, as the log odds do.
"""

import numpy as np

from rvfldl_dask._data.sampling import Sample
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.blending import HeldOutOutputs
from rvfldl_dask._tables.feature_map import TableMap
from rvfldl_dask._tables.points import Objective, merge_copies

_RARE = 0.1  # of the weight
_SHARE = 0.25
_PENALTY = 0.01  # of the Gram matrix's trace


def discriminant(
    feature_map: TableMap, sample: Sample, held_out: HeldOutOutputs, objective: Objective
) -> tuple[Layer, Array] | None:
    """What to add to the direct links, and its leave-one-out outputs for the held-out rows.

    None unless there are two classes, of which one is rare.
    """
    if objective.task.n_outputs != 2 or sample.rows.labels is None or sample.rows.labels.ndim > 1:
        return None
    points = merge_copies(sample.balanced(feature_map.limits.held_out_rows), objective)
    if not len(points):
        return None
    weights = points.weights / points.weights.sum()
    if not 0 < (shares := weights @ points.targets).min() < _RARE:
        return None
    codes = feature_map.code.encode(points.X, "float64", training=True)
    codes, targets = codes - (centre := weights @ codes), points.targets - shares
    gram = (codes.T * weights) @ codes
    gram[np.diag_indices(len(gram))] += _PENALTY * np.trace(gram) + 1e-12
    influence = np.linalg.inv(gram) @ (codes.T * weights)
    slopes, leverage = influence @ targets, np.einsum("ij,ji->i", codes, influence)[:, None]
    left_out = (codes @ slopes - leverage * targets) / (1 - leverage)
    at = np.searchsorted(points.hashes, held_out.hashes).clip(max=len(points) - 1)
    layer = Layer(_SHARE * slopes, -_SHARE * centre @ slopes)
    unseen = layer(feature_map.code.encode(held_out.rows.X, "float64", training=True))
    return layer, np.where((points.hashes[at] == held_out.hashes)[:, None], _SHARE * left_out[at], unseen)
