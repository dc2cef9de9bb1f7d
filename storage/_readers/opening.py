"""Open units, and see that they agree with each other and with the store or model that they are for."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.arrays import read_arrays
from rvfldl_dask.storage._readers.files import File, blame, shown
from rvfldl_dask.storage._readers.formats import find_arrays, read_table
from rvfldl_dask.storage._readers.label_files import by_columns, open_labels, with_labels
from rvfldl_dask.storage._readers.libsvm import shared_options
from rvfldl_dask.storage._readers.listing import Unit
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.types import NOTHING_EXPECTED, Expected, Reading
from rvfldl_dask.storage._readers.words import is_counting

Run = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def _read(unit: Unit, options: ReadOptions, expected: Expected) -> Reading:
    if unit.images:
        from rvfldl_dask.storage._readers.images import read_images

        return read_images(unit.name, unit.files, options, expected)
    y = None if unit.labels is None else open_labels(unit.labels, options)
    found = find_arrays(unit.name)
    if not isinstance(found, File):
        return read_arrays(shown(unit.name), *found, y, options, expected)
    if options.samples_in == "columns":
        table = read_table(found, replace(options, label_column="none"), NOTHING_EXPECTED)
        return by_columns(table, y, options, expected)
    reading = read_table(found, options, expected)
    return (
        reading if y is None or expected.labels == "ignored" else with_labels(reading, y, options, expected)
    )


def _open(options: ReadOptions, expected: Expected, unit: Unit) -> Reading:
    with blame(shown(unit.name)):
        reading = _read(unit, options, expected)
    reading = replace(reading, task="classification" if reading.labels_from else None)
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
    if expected.n_features is not None:
        return expected
    return replace(
        expected,
        n_features=reading.n_features,
        feature_names=reading.feature_names,
        image_shape=reading.image_shape,
        owner=reading.name,
    )


def _check(readings: Sequence[Reading], expected: Expected) -> None:
    first = readings[0]
    named = next((reading for reading in readings if reading.feature_names), first)
    for reading in readings:
        if reading.n_features != expected.n_features:
            raise InputError(
                f"{reading.name} has {reading.n_features:,} features, "
                f"and {expected.owner} has {expected.n_features:,}"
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
        if len(names) > 1 and not any(map(is_counting, names)):
            raise InputError(f"{reading.name} and {named.name} name their columns differently")


def open_units(
    units: Sequence[Unit], options: ReadOptions, expected: Expected = NOTHING_EXPECTED, run: Run | None = None
) -> list[Reading]:
    """Work out what each unit holds. All come back with the same columns in the same order.

    `run(function, items)` maps in order; it lets a cluster open many files at once.
    """
    if not units:
        return []
    run = run or map
    first = _open(options, expected, units[0])
    settled = _learn(expected, first)
    readings = [first, *(run(partial(_open, options, settled), units[1:]) if units[1:] else ())]
    if len(units) > 1 and all(reading.format == "LIBSVM" for reading in readings) and options.labels is None:
        shared = shared_options(readings, options)
        if shared is not None:
            return open_units(units, shared, expected, run)
    _check(readings, settled)
    return readings
