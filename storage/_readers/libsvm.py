"""LIBSVM text: a label, then `index:value` for each feature that is not zero."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.limits import check_features, table_rows
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.screening import Rows, Screen
from rvfldl_dask.storage._readers.text import Extent, LineNumbers, Text
from rvfldl_dask.storage._readers.types import Array, Expected, Reading, Table
from rvfldl_dask.storage._readers.words import is_counting

_BLOCK_BYTES = 2**21
_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*[^\s:,]+(?:,\S+)?\s+(?:qid:\d+\s+)?\d+:[^\s:;]+(?:\s+\d+:|\s*(?:#|$))"
)
_FIRST_INDEX = re.compile(rb"\s(\d+):")
_LAST_INDEX = re.compile(rb".*\s(\d+):")


def is_libsvm(lines: Sequence[bytes]) -> bool:
    """Rows of zeros are a label alone, so only longer lines say anything."""
    telling = [line for line in lines[:200] if len(line[:100].split()) > 1 and not line.startswith(b"#")]
    return 2 * sum(bool(_LINE.match(line)) for line in telling) > len(telling)


def _data_lines(block: bytes) -> list[tuple[int, bytes]]:
    lines = (line.partition(b"#")[0].strip() for line in block.removeprefix(b"\xef\xbb\xbf").splitlines())
    return [(number, line) for number, line in enumerate(lines) if line]


def _index_range(text: Text) -> tuple[int, int]:
    """The lowest and highest index. They rise along a line, which parsing checks later."""
    lowest, highest = 1, 0
    for _, block in text.blocks(Extent(0), _BLOCK_BYTES):
        for _, line in _data_lines(block):
            if (first := _FIRST_INDEX.search(line)) and (last := _LAST_INDEX.match(line)):
                lowest, highest = min(lowest, int(first[1][:18])), max(highest, int(last[1][:18]))
        check_features(highest or 1, text.file.name)
    return lowest, highest


@dataclass(frozen=True)
class _LibsvmPart:
    text: Text
    extent: Extent
    width: int
    first_index: int
    labelled: bool
    screen: Screen

    def tables(self) -> Iterator[Table]:
        return self.screen.tables(self._rows(), first=self.extent.start == 0)

    def _rows(self) -> Iterator[Rows]:
        numbers, step = (
            LineNumbers(self.text, self.extent, eager=self.screen.skip),
            table_rows(8 * self.width),
        )
        for offset, block in self.text.blocks(self.extent, _BLOCK_BYTES):
            first_line, lines = numbers.at(offset, block), _data_lines(block)
            for start in range(0, len(lines), step):
                places, some = zip(*lines[start : start + step], strict=True)
                X, y = np.zeros((len(some), self.width)), np.zeros(len(some))
                faults: dict[int, str] = {}
                self._fill(some, X, y, faults, 0)
                yield Rows(X, y if self.labelled else None, partial(self._place, first_line, places), faults)

    def _fill(self, lines: Sequence[bytes], X: Array, y: Array, faults: dict[int, str], first: int) -> None:
        """Parse into X and y. scikit-learn's errors name no line, so bad ones are found by halving."""
        from sklearn.datasets import load_svmlight_file

        try:
            rows, found = load_svmlight_file(
                io.BytesIO(b"\n".join(lines)), n_features=self.width, zero_based=self.first_index == 0
            )
        except (ValueError, OverflowError) as error:
            if len(lines) == 1:
                beyond = f"an index lies beyond the {self.width} features"
                faults[first] = beyond if "n_features" in str(error) else f"not LIBSVM ({str(error)[:100]})"
                return
            half = len(lines) // 2
            self._fill(lines[:half], X, y, faults, first)
            self._fill(lines[half:], X, y, faults, first + half)
        else:
            rows.toarray(out=X[first : first + len(lines)])
            y[first : first + len(lines)] = found

    def _place(self, first_line: Callable[[], int], places: Sequence[int], row: int) -> str:
        return f"{self.screen.name}, line {first_line() + places[row]}"


def read_libsvm(text: Text, options: ReadOptions, expected: Expected) -> Reading:
    name, skip = text.file.name, options.on_error == "skip"
    lowest, highest = _index_range(text)
    first = 0 if is_counting(expected.feature_names or ()) else lowest
    first = first if options.first_index is None else options.first_index
    needed = highest + 1 - first
    stated = options.n_features or (int(np.prod(options.shape)) if options.shape else None)
    width = stated or max(needed, expected.n_features or 0)
    check_features(width, name)
    if needed > width and not skip:
        raise InputError(f"{name} has the index {highest}, which lies beyond {width} features")
    notes = []
    if options.first_index is None and (first == 0 or needed < width):
        notes.append(f"indices count from {first} (--first-index chooses)")
    labels_from = (
        "the start of each line"
        if expected.labels == "read" and options.label_column != "none" and not options.labels
        else None
    )
    screen = Screen(name, skip, labels_from, expected.classes or (), range(first, first + width))
    parts = tuple(
        _LibsvmPart(text, extent, width, first, labels_from is not None, screen)
        for extent in text.extents(0, 1, count_lines=skip)
    )
    # The names let a model remember that indices start at 0, which a later file may not show.
    names = tuple(map(str, range(width))) if first == 0 and expected.n_features is None else None
    return Reading(name, "LIBSVM", width, parts, labels_from, names, notes=tuple(notes))


def shared_options(readings: Sequence[Reading], options: ReadOptions) -> ReadOptions | None:
    """Options under which several LIBSVM files agree, since each shows only the indices that it uses.

    None if they agree already.
    """
    parts = [part for reading in readings if isinstance(part := reading.parts[0], _LibsvmPart)]
    if len({(part.width, part.first_index) for part in parts}) == 1:
        return None
    first = min(part.first_index for part in parts)
    width = max(part.width + part.first_index for part in parts) - first
    return replace(options, n_features=options.n_features or width, first_index=1 if first else 0)
