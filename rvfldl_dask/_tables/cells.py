"""Split the space into cells of about equal numbers of rows, by a seeded tree of oblique cuts."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._stored import Array, stored

_DIRECTION_ROWS = 256
_LEAST_GAP = 1e-9  # far above float64's rounding, so a row falls on the same side in any block


@stored("table-cells")
@dataclass(frozen=True)
class Cells:
    """A binary tree over rows' positions, and the centres that lie in each of its cells.

    Attributes
    ----------
    directions, thresholds : a row goes to a cut's second child if position @ direction > threshold
    children : (cuts, 2) array. The root is cut 0, and a negative child c is the cell ~c.
    members, offsets : cell i has the centres members[offsets[i] : offsets[i + 1]], in rising order
    """

    directions: Array
    thresholds: Array
    children: Array
    members: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def nodes(self, cell: int) -> slice:
        """The cell's place in `members`, and so among its run's local nodes."""
        return slice(int(self.offsets[cell]), int(self.offsets[cell + 1]))

    def locate(self, positions: Array) -> Array:
        """The cell of each row."""
        at = np.full(len(positions), 0 if len(self.children) else ~0)
        while len(moving := np.flatnonzero(at >= 0)):
            cuts = at[moving]
            beyond = np.einsum("ij,ij->i", positions[moving], self.directions[cuts]) > self.thresholds[cuts]
            at[moving] = self.children[cuts, beyond.astype(np.intp)]
        return ~at

    def groups(self, n_nodes: int) -> list[range]:
        """Consecutive cells with about so many centres together: the work of one task."""
        step = max(1, round(n_nodes * len(self) / max(len(self.members), 1)))
        return [range(start, min(start + step, len(self))) for start in range(0, len(self), step)]


def rows_by_cell(cells: Array) -> list[tuple[int, Array]]:
    """Each cell that occurs, with the places where it does."""
    order = np.argsort(cells, kind="stable")
    found, starts = np.unique(cells[order], return_index=True)
    return list(zip(found.tolist(), np.split(order, starts[1:]), strict=False))


def grow_cells(positions: Array, cell_rows: int, rng: np.random.Generator) -> Cells:
    """Cut until no cell has more than `cell_rows` of the rows, whose float64 `positions` are given."""
    directions, thresholds, leaves = [], [], []  # type: list[Array], list[float], list[Array]
    children: list[list[int]] = []
    waiting = [(np.arange(len(positions)), [0], 0)]
    while waiting:
        rows, parent, side = waiting.pop()
        if len(rows) <= cell_rows:
            parent[side] = ~len(leaves)
            leaves.append(rows)
            continue
        n_cells = -(-len(rows) // cell_rows)
        # Off the middle, so that the runs' borders differ; at whole cells, so that all end up nearly full.
        wanted = len(rows) * int(np.clip(round(n_cells * rng.uniform(0.3, 0.7)), 1, n_cells - 1)) // n_cells
        direction = _long_direction(positions[rng.choice(rows, _DIRECTION_ROWS)], rng)
        threshold, beyond = _cut(positions[rows] @ direction, wanted)
        parent[side] = len(children)
        directions.append(direction)
        thresholds.append(threshold)
        children.append([0, 0])
        waiting += [(rows[beyond], children[-1], 1), (rows[~beyond], children[-1], 0)]
    return Cells(
        np.array(directions).reshape(len(children), positions.shape[1]),
        np.array(thresholds),
        np.array(children, np.int32).reshape(-1, 2),
        np.concatenate(leaves).astype(np.int32),
        np.cumsum([0, *map(len, leaves)]),
    )


def no_cells() -> Cells:
    """One cell without a node, in which every row lies."""
    return grow_cells(np.zeros((0, 0)), 1, np.random.default_rng(0))


def _long_direction(positions: Array, rng: np.random.Generator) -> Array:
    """One power step from the line between two rows: a direction of large spread that differs by run."""
    centred = positions - positions.mean(axis=0)
    noise = rng.standard_normal(centred.shape[1])
    direction = centred.T @ (centred @ (centred[0] - centred[1] + 1e-3 * noise)) + 1e-6 * noise
    return direction / (np.linalg.norm(direction) or 1.0)


def _cut(heights: Array, wanted: int) -> tuple[float, Array]:
    """The threshold in the gap that leaves nearest to `wanted` rows below it, and which rows lie beyond."""
    ordered = np.sort(heights)
    below = np.flatnonzero(np.diff(ordered) > _LEAST_GAP) + 1
    if not len(below):
        # Rows that the metric can't tell apart. They are shared out, and new rows go to the first share.
        return np.finfo(np.float32).max.item(), np.arange(len(heights)) >= wanted
    count = below[np.abs(below - wanted).argmin()]
    threshold = float(ordered[count - 1] + ordered[count]) / 2
    return threshold, heights > threshold
