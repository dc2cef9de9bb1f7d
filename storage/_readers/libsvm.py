"""LIBSVM text: a label, then `index:value` for each feature that is not zero."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._limits import check_features, table_rows
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.labels import LabelPlan
from rvfldl_dask.storage._readers.screening import Part, RawBlock, Reading
from rvfldl_dask.storage._readers.text import Extent, LineBlock, TextFile, parse_runs
from rvfldl_dask.storage._readers.types import Expected
from rvfldl_dask.storage._words import is_counting

_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*[^\s:,]+(?:,[\d,]+)?\s+(?:qid:\d+\s+)?\d+:[-+.\w]+(?:\s+\d+:|\s*(?:#|$))"
)
_FIRST_INDEX = re.compile(rb"\s(\d+):")
_LAST_INDEX = re.compile(rb".*\s(\d+):")


def is_libsvm(lines: Sequence[bytes]) -> bool:
    """Rows of zeros are a label alone, so only longer lines say anything."""
    telling = [line for line in lines[:200] if len(line[:100].split()) > 1 and not line.startswith(b"#")]
    return 2 * sum(bool(_LINE.match(line)) for line in telling) > len(telling)


def _data_lines(block: LineBlock) -> dict[int, bytes]:
    lines = (
        line.partition(b"#")[0].strip() for line in block.data.removeprefix(b"\xef\xbb\xbf").splitlines()
    )
    return {number: line for number, line in enumerate(lines) if line}


def _inspect(text: TextFile) -> tuple[int, int, list[float]]:
    """The lowest and highest index, and the first labels. Indices rise along a line, which parsing checks."""
    lowest, highest, several, labels = 1, 0, 0, list[float]()
    for block in text.blocks(Extent(), quoted=False):
        for line in _data_lines(block).values():
            if (first := _FIRST_INDEX.search(line)) and (last := _LAST_INDEX.match(line)):
                lowest, highest = min(lowest, int(first[1][:18])), max(highest, int(last[1][:18]))
            several += re.match(rb"\d+,\d+[,\s]", line) is not None
            if len(labels) < 2**16:
                with suppress(ValueError):
                    labels.append(float(line[:40].split()[0]))
        check_features(highest or 1, text.file.name)
    if 20 * several > len(labels):
        raise InputError(f"{text.file.name} has several labels on a row; multi-label data cannot be learned")
    return lowest, highest, labels


@dataclass(frozen=True)
class _LibsvmPart:
    text: TextFile
    extent: Extent
    width: int
    first_index: int
    labelled: bool

    def __call__(self) -> Iterator[RawBlock]:
        from scipy.sparse import csr_array, vstack
        from sklearn.datasets import load_svmlight_file

        load = partial(load_svmlight_file, n_features=self.width, zero_based=self.first_index == 0)
        step = table_rows(8 * self.width)  # so that a table is small even when it is made dense
        for block in self.text.blocks(self.extent, quoted=False):
            lines, runs, faults, count = _data_lines(block), [], {}, 0
            for run in parse_runs(list(lines.values()), lambda data: load(io.BytesIO(data))):
                if isinstance(run, ValueError):
                    beyond = f"an index lies beyond the {self.width} features"
                    faults[count] = beyond if "n_features" in str(run) else f"not LIBSVM ({run})"
                runs.append((csr_array((1, self.width)), np.zeros(1)) if isinstance(run, ValueError) else run)
                count += len(runs[-1][1])
            if not runs:
                continue
            X = csr_array(vstack([X for X, _ in runs]))
            y = np.concatenate([y for _, y in runs]) if self.labelled else None
            yield from RawBlock(X, y, place=block.places(list(lines)), faults=faults).split(step)


def read_libsvm(text: TextFile, options: ReadOptions, expected: Expected) -> Reading:
    name, skip = text.file.name, options.on_error == "skip"
    lowest, highest, labels = _inspect(text)
    first = 0 if is_counting(expected.feature_names or ()) else lowest
    first = first if options.first_index is None else options.first_index
    needed = highest + 1 - first
    width = options.n_features or (
        math.prod(options.shape) if options.shape else max(needed, expected.n_features)
    )
    check_features(width, name)
    if needed > width and not skip:
        raise InputError(f"{name} has the index {highest}, which lies beyond {width} features")
    doubtful = options.first_index is None and (first == 0 or needed < width)
    notes = (f"indices count from {first} (--first-index chooses)",) * doubtful
    source = None if options.label_column == "none" or options.labels else "the start of each line"
    plan = LabelPlan.choose(source, [np.array(labels)], options, expected)
    blocks = (
        _LibsvmPart(text, extent, width, first, bool(plan.task)) for extent in text.extents(Extent(), skip)
    )
    parts = tuple(Part(some, name, options.on_error, range(first, first + width)) for some in blocks)
    # The names let a model remember that indices start at 0, which a later file may not show.
    names = tuple(map(str, range(width))) if first == 0 and not expected.n_features else None
    reading = Reading(width, names, name=name, format="LIBSVM", parts=parts, notes=notes, sparse=True)
    return reading.labelled(plan)


def shared_options(readings: Sequence[Reading], options: ReadOptions) -> ReadOptions | None:
    """Options under which LIBSVM files agree, since each shows only its own indices. None if they do."""
    parts = [cast(_LibsvmPart, reading.parts[0].blocks) for reading in readings]
    if len({(part.width, part.first_index) for part in parts}) == 1:
        return None
    first = min(part.first_index for part in parts)
    width = max(part.width + part.first_index for part in parts) - first
    return replace(options, n_features=options.n_features or width, first_index=1 if first else 0)
