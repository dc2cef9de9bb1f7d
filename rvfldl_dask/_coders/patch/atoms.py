"""Draw the patch coder's atoms: the most distinct among whitened patches of the training images."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_triangular

from rvfldl_dask._coders.patch.coder import Frame, PatchCoder, SecondLayer, neighbourhoods
from rvfldl_dask._stored import Array

_SAMPLED_PATCHES = 20000
_SAMPLED_VALUES = 2**22
_CANDIDATES_PER_ATOM = 3
_SECOND_AXES, _SECOND_RIDGE, _SECOND_OVERLAP = 64, 1.0, 0.45


def draw_filters(
    frame: Frame, rows: Array, n_atoms: int, relative_floor: float, ridge: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return the first layer's filters for float `rows`, and the contrast floor.

    `relative_floor` is the floor as a share of the patches' mean variance.
    """
    windows = sliding_window_view(frame.pad(frame.images(rows)), frame.patch_shape, axis=(1, 2))
    size = windows[0, 0, 0].size
    count = min(_SAMPLED_PATCHES, _SAMPLED_VALUES // size + 1)
    places = tuple(rng.integers(length, size=count) for length in windows.shape[:3])
    patches = np.moveaxis(windows[places], 1, 3).reshape(count, size).astype(np.float64)
    patches -= patches[:, :1].copy()
    patches -= patches.mean(axis=1, keepdims=True)
    variances = np.mean(patches**2, axis=1)
    if not variances.any():
        return np.zeros((size, n_atoms)), 1.0
    floor = float(relative_floor * variances.mean())
    patches = (patches / np.sqrt(variances + floor)[:, None])[variances > 0]
    return _whitened_filters(patches, n_atoms, ridge, rng), floor


def with_second_layer(
    coder: PatchCoder, rows: Array, n_atoms: int, grid: tuple[int, int], rng: np.random.Generator
) -> PatchCoder:
    """Add a layer whose atoms are drawn from what this coder's cells hold for float64 `rows`."""
    images = coder.frame.images(rows[: _SAMPLED_PATCHES // (coder.grid[0] * coder.grid[1]) + 1])
    roots = np.sqrt(replace(coder, mirror=False).pool_responses(images))
    origin = roots.mean(axis=(0, 1, 2))
    cells = (roots - origin).reshape(-1, len(origin))
    axes = np.ascontiguousarray(np.linalg.eigh(cells.T @ cells)[1][:, -_SECOND_AXES:])
    joined = neighbourhoods((cells @ axes).reshape(*roots.shape[:3], -1))
    filters = _whitened_filters(joined.reshape(-1, joined.shape[3]), n_atoms, _SECOND_RIDGE, rng)
    return replace(coder, second=SecondLayer(origin, axes, filters, grid, _SECOND_OVERLAP))


def _whitened_filters(patches: Array, n_atoms: int, ridge: float, rng: np.random.Generator) -> Array:
    """Atoms with the whitening folded in, whose responses have unit mean square: the unit of the threshold.

    The whitening's `ridge` is in units of the patches' mean variance.
    """
    size, energy = patches.shape[1], np.sum(patches**2, axis=1)
    if not energy.any():
        return np.zeros((size, n_atoms))
    covariance = patches.T @ patches / len(patches)
    factor = np.linalg.cholesky(covariance + ridge * covariance.diagonal().mean() * np.eye(size))
    drawn = patches[rng.choice(len(patches), _CANDIDATES_PER_ATOM * n_atoms, p=energy / energy.sum())]
    candidates = solve_triangular(factor, drawn.T, lower=True).T
    atoms = _most_distinct(candidates / np.linalg.norm(candidates, axis=1, keepdims=True), n_atoms)
    filters = solve_triangular(factor.T, atoms.T)
    return np.ascontiguousarray(filters / np.sqrt(np.sum(filters * (covariance @ filters)) / n_atoms))


def _most_distinct(candidates: Array, count: int) -> Array:
    """Pick unit vectors one by one, each the least like those before it, whatever its sign."""
    chosen, likeness = [], np.zeros(len(candidates))
    for _ in range(count):
        chosen.append(candidates[likeness.argmin()])
        # Rounding makes ties, which repeated patches cause, fall the same way on every machine.
        likeness = np.maximum(likeness, np.abs(candidates @ chosen[-1]).round(6))
    return np.array(chosen)
