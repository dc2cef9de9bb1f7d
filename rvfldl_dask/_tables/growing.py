"""Choose a code's growth: anew from the rows while those are kept, and then within room that is set aside."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from rvfldl_dask._data.blocks import Block, Partition
from rvfldl_dask._data.encoding import CategoryNames
from rvfldl_dask._data.sources import Source
from rvfldl_dask._execution.jobs import Executor
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.categories import MISSING_KEY
from rvfldl_dask._tables.code import TableCode
from rvfldl_dask._tables.growth import Growth

_FEWEST_ROWS, _MOST_LEVELS = 5, 128
_SPARE_STEPS, _SPARE_LEVELS = 24, 24
_MOST_SEEN = 2000  # levels of a column. One with more is like an ID, and would take all the room.
_FREE = (0, np.nan)

Level = tuple[int, float]  # a column and a key
Seen = tuple[Array | None, ...]  # for each category, the sorted keys of the first sums' rows, unless too many


def _keys(X: Array, column: int) -> Array:
    return np.fmax(X[:, column], MISSING_KEY)


def _levels(growth: Growth) -> list[Level]:
    return [*zip(growth.columns.tolist(), growth.keys.tolist(), strict=True)]


def _with_levels(growth: Growth, levels: Sequence[Level], names: CategoryNames) -> Growth:
    wanted = [key for _, key in levels if key >= 0 and key not in growth.keys]
    texts: dict[float, str] = dict(zip(growth.keys.tolist(), growth.texts, strict=True))
    texts |= names(wanted) if wanted else {}
    columns, keys = np.array(levels).reshape(-1, 2).T
    return Growth(growth.clock, columns.astype(np.intp), keys, tuple(texts.get(key, "") for key in keys))


def grown_from_rows(code: TableCode, X: Array, names: CategoryNames) -> TableCode:
    """For all of a model's rows: up to their latest time, and with their commonest levels that the map lacks.

    A level with target means gets an indicator too, once it has become common.
    """
    found = []
    for levels in code.variables.levels:
        keys, counts = np.unique(_keys(X, levels.column), return_counts=True)
        is_common = np.isin(keys, levels.common)
        fewest = np.where(np.isin(keys, levels.rare), 2 * counts[is_common].min(initial=len(X)), _FEWEST_ROWS)
        is_new = ~is_common & (counts >= fewest)
        found += [(-n, levels.column, key) for key, n in zip(keys[is_new], counts[is_new], strict=True)]
    growth = _with_levels(code.growth, sorted(level[1:] for level in sorted(found)[:_MOST_LEVELS]), names)
    return replace(code, growth=growth.having_seen(X, forget=True))


def _joined(keys: Sequence[Array | None]) -> Array | None:
    known = [part for part in keys if part is not None]
    if len(known) < len(keys) or len(joined := np.unique(np.concatenate(known))) > _MOST_SEEN:
        return None
    return joined


def _all_levels(partition: Partition, columns: list[int]) -> Seen:
    seen: Seen = (np.zeros(0),) * len(columns)
    for block in partition.blocks():
        seen = tuple(_joined([keys, _keys(block.X, at)]) for at, keys in zip(columns, seen, strict=True))
    return seen


def with_room(code: TableCode, sources: Sequence[Source], executor: Executor) -> tuple[TableCode, Seen]:
    """Before the sources' sums are frozen. Only a level that none of their rows has may take room later."""
    growth, columns, seen = code.growth, [levels.column for levels in code.variables.levels], Seen()
    if columns:
        jobs = [job for rows in sources for job in rows.jobs("find-levels", _all_levels, executor, columns)]
        seen = tuple(map(_joined, zip(*executor.run(jobs), strict=True)))
    room = [_FREE] * _SPARE_LEVELS * any(keys is not None for keys in seen)
    growth = _with_levels(growth, [*_levels(growth), *room], lambda keys: {})
    clock = growth.clock and replace(growth.clock, n_steps=growth.n_steps + _SPARE_STEPS)
    return replace(code, growth=replace(growth, clock=clock)), seen


def _first_levels(partition: Partition, seen: dict[int, Array]) -> list[Level]:
    """The first levels that are not among those seen, in the order of their rows."""
    found: dict[Level, None] = {}
    for block in map(Block.weighing, partition.blocks()):
        keys = np.column_stack([_keys(block.X, column) for column in seen])
        is_new = np.column_stack([~np.isin(*pair) for pair in zip(keys.T, seen.values(), strict=True)])
        columns = np.array([*seen])[np.nonzero(is_new)[1]]
        found |= dict.fromkeys(zip(columns.tolist(), keys[is_new].tolist(), strict=True))
        if len(found) >= _SPARE_LEVELS:
            break
    return [*found][:_SPARE_LEVELS]


def grown_within_room(
    code: TableCode, seen: Seen, source: Source, forget: bool, executor: Executor
) -> TableCode:
    """Give the room to the first new levels. With `forget`, the source holds all rows that remain."""
    pairs = zip(code.variables.levels, seen, strict=False)
    if not (known := {levels.column: keys for levels, keys in pairs if keys is not None}):
        return code
    levels = _levels(code.growth)
    given = [] if forget else [level for level in levels[-_SPARE_LEVELS:] if not np.isnan(level[1])]
    if len(given) < _SPARE_LEVELS:
        given += chain(*executor.run(source.jobs("find-levels", _first_levels, executor, known)))
    levels[-_SPARE_LEVELS:] = [*dict.fromkeys(given), *[_FREE] * _SPARE_LEVELS][:_SPARE_LEVELS]
    return replace(code, growth=_with_levels(code.growth, levels, source.category_names))
