"""The terms of texts, against a plain search for substrings."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rvfldl_dask._data import terms as module
from rvfldl_dask._data.terms import fit_terms

FOLDED = {"A": "a", "\uff21": "a", ",": " ", "\n": " ", "\0": " ", "É": "é"}
TEXTS = st.lists(st.text([*FOLDED, *"ab é好の😀 "], max_size=30), min_size=1, max_size=8)


def vectors(terms, texts):
    return np.vstack([block.toarray() for block in terms.vectors(texts)])


@given(TEXTS, TEXTS, st.booleans())
def test_a_vector_counts_each_term_wherever_it_is_a_substring(learned, later, with_grams):
    terms = fit_terms([*learned, "ab a"], np.full(len(learned) + 1, 10), with_grams)
    folded = [f" {text.translate(str.maketrans(FOLDED))} " for text in learned + later]
    counts = [[len(re.findall(f"(?={term})", text)) for term in terms.unpacked()] for text in folded]
    expected = np.sqrt(counts) * terms.idf
    expected /= np.linalg.norm(expected, axis=1, keepdims=True).clip(1e-9)
    assert_allclose(vectors(terms, learned + later), expected, atol=1e-12)


def test_terms_are_words_pairs_and_syllables_that_ten_rows_hold():
    texts = ["Very good, thanks", "very GOOD", "secret " * 50, "很好"]
    terms = fit_terms(texts, np.array([6, 4, 9, 10]), with_grams=False)
    assert set(terms.unpacked()) == {" very ", " good ", " very good ", "很", "好", "很好", " 很好 "}
    assert_allclose(terms.idf, 1 + np.log(29 / 10), rtol=1e-6)


def test_the_vocabulary_and_the_length_read_are_bounded(monkeypatch):
    monkeypatch.setattr(module, "_MOST_TERMS", 20)
    monkeypatch.setattr(module, "_CHARACTERS_AT_ONCE", 50)
    texts = [f"common word{number}" for number in range(100)]
    terms = fit_terms(texts, np.full(100, 10), with_grams=False)
    assert len(terms) == 20
    assert " common " in terms.unpacked()
    assert vectors(terms, ["x " * 1990 + "common", "x " * 2000 + "common"]).any(axis=1).tolist() == [1, 0]
