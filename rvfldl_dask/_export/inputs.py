"""The graph's inputs: one float32 matrix, or one input for each column of a table with text or times."""

import re
import unicodedata
from collections import Counter
from functools import partial

import numpy as np

from rvfldl_dask._data.encoding import unpack_texts
from rvfldl_dask._data.text import TextEncoder, names_among
from rvfldl_dask._errors import InputError
from rvfldl_dask._export.graph import Graph, Tensor, join
from rvfldl_dask._export.text import text_numbers
from rvfldl_dask._stored import Array
from rvfldl_dask.storage._columns.category import BOOLEANS, NO_BREAK_SPACES, category_keys
from rvfldl_dask.storage._schema import Notation, Schema

ROWS = "n"
_UNSEEN = "\N{REPLACEMENT CHARACTER}unseen"
_PADDING, _CODE = "\t\n\r\u2009\u3000", r"0*[0-9]{1,18}"


class Inputs:
    """The source's columns in a graph, and then those that `text` derives from them.

    `levels` gathers the texts of each category's known keys.
    """

    def __init__(
        self, graph: Graph, schema: Schema, output_names: tuple[str, ...], text: TextEncoder | None = None
    ) -> None:
        self.graph, self.schema, self._text = graph, text.widened(schema) if text else schema, text
        self.levels: dict[int, dict[float, str]] = {}
        self._texts: dict[int, Tensor] = {}
        self._derived: list[Tensor] = []
        if schema.column_kinds is None:
            self._matrix = graph.input("X", np.float32, (ROWS, schema.n_features)).astype(np.float64)
            return
        names = schema.feature_names or tuple(f"x{column}" for column in range(schema.n_features))
        for name, count in Counter([*names, *output_names, ""]).items():
            if count > 1:
                raise InputError(
                    f"the model cannot be exported: its column {name!r} would become an input, whose name "
                    "must be neither empty nor that of another input or of an output "
                    f"({', '.join(output_names)}); rename the column and train again"
                )
        self._columns = [
            graph.input(name, object if kind == "category" else np.float64, (ROWS, 1))
            for name, kind in zip(names, schema.column_kinds, strict=True)
        ]
        for read in text.columns if text else ():
            numbers = text_numbers(read, self._respelled(read.column))
            self._derived += [numbers.slice(at, at + 1) for at in range(read.weights.shape[1])]

    def _respelled(self, column: int) -> Tensor:
        if column not in self._texts:
            self._texts[column] = _texts(self._columns[column], self.schema.notation(column))
        return self._texts[column]

    def numbers(self, columns: Array | None = None) -> Tensor:
        """These columns, or all, in float64."""
        if self.schema.column_kinds is None:
            return self._matrix if columns is None else self._matrix.take(columns, axis=1)
        assert columns is not None
        return join([(self._columns + self._derived)[column] for column in columns])

    def level(self, column: int, keys: Array, packed_texts: Array | None) -> Tensor:
        """Each row's place among the keys, or their number for any other text, of shape (n,).

        A key that is negative or NaN stands for a gap.
        """
        known, notation = unpack_texts(packed_texts), self.schema.notation(column)
        names = dict(zip(category_keys(known).tolist(), known, strict=True))
        places: dict[str, int] = {}
        for place, key in enumerate(keys.tolist()):
            if key >= 0 and key not in names:
                raise InputError(
                    f"the model cannot be exported: it lacks the texts of {self.schema.column(column)}; "
                    "train it again"
                )
            if key >= 0:
                self.levels.setdefault(column, {})[key] = names[key]
            places |= dict.fromkeys(_spellings(names.get(key, ""), notation), place)
        places.setdefault("", len(keys))
        return self._respelled(column).op(
            "LabelEncoder",
            dtype=np.int64,
            domain="ai.onnx.ml",
            keys_strings=list(places),
            values_int64s=list(places.values()),
            default_int64=len(keys),
        )

    def _fed_texts(self, X: Array, column: int) -> list[str]:
        """A key that is no known level gets an unseen text, with some of the terms if the column is read."""
        known, keys = self.levels.get(column, {}), X[:, column].tolist()
        columns = self._text.columns if self._text else ()
        terms = next((read.terms.unpacked() for read in columns if read.column == column), [""])
        drawn = np.random.default_rng(0).integers(len(terms), size=(len(X), 8))
        unseen = ("".join([*(terms[at] for at in some), _UNSEEN]).strip() for some in drawn)
        return [known.get(key, other) if key == key else "" for key, other in zip(keys, unseen, strict=True)]

    def as_fed(self, X: Array) -> Array:
        """The rows with the derived columns of the texts that `feed` gives them."""
        if self._text is None:
            return X
        rows, names = X[:, : len(self._columns)].copy(), dict[float, str]()
        for read in self._text.columns:
            texts = self._fed_texts(X, read.column)
            rows[:, read.column] = category_keys(texts)
            names.update(zip(rows[:, read.column].tolist(), texts, strict=True))
        return self._text.extended(rows, partial(names_among, names))

    def feed(self, X: Array) -> dict[str, Array]:
        """What onnxruntime takes for rows as the model sees them."""
        if self.schema.column_kinds is None:
            return {"X": X.astype(np.float32)}
        feed = {}
        for column, (tensor, values) in enumerate(zip(self._columns, X.T, strict=False)):
            if tensor.dtype == object:
                values = self._fed_texts(X, column)
            feed[tensor.name] = np.array(values, tensor.dtype)[:, None]
        return feed


def _spellings(text: str, notation: Notation) -> list[str]:
    """Those that the readers take for this level, and that `_respelled` leaves or gives."""
    spellings = [text, unicodedata.normalize("NFD", text)]
    if notation.digits and re.fullmatch(_CODE, text):
        spellings.append(str(int(text)))
    for words in (BOOLEANS, BOOLEANS.values()) if notation.true else ():
        spellings += words if text in words else []
    return spellings


def _matches(texts: Tensor, pattern: str) -> Tensor:
    return texts.op("RegexFullMatch", dtype=bool, pattern=f"(?s){pattern}")


def _where(texts: Tensor, pattern: str, chosen: Tensor, other: Tensor) -> Tensor:
    return _matches(texts, pattern).op("Where", chosen, other, dtype=object)


def _split(texts: Tensor, **how: str | int) -> list[Tensor]:
    """Each text's pieces, and their number."""
    return texts.graph.node("StringSplit", [texts], [object, np.int64], **how)


def _with_spaces(texts: Tensor, character: str) -> Tensor:
    """With a space for each such character. ONNX cannot replace text, so it is split and joined again."""
    pieces, counts = _split(texts, delimiter=character)

    def extended(so_far: Tensor, at: Tensor) -> Tensor:
        longer = so_far.op("StringConcat", texts.like(" ")).op("StringConcat", pieces.take(at, axis=1))
        return (counts > at).op("Where", longer, so_far, dtype=object)

    steps = counts.like(1).op("Range", counts.op("ReduceMax", keepdims=0), 1)
    return texts.graph.reduce(extended, steps, pieces.take(0, axis=1))


def _respelled(texts: Tensor, notation: Notation) -> Tensor:
    """A vector of texts without the habits that the readers take off a category."""
    for character in NO_BREAK_SPACES:
        texts = _with_spaces(texts, character)
    for character in _PADDING:
        outside = f"[ {_PADDING}]*[^{character}]*[ {_PADDING}]*"
        texts = _where(texts, outside, _with_spaces(texts, character), texts)
    texts = _split(texts, maxsplit=0)[0].reshape(-1)
    texts = _where(texts, r"-?\d+\.0+", _split(texts, delimiter=".", maxsplit=1)[0].take(0, axis=1), texts)
    if not notation.digits:
        return texts
    codes = _where(texts, _CODE, texts, texts.like("0")).astype(np.int64).astype(object)
    return _where(texts, _CODE, codes, texts)


def _texts(column: Tensor, notation: Notation) -> Tensor:
    """Texts of shape (n, 1) as a vector. They are respelled only if one of them needs it."""
    # One more row, since a split of nothing but empty texts would have no column.
    texts = join([column.like(["x"]), column.reshape(-1)], axis=0)
    odd = _matches(texts, rf" .*|.* |.*[{_PADDING}{NO_BREAK_SPACES}].*|-?\d+\.0+|0\d+").astype(np.int64)
    once = odd.like(0).op("Range", odd.op("ReduceMax", keepdims=0), 1)
    return column.graph.reduce(lambda texts, _: _respelled(texts, notation), once, texts).slice(
        1, 2**62, axis=0
    )
