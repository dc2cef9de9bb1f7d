"""Find the samples and the labels among the named arrays of a container."""

import re
from collections.abc import Mapping

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.stored import StoredArray, is_vector
from rvfldl_dask.storage._readers.types import Expected
from rvfldl_dask.storage._readers.words import LABEL_WORDS, SAMPLE_WORDS, listed, split_and_word

Arrays = Mapping[str, StoredArray]


def _split(key: str) -> str | None:
    return split_and_word(key)[0]


def _word(key: str) -> str:
    return split_and_word(key)[1]


def _folder(key: str) -> str:
    return key.rpartition("/")[0]


def _contents(arrays: Arrays) -> str:
    return listed(
        [f"{key} ({' x '.join(map(str, array.shape)) or 'scalar'})" for key, array in arrays.items()]
    )


def _given(key: str, arrays: Arrays, name: str, flag: str) -> str:
    if key.strip("/") not in arrays:
        raise InputError(f"{name} has no array {key!r} ({flag}); it has {_contents(arrays)}")
    return key.strip("/")


def samples_key(arrays: Arrays, name: str, options: ReadOptions, expected: Expected) -> tuple[str, list[str]]:
    """The key of the samples, and a note if there was a split to choose."""
    if options.x_key is not None:
        return _given(options.x_key, arrays, name, "--x-key"), []
    keys = [
        key
        for key, array in arrays.items()
        if key != options.y_key
        and _word(key) not in LABEL_WORDS
        and (_word(key) in SAMPLE_WORDS or (array.dtype.kind in "biufO" and not is_vector(array.shape)))
    ] or (list(arrays) if len(arrays) == 1 else [])
    keys = [key for key in keys if _word(key) in SAMPLE_WORDS] or keys
    wanted = options.split or _split(options.y_key or "") or expected.split
    chosen = [key for key in keys if _split(key) == wanted]
    if not chosen and wanted == "test" and options.split is None:
        chosen = [key for key in keys if _split(key) == "validation"]
    if not chosen and options.split and any(map(_split, keys)):
        raise InputError(f"{name} has no {options.split} split; it has {_contents(arrays)}")
    chosen = chosen or keys
    if len(chosen) != 1:
        problem = "could hold the samples in several arrays" if chosen else "has no matrix of samples"
        raise InputError(f"{name} {problem}; choose with --x-key. It has {_contents(arrays)}")
    others = [key for key in keys if key != chosen[0]]
    if not others:
        return chosen[0], []
    return chosen[0], [f"reading {chosen[0]}, not {listed(others)} (--split or --x-key chooses)"]


def labels_key(arrays: Arrays, x_key: str | None, name: str, options: ReadOptions) -> str | None:
    """The key of the labels that go with `x_key`, or None. Without `x_key` the container holds only labels."""
    if options.y_key is not None:
        return None if options.y_key == "none" else _given(options.y_key, arrays, name, "--y-key")
    keys = [key for key in arrays if key != x_key and _word(key) != "imageshape"]
    if x_key is not None:
        keys = [key for key in keys if _split(key) == _split(x_key)]
        keys = [key for key in keys if _folder(key) == _folder(x_key)] or [
            key for key in keys if _word(key) in LABEL_WORDS
        ]
    named = [key for key in keys if _word(key) in LABEL_WORDS]
    if len(named) == 1:
        return named[0]
    keys = named or [key for key in keys if not re.search(r"(ids?|idx|index|indices|names?)$", _word(key))]
    if x_key is not None:
        # Labels as rows of a matrix count only under a label's name or as savez's second array.
        lengths = {*arrays[x_key].shape[:1], *arrays[x_key].shape[-1:]}
        keys = [key for key in keys if lengths & set(arrays[key].shape) - {1}]
        keys = [key for key in keys if named or is_vector(arrays[key].shape) or key == "arr_1"]
    if len(keys) > 1 or (named and not keys):
        raise InputError(
            f"{name} could hold the labels in {listed(keys or named)}; choose with --y-key (none for no labels)"
        )
    return keys[0] if keys else None
