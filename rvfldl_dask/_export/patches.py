"""The graph of the patch coder. It codes one image at a time, since an image's responses take megabytes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rvfldl_dask._coders.patch.coder import Frame, PatchCoder, SecondLayer, neighbourhoods, pooling_weights
from rvfldl_dask._export.graph import Tensor, join


def patch_codes(coder: PatchCoder, rows: Tensor) -> Tensor:
    frame = coder.frame
    pixels = np.arange(np.prod(frame.sides) * frame.shape[2], dtype=np.int32).reshape(*frame.sides, -1)

    def code(row: Tensor) -> Tensor:
        image = _shrunken(frame, (row - frame.centre) / frame.spread)
        if not coder.mirror:
            return _code(coder, image, pixels)
        return (_code(coder, image, pixels) + _code(coder, image, pixels[:, ::-1])) / 2

    return rows.graph.map_rows(code, rows)


def _shrunken(frame: Frame, row: Tensor) -> Tensor:
    if (step := frame.shrink) == 1:
        return row
    rest = [(0, side * step - full) for side, full in zip(frame.sides, frame.shape, strict=False)]
    pixels = np.pad(
        np.arange(np.prod(frame.shape), dtype=np.int32).reshape(frame.shape), [*rest, (0, 0)], "edge"
    )
    squares = [pixels[top::step, left::step].ravel() for top in range(step) for left in range(step)]
    return row.take(np.array(squares)).sum(axis=0).reshape(-1) / step**2


def _code(coder: PatchCoder, image: Tensor, pixels: np.ndarray) -> Tensor:
    """`pixels`, of shape (height, width, channels), are places in the flat image."""
    windows = sliding_window_view(coder.frame.pad(pixels[None])[0], coder.frame.patch_shape, axis=(0, 1))
    (n_down, n_across), size = windows.shape[:2], len(coder.filters)
    patches = image.take(np.moveaxis(windows, 2, 4).reshape(-1, size))
    patches = patches - patches.slice(0, 1)  # which makes a flat patch exactly zero
    patches = patches - patches.sum() / size
    patches = patches / (patches.squared_norms() / size + coder.contrast_floor).op("Sqrt")
    responses = (patches @ np.hstack([coder.filters, -coder.filters]) - coder.threshold).clip(0, np.inf)
    pooled = _pooled(coder, responses, n_down, n_across)
    if coder.second:
        pooled = _second_layer(coder.second, pooled.op("Sqrt"), coder.grid)
    pooled = pooled.reshape(-1)
    code = (pooled / pooled.sum(axis=0).maximum(np.finfo(image.dtype).tiny)).op("Sqrt")
    if not coder.brightness:
        return code
    means = _pooled(coder, image.take(pixels), *pixels.shape[:2]).op("Transpose", perm=[2, 0, 1]).reshape(-1)
    return join([code, means * (coder.brightness / np.sqrt(np.prod(coder.grid) * pixels.shape[2]))], axis=0)


def _second_layer(layer: SecondLayer, roots: Tensor, grid: tuple[int, int]) -> Tensor:
    cells = neighbourhoods(np.arange(np.prod(grid)).reshape(1, *grid, 1))[0]
    reduced = (roots.reshape(-1, len(layer.origin)) - layer.origin) @ layer.axes
    responses = reduced.take(cells).reshape(-1, len(layer.filters)) @ layer.filters
    both_signs = join([responses, responses.op("Neg")]).op("Relu")
    return roots.like(layer.pooling(*cells.shape[:2])) @ both_signs


def _pooled(coder: PatchCoder, values: Tensor, n_down: int, n_across: int) -> Tensor:
    """Values of each position, row by row, as an array of shape (cells down, cells across, values)."""
    down, across = (
        values.like(pooling_weights(length, cells, coder.overlap).T)
        for length, cells in zip((n_down, n_across), coder.grid, strict=True)
    )
    return across @ (down @ values.reshape(n_down, -1)).reshape(coder.grid[0], n_across, -1)
