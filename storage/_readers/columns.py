"""Decide which columns of a table are features, which hold the labels, and which are neither."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._readers import labels
from rvfldl_dask.storage._readers.options import ReadOptions
from rvfldl_dask.storage._readers.types import Array, Expected
from rvfldl_dask.storage._readers.words import LABEL_WORDS, is_counting, listed, plain

Kind = Literal["whole", "fraction", "bool", "text", "empty"]
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ONE_HOT = re.compile(r"((?:labels?|class|target|category|y)(?:[_=. -]|(?=\d+$))).+", re.IGNORECASE)


@dataclass(frozen=True)
class Sketch:
    """What a table's first rows show. `values` gives a column of them: floats if numeric, otherwise str."""

    where: str
    names: Sequence[str] | None
    kinds: Sequence[Kind]
    values: Callable[[int], Array] = lambda column: np.empty(0)
    index_columns: Sequence[int] = ()

    def title(self, column: int) -> str | int:
        return self.names[column] if self.names is not None and self.names[column] else column

    def titles(self, columns: Sequence[int]) -> str:
        return listed([repr(self.title(column)) for column in columns])

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        return self._positions(_comparable)

    @cached_property
    def loose_positions(self) -> dict[str, list[int]]:
        return self._positions(plain)

    def _positions(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for column, name in enumerate(self.names or ()):
            positions.setdefault(key(name), []).append(column)
        return positions


@dataclass(frozen=True)
class Columns:
    """Positions in the file. Several label columns are one-hot, and `classes` names what each stands for."""

    features: list[int]
    labels: list[int] = field(default_factory=list)
    labels_from: str | None = None
    classes: list[str] | None = None
    feature_names: tuple[str, ...] | None = None
    blank: list[int] = field(default_factory=list)
    notes: tuple[str, ...] = ()

    def decode(self, one_hot: Array) -> tuple[Array, dict[int, str]]:
        places, faults = labels.from_one_hot(one_hot)
        return (places if self.classes is None else labels.from_texts(self.classes)[places]), faults


def _comparable(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _named(sketch: Sketch, name: str) -> int | None:
    """The column of this name; failing that, the only one that differs just in case or punctuation."""
    found = sketch.positions.get(_comparable(name))
    if found is None and not re.fullmatch(r"-?\d*", name):
        found = sketch.loose_positions.get(plain(name), [])
        found = found if len(found) == 1 and plain(name) else None
    if found and len(found) > 1:
        raise InputError(f"{sketch.where} has {len(found)} columns named {name!r}")
    return found[0] if found else None


def _find(sketch: Sketch, wanted: str | int, flag: str) -> list[int]:
    """The columns that a flag's value means: by name, pattern, index or range."""
    present = sorted(set(range(len(sketch.kinds))) - _blank_columns(sketch))
    text = str(wanted)
    if isinstance(wanted, str) and (column := _named(sketch, text)) is not None and "*" not in text:
        return [column]
    text = {"first": "0", "last": "-1"}.get(text, text)
    found: list[int] = []
    if re.fullmatch(r"-?\d{1,9}", text):
        among = present if int(text) < 0 else range(len(sketch.kinds))
        found = [among[int(text)]] if -len(among) <= int(text) < len(among) else []
    elif match := re.fullmatch(r"(-?\d{1,9})?:(-?\d{1,9})?", text):
        found = present[slice(*(None if edge is None else int(edge) for edge in match.groups()))]
    elif text.endswith("*"):
        found = [column for column, name in enumerate(sketch.names or ()) if name.startswith(text[:-1])]
    if not found:
        has = f"{len(present)} columns and no header" if sketch.names is None else listed(sketch.names)
        raise InputError(f"{sketch.where} has no column {wanted!r} ({flag}); it has {has}")
    return found


def _index_columns(sketch: Sketch) -> list[int]:
    """The leading columns in which pandas or R wrote the row index."""
    if sketch.index_columns:
        return list(sketch.index_columns)
    found: list[int] = []
    for column, name in enumerate((sketch.names or ())[:-1]):
        values = sketch.values(column)
        numbering = sketch.kinds[column] == "whole" and len(np.unique(values)) == len(values)
        if not (_UNNAMED.fullmatch(name) or (name in ("index", "level_0") and numbering)):
            break
        found.append(column)
    return [column for column in found if sketch.kinds[column] != "empty"]


def _by_name(sketch: Sketch, among: list[int]) -> list[int]:
    names = sketch.names or ()
    words = {plain(name) for name in names}
    found = [column for column in among if names and plain(names[column]) in LABEL_WORDS]
    # Beside an x, a y is a coordinate.
    found = [column for column in found if plain(names[column]) != "y" or not ("x" in words or found[1:])]
    if len(found) > 1:
        raise InputError(
            f"{sketch.where}: the labels could be in {sketch.titles(found)}; "
            "choose with --label-column, and leave out the others with --ignore-column"
        )
    if found or not names:
        return found
    prefixes = {column: match[1] for column in among if (match := _ONE_HOT.fullmatch(names[column]))}
    group = list(prefixes)
    if (
        len(group) > 1
        and len(set(prefixes.values())) == 1
        and "text" not in {sketch.kinds[at] for at in group}
    ):
        rows = np.column_stack([sketch.values(column) for column in group])
        if len(labels.from_one_hot(rows)[1]) <= len(rows) // 2:
            return group
    return []


def _by_kind(sketch: Sketch, among: list[int]) -> list[int]:
    texts = [column for column in among if sketch.kinds[column] == "text"]
    if len(texts) > 1:
        raise InputError(
            f"{sketch.where}: the columns {sketch.titles(texts)} hold text; "
            "choose the labels with --label-column, and leave out the others with --ignore-column"
        )
    return texts


def _by_known_classes(sketch: Sketch, ends: list[int], classes: Sequence[str]) -> list[int]:
    known = {float(text) for text in classes if re.fullmatch(r"[+-]?\d+(\.\d*)?", text)}
    seen = {column: set(sketch.values(column).tolist()) for column in ends}
    fitting = [column for column in ends if seen[column] <= known]
    # A border pixel is always 0, which is also a class.
    varied = [column for column in fitting if len(seen[column]) > 1]
    return varied if len(varied) == 1 and 2 * len(seen[varied[0]]) > len(known) else fitting


def _by_look(sketch: Sketch, among: list[int], expected: Expected) -> list[int]:
    """A numeric first or last column that stands out from the rest as labels."""
    if expected.n_features not in (None, len(among) - 1):
        return []  # the width is wrong either way, and that is the error to give
    ends = [among[0], among[-1]]
    if expected.classes and len(found := _by_known_classes(sketch, ends, expected.classes)) == 1:
        return found
    ends = [column for column in ends if sketch.kinds[column] in ("whole", "bool")]
    if sketch.names is not None and not is_counting([sketch.names[column] for column in among]):
        stems = {column: re.sub(r"\d+", "#", sketch.names[column]) for column in among}
        stem, count = Counter(stems.values()).most_common(1)[0]
        odd = [column for column in among if stems[column] != stem]
        if count > 1 and len(odd) <= 1 and set(odd) <= {among[0], among[-1]}:
            return [column for column in odd if column in ends]
    sizes = {column: len(np.unique(sketch.values(column))) for column in ends}
    n_rows = len(sketch.values(among[0]))
    ends = [column for column in ends if sizes[column] < n_rows or n_rows < 50]
    if not ends:
        return []
    fractions = sum(sketch.kinds[column] == "fraction" for column in among)
    if len(ends) == 1 and 1 < sizes[ends[0]] <= n_rows / 2 and 2 * fractions >= len(among):
        return ends
    raise InputError(
        f"{sketch.where}: cannot tell which of the {len(among)} columns holds the labels; give "
        "--label-column with a name, an index from 0, first, last or none (for one-hot columns, "
        "a pattern such as 'digit_*' or a range such as 64:74)"
    )


def _label_columns(sketch: Sketch, among: list[int], matched: bool, expected: Expected) -> list[int]:
    """Find the labels among the columns still free. `matched` says that the features are already taken."""
    if not among or (matched and expected.labels == "ignored"):
        return []
    if found := _by_name(sketch, among) or _by_kind(sketch, among):
        return found
    if matched:
        whole = [column for column in among if sketch.kinds[column] in ("whole", "bool")]
        found = whole if len(among) == 1 else _by_known_classes(sketch, whole, expected.classes or ())
        return found if len(found) == 1 else []
    return [] if len(among) in (1, expected.n_features) else _by_look(sketch, among, expected)


def _match(sketch: Sketch, expected: Expected, taken: set[int]) -> list[int] | None:
    """The expected features' columns, by name. None where either side has no names to go by."""
    if sketch.names is None or expected.feature_names is None:
        return None
    found = [_named(sketch, name) for name in expected.feature_names]
    lacking = [
        name for name, at in zip(expected.feature_names, found, strict=True) if at is None or at in taken
    ]
    if not lacking and len(set(found)) == len(found):
        return [column for column in found if column is not None]
    numbered = [name for name in sketch.names if name.isdigit()]
    if len(lacking) == len(found) and (is_counting(expected.feature_names) or is_counting(numbered)):
        return None
    raise InputError(
        f"{sketch.where} lacks the column{'s' * (len(lacking) != 1)} {listed(list(map(repr, lacking)))}, "
        f"which {expected.owner} has"
    )


def match_names(where: str, names: Sequence[str] | None, expected: Expected) -> list[int] | None:
    """The places of the expected features among `names`, or None where columns go by position."""
    return _match(Sketch(where, names, ()), expected, set())


def _given_labels(
    sketch: Sketch, options: ReadOptions, index: list[int], expected: Expected
) -> list[int] | None:
    wanted = options.label_column
    if options.labels is not None or (wanted == "none" and "none" not in sketch.positions):
        return []
    if wanted is None:
        return None
    try:
        found = _find(sketch, wanted, "--label-column")
    except InputError:
        if expected.labels == "ignored":
            return None
        raise
    if found == [0] and 0 in index and len(np.unique(sketch.values(0))) == len(sketch.values(0)):
        return [len(index)]  # row numbers are no labels, so the first column of the data is meant
    return found


def _describe(sketch: Sketch, columns: Columns) -> Columns:
    """Add the words for the user, and the names of the features and of one-hot classes."""
    titles = [sketch.title(column) for column in columns.labels]
    if len(titles) == 1:
        columns = replace(columns, labels_from=f"column {titles[0]!r}")
    elif titles:
        columns = replace(columns, labels_from=f"one-hot columns {titles[0]!r} to {titles[-1]!r}")
        if sketch.names is not None and not all(str(title).isdigit() for title in titles):
            prefixes = {
                match[0] if (match := re.match(r".*?[_=. -]|\D+(?=\d+$)", str(t))) else "" for t in titles
            }
            cut = len(prefixes.pop()) if len(prefixes) == 1 else 0
            columns = replace(columns, classes=[str(title)[cut:] or str(title) for title in titles])
    if sketch.names is None or columns.feature_names is not None:
        return columns
    names = tuple(_comparable(sketch.names[column]) for column in columns.features)
    if len(set(names)) < len(names) or "" in names:
        note = "some column names are empty or repeated, so columns go by position"
        return replace(columns, notes=(*columns.notes, note))
    return replace(columns, feature_names=names)


def choose_columns(sketch: Sketch, options: ReadOptions, expected: Expected) -> Columns:
    index = _index_columns(sketch)
    label = _given_labels(sketch, options, index, expected)
    taken = {column for wanted in options.ignore_columns for column in _ignored(sketch, wanted, expected)}
    taken |= set(label or ())
    blank = _blank_columns(sketch) - taken
    taken |= blank
    features = _match(sketch, expected, taken)
    taken |= set(features or ())
    index = [column for column in index if column not in taken]
    notes = [f"column {sketch.title(column)!r} is a row index, and is left out" for column in index]
    free = [column for column in range(len(sketch.kinds)) if column not in taken and column not in index]
    if label is None:
        label = _label_columns(sketch, free, features is not None, expected)
        free = sorted(set(free) - set(label))
        if not label and features is None and expected.labels == "read":
            notes.append("no column looks like labels (--label-column chooses one)")
    if features is not None and free:
        extra = sketch.titles(free)
        if not expected.adapt:
            raise InputError(f"{sketch.where} has {extra}, which {expected.owner} lacks; see --ignore-column")
        notes.append(f"{expected.owner} does not use {extra}")
    names = None if features is None else expected.feature_names
    features = free if features is None else features
    _check_features(sketch, features)
    if names is None and _numbers_rows(sketch, features[0]):
        notes.append(f"column {sketch.title(features[0])!r} counts the rows; --ignore-column leaves it out")
    label = label if expected.labels == "read" else []
    return _describe(
        sketch, Columns(features, label, feature_names=names, blank=sorted(blank), notes=tuple(notes))
    )


def _ignored(sketch: Sketch, wanted: str | int, expected: Expected) -> list[int]:
    try:
        return _find(sketch, wanted, "--ignore-column")
    except InputError:
        # The first file checks the spelling; a later one may simply lack the column.
        if expected.n_features is None:
            raise
        return []


def _blank_columns(sketch: Sketch) -> set[int]:
    """Columns with neither name nor values, such as a trailing delimiter makes. Without a header, a gap
    between others may be missing values, so it does not count."""
    blank = {at for at, kind in enumerate(sketch.kinds) if kind == "empty" and sketch.title(at) == at}
    filled = [at for at in range(len(sketch.kinds)) if at not in blank]
    return blank if sketch.names is not None else {at for at in blank if not filled[0] < at < filled[-1]}


def _numbers_rows(sketch: Sketch, column: int) -> bool:
    values = sketch.values(column)
    return sketch.kinds[column] == "whole" and len(values) > 5 and bool((np.diff(values) == 1).all())


def _check_features(sketch: Sketch, features: list[int]) -> None:
    if not features:
        raise InputError(
            f"{sketch.where} has no columns of features; if its values run together, give --delimiter"
        )
    for column in features:
        if sketch.kinds[column] == "text":
            example = next((text for text in sketch.values(column).tolist() if text), "")
            raise InputError(
                f"{sketch.where}: column {sketch.title(column)!r} holds text such as {example[:40]!r}, and "
                "features must be numbers; leave it out with --ignore-column, or make it the --label-column"
            )


def array_columns(where: str, width: int, options: ReadOptions, has_labels: bool) -> Columns | None:
    """The columns of a plain matrix, where the user picked some; None if all are features."""
    if has_labels or options.label_column is None:
        options = replace(options, label_column="none")
    if options.label_column == "none" and not options.ignore_columns:
        return None
    kinds: list[Kind] = ["fraction"] * width
    return choose_columns(Sketch(where, None, kinds), options, Expected())
