"""64-bit hashes of rows and of IDs. Stores and models hold them, so they must never change."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from rvfldl_dask._stored import Array

if TYPE_CHECKING:
    import pyarrow as pa

_GOLDEN = 0x9E3779B97F4A7C15
_DATE = r"^(\d{4}-\d\d-\d\d)"
_SECONDS = r"(?::00(?:\.0*)?|(:\d\d)(?:\.0*|(\.\d*[1-9])0*)?)?"  # less their trailing zeros
# Each writer has its own way to spell a whole number and a time: a sign of it, its pattern, and ours.
_RESPELLINGS = (
    (".0", r"^(-?\d+)\.0+$", r"\1"),
    (":", rf"{_DATE}[T ](\d\d:\d\d){_SECONDS}(?:Z|\+00:?00)?$", r"\1 \2\3\4"),
    (":", rf"{_DATE} 00:00$", r"\1"),
)


def mix(values: Array, salt: int = 0) -> Array:
    """Scramble uint64 values with the SplitMix64 finaliser; each salt gives an unrelated result."""
    z = values + np.uint64((salt + 1) * _GOLDEN % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z ^ (z >> np.uint64(31))


@lru_cache(maxsize=8)
def _multipliers(n_columns: int) -> Array:
    return mix(np.arange(n_columns, dtype=np.uint64)) | np.uint64(1)


def row_hashes(X: Array, exact: bool = False) -> Array:
    """A uint64 hash of each row's values, rounded to float32 unless `exact`.

    It depends on neither dtype, position nor chunking, and copies of a row share it, so they share a fold.
    """
    out = np.empty(len(X), dtype=np.uint64)
    step = max(1, 2**16 // X.shape[1])  # keeps the temporaries in cache
    with np.errstate(over="ignore"):
        for start in range(0, len(X), step):
            values: Array = X[start : start + step].astype(np.float64 if exact else np.float32, order="C")
            values += 0  # -0.0 becomes 0.0
            if X.dtype.kind == "f":
                np.copyto(values, np.nan, where=values != values)  # and all gaps get one bit pattern
            words = values.view(np.uint32)
            out[start : start + step] = mix(words.astype(np.uint64) @ _multipliers(words.shape[1]))
    return out


def id_texts(column: "pa.ChunkedArray") -> "pa.Array":
    """An ID column as text that is the same in every format: 7, 7.0 and " 7" agree, and "007" differs."""
    import pyarrow as pa
    from pyarrow import compute as pc

    values = column.combine_chunks()
    if pa.types.is_integer(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))  # in UTC
    try:
        texts = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
    except pa.ArrowException:  # bytes, such as a UUID's
        texts = pa.array([value and str(value) for value in values.to_pylist()], pa.large_string())
    if pa.types.is_floating(values.type):  # Arrow would give 1e+15, and "nan" for a gap
        whole = values.cast(pa.int64(), safe=False)
        is_whole = pc.equal(whole.cast(values.type, safe=False), values)
        texts = pc.if_else(is_whole, whole.cast(texts.type), pc.if_else(pc.is_nan(values), None, texts))
    for sign, pattern, plain in _RESPELLINGS:
        if pc.any(pc.match_substring(texts, sign)).as_py():
            texts = pc.replace_substring_regex(texts, pattern, plain)
    return texts


def _text_hashes(texts: "pa.Array") -> Array:
    """Mix in eight bytes of every text at a time, which is several times faster than a call for each."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    padded = bytes(data or b"") + bytes(8)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    lengths = np.diff(edges)
    if texts.null_count:
        lengths[np.from_dlpack(texts.is_null().cast("uint8")) > 0] = 0
    hashes, done = mix(lengths.astype(np.uint64)) * (lengths > 0), 0
    rows = np.flatnonzero(lengths)
    while len(rows):
        left = lengths[rows] - done
        spare_bits = (8 * np.maximum(8 - left, 0)).astype(np.uint64)
        hashes[rows] = mix(hashes[rows] ^ (words[edges[rows] + done] << spare_bits))
        rows, done = rows[left > 8], done + 8
    return hashes


def id_hashes(ids: "pa.Table") -> Array:
    """A uint64 for each row, from the text of its values in order. It is 0 where any of them is empty."""
    hashes, filled = np.zeros(ids.num_rows, np.uint64), np.ones(ids.num_rows, bool)
    for column in ids.columns if ids.num_rows else ():
        found = _text_hashes(id_texts(column))
        hashes, filled = mix(hashes) ^ found, filled & (found != 0)
    return hashes * filled
