"""The patch coder: an image's responses to a random dictionary of its kind's patches, pooled on a grid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rvfldl_dask._coders.base import Coder
from rvfldl_dask._stored import Array, stored

_TILE_VALUES = 2**17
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


def _axis_weights(
    lengths: tuple[int, ...], grid: tuple[int, int], overlap: float, dtype: np.dtype
) -> list[Array]:
    return [pooling_weights(*axis, overlap).astype(dtype) for axis in zip(lengths, grid, strict=True)]


def neighbourhoods(maps: Array) -> Array:
    """Join each 2 x 2 square of cells: (n, down, across, m) gives (n, down - 1, across - 1, 4 m).

    An axis with a single cell stays as it is.
    """
    square = min(2, maps.shape[1]), min(2, maps.shape[2])
    windows = np.moveaxis(sliding_window_view(maps, square, axis=(1, 2)), 3, 5)
    return windows.reshape(*windows.shape[:3], -1)


@stored("second-patch-layer")
@dataclass(frozen=True)
class SecondLayer:
    """Pools max(0, +-q.f) over the `neighbourhoods` q of the first layer's cells, for each of the filters f.

    Attributes
    ----------
    origin, axes : the mean and the leading principal axes of a cell's roots, to which each cell is reduced
    filters : (values in a neighbourhood, n_atoms) array
    grid, overlap : as the first layer's
    """

    origin: Array
    axes: Array
    filters: Array
    grid: tuple[int, int]
    overlap: float

    def pooling(self, n_down: int, n_across: int) -> Array:
        """Weights of shape (cells, neighbourhoods)."""
        return np.kron(*_axis_weights((n_down, n_across), self.grid, self.overlap, np.dtype(float))).T

    def pool_responses(self, roots: Array) -> Array:
        """From (n, down, across, m) roots of the first layer, to an array of shape (n, cells, 2, n_atoms)."""
        origin, axes, filters = (own.astype(roots.dtype) for own in (self.origin, self.axes, self.filters))
        reduced = (roots - origin).reshape(-1, len(origin)) @ axes
        joined = neighbourhoods(reduced.reshape(*roots.shape[:3], -1))
        weights = self.pooling(*joined.shape[1:3]).astype(roots.dtype)
        out = np.empty((len(roots), len(weights), 2, filters.shape[1]), roots.dtype)
        step = max(
            1, 2 * _TILE_VALUES // (len(roots) * weights.shape[1])
        )  # atoms whose responses fit the cache
        for start in range(0, filters.shape[1], step):
            atoms = slice(start, start + step)
            responses = joined.reshape(-1, len(filters)) @ filters[:, atoms]
            responses = responses.reshape(len(roots), weights.shape[1], -1)
            above = np.maximum(responses, 0)
            out[:, :, 0, atoms] = weights @ above
            out[:, :, 1, atoms] = weights @ np.subtract(above, responses, out=responses)
        return out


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
    second : a layer that takes the roots of this one's cells, and gives what is pooled in their place
    """

    frame: Frame
    filters: Array
    contrast_floor: float
    threshold: float
    grid: tuple[int, int]
    overlap: float
    brightness: float
    mirror: bool = False
    second: SecondLayer | None = None

    @property
    def n_atoms(self) -> int:
        """Of the last layer."""
        return (self.second or self).filters.shape[1]

    @property
    def n_components(self) -> int:
        n_means = math.prod(self.grid) * self.frame.shape[2] if self.brightness else 0
        return 2 * self.n_atoms * math.prod((self.second or self).grid) + n_means

    def encode(self, rows: Array) -> Array:
        """Code float rows of shape (n, height * width * channels) as an array of shape (n, K)."""
        codes = np.empty((len(rows), self.n_components), rows.dtype)
        step = max(1, _TILE_VALUES // max(rows.shape[1], self.n_components // 2))
        for start in range(0, len(rows), step):
            images, out = self.frame.images(rows[start : start + step]), codes[start : start + step]
            pooled = self.pool_responses(images)
            if self.second:
                pooled = self.second.pool_responses(np.sqrt(pooled, out=pooled))
            pooled = pooled.reshape(1 + self.mirror, len(images), -1)
            # The squared length of the roots is the sum.
            pooled /= np.maximum(pooled.sum(axis=2, keepdims=True), np.finfo(rows.dtype).tiny)
            np.mean(np.sqrt(pooled, out=pooled), axis=0, out=out[:, : pooled.shape[2]])
            if self.brightness:
                out[:, pooled.shape[2] :] = self._pool_pixels(images)
        return codes

    def images(self) -> Array:
        return self.filters.T.reshape(self.filters.shape[1], *self.frame.patch_shape, -1)

    def pool_responses(self, images: Array) -> Array:
        """The first layer, of shape (n, down, across, 2 n_atoms). With `mirror`, n mirror images' follow."""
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
            *_axis_weights((height - down + 1, width - across + 1), self.grid, self.overlap, images.dtype),
            out.reshape(count, self.grid[0], -1),
        )
        if self.mirror:
            out[..., 1, :] = out[:, :, ::-1, :, 1]
        return np.moveaxis(out, 4, 0).reshape(len(filters) * count, *self.grid, -1)

    def _pool_pixels(self, images: Array) -> Array:
        down, across = _axis_weights(images.shape[1:3], self.grid, self.overlap, images.dtype)
        across = (across + across[::-1]) / 2 if self.mirror else across
        means = (down.T @ np.moveaxis(images, 3, 1) @ across).reshape(len(images), -1)
        return means * (self.brightness / means.shape[1] ** 0.5)
