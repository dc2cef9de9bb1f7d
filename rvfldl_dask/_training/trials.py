"""Settle the scaling, eta and gamma by trials on the pilot rows."""

from dataclasses import dataclass

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, job
from rvfldl_dask._maths.coder import Coder
from rvfldl_dask._maths.features import EnhancedCodes
from rvfldl_dask._maths.nodes import draw_sigmoid_nodes
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.pilot import TRAINING_SHARE, best_gamma, ridge_error
from rvfldl_dask._maths.ranges import ColumnRanges
from rvfldl_dask._maths.rows import Block
from rvfldl_dask._maths.scaling import Scaler, fit_scaler
from rvfldl_dask._training.coders import encode, first_coder
from rvfldl_dask._training.settings import Settings, Sizes

_ATOMS, _CENTRES = 450, 700
_SCALINGS = ("centred", "unit", "standard", "log")
_TIE = 1.005  # losses within this factor count as equal, and the earlier candidate wins


@dataclass(frozen=True)
class Pilot:
    """Rows to try settings on. `can_try` is false if they are too few, or none can be held out."""

    rows: Block
    can_try: bool
    executor: Executor

    def choose_scaling(self, settings: Settings, sizes: Sizes, ranges: ColumnRanges) -> tuple[str, float]:
        """Return the scaling, and a first guess at gamma."""
        if settings.scaling != "auto":
            return settings.scaling, 1.0
        if settings.coder == "patch":
            return "none", 1.0
        if not settings.labelled:
            return "global", 1.0
        if not self.can_try:
            return "standard", 2.0
        shared = Held(self.rows, "pilot-rows")
        trials = self.executor.run(
            [
                job("try-scaling", _try_scaling, shared, s, ranges, settings, sizes, tags=(s,))
                for s in _SCALINGS
            ]
        )
        best = _first_best(trials)
        return _SCALINGS[best], trials[best][0]

    def choose_coder(
        self, coders: list[Coder], scaler: Scaler, dtype: str, n_hidden: int, gamma: float
    ) -> tuple[int, float]:
        """Return which coder serves rbf nodes best, and its gamma, which is searched from the one given."""
        if not self.can_try:
            return 0, gamma
        n_centres = min(_CENTRES, n_hidden, int(TRAINING_SHARE * len(self.rows)))
        rest = (_targets(self.rows, scaler), self.rows.weights, n_centres, gamma)
        codes = [encode(self.rows.X, scaler, coder, dtype) for coder in coders]
        inputs = [(coder.embed(own), own, *rest) for coder, own in zip(coders, codes, strict=True)]
        if len(inputs) == 1:  # here it has every core
            trials = [best_gamma(*inputs[0])]
        else:
            trials = self.executor.run([job("try-eta", _try_codes, Held(i, "pilot-codes")) for i in inputs])
        best = _first_best(trials)
        # More centres lie closer together, and do best with somewhat sharper nodes.
        return best, trials[best][0] * (n_hidden / n_centres) ** 0.25


def smoothing_eta(tickets: Array) -> float:
    """The larger eta to try, given the sample's tickets, whose density tells the number of distinct rows.

    Many rows can make use of faint directions that are only noise to the pilot, which cannot see that.
    """
    n_rows = len(tickets) * 2.0**64 / (float(tickets[-1]) + 1)
    return 1.0 if n_rows < 5000 else 0.3 if n_rows < 20_000 else 0.1


def _first_best(trials: list[tuple[float, float]]) -> int:
    least = min(loss for _, loss in trials)
    return next(number for number, (_, loss) in enumerate(trials) if loss <= _TIE * least)


def _targets(rows: Block, scaler: Scaler) -> Array:
    """What the pilot predicts: one-hot labels, or else some of the columns."""
    if rows.labels is not None:
        return rows.labels[:, None] == np.unique(rows.labels)
    return scaler.apply(rows.X, np.float32)[:, :: max(1, rows.X.shape[1] // 64) | 1]


def _try_scaling(
    rows: Block, scaling: str, ranges: ColumnRanges, settings: Settings, sizes: Sizes
) -> tuple[float, float]:
    """Score a narrow copy of the real model. Its coder matters, as it drops the faint directions."""
    scaler, rng = fit_scaler(scaling, rows.X, ranges), np.random.default_rng(settings.seed)
    landmarks = rows.X[: int(TRAINING_SHARE * len(rows))]
    coder = first_coder(landmarks, scaler, settings, min(sizes.n_components, _ATOMS), "float32", rng)
    codes, targets = encode(rows.X, scaler, coder, "float32"), _targets(rows, scaler)
    n_hidden = min(sizes.n_hidden, _CENTRES // 2)
    if n_hidden and settings.nodes == "rbf":
        return best_gamma(coder.embed(codes), None, targets, rows.weights, n_hidden)
    nodes = draw_sigmoid_nodes(coder.n_components, n_hidden, rng)
    return 1.0, ridge_error(EnhancedCodes(coder, nodes).enhance(codes), targets, rows.weights)[0]


def _try_codes(inputs: tuple[Array, Array, Array, Array, int, float]) -> tuple[float, float]:
    return best_gamma(*inputs)
