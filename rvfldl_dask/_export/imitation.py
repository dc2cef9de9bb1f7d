"""Fit a predictor whose nodes lie at means to the outputs of one whose nodes lie at rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._coders.patch.coder import PatchCoder
from rvfldl_dask._coders.patch.settings import CELLS, PatchSettings
from rvfldl_dask._data.blocks import in_blocks
from rvfldl_dask._data.hashing import row_hashes
from rvfldl_dask._export.masking import masked_code, masked_scaler, rounded
from rvfldl_dask._export.means import FEWEST_ROWS, mean_centres, neighbours
from rvfldl_dask._export.rows import HeldRows
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._linalg.ridge import Layer
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._rvfldl.nodes import RbfNodes, total_variance
from rvfldl_dask._rvfldl.recoding import Recoder
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.cells import no_cells
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.feature_map import TableMember, place_nodes
from rvfldl_dask._tables.kernel import Metric
from rvfldl_dask._tables.link import Link
from rvfldl_dask._tables.network import TableNetwork, TableRun
from rvfldl_dask._tasks.base import Predictor

MOST_ROWS = 20_000
_MOST_CENTRES = 800
_LARGE_GAIN = 0.02  # where cells gained less, as many centres as there are shared nodes will do
_LONGEST_CODE, _LONGEST_PATCH_CODE = 1024, 2048
_GAMMAS = (0.25, 1.0)  # each centre has a wide node and a narrow one; in units of 1 / total variance
_N_FOLDS, _PILOT_PENALTY = 4, 10.0
_PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # in units of a row's squared features

Outputs = Callable[[Array], Array]


@dataclass(frozen=True)
class Imitation:
    """A ridge problem from a row's `features` to its `targets`, and the predictor that a solution gives."""

    features: Outputs
    targets: Outputs
    predictor: Callable[[Layer], Predictor]

    def solve(self, X: Array) -> tuple[Predictor, Array]:
        """The predictor, and each row's scores from one that was solved without that row's fold."""
        folds, mean = row_hashes(X, exact=True) % np.uint64(_N_FOLDS), self.features(X[:1000]).mean(axis=0)
        width, grams = len(mean) + 1, {}
        for fold in np.unique(folds):
            rows = X[folds == fold]
            parts = [in_blocks(self.features, rows) - mean, np.ones((len(rows), 1)), self.targets(rows)]
            design = np.hstack(parts, dtype=np.float64)
            grams[fold] = design.T @ design
        total, tested = np.sum([*grams.values()], axis=0), grams[folds[0]]
        unit = np.trace(total[:width, :width]) / len(X)

        def weights(gram: Array, penalty: float) -> Array:
            return solve_positive(gram[:width, :width], gram[:width, width:], penalty * unit)

        def error(penalty: float) -> float:
            found = weights(total - tested, penalty)
            return float(np.vdot(found, tested[:width, :width] @ found - 2 * tested[:width, width:]))

        def solved(gram: Array) -> Predictor:
            found = weights(gram, penalty)
            return self.predictor(Layer(found[:-1], found[-1] - mean @ found[:-1]))

        penalty = min(_PENALTIES, key=error)
        scores = np.empty((len(X), len(total) - width))
        for fold, gram in grams.items():
            scores[folds == fold] = solved(total - gram).scores(X[folds == fold])
        return solved(total), scores


def masked_link(network: TableNetwork, masked: TableCode, rows: HeldRows) -> Link | None:
    """Its upper bound may be the largest target. Its pilot is corrected for the levels that it has lost."""
    if (link := network.link) is None:
        return None
    X = rows.X[:MOST_ROWS]
    before, after = (
        in_blocks(partial(code.encode, dtype=np.float64, training=True, width=code.n_frozen), X)
        for code in (network.code, masked)
    )
    lost, mean = (before - after) @ link.weights, after.mean(axis=0)
    after -= mean
    change = solve_positive(after.T @ after, after.T @ lost[:, None], _PILOT_PENALTY)[:, 0]
    intercept = link.intercept + float(lost.mean() - mean @ change)
    return replace(
        link, weights=link.weights + change, intercept=intercept, high=float(rounded(link.high, 0.25))
    )


def members_at_means(
    network: TableNetwork, code: TableCode, rows: HeldRows, rng: np.random.Generator
) -> tuple[TableMember, ...]:
    """A run without cells for each of the network's views. All have the same centres."""
    members = [*{run.member.view: run.member for run in network.runs}.values()]
    codes = in_blocks(lambda X: code.encode(X, np.float32, True, code.n_frozen), rows.X[:MOST_ROWS])
    points = np.hstack([member.shared.metric.embed(codes) for member in members[:2]])
    cells_matter = any(member.has_cells and member.gain >= _LARGE_GAIN for member in members)
    most = _MOST_CENTRES if cells_matter else len(members[0].shared)
    centres = mean_centres(codes, points, rows.n_learned, most, rng)
    return tuple(
        replace(member.without_cells(), shared=place_nodes(_for_both(member), centres)) for member in members
    )


def _for_both(member: TableMember) -> Metric:
    """Nodes that also stand in for cells get a metric part of the way to the cells' finer one."""
    broad, fine = member.shared.metric, member.local
    if not member.has_cells:
        return broad
    weights = np.sqrt(broad.weights**2 / 2 + fine.weights**2 / 8)
    return Metric(broad.start, weights, (broad.mixing + fine.mixing) / 2, (broad.shape * fine.shape) ** 0.5)


def table_imitation(
    network: TableNetwork, teacher: Outputs | None, rows: HeldRows, rng: np.random.Generator
) -> Imitation:
    """The direct links are only corrected, which takes few rows. Monotone ones stay as they are.

    Without a `teacher`, the network itself is imitated, before its link and its knee.
    """
    code = masked_code(network.code, rows.real)
    members = members_at_means(network, code, rows, rng)
    runs = tuple(TableRun(member, no_cells(), np.zeros(0), 1.0) for member in members)
    student = replace(network, code=code, runs=runs, restorer=None, link=masked_link(network, code, rows))
    signs, links = code.signs(), network.links
    # With their own targets left out of their levels' means, training rows look as new ones will. But they
    # would then lie right on the cells' nodes, which know those targets too.
    left_out = not network.runs[0].member.has_cells
    sums = teacher or partial(replace(network, link=None).outputs, training=left_out)
    is_free = np.ones(len(code), bool) if signs is None else signs == 0
    if teacher is not None:
        student = replace(student, link=None, knee=None)

    def features(X: Array) -> Array:
        codes = code.encode(X, network.dtype, left_out)
        return np.hstack([codes * is_free, *(member.shared.activate(codes) for member in members)])

    def targets(X: Array) -> Array:
        return sums(X) - in_blocks(lambda part: links(code.encode(part, network.dtype, left_out)), X)

    n_nodes = sum(len(member.shared) for member in members)
    head = Layer(np.pad(links.weights, ((0, n_nodes), (0, 0))), links.intercept)
    return Imitation(features, targets, lambda correction: replace(student, head=head + correction))


def _coder_without_rows(coder: Coder, rows: Array, rng: np.random.Generator) -> Coder:
    """Patches are cut from mean images. Other rows are their own codes, or go to their principal axes."""
    n_rows, width = rows.shape
    if isinstance(coder, PatchCoder):
        groups, frame = neighbours(rows, n_rows, rng), coder.frame
        means, layers = np.array([rows[group].mean(axis=0) for group in groups]), 1 + bool(coder.second)
        settings = PatchSettings(frame.shrink, frame.patch_size, layers, cells=CELLS[layers])
        settings = replace(
            settings, threshold=coder.threshold, brightness=coder.brightness, mirror=coder.mirror
        )
        return settings.draw(frame, means, min(coder.n_components, _LONGEST_PATCH_CODE), rng)
    if width <= _LONGEST_CODE:
        return Recoder(np.eye(width), np.zeros(width))
    from sklearn.utils.extmath import randomized_svd

    n_axes = min(coder.n_components, n_rows // FEWEST_ROWS, _LONGEST_CODE)
    return Recoder(randomized_svd(rows, n_axes, n_iter=1, random_state=0)[2].T, np.zeros(n_axes))


def plain_imitation(
    network: Network, teacher: Outputs, rows: HeldRows, rng: np.random.Generator
) -> Imitation:
    """The network gives only its scaling, and the settings of its patches."""
    scaler, X = masked_scaler(network.scaler, rows.real), rows.X[:MOST_ROWS]
    coder = _coder_without_rows(network.coder, scaler.apply(X[: max(2**24 // X.shape[1], 1000)]), rng)
    student = Network(scaler, coder, (), None, None, "float64")
    codes = student.encode(X)
    centres, origin = mean_centres(codes, codes, rows.n_learned, _MOST_CENTRES, rng), codes.mean(axis=0)
    nodes = tuple(RbfNodes(centres - origin, origin, gamma / total_variance(codes)) for gamma in _GAMMAS)

    def features(X: Array) -> Array:
        codes = student.encode(X)
        return np.hstack([codes, *(width.activate(codes) for width in nodes)])

    return Imitation(features, teacher, lambda head: replace(student, nodes=nodes, head=head))
