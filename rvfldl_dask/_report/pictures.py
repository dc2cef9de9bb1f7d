"""Draw rows, be they samples or atoms: as images, as lines, or as coloured cells under named columns."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from rvfldl_dask._stored import Array

_LARGEST_SIDE = 128
_MOST_POINTS = 240
_MOST_CELLS = 64
_SIGNED = colormaps["RdBu_r"]


@dataclass(frozen=True)
class Picture:
    """One row: an image's data URI, an SVG polyline's points, or each cell's colour and value."""

    uri: str = ""
    points: str = ""
    cells: Sequence[tuple[str, str]] = ()


def number_text(value: object, digits: int = 4) -> str:
    """With so many significant digits, or all that are whole. Anything else stays as it is."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return (
        f"{round(value):,}" if isinstance(value, int) or 1e4 <= abs(value) < 1e15 else f"{value:.{digits}g}"
    )


def data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def image(levels: Array, shape: Sequence[int], signed: bool = False) -> Picture:
    """Draw levels from 0 to 1. Channels other than red, green and blue are averaged."""
    pixels = np.clip(np.nan_to_num(levels), 0, 1).reshape(*shape[:2], -1)
    if pixels.shape[2] in (3, 4):
        pixels = pixels[..., :3]
    else:
        pixels = _SIGNED(pixels.mean(axis=2))[..., :3] if signed else pixels.mean(axis=2)
    drawn, file = Image.fromarray(np.round(255 * pixels).astype(np.uint8)), io.BytesIO()
    drawn.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    drawn.save(file, "png")
    return Picture(uri=data_uri("png", file.getvalue()))


def signed_levels(row: Array) -> Array:
    """Put zero at 0.5, and all but the most extreme values between 0 and 1."""
    return 0.5 + row / (2 * (np.quantile(np.abs(row), 0.995) or np.abs(row).max() or 1))


def _line(levels: Array) -> Picture:
    means = [part.mean() for part in np.array_split(levels, min(len(levels), _MOST_POINTS))]
    places = np.linspace(0, 100, len(means))
    return Picture(
        points=" ".join(f"{x:.1f},{100 - 100 * y:.0f}" for x, y in zip(places, means, strict=True))
    )


def _cells(levels: Array, row: Array) -> Picture:
    colours = _SIGNED(0.1 + 0.8 * np.clip(levels, 0, 1))
    return Picture(
        cells=[(to_hex(colour), f"{value:.4g}") for colour, value in zip(colours, row, strict=True)]
    )


def _deviation(rows: Array) -> Array:
    """Infinite for a constant column, so that its rounding errors do not show."""
    deviation = rows.std(axis=0)
    return np.where(deviation > 1e-9 * np.abs(rows.mean(axis=0)), deviation, np.inf)


class Painter:
    """Draws all rows of one report alike.

    `sample` sets the range of brightness, or each column's scale; `scaled` is the same in the atoms' units.
    """

    def __init__(self, sample: Array, scaled: Array, shape: Sequence[int] | None) -> None:
        self._shape, values = shape, sample.astype(np.float64)
        self.style: Literal["images", "cells", "lines"] = (
            "images" if shape else "cells" if sample.shape[1] <= _MOST_CELLS else "lines"
        )
        self._low, self._range = values.min(), np.ptp(values) or 1
        self._mean, self._deviation = values.mean(axis=0), _deviation(values)
        self._scaled_deviation = _deviation(scaled)

    def atom(self, row: Array) -> Picture:
        if self._shape:
            return image(signed_levels(row), self._shape, signed=True)
        if self.style == "cells":  # otherwise the columns with the largest units would hide the rest
            return _cells(signed_levels(row / self._scaled_deviation), row)
        return _line(np.clip(signed_levels(row), 0, 1))

    def samples(self, *rows: Array) -> list[Picture]:
        """Draw rows that are to be compared on one scale."""
        if self._shape:
            return [image((row - self._low) / self._range, self._shape) for row in rows]
        if self.style == "cells":
            return [_cells(0.5 + (row - self._mean) / (5 * self._deviation), row) for row in rows]
        together = np.array(rows, dtype=np.float64)
        return [_line(row) for row in (together - together.min()) / (np.ptp(together) or 1)]
