"""Draw the random map, everything that is frozen before the sums: scaling, coder, nodes and folds."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._maths.centres import deal, deal_by_margin, rough_margins
from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.features import EnhancedCodes
from rvfldl_dask._maths.horseshoe import HorseshoeCoder
from rvfldl_dask._maths.nodes import (
    DIRECTION_GAMMA,
    Nodes,
    RbfNodes,
    direction_nodes,
    draw_sigmoid_nodes,
    total_variance,
)
from rvfldl_dask._maths.parts import Array, stored
from rvfldl_dask._maths.ranges import fit_ranges
from rvfldl_dask._maths.ridge import noise_floor
from rvfldl_dask._maths.rows import Block
from rvfldl_dask._maths.sample import Folds, Lottery, Sample
from rvfldl_dask._maths.scaling import Scaler, fit_scaler
from rvfldl_dask._training.coders import draw_coder, encode
from rvfldl_dask._training.settings import Settings, Sizes
from rvfldl_dask._training.source import Portions
from rvfldl_dask._training.trials import Pilot, smoothing_eta

_PILOT_ROWS = 3000
_FEWEST_PILOT_ROWS = 20


@stored("random-map")
@dataclass(frozen=True)
class RandomMap:
    """What turns a row into its x1 and its group. Sums can be added only if they share one.

    `nodes` and `shifts` have an entry for each draw; `gamma` is in units of 1 / total variance.
    """

    scaler: Scaler
    coder: Coder
    nodes: tuple[Nodes | None, ...]
    shifts: tuple[Array | None, ...]
    folds: Folds
    dtype: str
    gamma: float | None
    eta: float

    def features(self, draw: int) -> EnhancedCodes:
        return EnhancedCodes(self.coder, self.nodes[draw], self.shifts[draw])


def draw_map(
    sample: Sample,
    lottery: Lottery,
    total_weight: float,
    class_weights: Array | None,
    rows: Portions,
    settings: Settings,
    sizes: Sizes,
    dtype: str,
    executor: Executor,
) -> tuple[RandomMap, tuple[float, ...]]:
    """Return the map, and the reconstruction error after each round of refitting the atoms."""
    tickets, firsts = np.unique(sample.tickets, return_index=True)
    anchors = sample.rows[firsts[: sizes.n_anchors]]
    n_features = anchors.X.shape[1]
    tried = sample.rows[: int(np.clip(2**24 // n_features, 1000, _PILOT_ROWS))]
    if class_weights is not None and tried.labels is not None and class_weights[tried.labels].all():
        tried = replace(tried, weights=tried.weights * class_weights[tried.labels])
    # With every row an anchor nothing is held out, so there is nothing to try settings on.
    pilot = Pilot(tried, len(tried) >= _FEWEST_PILOT_ROWS and sizes.n_anchors < len(tickets), executor)
    coder_rng, node_rng = np.random.default_rng(settings.seed).spawn(2)

    ranges = fit_ranges(sample.rows.X[firsts[: len(tried)]])
    scaling, gamma = pilot.choose_scaling(settings, sizes, ranges)
    scaler = fit_scaler(scaling, sample.rows.X[firsts[: max(len(tried), 2**23 // n_features)]], ranges)
    coder, errors = draw_coder(sample, anchors.X, scaler, rows, settings, sizes, dtype, coder_rng, executor)
    eta, rbf = settings.first_eta, sizes.n_hidden > 0 and settings.nodes == "rbf"
    if rbf and settings.sparse_learner:
        gamma = DIRECTION_GAMMA
    elif rbf and (settings.gamma == "auto" or settings.tries_eta):
        coders, larger = [coder], smoothing_eta(tickets)
        if settings.tries_eta and isinstance(coder, HorseshoeCoder):
            coders.append(coder.with_more_eta(larger - eta))
        best, gamma = pilot.choose_coder(coders, scaler, dtype, sizes.n_hidden, gamma)
        coder, eta = coders[best], (eta, larger)[best]
    gamma = gamma if settings.gamma == "auto" else float(settings.gamma)
    codes = encode(tried.X, scaler, coder, dtype)

    nodes: list[Nodes | None] = [None] * sizes.n_draws
    if rbf:
        nodes = [*_rbf_nodes(anchors, codes, scaler, coder, gamma, settings, sizes, node_rng)]
    elif sizes.n_hidden:
        nodes = [draw_sigmoid_nodes(coder.n_components, sizes.n_hidden, node_rng) for _ in nodes]

    shifts: list[Array | None] = []
    for drawn in nodes:
        x1 = EnhancedCodes(coder, drawn).enhance(codes[-512:]).astype(np.float64)
        shift = x1.mean(axis=0) if settings.fit_intercept else None
        shifts.append(shift)
    diagonal = total_weight * np.square(x1 - (0 if shift is None else shift)).mean(axis=0)
    folds = Folds(lottery, settings.n_folds, tickets[: sizes.n_anchors])
    dtype = _dtype_for_penalties(settings, dtype, diagonal)
    used_gamma = gamma if rbf else None
    return RandomMap(scaler, coder, tuple(nodes), tuple(shifts), folds, dtype, used_gamma, eta), errors


def _rbf_nodes(
    anchors: Block, codes: Array, scaler: Scaler, coder: Coder, gamma: float, settings: Settings,
    sizes: Sizes, rng: np.random.Generator,
) -> list[RbfNodes]:  # fmt: skip
    """Each draw's nodes, centred on anchors. `codes` are the pilot's."""
    size, n_draws, points = sizes.n_hidden, sizes.n_draws, coder.embed(codes)
    if settings.boundary_centres and anchors.labels is not None and len(anchors) > size > 1:
        centres = encode(anchors.X, scaler, coder, "float64", embed=True)
        choices = deal_by_margin(rough_margins(centres, anchors.labels, gamma, size), size, n_draws, rng)
        centres = centres.astype(codes.dtype)
    else:
        centres = encode(anchors.X, scaler, coder, codes.dtype.name, embed=True)
        choices = deal(np.arange(len(anchors)), size, n_draws, rng)
    if settings.sparse_learner:
        return [direction_nodes(codes, points, centres[at], gamma) for at in choices]
    origin, sharpness = points.mean(axis=0), gamma / total_variance(points)
    return [RbfNodes(centres[at] - origin, origin, sharpness) for at in choices]


def _dtype_for_penalties(settings: Settings, dtype: str, diagonal: Array) -> str:
    """A set penalty that float32's rounding would drown is honoured in float64, or refused."""
    floor = noise_floor(diagonal, dtype)
    for name, penalty in settings.fixed_penalties().items():
        if dtype == "float32" and settings.dtype == "auto" and penalty < 2 * floor:
            return "float64"
        if dtype == "float32" and penalty < floor:
            raise InputError(drowned(name, penalty, floor))
    return dtype


def drowned(name: str, penalty: float, floor: float) -> str:
    return (
        f"{name} = {penalty:g} is below the rounding noise of float32 sums on this data (about {floor:.2g}); "
        f"raise it, leave it at 'auto', or train with dtype='float64'"
    )
