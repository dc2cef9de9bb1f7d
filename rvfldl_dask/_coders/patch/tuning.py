"""Settle the patch coder's settings, from the image's size and by validation on a sample, and draw it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from rvfldl_dask._coders.patch.coder import Frame, PatchCoder, draw_filters
from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.hashing import row_hashes
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._stored import Array

CODE_LENGTH, _LONGEST_CODE = 2048, 6144
_ERROR_PER_ENTRY = 4  # the trial's squared error, summed over all rows, for each entry of the code
_FEWEST_CODED = 50  # images in one task
_WORKING_SIDE = 40
_MOST_PATCH_VALUES = 4096
_TRIAL_ROWS = 1200
_TRIAL_VALUES = 2**24
_TRIAL_CODE_LENGTH = 1024
_TRIAL_ROWS_A_CLASS = 6
_TRIAL_GAMMA = 0.5
_TRIAL_PENALTIES = (0.003, 0.3)  # for classes that lie apart, and for those that overlap, as in photographs
# A change must win by this share of the error, so that noise does not move the settings.
_MARGIN = 0.005
# Mirroring throws away what tells left from right. With few mistakes, a trial cannot show that this is safe.
_MISTAKES_TO_MIRROR = 0.1


@dataclass(frozen=True)
class PatchSettings:
    shrink: int
    patch_size: int
    cells: int = 4
    threshold: float = 1.0
    relative_floor: float = 0.05
    overlap: float = 0.65
    brightness: float = 0.0
    mirror: bool = False


def image_dimensions(image_shape: Sequence[int], n_features: int) -> tuple[int, int, int]:
    """Check `image_shape` against the rows and return it as (height, width, channels)."""
    height, width, channels = (*map(int, image_shape), 1)[:3]
    if height * width * channels != n_features:
        raise InputError(
            f"image_shape={tuple(map(int, image_shape))} makes {height * width * channels} values, "
            f"but the rows have {n_features}"
        )
    return height, width, channels


def widest_code(n_rows: int, error: float = 1.0) -> int:
    """The code's length for n_patch_atoms="auto". Width pays where many rows are still fitted badly."""
    return int(np.clip(n_rows * error / _ERROR_PER_ENTRY // 1024 * 1024, CODE_LENGTH, _LONGEST_CODE))


class _LeftOut(NamedTuple):
    """The mean squared error of rows that are left out one by one, and the share that is misclassified."""

    error: float
    mistakes: float


@dataclass(frozen=True)
class _TrialImages:
    """Float64 rows with their labels, and how coders are drawn from them."""

    rows: Array
    labels: Array | None
    shape: tuple[int, int, int]
    exact_grid: bool
    seed: int
    centre: float
    spread: float

    def draw(self, settings: PatchSettings, n_atoms: int | str, code_length: int) -> PatchCoder:
        frame = Frame(self.shape, settings.shrink, settings.patch_size, self.centre, self.spread)
        grid = _grid(frame, settings.cells, self.exact_grid)
        if isinstance(n_atoms, str):
            # Tiny patches have few distinct directions, so more atoms would repeat each other.
            most = 4 * math.prod(frame.patch_shape) * self.shape[2]
            n_atoms = min(code_length // (2 * math.prod(grid)), most)
        rng = np.random.default_rng(self.seed)
        filters, floor = draw_filters(frame, self.rows, max(n_atoms, 1), settings.relative_floor, rng)
        pooling = (grid, settings.overlap, settings.brightness, settings.mirror)
        return PatchCoder(frame, filters, floor, settings.threshold, *pooling)

    def encode(self, coder: PatchCoder, part: int, n_parts: int) -> Array:
        rows = np.array_split(self.rows, n_parts)[part]
        # float32 is twice as fast, and safe unless the values' offset or size would swamp it.
        is_safe = 1e-30 < self.spread < 1e30 and abs(self.centre) < 1e3 * self.spread
        return coder.encode(rows.astype(np.float32) if is_safe else rows)

    def errors(self, penalties: Sequence[float], *codes: Array) -> list[_LeftOut]:
        assert self.labels is not None
        return [_left_out_error(np.concatenate(codes), self.labels, penalty) for penalty in penalties]


def _trial_images(sample: Block, shape: tuple[int, int, int], exact_grid: bool, seed: int) -> _TrialImages:
    rows = sample.X.astype(np.float64)
    centre, spread = float(rows.mean()), float(rows.std()) or 1.0
    return _TrialImages(rows, sample.labels, shape, exact_grid, seed, centre, spread)


def draw_patch_coder(
    sample: Block,
    n_rows: int,
    image_shape: Sequence[int],
    patch_size: int | str,
    n_patch_atoms: int | str,
    patch_threshold: float | str,
    pool_grid: int | str,
    mirror: bool | str,
    rng: np.random.Generator,
    executor: Executor,
) -> PatchCoder:
    """Draw a coder for `n_rows` rows, from those that `trial_rows` chose. What is "auto" is chosen here.

    The image's size gives the first settings. With labels, each change in turn is tried on a narrow coder
    and kept if it lowers the leave-one-out error of kernel ridge regression on the codes.
    """
    shape = image_dimensions(image_shape, sample.X.shape[1])
    settings, trials = _plan(shape, patch_size, patch_threshold, pool_grid, mirror)
    how = (Persisted(sample, "trial-images"), shape, pool_grid != "auto", int(rng.integers(2**63)))
    [images] = executor.persist([job("prepare-trial-images", _trial_images, *how, place=0)])
    n_parts, lowest = min(executor.workers.threads, len(sample) // _FEWEST_CODED + 1), _LeftOut(0, 0)

    def errors(change: dict[str, Any], *penalties: float) -> list[_LeftOut]:
        tags = tuple(f"{name} {value}" for name, value in change.items())
        on_images = partial(job, tags=tags, place=0)
        tried = (replace(settings, **change), "auto", _TRIAL_CODE_LENGTH)
        coder = on_images("draw-patch-atoms", _TrialImages.draw, images, *tried)
        codes = [
            on_images("code-trial-images", _TrialImages.encode, images, coder, part, n_parts)
            for part in range(n_parts)
        ]
        return executor.run(
            [on_images("try-patch-settings", _TrialImages.errors, images, penalties, *codes)]
        )[0]

    if sample.labels is not None and 1 < len(np.unique(sample.labels)) < len(sample):
        lowest, penalty = min(zip(errors({}, *_TRIAL_PENALTIES), _TRIAL_PENALTIES, strict=True))
        for alternatives in trials:
            for change in alternatives:
                if "mirror" in change and lowest.mistakes < _MISTAKES_TO_MIRROR:
                    continue
                if (found := errors(change, penalty)[0]).error < lowest.error * (1 - _MARGIN):
                    settings, lowest = replace(settings, **change), found
                    break
    final = (settings, n_patch_atoms, widest_code(n_rows, min(lowest.error, 1.0)))
    return executor.run([job("draw-patch-atoms", _TrialImages.draw, images, *final, place=0)])[0]


def _plan(
    shape: tuple[int, int, int],
    patch_size: int | str,
    threshold: float | str,
    cells: int | str,
    mirror: bool | str,
) -> tuple[PatchSettings, list[list[dict[str, Any]]]]:
    """The first settings, and groups of changes to try, of which at most one in a group is kept."""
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
    settings = PatchSettings(shrink, size)
    if not isinstance(threshold, str):
        settings = replace(settings, threshold=float(threshold))
    if isinstance(cells, str):
        trials.append([{"cells": 6}, {"cells": 3}])
    elif cells > max(height, width):
        raise InputError(
            f"pool_grid={cells} has more cells a side than the {height} x {width} images have pixels"
        )
    else:
        settings = replace(settings, cells=int(cells))
    trials.append([{"brightness": 0.3}])
    if isinstance(mirror, str):  # last, as it doubles the cost of a trial
        return settings, [*trials, [{"mirror": True}]]
    return replace(settings, mirror=bool(mirror)), trials


def _grid(frame: Frame, cells: int, exact: bool) -> tuple[int, int]:
    """Cells down and across: `cells` each way if `exact`, otherwise about cells^2 that are near square."""
    height, width = frame.sides
    down = across = cells
    if not exact:
        down = int(np.clip(round(cells * math.sqrt(height / width)), 1, cells**2))
        across = int(np.clip(round(cells * math.sqrt(width / height)), 1, cells**2))
    return min(down, height), min(across, width)


def trial_rows(sample: Block) -> Block:
    """A bounded sample without copies, of few enough classes that a row has others of its class."""
    count = int(np.clip(_TRIAL_VALUES // sample.X.shape[1], 64, _TRIAL_ROWS))
    rows = np.sort(np.unique(row_hashes(sample.X), return_index=True)[1])
    if sample.labels is not None and len(rows) > count:
        labels = sample.labels[rows]
        first_seen = np.sort(np.unique(labels, return_index=True)[1])
        rows = rows[np.isin(labels, labels[first_seen[: count // _TRIAL_ROWS_A_CLASS]])]
    return sample[rows[:count]]


def _left_out_error(codes: Array, labels: Array, penalty: float) -> _LeftOut:
    """The leave-one-out errors of rbf kernel ridge regression from codes to one-hot labels."""
    codes = codes - codes.mean(axis=0)
    products = codes @ codes.T
    lengths = products.diagonal().copy()
    if not lengths.mean() > 1e-10:
        return _LeftOut(math.inf, 1.0)
    kernel = np.exp((2 * products - lengths - lengths[:, None]) * (_TRIAL_GAMMA / lengths.mean()))
    kernel = kernel.astype(np.float64)
    kernel.flat[:: len(kernel) + 1] += penalty
    targets = (labels[:, None] == np.unique(labels)).astype(np.float64)
    targets -= targets.mean(axis=0)
    # Row i's residual when it is left out is (K^-1 H)_i / (K^-1)_ii.
    root, _ = lapack.dtrtri(cholesky(kernel.T, lower=True, overwrite_a=True), lower=True, overwrite_c=True)
    residuals = root.T @ (root @ targets) / np.einsum("ij,ij->j", root, root)[:, None]
    is_wrong = (targets - residuals).argmax(axis=1) != targets.argmax(axis=1)
    return _LeftOut(float(np.mean(np.sum(residuals**2, axis=1))), float(is_wrong.mean()))
