"""What a model makes of each source column: its importance, and its effect on the predictions."""

from collections.abc import Callable

import numpy as np

from rvfldl_dask._stored import Array

_PREDICTIONS = 2**15
_EFFECT_ROWS, _EFFECT_VALUES, _EFFECT_LEVELS = 200, 24, 12


def importances(outputs: Callable[[Array], Array], rows: Array) -> Array:
    """How far the outputs move when a column's values are shuffled: mean squares, scaled to add up to 1."""
    n_columns = rows.shape[1]
    rows = rows[: int(np.clip(_PREDICTIONS // n_columns, 32, 1000))]
    # A node at the row itself would answer to any column at all, so both sides get other rows' values.
    sides = [np.roll(rows, shift, axis=0) for shift in (1, 2 if len(rows) > 2 else 0)]
    moved = np.zeros(n_columns)
    for columns in np.array_split(np.arange(n_columns), -(-n_columns * len(rows) // 4096)):
        changed = np.tile(rows, (2, len(columns), 1, 1))
        for side, others in zip(changed, sides, strict=True):
            side[np.arange(len(columns)), :, columns] = others[:, columns].T
        first, second = outputs(changed.reshape(-1, n_columns)).reshape(2, len(columns), -1)
        moved[columns] = np.square(first - second, dtype=np.float64).mean(axis=1)
    return moved / moved.sum() if moved.sum() > 1e-20 else np.full(n_columns, 1 / n_columns)


def partial_dependence(
    predict: Callable[[Array], Array], rows: Array, column: int, is_category: bool
) -> tuple[Array, Array]:
    """Values of a column, and the mean predictions, of shape (values, outputs), of rows that are given them.

    A category's values are the keys of its commonest levels, with NaN for a missing one.
    """
    seen = rows[:, column].astype(np.float64)
    values, counts = np.unique(seen if is_category else seen[~np.isnan(seen)], return_counts=True)
    if is_category:
        values = values[np.argsort(-counts, kind="stable")[:_EFFECT_LEVELS]]
    elif len(values) > _EFFECT_VALUES:
        values = np.unique(np.nanquantile(seen, np.linspace(0.01, 0.99, _EFFECT_VALUES), method="nearest"))
    rows, means = rows[:_EFFECT_ROWS].astype(np.float64), []
    for value in values:
        rows[:, column] = value
        means.append(predict(rows).mean(axis=0, dtype=np.float64))
    return values, np.array(means)
