"""How much say the anchor graph gets beside the model of the labelled rows.

A few labels cannot prove a lead. So on tables, the two models' outputs for unlabelled rows count too.
"""

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._stored import Array

_LEAD_ON_IMAGES = -2.0  # images lie on manifolds, so there the graph may trail by so many standard errors
# Between these values of Cohen's kappa, the graph's share rises from 0 to `_USUAL_SHARE`. Where the models
# agree less, the distances between rows are mostly noise: the labels have weighed the columns otherwise.
_AGREEMENTS, _USUAL_SHARE = (0.6, 0.8), 0.35
_LEADS = (-3.0, 0.0, 1.0, 3.0)  # at which the share is 0, as the agreement says (twice), and 1
_MOST_DOUBTFUL = 0.02


def share_on_images(graph: Block, supervised: Block) -> float:
    """From each model's outputs for held-out rows."""
    return float(_lead(graph, supervised) >= _LEAD_ON_IMAGES)


def share_on_tables(graph: Block, supervised: Block, graph_outputs: Array, outputs: Array) -> float:
    """From those, and from each model's outputs for a sample of all rows."""
    margins = np.diff(np.sort(graph_outputs)[:, -2:])
    if _accuracy(graph) == 1 and np.mean(margins < np.median(margins) / 2) < _MOST_DOUBTFUL:
        return 1.0  # the classes are clusters, with next to no row between them
    usual = np.interp(_kappa(graph_outputs, outputs), _AGREEMENTS, (0, _USUAL_SHARE))
    return float(np.interp(_lead(graph, supervised), _LEADS, (0, usual, usual, 1)))


def spread(outputs: Array) -> float:
    """How far the classes' outputs for one row lie apart."""
    return float(np.sqrt(outputs.var(axis=1, dtype=np.float64).mean())) or 1.0


def _kappa(*outputs: Array) -> float:
    first, second = (each.argmax(axis=1) for each in outputs)
    chance = np.mean(np.bincount(first, minlength=outputs[0].shape[1])[second]) / len(first)
    return float((np.mean(first == second) - chance) / (1 - chance or 1))


def _accuracy(scored: Block) -> float:
    return float(np.average(scored.X.argmax(axis=1) == scored.labels, weights=scored.weights + 1e-300))


def _lead(first: Block, second: Block) -> float:
    """The first's lead in held-out accuracy, in standard errors."""
    accuracies = _accuracy(first), _accuracy(second)
    # From both sides' rows together: a faultless few say nothing of their own error.
    pooled = np.average(accuracies, weights=[len(first), len(second)])
    variance = pooled * (1 - pooled) * (1 / len(first) + 1 / len(second))
    return float((accuracies[0] - accuracies[1]) / np.sqrt(variance + 1e-12))
