"""Settle the patch coder's settings, from the image's size and by validation on pilot rows, and draw it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack

from rvfldl_dask._errors import InputError
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.patches import Frame, PatchCoder, draw_filters
from rvfldl_dask._maths.rows import Block, identities
from rvfldl_dask._training.settings import Settings

CODE_LENGTH = 2048
_WORKING_SIDE = 40
_MOST_PATCH_VALUES = 4096
_TRIAL_ROWS = 1200
_TRIAL_VALUES = 2**24
_TRIAL_CODE_LENGTH = 1024
_TRIAL_ROWS_A_CLASS = 6
_TRIAL_GAMMA = 0.5
_TRIAL_PENALTY = 0.003
# A change must win by this share of the error, so that noise does not move the settings.
_MARGIN = 0.005


@dataclass(frozen=True)
class _Recipe:
    shrink: int
    patch_size: int
    cells: int = 4
    threshold: float = 1.0
    relative_floor: float = 0.05
    overlap: float = 0.65
    brightness: float = 0.0


def image_dimensions(image_shape: Sequence[int] | None, n_features: int) -> tuple[int, int, int]:
    """Check `image_shape` against the rows and return it as (height, width, channels)."""
    if image_shape is None:
        raise InputError(
            f"the patch coder needs the shape of the images, whose rows have {n_features} values: "
            "set image_shape=(height, width) or (height, width, channels), or ingest with --image-shape"
        )
    height, width, channels = (*map(int, image_shape), 1)[:3]
    if height * width * channels != n_features:
        raise InputError(
            f"image_shape={tuple(map(int, image_shape))} makes {height * width * channels} values, "
            f"but the rows have {n_features}"
        )
    return height, width, channels


def code_length(settings: Settings) -> int:
    """About how long the code will be, for estimates made before the coder is drawn."""
    cells = _Recipe.cells if settings.pool_grid == "auto" else settings.pool_grid
    if settings.n_patch_atoms == "auto":
        return max(CODE_LENGTH, 2 * cells**2)
    return 2 * cells**2 * settings.n_patch_atoms


def draw_patch_coder(
    pilot: Block,
    image_shape: Sequence[int] | None,
    patch_size: int | str,
    n_patch_atoms: int | str,
    patch_threshold: float | str,
    pool_grid: int | str,
    rng: np.random.Generator,
) -> PatchCoder:
    """Draw a coder from raw rows in random order. Settings given as "auto" are chosen here.

    The image's size gives a first recipe. With labels, one change after another is tried on a narrow coder
    and kept if it lowers the leave-one-out error of kernel ridge regression on the codes.
    """
    shape = image_dimensions(image_shape, pilot.X.shape[1])
    recipe, trials = _plan(shape, patch_size, patch_threshold, pool_grid)
    sample = trial_rows(pilot)
    rows = sample.X.astype(np.float64)
    centre, spread = float(rows.mean()), float(rows.std()) or 1.0
    seed = int(rng.integers(2**63))

    def draw(recipe: _Recipe, n_atoms: int | str, code_length: int) -> PatchCoder:
        frame = Frame(shape, recipe.shrink, recipe.patch_size, centre, spread)
        grid = _grid(frame, recipe.cells, exact=pool_grid != "auto")
        if isinstance(n_atoms, str):
            # Tiny patches have few distinct directions, so more atoms would repeat each other.
            n_atoms = min(code_length // (2 * math.prod(grid)), 4 * math.prod(frame.patch_shape) * shape[2])
        n_atoms = max(n_atoms, 1)
        filters, floor = draw_filters(
            frame, rows, n_atoms, recipe.relative_floor, np.random.default_rng(seed)
        )
        return PatchCoder(frame, filters, floor, recipe.threshold, grid, recipe.overlap, recipe.brightness)

    if sample.labels is not None and 1 < len(np.unique(sample.labels)) < len(sample):
        labels = sample.labels
        # float32 is twice as fast, and safe unless the values' offset or size would swamp it.
        fast = rows.astype(np.float32) if 1e-30 < spread < 1e30 and abs(centre) < 1e3 * spread else rows

        def error(recipe: _Recipe) -> float:
            return _left_out_error(draw(recipe, "auto", _TRIAL_CODE_LENGTH).encode(fast), labels)

        lowest = error(recipe)
        for alternatives in trials:
            for change in alternatives:
                if (found := error(replace(recipe, **change))) < lowest * (1 - _MARGIN):
                    recipe, lowest = replace(recipe, **change), found
                    break
    return draw(recipe, n_patch_atoms, CODE_LENGTH)


def _plan(
    shape: tuple[int, int, int], patch_size: int | str, threshold: float | str, cells: int | str
) -> tuple[_Recipe, list[list[dict[str, Any]]]]:
    """The first recipe, and groups of changes to try, of which at most one in a group is kept."""
    height, width, channels = shape
    side = math.sqrt(height * width)
    shrink = max(1, min(round(side / _WORKING_SIDE), height, width))
    # Strokes on a plain ground want only the strong responses; shaded objects also the faint ones.
    faint: dict[str, Any] = {"relative_floor": 0.005}
    trials = [[faint | {"threshold": 0.25} if isinstance(threshold, str) else faint], [{"overlap": 0.45}]]
    if isinstance(patch_size, str):
        size = int(np.clip(round(side / shrink / 4), 3, 7))
        size = max(1, min(size, math.isqrt(_MOST_PATCH_VALUES // channels)))
        if size > 3:
            trials.append([{"patch_size": max(3, size - 2)}])
        if shrink > 1:
            trials.append([{"shrink": shrink // 2}])
    else:
        if patch_size > max(height, width):
            raise InputError(f"patch_size={patch_size} is larger than the {height} x {width} images")
        size = int(patch_size)
        shrink = max(
            step for step in range(1, shrink + 1) if step == 1 or (size % step == 0 and size >= 4 * step)
        )
        size //= shrink
    if (values := min(size, height) * min(size, width) * channels) > _MOST_PATCH_VALUES:
        raise InputError(
            f"a patch would hold {values} values and the limit is {_MOST_PATCH_VALUES}: lower patch_size, "
            "and check that image_shape has the channels last"
        )
    recipe = _Recipe(shrink, size)
    if not isinstance(threshold, str):
        recipe = replace(recipe, threshold=float(threshold))
    if isinstance(cells, str):
        trials.append([{"cells": 6}, {"cells": 3}])
    elif cells > max(height, width):
        raise InputError(
            f"pool_grid={cells} has more cells a side than the {height} x {width} images have pixels"
        )
    else:
        recipe = replace(recipe, cells=int(cells))
    return recipe, [*trials, [{"brightness": 0.3}]]


def _grid(frame: Frame, cells: int, exact: bool) -> tuple[int, int]:
    """Cells down and across: `cells` each way if `exact`, otherwise about cells^2 that are near square."""
    height, width = frame.sides
    down = across = cells
    if not exact:
        down = int(np.clip(round(cells * math.sqrt(height / width)), 1, cells**2))
        across = int(np.clip(round(cells * math.sqrt(width / height)), 1, cells**2))
    return min(down, height), min(across, width)


def trial_rows(pilot: Block) -> Block:
    """A bounded sample without copies, of few enough classes that a row has others of its class."""
    count = int(np.clip(_TRIAL_VALUES // pilot.X.shape[1], 64, _TRIAL_ROWS))
    rows = np.sort(np.unique(identities(pilot.X), return_index=True)[1])
    if pilot.labels is not None and len(rows) > count:
        labels = pilot.labels[rows]
        first_seen = np.sort(np.unique(labels, return_index=True)[1])
        rows = rows[np.isin(labels, labels[first_seen[: count // _TRIAL_ROWS_A_CLASS]])]
    return pilot[rows[:count]]


def _left_out_error(codes: Array, labels: Array) -> float:
    """The leave-one-out squared error of rbf kernel ridge regression from codes to one-hot labels."""
    codes = codes - codes.mean(axis=0)
    products = codes @ codes.T
    lengths = products.diagonal().copy()
    if not lengths.mean() > 1e-10:
        return math.inf
    kernel = np.exp((2 * products - lengths - lengths[:, None]) * (_TRIAL_GAMMA / lengths.mean()))
    kernel = kernel.astype(np.float64)
    kernel.flat[:: len(kernel) + 1] += _TRIAL_PENALTY
    targets = (labels[:, None] == np.unique(labels)).astype(np.float64)
    targets -= targets.mean(axis=0)
    # Row i's residual when it is left out is (K^-1 H)_i / (K^-1)_ii.
    root, _ = lapack.dtrtri(cholesky(kernel.T, lower=True, overwrite_a=True), lower=True, overwrite_c=True)
    residuals = root.T @ (root @ targets) / np.einsum("ij,ij->j", root, root)[:, None]
    return float(np.mean(np.sum(residuals**2, axis=1)))
