"""The columns that a model derives from a text, as `TextColumn.numbers` gives them."""

import numpy as np

from rvfldl_dask._data.terms import MOST_CHARACTERS, SPACE, code_points, folding
from rvfldl_dask._data.text import TextColumn
from rvfldl_dask._export.graph import Tensor, join


def _folded(text: Tensor, alphabet: set[int]) -> Tensor:
    """One text's code points, folded and between two spaces. A character that no term has becomes -1."""
    plain = np.flatnonzero(np.isin(folding(), list(alphabet)))
    codes = dict(zip(plain.tolist(), folding()[plain].tolist(), strict=True))
    codes |= {code: code for code in sorted(alphabet) if code >= len(folding())}
    characters = text.like([" "]).op("StringConcat", text)
    characters = characters.op(
        "Tokenizer", domain="com.microsoft", mark=0, mincharnum=1, pad_value="", separators=[""]
    ).reshape(-1)
    folded = characters.slice(0, 1 + MOST_CHARACTERS, axis=0).op(
        "LabelEncoder",
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(map(chr, codes)),
        values_int64s=list(codes.values()),
        default_int64=-1,
    )
    return join([folded, folded.like([SPACE])], axis=0)


def text_numbers(column: TextColumn, texts: Tensor) -> Tensor:
    """Of shape (n, derived), in float64. It goes row by row, since a row's counts are dense here."""
    terms, graph = column.terms.unpacked(), texts.graph
    pool, lengths = code_points("".join(terms)).tolist(), np.bincount(list(map(len, terms)))
    weights = graph.constant(column.weights).astype(np.float64)

    def numbers(row: Tensor) -> Tensor:
        counts = _folded(texts.take(row.astype(np.int64)), {*pool, SPACE}).op(
            "TfIdfVectorizer",
            dtype=np.float32,
            mode="TF",
            min_gram_length=1,
            max_gram_length=len(lengths) - 1,
            max_skip_count=0,
            pool_int64s=pool,
            ngram_counts=np.cumsum(lengths * np.arange(len(lengths)))[:-1].tolist(),
            ngram_indexes=list(range(len(terms))),
        )
        vector = (counts.astype(np.float64).op("Sqrt") * column.terms.idf).reshape(1, -1).unit_rows()
        return (vector @ weights).reshape(-1)

    rows = graph.constant(0.0).op("Range", texts.op("Size", dtype=np.int64).astype(np.float64), 1.0)
    return graph.map_rows(numbers, rows).astype(np.float32).astype(np.float64)
