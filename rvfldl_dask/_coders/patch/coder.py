"""The patch coder: an image's responses to a random dictionary of its kind's patches, pooled on a grid."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_triangular

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._stored import Array, stored

_TILE_VALUES = 2**17
_SAMPLED_PATCHES = 20000
_SAMPLED_VALUES = 2**22
_CANDIDATES_PER_ATOM = 3
# In units of the patches' mean variance. Full whitening gives noise the weight of strokes and edges.
_WHITENING_RIDGE = 2.0
_SMALLEST_POOL_WEIGHT = 0.03


@stored("patch-frame")
@dataclass(frozen=True)
class Frame:
    """How a row becomes an image from which patches are cut.

    Attributes
    ----------
    shape : (height, width, channels) of a row, channels last
    shrink : side of the squares of pixels that are averaged into one
    patch_size : side of a patch after shrinking; an image that is narrower limits it
    centre, spread : the pixels' mean and deviation, which free all other settings from the data's units
    """

    shape: tuple[int, int, int]
    shrink: int
    patch_size: int
    centre: float
    spread: float

    @property
    def sides(self) -> tuple[int, int]:
        """Height and width after shrinking."""
        return -(-self.shape[0] // self.shrink), -(-self.shape[1] // self.shrink)

    @property
    def patch_shape(self) -> tuple[int, int]:
        return min(self.patch_size, self.sides[0]), min(self.patch_size, self.sides[1])

    def images(self, rows: Array) -> Array:
        """Float rows as standardised, shrunken images of shape (n, height, width, channels)."""
        images = rows.reshape(len(rows), *self.shape) - self.centre
        images /= self.spread
        if self.shrink == 1:
            return images
        (height, width), step = self.sides, self.shrink
        rest = ((0, 0), (0, height * step - self.shape[0]), (0, width * step - self.shape[1]), (0, 0))
        images = np.pad(images, rest, mode="edge")
        # Sums in one fixed order keep a flat area exactly flat.
        for axis in (1, 2):
            parts = [images[(slice(None),) * axis + (slice(start, None, step),)] for start in range(step)]
            images = sum(parts[1:], parts[0])
        return images / step**2

    def pad(self, images: Array) -> Array:
        """Repeat the border, so that patches are centred close to it too."""
        margins = [(side // 3, side // 3) for side in self.patch_shape]
        return np.pad(images, [(0, 0), *margins, (0, 0)], mode="edge")


def pooling_weights(n_positions: int, n_cells: int, overlap: float) -> Array:
    """Gaussian weights of shape (n_positions, n_cells) with a deviation of `overlap` cells, summing to 1."""
    places = (np.arange(n_positions) + 0.5) * n_cells / n_positions
    weights = np.exp(-0.5 * ((places[:, None] - np.arange(n_cells) - 0.5) / overlap) ** 2)
    weights[weights < _SMALLEST_POOL_WEIGHT] = 0
    return weights / weights.sum(axis=0)


@stored("patch-coder")
@dataclass(frozen=True)
class PatchCoder(Coder):
    """Code an image as sqrt(pool(max(0, +-p.f - threshold))) over its patches p and the filters f.

    A patch loses its mean and is divided by sqrt(its variance + `contrast_floor`). The code has unit
    length. Since it is blind to brightness, the cells' mean pixels may follow it, times `brightness`.

    Attributes
    ----------
    filters : (values in a patch, n_atoms) array, the atoms with the whitening folded in
    grid : pooling cells down and across
    overlap : deviation of a cell's Gaussian weights, in cells
    mirror : whether the code is the mean of those of the (shrunken) image and of its left-right mirror image
    """

    frame: Frame
    filters: Array
    contrast_floor: float
    threshold: float
    grid: tuple[int, int]
    overlap: float
    brightness: float
    mirror: bool = False

    @property
    def n_components(self) -> int:
        per_cell = 2 * self.filters.shape[1] + (self.frame.shape[2] if self.brightness else 0)
        return self.grid[0] * self.grid[1] * per_cell

    def encode(self, rows: Array) -> Array:
        """Code float rows of shape (n, height * width * channels) as an array of shape (n, K)."""
        codes = np.empty((len(rows), self.n_components), rows.dtype)
        step = max(1, _TILE_VALUES // max(rows.shape[1], self.n_components // 2))
        for start in range(0, len(rows), step):
            images, out = self.frame.images(rows[start : start + step]), codes[start : start + step]
            pooled = self._pool_responses(images)
            # The squared length of the roots is the sum.
            pooled /= np.maximum(pooled.sum(axis=2, keepdims=True), np.finfo(rows.dtype).tiny)
            np.mean(np.sqrt(pooled, out=pooled), axis=0, out=out[:, : pooled.shape[2]])
            if self.brightness:
                out[:, pooled.shape[2] :] = self._pool_pixels(images)
        return codes

    def images(self) -> Array:
        return self.filters.T.reshape(self.filters.shape[1], *self.frame.patch_shape, -1)

    def _weights(self, lengths: tuple[int, ...], dtype: np.dtype) -> list[Array]:
        axes = zip(lengths, self.grid, strict=True)
        return [pooling_weights(length, cells, self.overlap).astype(dtype) for length, cells in axes]

    def _pool_responses(self, images: Array) -> Array:
        """Of shape (1, n, cells * 2 * n_atoms); with `mirror`, the mirror images' are a second layer."""
        # Importing numba is slow, and loading any model may import this module.
        from rvfldl_dask._coders.patch.kernel import pool_responses

        padded, number = self.frame.pad(images), images.dtype.type
        (count, height, width, channels), (down, across) = padded.shape, self.frame.patch_shape
        filters = [self.filters]
        if self.mirror:  # mirrored filters and cells give the same, and the patches are cut only once
            filters.append(
                self.filters.reshape(down, across, channels, -1)[:, ::-1].reshape(self.filters.shape)
            )
        out = np.zeros((count, *self.grid, 2, len(filters), self.filters.shape[1]), number)
        pool_responses(
            np.ascontiguousarray(padded).reshape(count, height, width * channels),
            down,
            across * channels,
            channels,
            number(self.contrast_floor),
            np.array(np.hstack(filters), number, order="C"),
            number(self.threshold),
            *self._weights((height - down + 1, width - across + 1), images.dtype),
            out.reshape(count, self.grid[0], -1),
        )
        if self.mirror:
            out[..., 1, :] = out[:, :, ::-1, :, 1]
        return np.moveaxis(out, 4, 0).reshape(len(filters), count, -1)

    def _pool_pixels(self, images: Array) -> Array:
        down, across = self._weights(images.shape[1:3], images.dtype)
        across = (across + across[::-1]) / 2 if self.mirror else across
        means = (down.T @ np.moveaxis(images, 3, 1) @ across).reshape(len(images), -1)
        return means * (self.brightness / means.shape[1] ** 0.5)


def draw_filters(
    frame: Frame, rows: Array, n_atoms: int, relative_floor: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draw atoms from the whitened patches of float `rows`. Return the filters and the contrast floor.

    `relative_floor` is the floor as a share of the patches' mean variance. The filters are scaled to give
    responses of unit mean square, the unit of the threshold.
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

    covariance = patches.T @ patches / len(patches)
    factor = np.linalg.cholesky(covariance + _WHITENING_RIDGE * covariance.diagonal().mean() * np.eye(size))
    energy = np.sum(patches**2, axis=1)
    drawn = patches[rng.choice(len(patches), _CANDIDATES_PER_ATOM * n_atoms, p=energy / energy.sum())]
    candidates = solve_triangular(factor, drawn.T, lower=True).T
    atoms = _most_distinct(candidates / np.linalg.norm(candidates, axis=1, keepdims=True), n_atoms)
    filters = solve_triangular(factor.T, atoms.T)
    return np.ascontiguousarray(filters / np.sqrt(np.sum(filters * (covariance @ filters)) / n_atoms)), floor


def _most_distinct(candidates: Array, count: int) -> Array:
    """Pick unit vectors one by one, each the least like those before it, whatever its sign."""
    chosen, likeness = [], np.zeros(len(candidates))
    for _ in range(count):
        chosen.append(candidates[likeness.argmin()])
        # Rounding makes ties, which repeated patches cause, fall the same way on every machine.
        likeness = np.maximum(likeness, np.abs(candidates @ chosen[-1]).round(6))
    return np.array(chosen)
