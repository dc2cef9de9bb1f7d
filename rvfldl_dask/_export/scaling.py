"""The graphs of `Scaler` and `ColumnEncoder`, in float64."""

import numpy as np

from rvfldl_dask._data.encoding import CYCLES, ColumnEncoder
from rvfldl_dask._data.scaling import Scaler
from rvfldl_dask._export.graph import Tensor, join
from rvfldl_dask._export.inputs import Inputs


def scaled(scaler: Scaler, inputs: Inputs) -> Tensor:
    rows = inputs.numbers() if scaler.encoder is None else _encoded(scaler.encoder, inputs)
    if scaler.fill is not None:
        rows = rows.filled(scaler.fill)
    if scaler.low is not None:
        rows = rows.clip(scaler.low, scaler.high)
    if scaler.knee is not None:
        rows = (rows / scaler.knee).arcsinh()
    if scaler.shift is not None:
        rows = rows - scaler.shift
    rows = rows * scaler.factor
    return rows.unit_rows() if scaler.kind == "unit" else rows


def _encoded(encoder: ColumnEncoder, inputs: Inputs) -> Tensor:
    parts = []
    if len(encoder.numbers):
        values = inputs.numbers(encoder.numbers).filled(encoder.median).clip(encoder.low, encoder.high)
        parts.append((values - encoder.median) / encoder.spread)
    if len(encoder.gappy):
        parts.append(_gaps(encoder, inputs))
    if len(encoder.times):
        cycles = np.tile(CYCLES, len(encoder.times))
        angles = inputs.numbers(encoder.times.repeat(len(CYCLES))).mod(cycles) * (2 * np.pi / cycles)
        # Older runtimes have no cosine for float64.
        parts += [(angles + phase).op("Sin").filled(0) for phase in (0, np.pi / 2)]
    for number in range(len(encoder.categories)):
        width = len(encoder.levels[number]) + encoder.buckets[number]
        parts.append(_indicator(encoder, number, inputs).equals(np.arange(width)))
    return join([part.astype(np.float64) for part in parts])


def _indicator(encoder: ColumnEncoder, number: int, inputs: Inputs) -> Tensor:
    """Which of a category's indicators each row sets, or -1 for a gap, of shape (n, 1)."""
    keys, places = encoder.indicators(number)
    level = inputs.level(int(encoder.categories[number]), np.append(np.nan, keys), encoder.texts)
    return inputs.graph.constant(np.append(-1, places)[:, None]).take(level)


def _gaps(encoder: ColumnEncoder, inputs: Inputs) -> Tensor:
    categories = encoder.categories.tolist()
    if not categories:
        return inputs.numbers(encoder.gappy).isnan()
    return join(
        [
            _indicator(encoder, categories.index(column), inputs).equals(-1)
            if column in categories
            else inputs.numbers(np.array([column])).isnan()
            for column in encoder.gappy.tolist()
        ]
    )
