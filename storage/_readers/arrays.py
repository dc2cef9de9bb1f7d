"""Read samples and labels from arrays, whichever container holds them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._limits import (
    MAX_CLASSES,
    PART_BYTES,
    check_features,
    check_whole,
    table_rows,
)
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.keys import labels_key, samples_key
from rvfldl_dask.storage._readers.labels import LabelPlan
from rvfldl_dask.storage._readers.roles import Roles, matrix_roles
from rvfldl_dask.storage._readers.screening import Part, RawBlock, Reading, numbered
from rvfldl_dask.storage._readers.stored import Container, ReadRun, StoredArray, held_array, is_vector
from rvfldl_dask.storage._readers.types import Array, Expected
from rvfldl_dask.storage._words import listed

_MOST_RUN_BYTES = 2**27


@dataclass(frozen=True)
class Along:
    """An array and the axis of its samples."""

    array: StoredArray
    axis: int

    def __len__(self) -> int:
        return self.array.shape[self.axis]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.array.shape[1:] if self.axis == 0 else self.array.shape[:-1]

    @property
    def row_bytes(self) -> int:
        return max(1, math.prod(self.sample_shape) * self.array.dtype.itemsize)

    def open(self) -> AbstractContextManager[ReadRun]:
        return self.array.open(self.axis)

    def first_rows(self, columns: list[int] | None = None) -> Iterator[Array]:
        """Read only if it is asked for."""
        with self.open() as read:
            rows = _dense(read(0, min(len(self), table_rows(self.row_bytes))))
        yield rows if columns is None else rows.reshape(len(rows), -1)[:, columns]

    def plan(self, title: str, options: ReadOptions, expected: Expected) -> LabelPlan:
        """How to take these as labels."""
        return LabelPlan.choose(title, self.first_rows(), options, expected, math.prod(self.sample_shape))


@dataclass(frozen=True)
class LabelArray:
    """Labels that lie apart from the samples. `title` names them for the user.

    `headless` is the same list without its first entry, where that may be a header.
    """

    array: StoredArray
    title: str
    headless: StoredArray | None = None

    def readings(self, name: str) -> list[Along]:
        """The ways to take the array: a one-hot matrix has one for each axis."""
        shape, kind = self.array.shape, self.array.dtype.kind
        if self.array.dtype.itemsize > 2**16:
            raise InputError(f"{name}: the labels ({self.title}) are too long to be classes")
        if shape and is_vector(shape) and kind in "biufSUOT":
            whole = Along(self.array, 0 if shape[0] == math.prod(shape) else -1)
            return [whole] if self.headless is None else [whole, Along(self.headless, 0)]
        if len(shape) == 2 and kind in "biuf" and min(shape) <= MAX_CLASSES:
            return [Along(self.array, axis) for axis in (0, -1) if shape[axis + 1] <= MAX_CLASSES]
        raise InputError(
            f"{name}: the labels ({self.title}) must be a vector or a one-hot matrix, "
            f"not {shape} of {self.array.dtype}"
        )


@dataclass(frozen=True)
class _ArrayPart:
    samples: Along
    labels: Along | None
    roles: Roles | None
    name: str
    rows: range  # its step is how many to read at once
    channels_first: bool

    def __call__(self) -> Iterator[RawBlock]:
        with self.samples.open() as read_x, self.labels.open() if self.labels else nullcontext() as read_y:
            for start in self.rows:
                stop = min(start + self.rows.step, self.rows.stop)
                labels = None if read_y is None else _dense(read_y(start, stop))
                run = RawBlock(read_x(start, stop), labels, place=numbered(self.name, start))
                yield from map(self._flat, run.split(table_rows(self.samples.row_bytes)))

    def _flat(self, block: RawBlock) -> RawBlock:
        X, y = block.features, block.labels
        if X.ndim > 2:
            X = (np.moveaxis(X, 1, -1) if self.channels_first else X).reshape(len(X), -1)
        if self.roles is not None:
            X, y = X[:, self.roles.features], _dense(X[:, self.roles.labels]) if self.roles.labels else y
        if X.dtype.kind not in "biuf":  # MATLAB's list of variables does not tell
            raise InputError(f"{self.name} holds {X.dtype}, not real numbers")
        plain = {"b": np.uint8, "f": np.float32 if X.dtype.itemsize <= 4 else np.float64}
        X = X.astype(plain.get(X.dtype.kind, X.dtype.newbyteorder("=")), copy=False)
        return RawBlock(X, y, place=block.place)


def _dense(rows: Any) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def _orient(
    X: StoredArray, y: LabelArray | None, name: str, form: str, options: ReadOptions, expected: Expected
) -> tuple[Along, Along | None]:
    """Find the axis of the samples from the number of labels."""
    axes = {"rows": [0], "columns": [-1], None: [0, -1] if len(X.shape) > 1 else [0]}[options.samples_in]
    ways = [Along(X, axis) for axis in axes]
    if y is None:
        return ways[0], None
    fits = [(way, along) for way in ways for along in y.readings(name) if len(way) == len(along)]
    if not fits and expected.labels == "ignored":
        return ways[0], None
    if not fits:
        count = max(len(along) for along in y.readings(name))
        raise InputError(f"{name} has {len(ways[0]):,} samples, but {count:,} labels ({y.title})")
    # MATLAB users keep samples either way, while rows are the rule everywhere else.
    if form == "MATLAB" and len({way.axis for way, _ in fits}) > 1 and len(fits[0][0]) > 1:
        raise InputError(f"{name}: the samples could be rows or columns; say which with --samples-in")
    return fits[0]


def _image_shape(arrays: Mapping[str, StoredArray], samples: Along) -> tuple[int, ...] | None:
    shape = samples.sample_shape
    stated = arrays.get("image_shape")
    if stated is not None and stated.dtype.kind in "iuf" and math.prod(stated.shape) in (2, 3):
        sizes = tuple(map(int, stated.read().ravel()))
        if math.prod(sizes) == math.prod(shape) and min(sizes) > 0:
            return sizes
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        shape = shape[:2] if shape[2] == 1 else shape[1:]
    return shape if (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)) and min(shape) > 1 else None


def _check_samples(X: StoredArray, where: str, expected: Expected) -> None:
    if X.dtype.kind == "O" and X.shape:
        with X.open(0):  # pickled arrays refuse here, in their own words
            pass
    if X.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {X.dtype}, not real numbers")
    if 0 in X.shape:
        raise InputError(f"{where} is empty: its shape is {X.shape}")
    if len(X.shape) < 2 and X.shape != (expected.n_features,):
        raise InputError(
            f"{where} has the shape {X.shape}, but samples need a matrix; a file of labels goes in --labels"
        )
    if X.chunks is not None:
        check_whole(math.prod(X.chunks) * X.dtype.itemsize, f"{where}: a chunk", "save it in smaller chunks")


def _run_rows(samples: Along, y: Along | None) -> int:
    """How many samples to read at once: whole chunks where they fit, so that each is unpacked once."""
    row_bytes = samples.row_bytes + (0 if y is None else y.row_bytes)
    run = table_rows(row_bytes)
    if samples.array.chunks is None:
        return run
    chunk = samples.array.chunks[samples.axis]
    return max(1, min(max(chunk, run - run % chunk), _MOST_RUN_BYTES // row_bytes))


def read_arrays(
    name: str, container: Container, y: LabelArray | None, options: ReadOptions, expected: Expected
) -> Reading:
    """Plan the reading of a container. `y` is a file of labels."""
    form, arrays = container.format, container.arrays
    x_key, notes = ("", []) if "" in arrays else samples_key(arrays, name, options, expected)
    where = f"{name}, array {x_key}" if x_key else name
    X = arrays[x_key]
    _check_samples(X, where, expected)
    if y is None and x_key:
        y = _labels_beside(arrays, x_key, name, options, expected)
        if y is None and len(arrays) > 1 and expected.labels == "read" and options.y_key is None:
            notes.append("none of the other arrays looks like its labels (--y-key chooses one)")
    if len(X.shape) == 1:
        X = held_array(X.read()[None])
    samples, along = _orient(X, y, where, form, options, expected)
    width = math.prod(samples.sample_shape)
    check_features(width, where)
    if samples.axis and options.samples_in is None:
        notes.append("the samples are columns, going by the number of labels (--samples-in chooses)")
    if expected.n_features not in (0, width) and X.shape[0] == expected.n_features and along is None:
        raise InputError(
            f"{where} has {width:,} features, and {expected.owner} has {expected.n_features:,}; "
            "if its samples are columns, add --samples-in columns"
        )

    roles = matrix_roles(where, width, options, has_labels=along is not None)
    plan = LabelPlan() if y is None or along is None else along.plan(y.title, options, expected)
    if roles is not None and roles.labels:
        source = f"column{'s' * (len(roles.labels) > 1)} {listed(roles.labels)}"
        plan = LabelPlan.choose(
            source, samples.first_rows(roles.labels), options, expected, len(roles.labels)
        )
    if plan.task is None:
        along, roles = None, roles and replace(roles, labels=[])
    wanted = options.shape or expected.image_shape or ()
    channels_first = len(wanted) == 3 and wanted != samples.sample_shape == (wanted[2], *wanted[:2])
    if channels_first:
        notes.append("the channels come first, and are moved last")

    run, count = _run_rows(samples, along), len(samples)
    shared = X.seekable and (along is None or along.array.seekable)
    step = run * max(1, PART_BYTES // (run * samples.row_bytes)) if shared else count
    if count // step > 10**6:
        raise InputError(f"{where} claims {count:,} samples, which is too many for one file")
    runs = (range(start, min(start + step, count), run) for start in range(0, count, step))
    blocks = (_ArrayPart(samples, along, roles, where, rows, channels_first) for rows in runs)
    parts = tuple(Part(some, where, options.on_error, roles.features if roles else None) for some in blocks)
    shape = None if roles else wanted if channels_first else _image_shape(arrays, samples)
    width = len(roles.features) if roles else width
    reading = Reading(width, image_shape=shape, name=name, format=form, parts=parts, notes=tuple(notes))
    return replace(reading, sparse=X.sparse).labelled(plan)


def _labels_beside(
    arrays: Mapping[str, StoredArray], x_key: str, name: str, options: ReadOptions, expected: Expected
) -> LabelArray | None:
    try:
        key = labels_key(arrays, x_key, name, options)
        if key is None:
            return None
        y = LabelArray(arrays[key], f"array {key}")
        y.readings(name)
    except InputError:
        # Prediction wants the labels only as a clue to the axis.
        if expected.labels == "ignored":
            return None
        raise
    return y
