"""Draw the random map, everything that is frozen before the sums: scaling, coder, nodes and folds."""

from dataclasses import dataclass, replace

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.features import EnhancedCodes
from rvfldl_dask._maths.nodes import (
    DIRECTION_GAMMA,
    Nodes,
    RbfNodes,
    direction_nodes,
    draw_sigmoid_nodes,
    total_variance,
)
from rvfldl_dask._maths.parts import Array, stored
from rvfldl_dask._maths.pilot import TRAINING_SHARE, best_gamma
from rvfldl_dask._maths.ridge import noise_floor
from rvfldl_dask._maths.rows import Block, block_rows
from rvfldl_dask._maths.sample import Folds, Lottery, Sample
from rvfldl_dask._maths.scaling import Scaler, fit_scaler
from rvfldl_dask._training.coders import draw_coder
from rvfldl_dask._training.settings import Settings, Sizes
from rvfldl_dask._training.source import Portions

_PILOT_ROWS = 3000
_PILOT_CENTRES = 700
_FEWEST_PILOT_ROWS = 20
_SCALINGS_TRIED = ("centred", "unit", "standard", "log")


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
    anchors = sample.rows.X[firsts[: sizes.n_anchors]]
    pilot = sample.rows[: int(np.clip(2**24 // anchors.shape[1], 1000, _PILOT_ROWS))]
    if class_weights is not None and pilot.labels is not None and class_weights[pilot.labels].all():
        pilot = replace(pilot, weights=pilot.weights * class_weights[pilot.labels])
    # With every row an anchor nothing is held out, so there is nothing to try settings on.
    can_try = len(pilot) >= _FEWEST_PILOT_ROWS and sizes.n_anchors < len(tickets)
    coder_rng, node_rng = np.random.default_rng(settings.seed).spawn(2)

    scaling, gamma = _choose_scaling(pilot, settings, can_try, executor)
    scaler = fit_scaler(scaling, sample.rows.X[firsts[: max(len(pilot), 2**23 // anchors.shape[1])]])
    coder, errors = draw_coder(sample, anchors, scaler, rows, settings, sizes, dtype, coder_rng, executor)
    codes = _encode(pilot.X, scaler, coder, dtype)

    nodes: list[Nodes | None] = [None] * sizes.n_draws
    if sizes.n_hidden and settings.nodes == "sigmoid":
        nodes = [draw_sigmoid_nodes(coder.n_components, sizes.n_hidden, node_rng) for _ in nodes]
    elif sizes.n_hidden:
        points, centres = coder.embed(codes), coder.embed(_encode(anchors, scaler, coder, dtype))
        choices = _choose_centres(len(centres), sizes, node_rng)
        if settings.gamma != "auto":
            gamma = float(settings.gamma)
        elif settings.sparse_learner:
            gamma = DIRECTION_GAMMA
        elif can_try:
            gamma = _choose_gamma(pilot, scaler, codes, points, sizes.n_hidden, gamma)
        if settings.sparse_learner:
            nodes = [direction_nodes(codes, points, centres[at], gamma) for at in choices]
        else:
            origin, sharpness = points.mean(axis=0), gamma / total_variance(points)
            nodes = [RbfNodes(centres[at] - origin, origin, sharpness) for at in choices]

    shifts: list[Array | None] = []
    for drawn in nodes:
        x1 = EnhancedCodes(coder, drawn).enhance(codes[-512:]).astype(np.float64)
        shift = x1.mean(axis=0) if settings.fit_intercept else None
        shifts.append(shift)
    diagonal = total_weight * np.square(x1 - (0 if shift is None else shift)).mean(axis=0)
    folds = Folds(lottery, settings.n_folds, tickets[: sizes.n_anchors])
    used_gamma = gamma if isinstance(nodes[0], RbfNodes) else None
    dtype = _dtype_for_penalties(settings, dtype, diagonal)
    return RandomMap(scaler, coder, tuple(nodes), tuple(shifts), folds, dtype, used_gamma), errors


def _targets(pilot: Block, scaler: Scaler) -> Array:
    """What the pilot predicts: one-hot labels, or else some of the columns."""
    if pilot.labels is not None:
        return pilot.labels[:, None] == np.unique(pilot.labels)
    return scaler.apply(pilot.X, np.float32)[:, :: max(1, pilot.X.shape[1] // 64) | 1]


def _try_scaling(pilot: Block, scaling: str) -> tuple[float, float]:
    scaler = fit_scaler(scaling, pilot.X)
    points = scaler.apply(pilot.X, np.float32)
    return best_gamma(points, None, _targets(pilot, scaler), pilot.weights, _PILOT_CENTRES // 2)


def _choose_scaling(pilot: Block, settings: Settings, can_try: bool, executor: Executor) -> tuple[str, float]:
    """Return the scaling, and a first guess at gamma."""
    if settings.scaling != "auto":
        return settings.scaling, 1.0
    if settings.coder == "patch":
        return "none", 1.0
    if not settings.labelled:
        return "global", 1.0
    if not can_try:
        return "standard", 2.0
    shared = Held(pilot, "pilot-rows")
    results = executor.run([job("try-scaling", _try_scaling, shared, s, tags=(s,)) for s in _SCALINGS_TRIED])
    least = min(error for _, error in results)
    best = next(number for number, (_, error) in enumerate(results) if error <= 1.005 * least)
    return _SCALINGS_TRIED[best], results[best][0]


def _choose_gamma(
    pilot: Block, scaler: Scaler, codes: Array, points: Array, n_hidden: int, start: float
) -> float:
    n_centres = min(_PILOT_CENTRES, n_hidden, int(TRAINING_SHARE * len(pilot)))
    gamma, _ = best_gamma(points, codes, _targets(pilot, scaler), pilot.weights, n_centres, start)
    # More centres lie closer together, and do best with somewhat sharper nodes.
    return gamma * (n_hidden / n_centres) ** 0.25


def _encode(X: Array, scaler: Scaler, coder: Coder, dtype: str) -> Array:
    step = block_rows(X.shape[1])
    return np.concatenate(
        [coder.encode(scaler.apply(X[at : at + step], dtype)) for at in range(0, len(X), step)]
    )


def _choose_centres(n_anchors: int, sizes: Sizes, rng: np.random.Generator) -> list[Array]:
    """Deal the anchors out to the draws, sharing as few as their number allows."""
    order = rng.permutation(n_anchors)
    step = min(sizes.n_hidden, max(1, n_anchors // sizes.n_draws))
    return [np.sort(np.roll(order, -draw * step)[: sizes.n_hidden]) for draw in range(sizes.n_draws)]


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
