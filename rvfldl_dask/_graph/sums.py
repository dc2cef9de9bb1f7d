"""The anchor graph's sums over rows, and the ridge problem on them.

With G = Z'Z over all rows and S the diagonal of Z's column sums, the Laplacian L is G - G S^-1 G, over the
mean of S. The weights solve (Zl'Zl + a L + b L^2) W = Zl'H, where Zl and H are those of the labelled rows.
Under L alone, the scores would be spikes at the few labelled rows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array, csr_array, hstack

from rvfldl_dask._data.blocks import UNLABELLED, Block, Partition
from rvfldl_dask._graph.anchors import AnchorMap
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import Task

_SLOPE, _CURVATURE = 0.05, 5.0  # a and b
_RIDGE = 1e-7  # settles the anchors that no labelled row is connected with


@stored("graph-sums")
@dataclass(frozen=True)
class GraphSums:
    """The non-zero `values` of [G, Zl'Zl, Zl'H] at `places`, of shape (2, n), and the unlabelled rows."""

    values: Array
    places: Array
    n_anchors: int
    n_unlabelled: int = 0

    @classmethod
    def none(cls, n_anchors: int) -> "GraphSums":
        return cls(np.zeros(0), np.zeros((2, 0), np.int32), n_anchors)

    def __add__(self, other: "GraphSums") -> "GraphSums":
        values, places = np.concatenate([self.values, other.values]), np.hstack([self.places, other.places])
        if len(values):
            merged = coo_array((values, places)).tocsr().tocoo()
            values, places = merged.data, np.array(merged.coords, np.int32)
        return GraphSums(values, places, self.n_anchors, self.n_unlabelled + other.n_unlabelled)

    def carried(self, keep: float, moved: Array) -> "GraphSums":
        """Times `keep`, and with each class's column `moved` to its new place."""
        if not keep:
            return self.none(self.n_anchors)
        columns = np.concatenate([np.arange(2 * self.n_anchors), 2 * self.n_anchors + moved])
        return replace(
            self, values=keep * self.values, places=np.array([self.places[0], columns[self.places[1]]])
        )

    def matrices(self, n_classes: int) -> tuple[csr_array, csr_array, Array]:
        size = self.n_anchors
        whole = csr_array((self.values, tuple(self.places)), (size, 2 * size + n_classes))
        return whole[:, :size], whole[:, size : 2 * size], whole[:, 2 * size :].toarray()


def sum_graph(partition: Partition, anchors: AnchorMap, task: Task) -> GraphSums:
    total = GraphSums.none(len(anchors))
    for block in filter(len, map(Block.weighing, partition.blocks())):
        Z, known = anchors.apply(block.X), np.flatnonzero(block.class_indices != UNLABELLED)
        labelled = task.weighted(block[known])
        weighted = Z[known].T * labelled.weights
        parts = (Z.T * block.weights) @ Z, weighted @ Z[known], weighted @ task.targets(labelled.labels)
        whole = hstack(parts, format="coo")
        total += GraphSums(whole.data, np.array(whole.coords), len(anchors), len(block) - len(known))
    return total


def solve_graph(sums: GraphSums, anchors: AnchorMap, task: Task, rows: Block) -> tuple[Array, Array]:
    """The weights, and exact leave-one-out outputs for some of the labelled `rows`.

    Each class's outputs are scaled so that their total over all rows follows its share of the labels.
    """
    graph, labelled, by_class = sums.matrices(task.n_outputs)
    degrees, Z = graph.sum(axis=1), anchors.apply(rows.X)
    laplacian = (graph - (graph * (1 / np.where(degrees > 0, degrees, 1))) @ graph) / degrees.mean()
    # In units of a labelled row's weight, so that the scale of the weights does not matter.
    own_weights = task.weighted(rows).weights
    unit = own_weights.mean() or 1.0
    matrix = (labelled / unit + _SLOPE * laplacian + _CURVATURE * (laplacian @ laplacian)).toarray()
    solved = solve_positive(matrix, np.hstack([by_class / unit, Z.T.toarray()]), _RIDGE)
    weights, responses = np.hsplit(solved, [task.n_outputs])
    leverages = (Z.T * responses).sum(axis=0) * own_weights / unit
    changes = (Z @ weights - task.targets(rows.labels)) * (own_weights / unit / (1 - leverages).clip(1e-9))[
        :, None
    ]
    totals, shares = degrees @ weights, by_class.sum(axis=0) / by_class.sum() * degrees.sum()
    left_out = Z @ weights + changes * (Z.T * responses).sum(axis=0)[:, None]
    left_out_totals = totals + changes * (degrees @ responses)[:, None]
    floor = 1e-9 * degrees.sum()
    return weights * (shares / totals.clip(floor)), left_out * (shares / left_out_totals.clip(floor))
