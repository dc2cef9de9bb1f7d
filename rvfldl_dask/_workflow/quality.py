"""How well a dictionary model reconstructs a source of rows: PSNR, SSIM and the size of its codes."""

import math
from typing import Any

import numpy as np

from rvfldl_dask._execution.jobs import Executor, Held, job, tree_sum
from rvfldl_dask._maths.parts import Array
from rvfldl_dask._maths.rows import Span
from rvfldl_dask._training.source import Source

_WINDOW = 7
_STACKED_VALUES = 2**17


def structural_similarities(X: Array, Y: Array, image_shape: tuple[int, ...], data_range: float) -> Array:
    """scikit-image's SSIM of each row of X with that of Y. Images under 7 pixels get a smaller window."""
    from skimage.metrics import structural_similarity

    height, width = image_shape[:2]
    window = min(_WINDOW, (min(height, width) - 1) | 1)
    edge, step, means = window // 2, max(1, _STACKED_VALUES // X.shape[1]), []
    for start in range(0, len(X), step):
        # One call serves many images laid end to end: the windows that span two fall in the cropped edges.
        x, y = (
            rows[start : start + step].astype(np.float64).reshape(-1, width, X.shape[1] // (height * width))
            for rows in (X, Y)
        )
        _, local = structural_similarity(
            x, y, win_size=window, data_range=data_range, channel_axis=2, full=True
        )
        local = local.reshape(-1, height, *x.shape[1:])[:, edge:-edge, edge:-edge]
        means.append(local.mean(axis=(1, 2, 3)))
    return np.concatenate(means)


def _extremes(span: Span) -> list[float]:
    found = [float(value) for block in span.blocks() for value in (block.X.min(), block.X.max())]
    return [min(found), max(found)] if found else []


def _totals(model: Any, span: Span, image_shape: tuple[int, ...] | None, data_range: float) -> Array:
    """The rows, and the sums of their squared errors, non-zeros and SSIMs."""
    totals = np.zeros(4)
    for block in span.blocks():
        codes = model.encode(block.X)
        decoded = model.decode(codes)
        errors = np.subtract(block.X, decoded, dtype=np.float64)
        totals[:3] += np.array([len(block), np.vdot(errors, errors), np.count_nonzero(codes)])
        if image_shape:
            totals[3] += structural_similarities(block.X, decoded, image_shape, data_range).sum()
    return totals


def evaluate_reconstruction(model: Any, source: Source, executor: Executor) -> dict[str, Any]:
    """Return JSON values. PSNR and SSIM take the range of these rows' values as the peak.

    PSNR is that of the mean squared error over all rows, and None if that is 0. SSIM is the mean over the
    rows, and None unless they are images.
    """
    spans = source.spans(executor.slots)
    extremes = [
        value for pair in executor.run([job("find-range", _extremes, s) for s in spans]) for value in pair
    ]
    result: dict[str, Any] = {"n_samples": 0, "n_components": model.n_components_}
    if not extremes:
        return result | dict.fromkeys(("psnr", "ssim", "nonzeros", "mse", "data_range"))
    data_range = max(extremes) - min(extremes) or abs(extremes[0]) or 1.0
    shape = model._record.get("image_shape") or source.image_shape
    shape = tuple(shape) if shape and min(shape[:2]) >= 3 else None
    shared = Held(model._model, "model")
    jobs = [job("reconstruct-rows", _totals, shared, span, shape, data_range) for span in spans]
    (totals,) = executor.run([tree_sum("add-scores", jobs, fan_in=16)], "Evaluating")
    n_samples, squares, nonzeros, similarity = totals.tolist()
    mse = squares / (n_samples * source.n_features)
    return result | {
        "n_samples": int(n_samples),
        "psnr": 20 * math.log10(data_range) - 10 * math.log10(mse) if mse else None,
        "ssim": similarity / n_samples if shape else None,
        "nonzeros": nonzeros / n_samples,
        "mse": mse,
        "data_range": data_range,
    }
