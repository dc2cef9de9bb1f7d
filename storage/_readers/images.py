"""Folders of images, with a folder for each class."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers import labels
from rvfldl_dask.storage._readers.files import shown
from rvfldl_dask.storage._readers.limits import MAX_FEATURES, PART_BYTES, table_rows
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.pixels import BadImage, decode, inspect
from rvfldl_dask.storage._readers.screening import Rows, Screen
from rvfldl_dask.storage._readers.types import Array, Expected, Reading, Table

_SAMPLE_IMAGES = 32
_PART_IMAGES = 2000


@dataclass(frozen=True)
class _ImagePart:
    root: str
    names: tuple[str, ...]
    labels: Array | None
    shape: tuple[int, ...]
    resize: bool
    screen: Screen

    def tables(self) -> Iterator[Table]:
        return self.screen.tables(self._rows(), first=False)

    def _rows(self) -> Iterator[Rows]:
        width, dtype = math.prod(self.shape), np.dtype(np.uint8)
        step = table_rows(4 * width)
        for start in range(0, len(self.names), step):
            names = self.names[start : start + step]
            urls = [posixpath.join(self.root, name) for name in names]
            X, faults = np.zeros((len(names), width), dtype), {}
            for row, url in enumerate(urls):
                try:
                    pixels = decode(url, self.shape, self.resize)
                except BadImage as error:
                    faults[row] = str(error)
                    if self.screen.skip:
                        continue
                    break
                dtype = np.result_type(dtype, pixels)
                X = X.astype(dtype, copy=False)
                X[row] = pixels
            found = None if self.labels is None else self.labels[start : start + step]
            yield Rows(
                X,
                found,
                [shown(url) for url in urls].__getitem__,
                faults,
                np.array(list(map(_printable, names))),
            )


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


def _usual_shape(name: str, urls: Sequence[str]) -> tuple[int, ...]:
    """The commonest size in a sample, in colour if all are stored so or any shows colour."""
    found = []
    for url in urls[:: -(-len(urls) // _SAMPLE_IMAGES)]:
        with suppress(BadImage):
            found.append(inspect(url))
        if len(found) == 3 and min(math.prod(size) for size, *_ in found) > MAX_FEATURES:
            break
    if not found:
        try:
            inspect(urls[0])
        except BadImage as error:
            raise InputError(f"{shown(urls[0])}: {error}") from None
    sizes, stored, coloured = zip(*found, strict=True)
    shape = (*Counter(sizes).most_common(1)[0][0], *((3,) if all(stored) or any(coloured) else ()))
    if math.prod(shape) > MAX_FEATURES:
        raise InputError(
            f"{name}: images of {' x '.join(map(str, shape))} have more features than the limit of "
            f"{MAX_FEATURES:,}; resize them with --image-shape HxW or HxWx3"
        )
    return shape


def read_images(root: str, urls: Sequence[str], options: ReadOptions, expected: Expected) -> Reading:
    name, notes = shown(root), []
    names = [url[len(root) :].lstrip("/") for url in urls]
    shape = options.shape or expected.image_shape or _usual_shape(name, urls)
    if shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"{name}: image files give 1 or 3 channels, not {shape[2]}")
    resize = options.shape is not None or (expected.adapt and expected.image_shape is not None)
    if resize:
        notes.append(
            f"images are brought to {shape[0]} x {shape[1]}, {'colour' if shape[2:] == (3,) else 'grey'}"
        )
    wanted = expected.labels == "read" and options.label_column != "none"
    found = None
    if wanted and all("/" in name for name in names):
        distinct, places = np.unique(_classes(names), return_inverse=True)
        labels.check_classes(distinct, name)
        if nested := [text for text in distinct.tolist() if "/" in text]:
            notes.append(f"the class folders are nested, so a class is a path such as {nested[0]!r}")
        found = labels.from_texts(distinct.tolist())[places]
    labels_from = None if found is None else "the folders' names"
    screen = Screen(name, options.on_error == "skip", labels_from, expected.classes or ())
    step = max(1, min(_PART_IMAGES, PART_BYTES // math.prod(shape)))
    parts = tuple(
        _ImagePart(
            root,
            tuple(names[at : at + step]),
            None if found is None else found[at : at + step],
            shape,
            resize,
            screen,
        )
        for at in range(0, len(names), step)
    )
    return Reading(
        name, "images", math.prod(shape), parts, labels_from, None, shape, len(names), tuple(notes)
    )
