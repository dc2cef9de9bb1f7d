"""The table network's frozen feature map: all that is chosen on the first training's sample."""

from dataclasses import dataclass, field, replace

import numpy as np

from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._data.hashing import RowHasher
from rvfldl_dask._data.sampling import Sample
from rvfldl_dask._data.split import Split
from rvfldl_dask._linalg.triangular import whiten_in_place
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.kernel import Metric
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.points import Objective, Points
from rvfldl_dask._tables.settings import TableLimits, View
from rvfldl_dask._tasks.base import Task


@stored("table-shared-nodes")
@dataclass(frozen=True)
class SharedNodes:
    """Nodes that every row meets, at embedded `centres`. `mean` is their mean activation by each other."""

    metric: Metric
    centres: Array
    mean: Array
    whitening: Array

    def __len__(self) -> int:
        return len(self.centres)

    def activate(self, codes: Array) -> Array:
        return self.metric.activate(self.metric.embed(codes), self.centres.astype(codes.dtype, copy=False))

    def design(self, codes: Array, targets: Array) -> Array:
        """[F | Y]: the shared features F = [x, whitened nodes, 1] beside the targets, in the codes' dtype."""
        hidden = self.activate(codes)
        hidden -= self.mean.astype(codes.dtype)
        whiten_in_place(hidden, np.require(self.whitening, codes.dtype, ["C", "A"]))
        return np.hstack([codes, hidden, np.ones((len(codes), 1)), targets], dtype=codes.dtype)

    def unwhitened(self, weights: Array) -> tuple[Array, Array, Array]:
        """Split weights on F into those on x, those on the plain activations, and the intercept."""
        n_links = len(weights) - len(self) - 1
        hidden = self.whitening.T @ weights[n_links:-1]
        return weights[:n_links], hidden, weights[-1] - self.mean @ hidden


def place_nodes(metric: Metric, codes: Array) -> SharedNodes:
    centres = metric.embed(codes.astype(np.float64))
    return SharedNodes(
        metric, centres, metric.activate(centres, centres).mean(axis=0), metric.whitening(centres)
    )


@stored("table-member")
@dataclass(frozen=True)
class TableMember:
    """One run's part of the map.

    Attributes
    ----------
    local, penalty : the metric and the ridge penalty of the cells' nodes
    projection : takes the entries that `local` weighs to the few directions along which cells are cut
    damping : a factor on the penalty of each of `penalty_groups`, if the split is ordered
    gain : the share of the shared part's squared error that cells removed on the tuning sample
    """

    view: View
    shared: SharedNodes
    local: Metric
    penalty: float
    projection: Array
    damping: Array | None = None
    gain: float = 1.0

    @property
    def has_cells(self) -> bool:
        return self.penalty < np.inf

    def without_cells(self) -> "TableMember":
        nothing = np.zeros((0, 0))
        return replace(self, local=Metric(0, np.zeros(0), nothing, 1.0), penalty=np.inf, projection=nothing)

    def positions(self, codes: Array) -> Array:
        """Where rows lie for the tree of cells, in float64."""
        return codes[:, self.local.start : self.local.stop].astype(np.float64) @ self.projection


@stored("table-map")
@dataclass(frozen=True)
class TableMap:
    """The code, the runs, and the rules by which later solves treat rows.

    Attributes
    ----------
    held_out_below : rows with a hash up to this may be held out
    unit_weight : see `Objective`
    copy_weight : the weight of one row, if most rows have many copies; one copy is then left out at a time
    """

    hasher: RowHasher
    code: TableCode
    members: tuple[TableMember, ...]
    limits: TableLimits
    held_out_below: int
    unit_weight: float
    copy_weight: float | None
    dtype: str
    split: Split = field(default_factory=Split)
    link: Link | None = None

    @property
    def has_cells(self) -> bool:
        return self.members[0].has_cells

    @property
    def keeps_rows(self) -> bool:
        """Without cells, sums are the cheaper to update. But a backtest needs rows, and so do repeats."""
        return self.has_cells or self.split.is_ordered or self.split.repeats

    def linearised(self, points: Points) -> Points:
        """With the link's working targets and weights, which the ridge problem has."""
        return linearised(points, self.code, self.link, self.dtype)

    def objective(self, task: Task) -> Objective:
        return Objective(task, self.unit_weight, self.split)

    def positions(self, X: Array, run: int) -> Array:
        """Where training rows lie for one run's tree."""
        if not (member := self.members[run]).has_cells:
            return np.zeros((len(X), 0))
        return in_blocks(
            lambda part: member.positions(self.code.encode(part, self.dtype, True, member.local.stop)), X
        )

    def held_out(self, sample: Sample, task: Task) -> Sample:
        return hold_out(sample, task, self.limits, self.held_out_below)


def pilot_of(X: Array, code: TableCode, link: Link, dtype: str) -> Array:
    """`Link.pilot` for training rows."""
    return in_blocks(lambda part: link.pilot(code.encode(part, dtype, True, code.n_frozen)), X)


def linearised(points: Points, code: TableCode, link: Link | None, dtype: str) -> Points:
    if link is None:
        return points
    targets, weights = link.linearised(pilot_of(points.X, code, link, dtype), points.targets, points.weights)
    return replace(points, targets=targets, weights=weights)


def hold_out(sample: Sample, task: Task, limits: TableLimits, below: int = 2**64 - 1) -> Sample:
    """The sample's first rows, and half of those that it has for a rare class. The rest can be nodes."""
    if not (counts := task.weighted(sample.rows).weights > 0).all():
        sample = sample[counts]
    halved = replace(sample, per_class=sample.per_class // 2)
    return halved.balanced(limits.held_out_rows, max(below, int(sample.hashes[0])))
