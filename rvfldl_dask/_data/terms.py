"""The terms of a text: its words, its pairs of words and its character n-grams, in any script.

Characters are folded one by one, and a term is a substring of the folded text, with a space where it starts
or ends a word. So a text needs no tokeniser, here or in an exported file.
"""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from rvfldl_dask._stored import Array, stored

MOST_CHARACTERS = 4000  # the rest of a text is not read
FEWEST_ROWS = 10  # so that no term gives a row away
_MOST_TERMS, _LONGEST_TERM = 2**15, 24
_CHARACTERS_AT_ONCE, _MOST_CANDIDATES = 2**17, 2**21
SPACE = ord(" ")
_FIRST_SYLLABLE = 0x2E80  # from here on, one or two characters can be a word: Han, kana, Hangul, emoji
_BASE = 0x9E3779B97F4A7C15


@cache
def folding() -> Array:
    """What each character below 2^16 is read as: in lower case and plain width, or as a space."""

    def folded(character: str) -> int:
        category = unicodedata.category(character)
        if category[0] in "PZ" or category in ("Cc", "Sm", "Sk"):
            return SPACE
        plain = unicodedata.normalize("NFKC", character).lower()
        return ord(plain if len(plain) == 1 else character.lower()[0])

    return np.array([folded(chr(code)) for code in range(2**16)], np.uint32)


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _hashes(codes: Array, starts: Array, stops: Array) -> Array:
    """A polynomial hash of each substring, from the sums of all prefixes."""
    powers, inverses = (
        np.full(len(codes), base, np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), (codes * powers).cumsum()])
    return (sums[stops] - sums[starts]) * inverses[starts]


def _spans(codes: Array, with_grams: bool) -> tuple[Array, Array]:
    """Where each term starts and stops. Punctuation beside a space makes two spaces, which part a pair."""
    is_letter = codes != SPACE
    spaces = np.flatnonzero(~is_letter)
    is_word = np.diff(spaces) > 1
    words, pairs = np.flatnonzero(is_word), np.flatnonzero(is_word[1:] & is_word[:-1])
    starts, stops = [spaces[words], spaces[pairs]], [spaces[words + 1] + 1, spaces[pairs + 2] + 1]
    is_syllable = codes >= _FIRST_SYLLABLE
    grams = {1: is_syllable, 2: is_syllable[1:] & is_syllable[:-1]}
    if with_grams:  # one with a space at each end is a word already
        grams[3] = is_letter[1:-1] & (is_letter[:-2] | is_letter[2:])
        grams[4] = is_letter[1:-2] & is_letter[2:-1] & (is_letter[:-3] | is_letter[3:])
    for length, is_start in grams.items():
        starts.append(np.flatnonzero(is_start))
        stops.append(starts[-1] + length)
    return np.concatenate(starts), np.concatenate(stops)


@dataclass(frozen=True)
class _Occurrences:
    """The terms in the `texts` of a list, which are joined and folded in `codes`."""

    texts: slice
    codes: Array
    starts: Array
    stops: Array
    owners: Array
    hashes: Array

    def counts(self, terms: Array, n_terms: int) -> sparse.csr_array:
        """How often each text holds each term, given each occurrence's term or -1."""
        places = self.owners[terms >= 0], terms[terms >= 0]
        shape = self.texts.stop - self.texts.start, n_terms
        return sparse.csr_array((np.ones(len(places[0])), places), shape)


def _occurrences(texts: Sequence[str], with_grams: bool) -> Iterator[_Occurrences]:
    lengths = np.array([min(len(text), MOST_CHARACTERS) + 2 for text in texts])
    firsts = np.unique(lengths.cumsum() // _CHARACTERS_AT_ONCE, return_index=True)[1].tolist()
    for some in map(slice, firsts, [*firsts[1:], len(texts)]):
        codes = code_points("".join(f" {text[:MOST_CHARACTERS]} " for text in texts[some]))
        codes = np.where(codes < 2**16, folding().take(codes, mode="clip"), codes)
        starts, stops = _spans(codes, with_grams)
        owners = np.arange(some.stop - some.start, dtype=np.int32).repeat(lengths[some])[starts]
        yield _Occurrences(some, codes, starts, stops, owners, _hashes(codes, starts, stops))


def _places(hashes: Array, known: Array) -> Array:
    """Each hash's place among the known ones, or -1. Arrow's hash table is five times as fast as a search."""
    from pyarrow import compute as pc

    from rvfldl_dask.storage._segments import to_arrow

    places = pc.index_in(to_arrow(hashes), to_arrow(known))
    return np.from_dlpack(places.fill_null(to_arrow(np.array([-1], np.int32))[0]))


@stored("text-terms")
@dataclass(frozen=True)
class Terms:
    """A column's vocabulary, as bytes of JSON with the shortest terms first, and each term's `idf`."""

    packed: Array
    idf: Array
    with_grams: bool

    def __len__(self) -> int:
        return len(self.idf)

    def unpacked(self) -> list[str]:
        return json.loads(self.packed.tobytes())

    @cached_property
    def _hashes(self) -> Array:
        terms = self.unpacked()
        edges = np.cumsum([0, *map(len, terms)])
        return _hashes(code_points("".join(terms)), edges[:-1], edges[1:])

    def vectors(self, texts: Sequence[str]) -> Iterator[sparse.csr_array]:
        """Blocks of tf-idf rows of unit length, with the root of each count as its tf."""
        for found in _occurrences(texts, self.with_grams):
            rows = found.counts(_places(found.hashes, self._hashes), len(self))
            rows.data = np.sqrt(rows.data) * self.idf[rows.indices]
            owners = np.arange(rows.shape[0]).repeat(np.diff(rows.indptr))
            rows.data /= np.sqrt(np.bincount(owners, rows.data**2))[owners]
            yield rows


def fit_terms(texts: Sequence[str], n_rows: Array, with_grams: bool) -> Terms:
    """The commonest terms of distinct texts, in random order, each of which stands for so many rows."""
    codes, parts, offset = [], [], 0
    for found in _occurrences(texts, with_grams):
        hashes, terms = np.unique(found.hashes, return_inverse=True)
        examples = np.empty(len(hashes), np.intp)
        examples[terms] = np.arange(len(terms))
        holders = n_rows[found.texts] @ found.counts(terms, len(hashes)).sign()
        parts.append((hashes, holders, offset + found.starts[examples], offset + found.stops[examples]))
        codes.append(found.codes.tobytes().decode("utf-32-le"))
        offset += len(found.codes)
        if sum(len(part[0]) for part in parts) > _MOST_CANDIDATES:
            break
    hashes, holders, starts, stops = map(np.concatenate, zip(*parts, strict=True))
    _, examples, terms = np.unique(hashes, return_index=True, return_inverse=True)
    holders, starts, stops = np.bincount(terms, holders), starts[examples], stops[examples]
    kept = np.flatnonzero((holders >= FEWEST_ROWS) & (stops - starts <= _LONGEST_TERM))
    kept = kept[np.argsort(-holders[kept], kind="stable")[:_MOST_TERMS]]
    kept, joined = kept[np.argsort((stops - starts)[kept], kind="stable")], "".join(codes)
    packed = json.dumps([joined[start:stop] for start, stop in zip(starts[kept], stops[kept], strict=True)])
    idf = 1 + np.log(n_rows[: found.texts.stop].sum() / holders[kept])
    return Terms(np.frombuffer(packed.encode(), np.uint8), idf.astype(np.float32), with_grams)
