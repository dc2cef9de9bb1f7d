"""The graph of the table network.

Codes are rounded just as `TableCode.encode` rounds them, so that a row falls into the same cell.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._data.encoding import pack_texts
from rvfldl_dask._errors import InputError
from rvfldl_dask._export.graph import Graph, Tensor, join
from rvfldl_dask._export.inputs import Inputs
from rvfldl_dask._tables.categories import Levels
from rvfldl_dask._tables.cells import Cells
from rvfldl_dask._tables.code import CALENDAR, TableCode
from rvfldl_dask._tables.growth import Clock, Growth
from rvfldl_dask._tables.kernel import MOST_DECAY, Metric, PreciseNodes
from rvfldl_dask._tables.link import KNEE, Link
from rvfldl_dask._tables.network import TableNetwork, TableRun
from rvfldl_dask._tables.numbers import INDICATOR_HEIGHT
from rvfldl_dask._tables.rules import Rules

# Up to so many entries of embedded centres are worked out as the file loads; more, as rows meet them.
# Loading takes about 25 bytes for each, since onnxruntime keeps every step until the end.
_MOST_EMBEDDED = 2**25


@dataclass(frozen=True)
class _ShortCodes:
    """Rows in a tenth of the room of their codes, which is how the file holds the centres.

    Attributes
    ----------
    smooth : the smooth values, in the code's order
    marks : 0 for each gap that a row has, then the place of its level for each category
    positions : as `Steps.positions`
    """

    smooth: Tensor | None
    marks: Tensor | None
    positions: Tensor | None

    def take(self, rows: Tensor) -> "_ShortCodes":
        return _ShortCodes(*(part and part.take(rows) for part in vars(self).values()))

    def flags(self, code: TableCode, dtype: DTypeLike) -> list[Tensor]:
        """As `TableCode.flags`, unless there are none."""
        if not self.marks:
            return []
        counts = _flag_counts(code)
        marks = self.marks.astype(dtype) @ np.eye(len(counts)).repeat(counts, axis=1)
        return [marks.equals(np.concatenate([np.arange(count) for count in counts])).astype(dtype)]

    def codes(self, code: TableCode, dtype: str, width: int) -> Tensor:
        """As `TableCode.encode`. Columns are repeated by products, which are faster than gathering."""
        parts = [self.smooth] if self.smooth else []
        parts += [flags * INDICATOR_HEIGHT for flags in self.flags(code, dtype)]
        if self.positions and width > code.n_plain:
            steps, like = code.steps, self.positions.like
            repeating = like(np.eye(len(steps.counts)).repeat(steps.counts, axis=1))
            parts.append(
                self.positions.op("Gemm", repeating, like(-steps.ramps().bins)).clip(0, 1) * steps.heights
            )
        return join(parts) - code.mean[:width]


def _flag_counts(code: TableCode) -> list[int]:
    """How many flags each mark stands for."""
    return [1] * len(code.gaps) + [len(own.common) for own in code.variables.levels]


def table_scores(network: TableNetwork, inputs: Inputs) -> Tensor:
    code, dtype = network.code, network.dtype
    if not len(code):
        raise InputError("the model cannot be exported: it uses none of its columns")
    (rows, values), centres = _rows(code, inputs, dtype), _centres(network, inputs.graph)
    codes = rows.codes(code, dtype, code.n_frozen)
    is_room = np.pad(np.isnan(code.growth.keys), (code.n_frozen + code.growth.n_steps, len(code.rules)))
    entries = [codes, *_growth(code.growth, inputs, dtype)]
    if len(code.rules):
        flags = rows.flags(code, np.float64)
        entries.append(_rules(code.rules, join([*values, *flags])).astype(dtype) * INDICATOR_HEIGHT)
    out = join(entries) @ network.links.weights[~is_room] + network.links.intercept
    runs = [(number, run) for number, run in enumerate(network.runs) if run.share]
    sizes = [len(run.cells.members) * run.member.local.stop for _, run in runs]
    expanded: dict[bytes, Tensor] = {}  # runs of one view share their metric
    for (number, run), size in zip(runs, sizes, strict=True):
        at_load = sum(other for other in sizes if other <= size) <= _MOST_EMBEDDED
        shared, weights = run.member.shared, codes.like(network.shared_weights(number))
        placed = codes.like(shared.centres).astype(_distances_dtype(network, number, [None]))
        nodes = _Nodes.at(placed, weights, shared.metric)
        out = out + nodes.outputs(_embedded(shared.metric, codes))
        if run.member.has_cells:
            local = _cell_nodes(inputs.graph, network, number, centres, expanded if at_load else None)
            out = _add_cells(out, codes, run, local)
    if code.monotone is not None:
        out = out.astype(np.float32)
    if network.link is not None:
        out = _unlinked(network.link, codes, out.astype(np.float64))
    if network.knee is None:
        return out
    return (out.astype(np.float64) / network.knee).arcsinh() / np.arcsinh(1 / network.knee)


def _unlinked(link: Link, codes: Tensor, working: Tensor) -> Tensor:
    """As `Link.outputs`."""

    def inverse(eta: Tensor) -> Tensor:
        return eta.op("Exp") if link.name == "log" else eta.like(1) / ((eta * -1).op("Exp") + 1)

    if link.is_curved:
        eta = working @ (link.direction[:, None] / (link.direction @ link.direction))
        return inverse(eta.minimum(link.ceiling)) * link.direction + link.offset
    eta = ((codes @ link.weights[:, None]).astype(np.float64) + link.intercept).clip(link.low, link.high)
    mean = inverse(eta)
    means, slopes = mean * link.direction + link.offset, mean if link.name == "log" else mean - mean * mean
    natural = means + slopes * (working - eta * link.direction)
    if link.zero is None:
        return natural
    above, knee = natural - link.zero, (means - link.zero) * KNEE + 1e-12
    return (above - knee).maximum(0) + knee * (above / knee - 1).clip(-300, 0).op("Exp") + link.zero


def _times(clock: Clock, inputs: Inputs) -> Tensor:
    return inputs.numbers(np.array([clock.column])).filled(clock.start).clip(clock.start, clock.limit)


def _growth(growth: Growth, inputs: Inputs, dtype: str) -> Iterator[Tensor]:
    """As `Growth.entries`, without the room for more levels."""
    if (clock := growth.clock) is not None and growth.n_steps:
        ramps = (_times(clock, inputs) - clock.knots[:-1]) / np.diff(clock.knots)
        yield (ramps.clip(0, 1) * clock.height).astype(dtype)
    texts = dict(zip(growth.keys.tolist(), growth.texts, strict=True))
    for column, key in zip(growth.columns.tolist(), growth.keys[~np.isnan(growth.keys), None], strict=False):
        level = inputs.level(column, key, pack_texts(lambda keys: {key: texts[key] for key in keys}, [key]))
        yield level.reshape(-1, 1).equals(0).astype(dtype) * INDICATOR_HEIGHT


def _combination(joint: Levels, code: TableCode, inputs: Inputs) -> Tensor:
    """As `Levels.target_means`. A level's number has a digit for each of its columns."""
    assert joint.parts is not None
    number, known = inputs.graph.constant(0, np.int64), np.zeros(len(joint.parts), np.int64)
    for column, part in zip((joint.column, *joint.others), joint.parts.T, strict=True):
        keys, places = np.unique(part, return_inverse=True)
        number = number * (len(keys) + 1) + inputs.level(column, keys, code.texts)
        known = known * (len(keys) + 1) + places
    listed = {"keys_int64s": [*known.tolist(), -1], "values_int64s": [*range(len(known) + 1)]}
    level = number.op("LabelEncoder", domain="ai.onnx.ml", default_int64=len(known), **listed)
    return inputs.graph.constant(np.pad(joint.means[-1], ((0, 1), (0, 0))), np.float64).take(level)


def _rules(rules: Rules, inputs: Tensor) -> Tensor:
    """As `Rules.hold`."""
    met = (inputs.take(rules.inputs, axis=1) > rules.thresholds).astype(np.float32) @ rules.sides
    return met.equals((rules.sides > 0).sum(axis=0))


def _rows(code: TableCode, inputs: Inputs, dtype: str) -> tuple[_ShortCodes, list[Tensor]]:
    """Also gives `TableCode.values`, unless there are none."""
    variables, smooth, steps, graph = code.variables, code.smooth, code.steps, inputs.graph
    parts = [inputs.numbers(variables.numbers)] if len(variables.numbers) else []
    if (clock := code.growth.clock) is not None:
        at = int(np.searchsorted(variables.numbers, clock.column))
        parts = [parts[0].slice(0, at), _times(clock, inputs), parts[0].slice(at + 1, len(variables.numbers))]
    for unit, period, shift in CALENDAR if len(variables.times) else ():
        parts.append(((inputs.numbers(variables.times) / unit).op("Floor") + shift).mod(period))
    marks = [inputs.numbers(code.gaps).isnan().op("Not").astype(np.int64)] if len(code.gaps) else []
    for own in variables.levels:
        level = inputs.level(own.column, np.concatenate([own.common, own.rare]), code.texts)
        marks.append(level.reshape(-1, 1))
        if own.n_means:
            parts.append(
                graph.constant(np.pad(own.means[-1], ((len(own.common), 1), (0, 0))), np.float64).take(level)
            )
    if found := [_combination(joint, code, inputs) for joint in variables.combinations]:
        parts.append(sum((means.slice(0, 1) for means in found[1:]), found[0].slice(0, 1)))
        pairs = zip(found, variables.combinations, strict=True)
        parts += [means.slice(1, joint.n_means) for means, joint in pairs if joint.n_means > 1]
    marked = join(marks) if sum(_flag_counts(code)) else None
    if not parts:
        return _ShortCodes(None, marked, None), []
    values, positions = join(parts).filled(smooth.median), None
    bent = ((values - smooth.median) / smooth.width).arcsinh().clip(smooth.low, smooth.high) * smooth.gain
    if len(steps):
        ramps = steps.ramps()
        climbed = ((values.take(steps.variables[ramps.owners], axis=1) - ramps.left) / ramps.width).clip(0, 1)
        positions = (climbed @ (ramps.owners[:, None] == np.arange(len(steps.variables)))).astype(dtype)
    return _ShortCodes(bent.take(code.order, axis=1).astype(dtype), marked, positions), [values]


def _centres(network: TableNetwork, graph: Graph) -> _ShortCodes:
    code, X, dtype = network.code, network.centres, network.dtype
    values = code.values(X, training=True)
    marks = [~np.isnan(X[:, column]) for column in code.gaps]
    for own in code.variables.levels:
        marks.append(own.indicators(X) @ np.arange(1, len(own.common) + 1) - 1)
    return _ShortCodes(
        graph.constant(code.smooth.apply(values)[:, code.order], dtype) if len(code.order) else None,
        graph.constant(np.column_stack(marks), np.int8) if sum(_flag_counts(code)) else None,
        graph.constant(code.steps.positions(values, dtype)) if len(code.steps) else None,
    )


def _embedded(metric: Metric, codes: Tensor) -> Tensor:
    out, n_mixed = codes.slice(metric.start, metric.stop) * metric.weights, len(metric.mixing)
    if not n_mixed:
        return out
    rest = [out.slice(n_mixed, len(metric.weights))] if n_mixed < len(metric.weights) else []
    return join([out.slice(0, n_mixed) @ metric.mixing, *rest])


@dataclass(frozen=True)
class _Nodes:
    """As `KernelNodes`, with weights. The parts may have one more axis in front, for several cells."""

    shape: float
    middle: Tensor
    centres: Tensor
    offsets: Tensor
    weights: Tensor

    @classmethod
    def at(cls, centres: Tensor, weights: Tensor, metric: Metric) -> "_Nodes":
        middle = centres.op("ReduceMean", [-2])
        centres = centres - middle
        offsets = centres.op("ReduceSumSquare", [-1], keepdims=0) + metric.shape**2
        return cls(metric.shape, middle, centres, offsets, weights)

    def take(self, cell: Tensor) -> "_Nodes":
        parts = (self.middle, self.centres, self.offsets, self.weights)
        return _Nodes(self.shape, *(part.take(cell) for part in parts))

    def outputs(self, embedded: Tensor) -> Tensor:
        rows = embedded.astype(self.middle.dtype) - self.middle
        squares = rows.op("Gemm", self.centres, self.offsets, alpha=-2.0, transB=1) + rows.squared_norms()
        radii = squares.astype(embedded.dtype).clip(self.shape**2, (self.shape + MOST_DECAY) ** 2).op("Sqrt")
        return (radii.like(self.shape) - radii).op("Exp") @ self.weights


def _distances_dtype(network: TableNetwork, number: int, cells: Iterable[int | None]) -> str:
    precise = any(isinstance(network.nodes(number, cell)[0], PreciseNodes) for cell in cells)
    return "float64" if precise else network.dtype


def _cell_nodes(
    graph: Graph,
    network: TableNetwork,
    number: int,
    centres: _ShortCodes,
    expanded: dict[bytes, Tensor] | None,
) -> Callable[[Tensor], _Nodes]:
    """A function from a cell's number to its nodes. Nodes of weight zero bring all cells to one size.

    With `expanded`, which gathers all centres' embeddings by their metric, the nodes are constants.
    """
    run = network.runs[number]
    metric, cells = run.member.local, run.cells
    wide = _distances_dtype(network, number, range(len(cells)))
    sizes = np.diff(cells.offsets)[:, None]
    places = cells.offsets[:-1, None] + np.arange(sizes.max()) % sizes
    members = graph.constant(cells.members[places])
    weights = graph.constant(
        run.node_weights[places] * (np.arange(sizes.max()) < sizes)[..., None], network.dtype
    )

    def embedded(rows: _ShortCodes) -> Tensor:
        return _embedded(metric, rows.codes(network.code, network.dtype, metric.stop))

    if expanded is None:
        return lambda cell: _Nodes.at(
            embedded(centres.take(members.take(cell))).astype(wide), weights.take(cell), metric
        )
    key = np.concatenate([[metric.start], metric.weights, metric.mixing.ravel()]).tobytes()
    if key not in expanded:
        expanded[key] = embedded(centres)
    return _Nodes.at(expanded[key].take(members).astype(wide), weights, metric).take


def _add_cells(out: Tensor, codes: Tensor, run: TableRun, nodes: Callable[[Tensor], _Nodes]) -> Tensor:
    """Add the outputs of each row's cell, in a loop over the cells that have rows."""
    metric, graph = run.member.local, codes.graph
    embedded = _embedded(metric, codes)
    if len(run.cells) == 1:
        return out + nodes(graph.constant(0)).outputs(embedded)
    cells = _locate(
        run.cells, codes.slice(metric.start, metric.stop).astype(np.float64) @ run.member.projection
    )

    def add(so_far: Tensor, cell: Tensor) -> Tensor:
        rows = cells.equals(cell).op("NonZero", dtype=np.int64).reshape(-1)
        own = so_far.take(rows) + nodes(cell).outputs(embedded.take(rows))
        return so_far.op("ScatterND", rows.reshape(-1, 1), own)

    return graph.reduce(add, cells.op("Unique"), out)


def _locate(cells: Cells, positions: Tensor) -> Tensor:
    """All cuts are tried at once. A row's cell is the one on whose path it fails none."""
    sides = np.zeros((len(cells.children), len(cells)), np.int8)
    waiting = [(0, np.zeros(len(sides)))]
    while waiting:
        at, path = waiting.pop()
        if at < 0:
            sides[:, ~at] = path
        else:
            own = np.arange(len(path)) == at
            waiting += [
                (child, path + side * own) for child, side in zip(cells.children[at], (-1, 1), strict=True)
            ]
    beyond = (positions @ cells.directions.T > cells.thresholds).astype(np.float32)
    return (beyond @ sides - (sides > 0).sum(axis=0)).argmax()
