"""Draw the feature map, everything that is frozen before the sums: scaling, coder, nodes and folds."""

import numpy as np

from rvfldl_dask._coders.base import Coder, CoderFitting
from rvfldl_dask._data.blocks import Block, in_blocks
from rvfldl_dask._data.encoding import fit_encoder
from rvfldl_dask._data.hashing import Folds
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.scaling import Scaler, fit_scaler
from rvfldl_dask._errors import InputError
from rvfldl_dask._linalg.ridge import noise_floor
from rvfldl_dask._method import Training
from rvfldl_dask._rvfldl.centres import deal, deal_by_margin, rough_margins
from rvfldl_dask._rvfldl.feature_map import EnhancedCodes, FeatureMap, encode_rows
from rvfldl_dask._rvfldl.nodes import (
    DIRECTION_GAMMA,
    Nodes,
    RbfNodes,
    direction_nodes,
    draw_sigmoid_nodes,
    total_variance,
)
from rvfldl_dask._rvfldl.settings import NetworkSettings, NetworkSizes
from rvfldl_dask._rvfldl.tuning import TuningSample, smoothing_eta
from rvfldl_dask._stored import Array

_TUNING_ROWS = 3000
_FEWEST_TUNING_ROWS = 20


def draw_map(
    training: Training, sampled: SampledRows, settings: NetworkSettings, sizes: NetworkSizes, dtype: str
) -> tuple[FeatureMap, tuple[float, ...]]:
    """Return the map, and the reconstruction error after each round of refitting the atoms."""
    sample, distinct, executor = sampled.sample, sampled.sample.distinct(), training.executor
    landmarks, tuning = distinct[: sizes.n_landmarks], _tuning_sample(sampled, training, settings, sizes)
    coder_rng, node_rng = np.random.default_rng(settings.seed).spawn(2)

    scaling, gamma = tuning.choose_scaling(executor)
    n_rows = max(len(tuning.rows), 2**23 // training.source.n_features)
    scaler = fit_scaler(scaling, distinct.rows.X[:n_rows], tuning.ranges, tuning.encoder)
    fitting = CoderFitting(
        training.source, sample.rows, landmarks.rows.X, scaler, sizes.n_components, dtype, coder_rng, executor
    )
    coder, errors = settings.coder.fit(fitting)
    rbf, eta = sizes.n_hidden > 0 and settings.nodes == "rbf", settings.first_eta
    if rbf:
        coder, eta, gamma = _tune_nodes(tuning, coder, fitting, gamma, smoothing_eta(distinct.hashes))
    codes = encode_rows(tuning.rows.X, scaler, coder, dtype)

    nodes: list[Nodes | None] = [None] * sizes.n_members
    if rbf:
        nodes = [*_rbf_nodes(landmarks.rows, codes, scaler, coder, gamma, settings, sizes, node_rng)]
    elif sizes.n_hidden:
        nodes = [draw_sigmoid_nodes(coder.n_components, sizes.n_hidden, node_rng) for _ in nodes]

    shifts, mean_squares = _centring(coder, nodes, codes[-512:], settings.fit_intercept)
    dtype = _dtype_for_penalties(settings, dtype, training.task.total_weight(sampled) * mean_squares)
    folds = Folds(sampled.hasher, settings.n_folds, landmarks.hashes)
    return FeatureMap(scaler, coder, tuple(nodes), shifts, folds, dtype, gamma if rbf else None, eta), errors


def _tuning_sample(
    sampled: SampledRows, training: Training, settings: NetworkSettings, sizes: NetworkSizes
) -> TuningSample:
    rows, task, encoder = sampled.sample.rows, training.task, fit_encoder(training.source.schema, sampled)
    rows = rows[: int(np.clip(2**24 // rows.X.shape[1], 1000, _TUNING_ROWS))]
    rows = task.weighted(rows) if task.weighted(rows).weights.all() else rows
    # With every row a landmark nothing is held out, so there is nothing to try settings on.
    can_try = len(rows) >= _FEWEST_TUNING_ROWS and sizes.n_landmarks < len(np.unique(sampled.sample.hashes))
    return TuningSample(rows, sampled.ranges, encoder, task, settings, sizes, can_try)


def _tune_nodes(
    tuning: TuningSample, coder: Coder, fitting: CoderFitting, gamma: float, larger_eta: float
) -> tuple[Coder, float, float]:
    """The coder that serves rbf nodes best, its eta, and the nodes' gamma."""
    settings, best = tuning.settings, 0
    smoother = settings.tries_eta and settings.coder.with_more_eta(coder, larger_eta - settings.first_eta)
    coders = [coder, smoother] if smoother else [coder]
    if settings.coder.nodes_only_refine:
        gamma = DIRECTION_GAMMA
    elif settings.gamma == "auto" or smoother:
        best, gamma = tuning.choose_coder(coders, fitting.scaler, fitting.dtype, gamma, fitting.executor)
    gamma = gamma if settings.gamma == "auto" else float(settings.gamma)
    return coders[best], (settings.first_eta, larger_eta)[best], gamma


def _rbf_nodes(
    landmarks: Block, codes: Array, scaler: Scaler, coder: Coder, gamma: float, settings: NetworkSettings,
    sizes: NetworkSizes, rng: np.random.Generator,
) -> list[RbfNodes]:  # fmt: skip
    """Each member's nodes, centred on landmarks. `codes` are the tuning sample's."""
    size, n_members, points = sizes.n_hidden, sizes.n_members, coder.embed(codes)
    by_margin = settings.boundary_centres and len(landmarks) > size > 1
    dtype = "float64" if by_margin else codes.dtype.name
    centres = in_blocks(lambda part: coder.embed(encode_rows(part, scaler, coder, dtype)), landmarks.X)
    if by_margin and landmarks.labels is not None:
        choices = deal_by_margin(rough_margins(centres, landmarks.labels, gamma, size), size, n_members, rng)
    else:
        choices = deal(np.arange(len(landmarks)), size, n_members, rng)
    centres = centres.astype(codes.dtype, copy=False)
    if settings.coder.nodes_only_refine:
        return [direction_nodes(codes, points, centres[at], gamma) for at in choices]
    origin, sharpness = points.mean(axis=0), gamma / total_variance(points)
    return [RbfNodes(centres[at] - origin, origin, sharpness) for at in choices]


def _centring(
    coder: Coder, nodes: list[Nodes | None], codes: Array, intercept: bool
) -> tuple[tuple[Array | None, ...], Array]:
    """Each member's shift of x1, and the mean squares of the last one's x1 after it."""
    shifts = []
    for own in nodes:
        x1 = EnhancedCodes(coder, own).enhance(codes).astype(np.float64)
        shifts.append(x1.mean(axis=0) if intercept else None)
    return tuple(shifts), x1.var(axis=0) if intercept else np.square(x1).mean(axis=0)


def _dtype_for_penalties(settings: NetworkSettings, dtype: str, diagonal: Array) -> str:
    """A set penalty below float32's noise floor is honoured in float64, or refused."""
    floor = noise_floor(diagonal, dtype)
    for name, penalty in settings.fixed_penalties().items() if dtype == "float32" else ():
        if settings.dtype == "auto" and penalty < 2 * floor:
            return "float64"
        if penalty < floor:
            raise below_noise_floor(name, penalty, floor)
    return dtype


def below_noise_floor(name: str, penalty: float, floor: float) -> InputError:
    return InputError(
        f"{name} = {penalty:g} is below the rounding noise of float32 sums on this data (about {floor:.2g}); "
        f"raise it, leave it at 'auto', or train with dtype='float64'"
    )
