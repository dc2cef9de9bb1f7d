"""The frozen map from a row to z: weights on its nearest anchors, which add up to 1."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._data.scaling import Scaler, unit_rows
from rvfldl_dask._stored import Array, stored

MOST_ANCHORS = 3000
_ROWS_PER_ANCHOR, _NEIGHBOURS, _DIRECTIONS = 3, 3, 50
_DIRECTION_ROWS, _LLOYD_STEPS = 8000, 5
_BANDWIDTH = 0.25  # of the mean squared distance to the nearest anchors
_WHITENING = 0.3  # of patch codes, whose leading directions tell more of the stroke than of the class


@stored("anchor-map")
@dataclass(frozen=True)
class AnchorMap:
    """Rows are scaled, coded if there is a `coder`, and taken to their leading `directions` about `mean`.

    Where those leave something out, only the angles between rows count.
    """

    scaler: Scaler
    coder: Coder | None
    mean: Array
    directions: Array
    anchors: Array
    bandwidth: float

    def __len__(self) -> int:
        return len(self.anchors)

    def codes(self, X: Array) -> Array:
        rows = self.scaler.apply(X, np.float64 if self.coder is None else np.float32)
        return rows if self.coder is None else self.coder.encode(rows)

    def embed(self, X: Array) -> Array:
        points = in_blocks(lambda part: (self.codes(part) - self.mean) @ self.directions, X)
        return unit_rows(points) if len(self.directions) > _DIRECTIONS else points

    def apply(self, X: Array) -> csr_array:
        """Z, of shape (n, anchors)."""
        places, distances = _nearest(self.embed(X), self.anchors, _NEIGHBOURS)
        weights = np.exp((distances.min(axis=1, keepdims=True) - distances) / self.bandwidth)
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = np.arange(0, places.size + 1, places.shape[1])
        return csr_array((weights.ravel(), places.ravel(), offsets), (len(X), len(self)))


def _nearest(points: Array, anchors: Array, count: int) -> tuple[Array, Array]:
    """The places of each point's nearest anchors, and their squared distances."""
    norms, count = np.einsum("ij,ij->i", anchors, anchors), min(count, len(anchors))

    def places(part: Array) -> Array:
        distances, found = part @ (-2 * anchors).T + norms, []
        for _ in range(count):  # for so few, faster than a partition
            found.append(distances.argmin(axis=1))
            distances[np.arange(len(part)), found[-1]] = np.inf
        return np.column_stack(found)

    found = in_blocks(places, points, 256)
    return found, np.square(points[:, None] - anchors[found]).sum(axis=2)


def by_ranges(scaler: Scaler, X: Array) -> Scaler:
    """Give the columns equal ranges, and the rows a norm of about 1 as before.

    With equal spreads, a column that seldom varies would outweigh all others where it does.
    """
    rows = scaler.apply(X)
    widths = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
    norm = np.linalg.norm(rows / widths) / np.sqrt(len(rows)) or 1.0
    return replace(scaler, factor=scaler.factor / (widths * norm))


def draw_anchors(X: Array, scaler: Scaler, coder: Coder | None, seed: int) -> AnchorMap:
    """By k-means on distinct rows in random order."""
    from sklearn.utils.extmath import randomized_svd

    drawn = AnchorMap(scaler, coder, np.zeros(0), np.zeros(0), np.zeros(0), 1.0)
    codes = in_blocks(drawn.codes, X[:_DIRECTION_ROWS])
    mean = codes.mean(axis=0, dtype=np.float64)
    codes -= mean.astype(codes.dtype)
    _, lengths, directions = randomized_svd(codes, min(_DIRECTIONS, *codes.shape), random_state=seed % 2**32)
    scales = 1.0 if coder is None else (lengths + 1e-3 * lengths[0] + 1e-30) ** _WHITENING
    directions = (directions.T / scales).astype(np.float64)
    drawn = replace(drawn, mean=mean, directions=directions)
    points = drawn.embed(X)
    anchors = points[: np.clip(len(points) // _ROWS_PER_ANCHOR, min(len(points), 20), MOST_ANCHORS)].copy()
    for _ in range(_LLOYD_STEPS):
        owners = _nearest(points, anchors, 1)[0][:, 0]
        members = csr_array(
            (np.ones(len(points)), (owners, np.arange(len(points)))), (len(anchors), len(points))
        )
        sizes = members.sum(axis=1)
        anchors[sizes > 0] = (members @ points)[sizes > 0] / sizes[sizes > 0, None]
    anchors = unit_rows(anchors) if len(directions) > _DIRECTIONS else anchors
    spread = float(_nearest(points[:_DIRECTION_ROWS], anchors, _NEIGHBOURS)[1].mean())
    return replace(drawn, anchors=anchors, bandwidth=_BANDWIDTH * spread or 1.0)
