"""The table network's outputs for a single row, in compiled loops.

For one row, matrix products are bound by the reading of the embedded centres, and the rest by numpy's cost
per call. Here a centre keeps one position for each variable in place of its dozens of steps.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rvfldl_dask._linalg.numba_hooks import compiled
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.blending import bend
from rvfldl_dask._tables.kernel import MOST_DECAY, Metric
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tables.numbers import INDICATOR_HEIGHT

_NONE = np.zeros((0, 0))
_compiled = compiled(fastmath={"reassoc", "contract", "nsz", "nnan"})


@compiled()
def _encode(values: Array, code: Array, order: Array, smooth: Array, ramps: Array, mean: Array) -> None:
    """As `TableCode.encode`, and rounded as there, so that the row finds the same cell.

    `code` has its flags already. `smooth` has constants for each variable, and `ramps` for each step.
    """
    for entry, variable in enumerate(order):
        median, width, low, high, gain = smooth[variable]
        code[entry] = min(max(np.arcsinh((values[variable] - median) / width), low), high) * gain
    number, climbed, steps = code.dtype.type, np.zeros(len(values)), code[len(code) - len(ramps) :]
    for step in range(len(ramps)):
        variable, left, width = int(ramps[step, 0]), ramps[step, 2], ramps[step, 3]
        climbed[variable] += min(max((values[variable] - left) / width, 0.0), 1.0)
    for step in range(len(ramps)):
        rise = number(climbed[int(ramps[step, 0])]) - number(ramps[step, 1])
        steps[step] = min(max(rise, number(0)), number(1)) * number(ramps[step, 4])
    code -= mean


@_compiled
def _locate(entries: Array, projection: Array, directions: Array, thresholds: Array, children: Array) -> int:
    """As `Cells.locate`."""
    position = np.zeros(projection.shape[1])
    for entry in range(len(entries)):
        for axis in range(len(position)):
            position[axis] += entries[entry] * projection[entry, axis]
    at = 0 if len(children) else ~0
    while at >= 0:
        height = 0.0
        for axis in range(len(position)):
            height += position[axis] * directions[at, axis]
        at = children[at, 1 if height > thresholds[at] else 0]
    return ~at


@_compiled
def _add_nodes(
    entries: Array, out: Array, scales: Array, mixing: Array, centres: Array, positions: Array, steps: Array,
    weights: Array, shape: float,
) -> None:  # fmt: skip
    """Add the nodes' weighted activations to `out`.

    Parameters
    ----------
    entries, scales, mixing, shape : the part of the code that the metric weighs, and the metric
    centres : (leading entries, nodes) array, embedded
    positions : (variables, nodes) array, from which the other entries follow
    steps : for each of those, its variable, its bin, and its embedded height and mean
    weights : (outputs, nodes) array
    """
    number = entries.dtype.type
    zero, one, s, most = number(0), number(1), number(shape), number(MOST_DECAY)
    squares = np.zeros(weights.shape[1], entries.dtype)
    for entry in range(len(centres)):
        value, own = zero if entry < len(mixing) else entries[entry] * scales[entry], centres[entry]
        for other in range(len(mixing) if entry < len(mixing) else 0):
            value += entries[other] * scales[other] * mixing[other, entry]
        for node in range(len(squares)):
            difference = value - own[node]
            squares[node] += difference * difference
    for step in range(len(steps)):
        entry, own = len(centres) + step, positions[int(steps[step, 0])]
        place, height = steps[step, 1], steps[step, 2]
        value = entries[entry] * scales[entry] + steps[step, 3]
        for node in range(len(squares)):
            difference = value - height * min(max(own[node] - place, zero), one)
            squares[node] += difference * difference
    for node in range(len(squares)):
        squares[node] = -min(np.sqrt(s * s + squares[node]) - s, most)
    for node in range(len(squares)):
        squares[node] = np.exp(squares[node])
    for output in range(len(out)):
        total, own = zero, weights[output]
        for node in range(len(squares)):
            total += squares[node] * own[node]
        out[output] += total


class OneRowNetwork:
    """Stands in for a network to score a single row. A cell is laid out when a row first falls into it."""

    def __init__(self, network: TableNetwork) -> None:
        code, smooth, ramps = network.code, network.code.smooth, network.code.steps.ramps()
        self._network, self._mean = network, code.mean.astype(network.dtype)
        self._constants = (
            code.order.copy(),
            np.column_stack([smooth.median, smooth.width, smooth.low, smooth.high, smooth.gain]),
            np.column_stack([code.steps.variables[ramps.owners], *ramps[1:], code.steps.heights]),
        )
        self._runs = [_Run(network, number) for number, run in enumerate(network.runs) if run.share]

    def scores(self, X: Array) -> Array:
        """Of shape (1, outputs), for X of shape (1, columns)."""
        code = self._network.code
        entries = np.empty(len(code), self._mean.dtype)
        values, flags = code.values(X, False), np.zeros((1, 0), bool)
        if len(code.order) < code.n_plain:
            entries[len(code.order) : code.n_plain] = (flags := code.flags(X))[0] * INDICATOR_HEIGHT
        if len(code) > code.n_frozen:
            entries[code.n_frozen :] = code.later_entries(X, values, flags)[0]
        _encode(values[0], entries[: code.n_frozen], *self._constants, self._mean)
        out = self._network.links(entries)
        for run in self._runs:
            run.add_to(out, entries)
        return bend(self._network.finished(entries[None], out[None]), self._network.knee)


def for_one_row(network: TableNetwork) -> OneRowNetwork:
    """It is kept on the network as a cached property would be, and so is neither saved nor sent."""
    if "for_one_row" not in (cache := vars(network)):
        cache["for_one_row"] = OneRowNetwork(network)
    return cache["for_one_row"]


class _Run:
    """One run's nodes, as arguments for the loops. The arrays are all of one kind, so those compile once."""

    def __init__(self, network: TableNetwork, number: int) -> None:
        self._network, self._run = network, network.runs[number]
        member, cells, shared = self._run.member, self._run.cells, self._run.member.shared
        tree = (member.projection, cells.directions, cells.thresholds, cells.children)
        self._tree = [np.array(own, order="C") for own in tree]
        self._entries = [slice(metric.start, metric.stop) for metric in (shared.metric, member.local)]
        self._shared = self._arguments(shared.metric, shared.centres, network.shared_weights(number))
        self._local: dict[int, tuple[Any, ...]] = {}

    def add_to(self, out: Array, code: Array) -> None:
        _add_nodes(code[self._entries[0]], out, *self._shared)
        if not self._run.member.has_cells:
            return
        entries = code[self._entries[1]]
        if (cell := _locate(entries, *self._tree)) not in self._local:
            self._local[cell] = self._cell(cell)
        _add_nodes(entries, out, *self._local[cell])

    def _cell(self, cell: int) -> tuple[Any, ...]:
        code, dtype, metric = self._network.code, self._network.dtype, self._run.member.local
        nodes, n_leading = self._run.cells.nodes(cell), code.n_plain - metric.start
        rows, weights = self._network.centres[self._run.cells.members[nodes]], self._run.node_weights[nodes]
        leading = replace(metric, weights=metric.weights[:n_leading])
        centres = leading.embed(code.encode(rows, dtype, True, code.n_plain))
        if not len(scales := metric.weights[n_leading:]):
            return self._arguments(metric, centres, weights)
        ramps, embedded = code.steps.ramps(), scales * [code.steps.heights, code.mean[code.n_plain :]]
        steps = np.column_stack([ramps.owners, ramps.bins, *embedded])
        return self._arguments(
            metric, centres, weights, code.steps.positions(code.values(rows, True), dtype), steps
        )

    def _arguments(
        self, metric: Metric, centres: Array, weights: Array, positions: Array = _NONE, steps: Array = _NONE
    ) -> tuple[Any, ...]:
        arrays = (metric.weights, metric.mixing, centres.T, positions.T, steps, weights.T)
        return *(np.array(own, self._network.dtype, order="C") for own in arrays), float(metric.shape)
