"""Open units, and see that they agree with each other and with the store or model that they are for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.kinds import kind_of_cell
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.arrays import read_arrays
from rvfldl_dask.storage._readers.files import error_context, shown
from rvfldl_dask.storage._readers.formats import inspected, open_text
from rvfldl_dask.storage._readers.label_files import by_columns, open_labels, with_labels
from rvfldl_dask.storage._readers.libsvm import read_libsvm, shared_options
from rvfldl_dask.storage._readers.listing import Unit, partitions_of
from rvfldl_dask.storage._readers.screening import Reading
from rvfldl_dask.storage._readers.stored import Container
from rvfldl_dask.storage._readers.tables import TableFile, read_table, with_constants
from rvfldl_dask.storage._readers.text import TextFile
from rvfldl_dask.storage._readers.types import NOTHING_EXPECTED, Expected
from rvfldl_dask.storage._words import is_counting

Run = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
Levels = Mapping[str, list[str]]  # for each key of Hive's folders, values that show its kind


def _read_rows(
    found: TableFile | TextFile, unit: Unit, levels: Levels, options: ReadOptions, expected: Expected
) -> Reading:
    table = open_text(found, options, expected) if isinstance(found, TextFile) else found
    if table is None:
        assert isinstance(found, TextFile)
        return read_libsvm(found, options, expected)
    # A store or model takes just the keys that it has, wherever in the path they stand.
    named = {*(expected.feature_names or ()), *(expected.target_names or ()), *expected.id_columns}
    named |= {str(name) for name in (expected.label_column, options.label_column, *options.id_columns)}
    named |= {*options.key_columns, str(options.group_column)}
    named |= set(() if expected.n_features else unit.partition_keys)
    named -= {*(table.names or ())}
    keys = {key: value for key, value in partitions_of(unit.name).items() if key in named}
    return read_table(with_constants(table, keys, levels), options, expected)


def _levels(units: Sequence[Unit]) -> Levels:
    """One word makes a key a category, since a folder's name is no slip of the keyboard."""
    levels: dict[str, list[str]] = {}
    for key, value in dict.fromkeys(item for unit in units for item in partitions_of(unit.name).items()):
        levels.setdefault(key, []).append(value)
    return {
        key: ([v for v in some if kind_of_cell(v) == "category"] or some)[:10] for key, some in levels.items()
    }


def _read(unit: Unit, levels: Levels, options: ReadOptions, expected: Expected) -> Reading:
    if unit.images:
        from rvfldl_dask.storage._readers.images import read_images

        with error_context(shown(unit.name)):
            return read_images(unit.name, unit.files, options, expected)
    y = None if unit.labels is None else open_labels(unit.labels, options)
    with inspected(unit.name, options, expected) as found:
        if isinstance(found, Container):
            return read_arrays(shown(unit.name), found, y, options, expected)
        if options.samples_in == "columns":
            table = _read_rows(found, unit, levels, replace(options, label_column="none"), NOTHING_EXPECTED)
            return by_columns(table, y, options, expected)
        reading = _read_rows(found, unit, levels, options, expected)
        if y is None or expected.labels == "ignored":
            return reading
        return with_labels(reading, y, options, expected)


def _partly_labelled(reading: Reading, value: str, expected: Expected) -> Reading:
    """A file without any labels counts as unlabelled rows of a classification."""
    if "regression" in (reading.task, expected.task):
        raise InputError(f"{reading.name}: --unlabelled-value is for classes, and these are numeric targets")
    parts = tuple(replace(part, unlabelled=(value,)) for part in reading.parts)
    return replace(reading, parts=parts, task="classification", labels_from=reading.labels_from or "nowhere")


def _open(levels: Levels, options: ReadOptions, expected: Expected, unit: Unit) -> Reading:
    reading = _read(unit, levels, options, expected)
    if options.unlabelled_value is not None and expected.labels == "read":
        reading = _partly_labelled(reading, label_text(options.unlabelled_value), expected)
    unmet = {
        "--id-column": options.id_columns and not reading.id_columns,
        "--key-column": options.key_columns and not reading.key_columns,
        "--group-column": options.group_column and not reading.group_column,
        "--weight-column": options.weight_column and not reading.weight_column,
        "--time-column": options.time_column not in (None, "none") and not reading.time_column,
        "--text-column": options.text_columns and not reading.text_columns,
        "--categorical": options.categorical and not reading.column_kinds,
    }
    for flag in () if expected.n_features else filter(unmet.get, unmet):
        raise InputError(f"{reading.name}: {flag} is for the columns of a table")
    if options.time_column == "none":
        reading = replace(reading, time_column="none")
    if options.shape is None:
        return reading
    if math.prod(options.shape) != reading.n_features:
        raise InputError(
            f"{reading.name} has {reading.n_features:,} features, and the image shape "
            f"{'x'.join(map(str, options.shape))} needs {math.prod(options.shape):,}; "
            "only image files are resized"
        )
    return replace(reading, image_shape=options.shape)


def _learn(expected: Expected, reading: Reading) -> Expected:
    """What later units must match, once this one has been seen."""
    labelled = expected if expected.task else reading
    if not expected.n_features:
        expected = replace(expected, owner=reading.name, **vars(reading.schema))
    classes = expected.classes or reading.classes or None
    return replace(expected, task=labelled.task, target_names=labelled.target_names, classes=classes)


def _check(readings: Sequence[Reading], expected: Expected) -> None:
    first = readings[0]
    named = next((reading for reading in readings if reading.feature_names), first)
    for reading in readings:
        # Named columns may come and go in a store, which judges that when the rows join it.
        fixed = expected.adapt or reading.feature_names is None or expected.feature_names is None
        if fixed and reading.n_features != expected.n_features:
            raise InputError(
                f"{reading.name} has {reading.n_features:,} features, "
                f"and {expected.owner} has {expected.n_features:,}"
            )
        if fixed and expected.column_kinds and not (reading.column_kinds or expected.empty_columns):
            raise InputError(
                f"{reading.name} holds only numbers, and {expected.owner} has categories or times"
            )
        shapes = [shape[:2] for shape in (reading.image_shape, expected.image_shape) if shape]
        if len(set(shapes)) > 1:
            raise InputError(
                f"{reading.name} has images of {reading.image_shape}, "
                f"and {expected.owner} of {expected.image_shape}"
            )
        if (reading.labels_from is None) != (first.labels_from is None):
            has, lacks = (first, reading) if first.labels_from else (reading, first)
            raise InputError(f"{has.name} has labels ({has.labels_from}), and {lacks.name} has none")
        names = {item.feature_names for item in (reading, named) if item.feature_names}
        if fixed and len(names) > 1 and not any(map(is_counting, names)):
            raise InputError(f"{reading.name} and {named.name} name their columns differently")


def open_units(
    units: Sequence[Unit], options: ReadOptions, expected: Expected = NOTHING_EXPECTED, run: Run | None = None
) -> list[Reading]:
    """Work out what each unit holds. All have the expected columns first, and in that order.

    A column's kind differs between them only if it is empty in the first. `run(function, items)` maps in
    order; it lets a cluster open many files at once.
    """
    if not units:
        return []
    run, levels = run or map, _levels(units)
    first = _open(levels, options, expected, units[0])
    settled = _learn(expected, first)
    readings = [first, *(run(partial(_open, levels, options, settled), units[1:]) if units[1:] else ())]
    if len(units) > 1 and all(reading.format == "LIBSVM" for reading in readings) and options.labels is None:
        shared = shared_options(readings, options)
        if shared is not None:
            return open_units(units, shared, expected, run)
    _check(readings, settled)
    return readings
