"""Turn a table's categories, times and gaps into numbers, for the methods that take nothing else."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._data.blocks import CategoryNames
from rvfldl_dask._data.ranges import CLIP
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._stored import Array, stored
from rvfldl_dask.storage._schema import Schema

_MOST_LEVELS, _FEWEST_ROWS = 32, 2
_BUCKETS = 32
_SECONDS_PER_DAY = 86_400
CYCLES = _SECONDS_PER_DAY * np.array([1, 7, 365.2425])


def pack_texts(names: CategoryNames | None, levels: Iterable[Array]) -> Array:
    """The texts of the levels with these keys, which an exported model knows them by, as bytes of JSON."""
    keys = np.concatenate([[], *levels])
    keys = keys[keys >= 0].tolist()
    texts = sorted(names(keys).values()) if keys and names else []
    return np.frombuffer(json.dumps(texts).encode(), np.uint8)


def unpack_texts(packed: Array | None) -> list[str]:
    return [] if packed is None else json.loads(packed.tobytes())


def _find_keys(keys: Array, known: Array) -> Array:
    """Each key's place among the sorted `known` ones, and their number where it has none."""
    places = np.searchsorted(known, keys)
    return np.where(np.append(known, np.nan)[places] == keys, places, len(known))


@stored("column-encoder")
@dataclass(frozen=True)
class ColumnEncoder:
    """The encoded row holds, in this order:

    - each of `numbers`, which include the times, clipped and standardised, with the median in a gap;
    - an indicator of a gap for each of `gappy`;
    - the sine and cosine of the hour, the weekday and the day of the year for each of `times`;
    - for each of `categories`, an indicator for each of its `levels`, and `buckets` more. Its `rare` levels
      share all but the last, which is for every level that the sample had once, or never.

    `texts` holds what `pack_texts` gave for the levels.
    """

    n_features: int
    numbers: Array
    low: Array
    high: Array
    median: Array
    spread: Array
    gappy: Array
    times: Array
    categories: Array
    levels: tuple[Array, ...]
    buckets: Array
    rare: tuple[Array, ...]
    texts: Array

    def indicators(self, number: int) -> tuple[Array, Array]:
        """The sorted keys that one of the categories knows; and the indicator of each, then of any other."""
        levels, rare, buckets = self.levels[number], self.rare[number], int(self.buckets[number])
        keys = np.concatenate([levels, rare])
        places = np.append(np.arange(len(levels)), len(levels) + np.arange(len(rare)) % max(buckets - 1, 1))
        order = np.argsort(keys)
        return keys[order], np.append(places[order], len(levels) + buckets - 1)

    def outputs_of(self, columns: Array) -> Array:
        """Mark the encoded columns that come from the marked ones, less those that tell of their gaps."""
        widths = [len(levels) + buckets for levels, buckets in zip(self.levels, self.buckets, strict=True)]
        indicators = (columns[self.categories] & ~np.isin(self.categories, self.gappy)).repeat(widths)
        cycles = columns[self.times].repeat(len(CYCLES))
        return np.concatenate(
            [columns[self.numbers], np.zeros(len(self.gappy), bool), cycles, cycles, indicators]
        )

    def apply(self, X: Array) -> Array:
        values = np.clip(X[:, self.numbers], self.low, self.high)
        angles = (X[:, self.times, None] % CYCLES * (2 * np.pi / CYCLES)).reshape(len(X), 3 * len(self.times))
        parts = [
            (values - self.median) / self.spread,
            np.isnan(X[:, self.gappy]),
            np.sin(angles),
            np.cos(angles),
        ]
        for number, keys in enumerate(X[:, self.categories].T):
            known, places = self.indicators(number)
            own = np.where(np.isnan(keys), -1, places[_find_keys(keys, known)])
            parts.append(own[:, None] == np.arange(places[-1] + 1))
        return np.nan_to_num(np.hstack(parts, dtype=np.float64), copy=False)

    def undo(self, encoded: Array) -> Array:
        """The nearest row of the table. A category that has no indicator of its own comes back as a gap."""
        X, start = np.full((len(encoded), self.n_features), np.nan), len(self.numbers)
        X[:, self.numbers] = encoded[:, :start] * self.spread + self.median
        start += len(self.gappy) + 6 * len(self.times)
        for column, levels, buckets in zip(self.categories, self.levels, self.buckets, strict=True):
            best = encoded[:, start : start + len(levels) + buckets].argmax(axis=1)
            X[:, column] = np.append(levels, np.nan)[np.minimum(best, len(levels))]
            start = start + len(levels) + buckets
        return X


def fit_encoder(
    schema: Schema, sampled: SampledRows, names: CategoryNames | None = None
) -> ColumnEncoder | None:
    """None where the rows serve as they are: all numbers, whose gaps, if any, can tell nothing."""
    X, kinds, ranges = sampled.sample.rows.X, schema.kinds, sampled.ranges
    gaps_tell = sampled.sample.rows.labels is not None and schema.image_shape is None and X.dtype.kind == "f"
    if schema.column_kinds is None and not (gaps_tell and np.isnan(X).any()):
        return None
    X, gaps = X[:10_000], np.isnan(X[:10_000])
    filled = ~gaps.all(axis=0) | gaps.all()
    numbers, categories = (np.flatnonzero(filled & ((kinds == "category") == own)) for own in (False, True))
    # Tomorrow's instant lies beyond all training rows, and is taken for the latest of them.
    low, high = (
        np.where(kinds == "time", *pair)[numbers]
        for pair in zip(ranges.bounds(0), ranges.bounds(CLIP), strict=True)
    )
    median, width = ranges.median[numbers], ranges.width[numbers]
    offsets = np.nan_to_num(np.clip(X[:, numbers], low, high) - median) / width  # or squares might overflow
    spread = width * np.sqrt(np.square(offsets).mean(axis=0))
    levels, rare = [], []
    for column in categories:
        keys, counts = np.unique(X[~gaps[:, column], column], return_counts=True)
        repeated = keys[np.argsort(-counts, kind="stable")[: (counts >= _FEWEST_ROWS).sum()]]
        levels.append(repeated[:_MOST_LEVELS])
        rare.append(repeated[_MOST_LEVELS:])
    buckets = np.array([min(len(own) + 1, _BUCKETS) for own in rare], np.intp)
    return ColumnEncoder(
        schema.n_features, numbers, low, high, median, np.where(spread > 0, spread, width),
        np.flatnonzero(filled & gaps.any(axis=0)), np.flatnonzero(filled & (kinds == "time")), categories,
        tuple(levels), buckets, tuple(rare), pack_texts(names, levels + rare),
    )  # fmt: skip
