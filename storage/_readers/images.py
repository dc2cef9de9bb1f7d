"""Folders of images, with a folder for each class."""

import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rvfldl_dask.storage._limits import PART_BYTES, table_rows
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.files import shown
from rvfldl_dask.storage._readers.labels import LabelPlan, check_classes, from_texts
from rvfldl_dask.storage._readers.pixels import choose_shape, decode_all
from rvfldl_dask.storage._readers.screening import Part, RawBlock, Reading
from rvfldl_dask.storage._readers.types import Array, Expected

_PART_IMAGES = 2000


def _blocks(
    root: str, names: Sequence[str], labels: Array | None, shape: tuple[int, ...], resize: bool
) -> Iterator[RawBlock]:
    dtype, step = np.dtype(np.uint8), table_rows(4 * math.prod(shape))
    for rows in (slice(start, start + step) for start in range(0, len(names), step)):
        urls = [posixpath.join(root, name) for name in names[rows]]
        X, faults = decode_all(urls, shape, resize)
        dtype = np.result_type(dtype, X)
        place = partial(lambda urls, row, exact: shown(urls[row]), urls)
        y, files = None if labels is None else labels[rows], np.array(list(map(_printable, names[rows])))
        yield RawBlock(X.astype(dtype, copy=False), y, files, place=place, faults=faults)


def _printable(name: str) -> str:
    """A file name need not be valid UTF-8, but a stored name must."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _classes(names: Sequence[str]) -> list[str]:
    """Each image's class: the highest folder above it that holds images, less what all classes share."""
    folders = {posixpath.dirname(name) for name in names}
    classes = {}
    for folder in folders:
        steps = folder.split("/")
        classes[folder] = next(
            top for depth in range(len(steps)) if (top := "/".join(steps[: depth + 1])) in folders
        )
    distinct = [name.split("/") for name in set(classes.values())]
    shared = min(len(posixpath.commonprefix(distinct)), min(map(len, distinct)) - 1)
    return [_printable("/".join(classes[posixpath.dirname(name)].split("/")[shared:])) for name in names]


def read_images(root: str, urls: Sequence[str], options: ReadOptions, expected: Expected) -> Reading:
    name, names, notes = shown(root), [url[len(root) :].lstrip("/") for url in urls], []
    shape, resize = choose_shape(name, urls, options, expected)
    if resize:
        notes.append(
            f"images are brought to {shape[0]} x {shape[1]}, {'colour' if shape[2:] == (3,) else 'grey'}"
        )
    labelled = options.label_column != "none" and all("/" in name for name in names)
    plan, labels = LabelPlan.choose("the folders' names" if labelled else None, (), options, expected), None
    if plan.task:
        distinct, places = np.unique(_classes(names), return_inverse=True)
        check_classes(distinct, name)
        if nested := [text for text in distinct.tolist() if "/" in text]:
            notes.append(f"the class folders are nested, so a class is a path such as {nested[0]!r}")
        labels = from_texts(distinct.tolist())[places]
    step, parts = max(1, min(_PART_IMAGES, PART_BYTES // math.prod(shape))), []
    for rows in (slice(at, at + step) for at in range(0, len(names), step)):
        blocks = partial(_blocks, root, names[rows], None if labels is None else labels[rows], shape, resize)
        parts.append(Part(blocks, name, options.on_error))
    reading = Reading(math.prod(shape), image_shape=shape, name=name, format="images", parts=tuple(parts))
    return replace(reading, notes=tuple(notes)).labelled(plan)
