"""Learn a metric and its penalty by gradient steps on the exact held-out loss of small patches of rows.

On a patch, kernel ridge has the leave-one-out residuals r_i = (P y)_i / P_ii, with P = (K + penalty / w)^-1.
With the rows in order, the Cholesky factor of that matrix predicts each period from the earlier ones. Either
loss has a closed-form gradient in K, and through K in the weights of the code's entries.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import solve_triangular

from rvfldl_dask._linalg.triangular import inverse_factor
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.kernel import Metric

_LAST_STEPS = 1
_SHAPES = (0.05, 20.0)
_MOST_PENALTY = 100.0
_OFFSET_VARIANCE = 0.3  # a constant in the kernel, which stands for the intercept
_ROBUST_FROM = 9.0  # times the mean squared residual; beyond it the loss grows like the absolute error
_LEAST_NOISE = 2e-4  # keeps a patch's matrix positive definite in float32, however heavy a row is


@dataclass(frozen=True)
class Patch:
    """Rows to score together: float32 codes and centred targets, and weights of about 1.

    With `periods`, which do not fall, each period is predicted from the earlier ones.
    """

    codes: Array
    targets: Array
    weights: Array
    periods: Array | None = None

    def __getitem__(self, rows: slice | Array) -> "Patch":
        periods = None if self.periods is None else self.periods[rows]
        return Patch(self.codes[rows], self.targets[rows], self.weights[rows], periods)


@dataclass(frozen=True)
class Parameters:
    """What is learned. All but `mixing`, which is added to the identity, are logarithms.

    An entry's weight is the product of the overall `scale`, its group's factor and its own factor.
    """

    scale: Array
    groups: Array
    entries: Array
    mixing: Array
    shape: Array
    penalty: Array

    def __iter__(self):  # type: ignore[no-untyped-def]
        return iter(vars(self).values())


@dataclass(frozen=True)
class MetricLearner:
    """Learns weights for the code's entries from `start` on, which fall into `groups`.

    `freedom`, from 0 to 1, scales the steps of all but the scale, shape and penalty. Short steps are early
    stopping: they keep the metric near the even one where rows are too few to tell more. An entry that
    is not `varying` gets no weight, since nothing can be learned of it.
    """

    start: int
    groups: Array
    n_mixed: int
    freedom: float
    least_penalty: float
    varying: Array | float = 1.0

    def first_guess(self, codes: Array, shape: float) -> Parameters:
        """Even weights, under which a typical pair of rows activates each other to 1 / e."""
        variance = float(
            codes[:4096, self.start : self.start + len(self.groups)].var(axis=0, dtype=float).sum()
        )
        scale = -0.5 * np.log([2 * variance if variance > 1e-12 else 1.0])
        groups, entries = np.zeros(self.groups.max(initial=-1) + 1), np.zeros(len(self.groups))
        mixing = np.zeros((self.n_mixed, self.n_mixed))
        return Parameters(scale, groups, entries, mixing, np.log([shape]), np.log([0.1]))

    def metric(self, at: Parameters) -> Metric:
        shape = float(np.exp(at.shape[0]))
        # The root keeps the distance of activation 1 / e in place as the shape changes.
        weights = np.sqrt(1 + 2 * shape) * np.exp(at.scale + at.groups[self.groups] + at.entries)
        return Metric(self.start, weights * self.varying, np.eye(self.n_mixed) + at.mixing, shape)

    def learn(
        self, at: Parameters, patches: Callable[[Metric], Iterable[Patch]], n_steps: int,
        gains: Callable[[Metric, float], bool],
    ) -> Parameters:  # fmt: skip
        """Adam with a falling rate. `patches` gives each step's rows, from the metric so far.

        After each third of the steps, `gains` says of the metric and penalty whether it pays to go on.
        """
        free = self.freedom
        rates = (0.12, 0.2 * free, 0.1 * free, 0.15 * free / np.sqrt(self.n_mixed + 1), 0.25, 0.3)
        means, squares = ([np.zeros_like(part) for part in at] for _ in range(2))
        step, third = 0, n_steps // 3
        while (step := step + 1) <= n_steps:
            metric, penalty = self.metric(at), float(np.exp(at.penalty[0]))
            if step - 1 in (third, 2 * third) and not gains(metric, penalty):
                n_steps, third = step + _LAST_STEPS, n_steps
            gradients = [self.gradient(metric, penalty, patch) for patch in patches(metric)]
            pace, moved = min(1.0, 1.5 * (1 - step / (n_steps + 3))), []
            for part, rate, mean, square, *own in zip(at, rates, means, squares, *gradients, strict=True):
                gradient = np.sum(own, axis=0, dtype=np.float64)
                mean += 0.3 * (gradient - mean)
                square += 0.1 * (gradient**2 - square)
                size = np.sqrt(square / (1 - 0.9**step))
                # The mean size damps entries that hardly matter, which Adam would move as fast as the rest.
                size += 0.2 * size.sum() / max(size.size, 1) + 1e-12
                moved.append(part - rate * pace * mean / (1 - 0.7**step) / size)
            at = Parameters(*moved)
            penalties = np.log([self.least_penalty, _MOST_PENALTY])
            at = replace(at, shape=at.shape.clip(*np.log(_SHAPES)), penalty=at.penalty.clip(*penalties))
        return at

    def gradient(self, metric: Metric, penalty: float, patch: Patch) -> Parameters:
        """Half the gradient of the patch's loss."""
        codes = patch.codes - patch.codes.mean(axis=0)
        embedded = metric.embed(codes)
        radii = metric.radii(embedded, embedded)
        kernel = np.exp(metric.shape - radii)
        noise = _noise(penalty, patch)
        by_kernel = _loss_gradient(kernel, noise, patch)
        by_penalty = np.diagonal(by_kernel) @ noise
        np.fill_diagonal(by_kernel, 0)
        by_kernel *= kernel
        by_shape = float(by_kernel.sum())
        by_kernel /= radii
        pull = by_kernel.sum(axis=1)
        by_shape -= metric.shape * float(pull.sum())
        by_embedded = 2 * (by_kernel @ embedded - pull[:, None] * embedded)

        weighted, mixed = replace(metric, mixing=np.eye(0)).embed(codes), slice(self.n_mixed)
        by_mixing = weighted[:, mixed].T @ by_embedded[:, mixed]
        by_embedded[:, mixed] = by_embedded[:, mixed] @ metric.mixing.T.astype(codes.dtype)
        by_entry = np.einsum("ij,ij->j", weighted, by_embedded).astype(np.float64)
        by_scale = by_entry.sum(keepdims=True)
        by_shape_log = metric.shape * (by_shape + by_scale / (1 + 2 * metric.shape))
        by_group = np.bincount(self.groups, by_entry)
        return Parameters(by_scale, by_group, by_entry, by_mixing, by_shape_log, np.array([by_penalty]))


def _noise(penalty: float, patch: Patch) -> Array:
    return (penalty / patch.weights).clip(_LEAST_NOISE, 1e6).astype(patch.codes.dtype)


def _factor(kernel: Array, noise: Array) -> Array | None:
    """The inverse factor of kernel + diag(noise), with the intercept's constant."""
    for extra in (0.0, 0.01, 1.0):  # rounding can leave a patch of near copies indefinite
        matrix = kernel + _OFFSET_VARIANCE
        matrix[np.diag_indices(len(matrix))] += noise + extra
        with suppress(np.linalg.LinAlgError):
            return inverse_factor(matrix)
    return None


def held_out_gain(metric: Metric, penalty: float, patches: Iterable[Patch]) -> float:
    """The share of the targets' squares that kernel ridge on these patches removes from held-out rows."""
    before = after = 1e-30
    for patch in patches:
        embedded = metric.embed(patch.codes)
        if (factor := _factor(metric.activate(embedded, embedded), _noise(penalty, patch))) is None:
            continue
        whitened = factor @ patch.targets
        if patch.periods is None:
            scored = [(slice(None), factor.T @ whitened / np.square(factor).sum(axis=0)[:, None])]
        else:
            scored = [
                (rows, innovations(factor, whitened, rows)) for rows in period_slices(patch.periods)[1:]
            ]
        for rows, residuals in scored:
            before += patch.weights[rows] @ np.square(patch.targets[rows]).sum(axis=1)
            after += patch.weights[rows] @ np.square(residuals).sum(axis=1)
    return float(1 - after / before)


def _loss_gradient(kernel: Array, noise: Array, patch: Patch) -> Array:
    """Half the gradient of the held-out loss in the matrix kernel + diag(noise)."""
    if (factor := _factor(kernel, noise)) is None:
        return np.zeros_like(kernel)
    if patch.periods is not None:
        return _forward_gradient(factor, patch, patch.periods)
    inverse = factor.T @ factor
    diagonal, coefficients = np.diagonal(inverse), inverse @ patch.targets
    residuals = coefficients / diagonal[:, None]
    errors = np.einsum("ij,ij->i", residuals, residuals)
    shares = patch.weights.astype(kernel.dtype) * _robustness(errors) / diagonal
    pulled = inverse @ (residuals * shares[:, None])
    spread = inverse * np.sqrt(errors * shares)[:, None]
    gradient = spread.T @ spread
    gradient -= np.hstack([pulled, coefficients]) @ (0.5 * np.hstack([coefficients, pulled])).T
    return gradient


def _robustness(errors: Array) -> Array:
    return 1 / np.sqrt(1 + errors / (_ROBUST_FROM * errors.mean() + 1e-12))


def _forward_gradient(factor: Array, patch: Patch, periods: Array) -> Array:
    """A period's residuals r = y - K_fp a, with a = K_pp^-1 y_p, change by -[-K_fp K_pp^-1, I] dK a."""
    blocks = period_slices(periods)[1:]
    if not blocks:
        return np.zeros_like(factor)
    whitened, first = factor @ patch.targets, blocks[0].start
    residuals = np.concatenate([innovations(factor, whitened, block) for block in blocks])
    residuals *= (patch.weights[first:] * _robustness(np.square(residuals).sum(axis=1)))[:, None]
    pulled, coefficients = [], []
    for block in blocks:
        inside = residuals[block.start - first : block.stop - first]
        pulled.append(factor[block].T @ solve_triangular(factor[block, block], inside, trans="T", lower=True))
        coefficients.append(factor[: block.start].T @ whitened[: block.start])
    return np.hstack([*pulled, *coefficients]) @ (-0.5 * np.hstack([*coefficients, *pulled])).T


def period_slices(periods: Array) -> list[slice]:
    """The rows of each period that occurs, among rows in their order."""
    edges = [0, *(np.flatnonzero(np.diff(periods)) + 1).tolist(), len(periods)]
    return [slice(*ends) for ends in pairwise(edges)]


def innovations(factor: Array, whitened: Array, block: slice) -> Array:
    """What the rows before a block leave unexplained of it, from an inverse factor T and T @ targets."""
    return solve_triangular(factor[block, block], whitened[block], lower=True, check_finite=False)
