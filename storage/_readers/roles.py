"""Decide which columns of a table are features, labels, IDs, keys or weights, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._columns.samples import Sample
from rvfldl_dask.storage._options import ReadOptions
from rvfldl_dask.storage._readers.columns import FileColumns, comparable
from rvfldl_dask.storage._readers.label_column import find_labels, given_labels
from rvfldl_dask.storage._readers.types import Expected
from rvfldl_dask.storage._schema import Schema

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid|key))|.*[a-z]I[dD]")
_ROLES = {"id": "IDs", "key": "key", "group": "groups", "weight": "weights", "time": "times"}


@dataclass(frozen=True)
class Roles:
    """Positions in the file, and a `schema` of their names. Several label columns are one-hot, or targets."""

    features: list[int]
    labels: list[int]
    ids: list[int]
    schema: Schema
    weight: Sequence[int] = ()
    clock: Sequence[int] = ()
    categorical: Sequence[int] = ()
    blank: Sequence[int] = ()
    notes: tuple[str, ...] = ()


def _index_columns(file: FileColumns) -> list[int]:
    """The leading columns in which pandas or R wrote the row index."""
    found: list[int] = []
    for column, name in enumerate((file.names or ())[:-1]):
        numbering = name in ("index", "level_0") and file.looking([column], "whole")
        if not (_UNNAMED.fullmatch(name) or (numbering and file.distinct(column) == 1)):
            break
        found.append(column)
    return list(file.index_columns) or [column for column in found if not file.looking([column], "empty")]


def _looks_like_id(file: FileColumns, column: int) -> bool:
    values, look = file.columns[column].values, file.columns[column].look
    if len(values) < 6 or look not in ("whole", "category"):
        return False
    is_code = look == "category" and np.mean([" " not in cell and cell.isascii() for cell in values]) > 0.5
    if _ID_NAME.fullmatch(str(file.title(column))) or (is_code and len(values) >= 12):
        return file.distinct(column) > 0.9
    steps = np.diff(values) if look == "whole" else np.zeros(1)
    return bool((steps == 1).all() or (len(values) >= 20 and (steps > 0).all()))


class RoleChooser:
    def __init__(self, file: FileColumns, options: ReadOptions, expected: Expected) -> None:
        self.file, self.options, self.expected = file, options, expected
        self.first = not expected.n_features  # it checks a flag's spelling; later ones may lack the column
        self.notes: list[str] = []

    def declared(self, role: str) -> list[int]:
        """A store needs a role's columns in each file. A model needs none but the IDs that are asked for."""
        file, expected, several = self.file, self.expected, role in ("id", "key")
        given, known = (getattr(side, f"{role}_column{'s' * several}") for side in (self.options, expected))
        names = given or known or ()
        if names == "none" and role == "time":
            return []
        predicted = expected.labels == "ignored" and role == "id"
        names = [names] if isinstance(names, str) else names
        found = file.find_all(names, f"--{role}-column", bool(given) and (predicted or not expected.adapt))
        if found[1:] and not several:
            raise InputError(f"{file.where}: --{role}-column takes one column, not {file.titles(found)}")
        if lacking := [name for name in names if not given and not file.find(name, "", False)]:
            fault = f"{file.lacks(lacking)}, in which {expected.owner} has its {_ROLES[role]}"
            if not expected.adapt:
                raise InputError(fault)
            if predicted or (role == "weight" and expected.labels == "read"):
                self.notes.append(f"warning: it{fault.removeprefix(file.where)}")
        return found

    def names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(comparable(str(self.file.title(at))) for at in columns)

    def ignored(self) -> list[int]:
        """A column that a store has left out stays out, so that it is not taken for a new one."""
        earlier = [at for name in self.expected.ignored_columns if (at := self.file.named(name)) is not None]
        return self.file.find_all(self.options.ignore_columns, "--ignore-column", self.first) + earlier

    def known_features(self, ignored: list[int]) -> tuple[str, ...] | None:
        gone = {*self.options.ignore_columns, *self.names(ignored)}
        return self.expected.feature_names and tuple(n for n in self.expected.feature_names if n not in gone)

    def feature_names(self, features: list[int], known: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """The `known` names are those of the first features."""
        if self.file.names is None:
            return None
        names = (*(known or ()), *(comparable(self.file.names[at]) for at in features[len(known or ()) :]))
        if len(set(names)) == len(names) and "" not in names:
            return names
        if known:
            raise InputError(
                f"{self.file.where} has new columns without names of their own; see --ignore-column"
            )
        self.notes.append("some column names are empty or repeated, so columns go by position")
        return None

    def choose(self, vectors: Sequence[int] = ()) -> Roles:
        """`vectors` are the columns that could each hold all the features."""
        file, options, expected = self.file, self.options, self.expected
        index, ignored, keys = _index_columns(file), self.ignored(), self.declared("key")
        labels, key_names = given_labels(file, options, expected, index), self.names(keys)
        is_bare = len({*keys, *(labels or ()), *index, *ignored, *file.blank}) == len(file.columns)
        if keys and labels and is_bare and not (self.first or expected.adapt):  # labels for stored rows
            return Roles([], labels, keys, Schema(0, (), id_columns=key_names, key_columns=key_names))
        group, clock, weight = map(self.declared, ("group", "time", "weight"))
        ids = list(dict.fromkeys(keys + self.declared("id") + group))
        texts = file.find_all(options.text_columns, "--text-column", self.first)
        categorical = file.find_all(options.categorical, "--categorical", self.first) + texts
        # A time that is part of the key stays a feature.
        aside = [at for at in ids if at not in clock] + weight
        blank = file.blank - {*ignored, *(labels or ()), *ids}
        known = self.known_features(ignored)
        features = file.match(known, expected.owner, {*ignored, *(labels or ()), *blank})
        for role, columns in (("the labels", labels), (f"a feature of {expected.owner}", features)):
            if both := [at for at in aside if at in (columns or ())]:
                other = "the weight" if both == weight else "an ID"
                raise InputError(f"{file.where}: {file.titles(both)} cannot be both {role} and {other}")
        taken = {*ignored, *(labels or ()), *blank, *aside, *(features or ())}
        self.notes += [
            f"column {file.title(at)!r} is a row index, and is left out" for at in index if at not in taken
        ]
        free = [at for at in range(len(file.columns)) if at not in taken and at not in index]
        vector = [at for at in vectors if at in free and features is None][:1]
        if labels is None:
            among = [at for at in free if at not in (*categorical, *vector, *clock)]
            labels = find_labels(file, among, features is not None or bool(vector), options, expected)
            free = [at for at in free if at not in labels]
            if not labels and self.first and expected.labels == "read":
                self.notes.append("no column looks like labels (--label-column chooses one)")
        if features is None:
            features, known = vector if vector and expected.adapt else free, None
        if (extra := sorted({*free} - {*features})) and expected.adapt:
            self.notes.append(f"{expected.owner} does not use {file.titles(extra)}")
        else:
            features = features + extra
        self.check(features, vectors, clock)
        if stray := [at for at in texts if not expected.adapt and (at not in features or not file.names)]:
            raise InputError(
                f"{file.where}: --text-column {file.titles(stray)} must be a feature with a name"
            )
        for at in features[:500] if self.first else ():
            if at not in categorical and _looks_like_id(file, at):
                advice = "--id-column or --ignore-column leaves it out"
                self.notes.append(f"column {file.title(at)!r} looks like an ID; {advice}")
        left_out = {*self.names(ignored if file.names else ())} - {*(expected.feature_names or ())}
        names = self.feature_names(features, known)
        named = Schema(
            feature_names=names,
            id_columns=self.names(ids),
            time_column=min(self.names(clock), default=None),
            group_column=min(self.names(group), default=None),
            key_columns=key_names,
            weight_column=min(self.names(weight), default=None),
            ignored_columns=tuple(sorted(left_out)),
            text_columns=tuple(name for at, name in zip(features, names or (), strict=False) if at in texts),
        )
        if expected.labels == "ignored":
            labels, weight = [], []
        return Roles(
            features, labels, ids, named, weight, clock, categorical, sorted(blank), tuple(self.notes)
        )

    def check(self, features: list[int], vectors: Sequence[int], clock: list[int]) -> None:
        file = self.file
        if not features:
            raise InputError(
                f"{file.where} has no columns of features; if they run together, give --delimiter"
            )
        if features[1:] and (found := [at for at in features if at in vectors]):
            why = "must be the only feature; --ignore-column leaves a column out"
            raise InputError(f"{file.where}: column {file.title(found[0])!r} holds vectors, which {why}")
        if clock and (clock[0] not in features or file.looking(clock, "category")):
            raise InputError(
                f"{file.where}: --time-column {file.titles(clock)} must be a feature of times or numbers"
            )


def matrix_roles(where: str, width: int, options: ReadOptions, has_labels: bool) -> Roles | None:
    """The columns of a plain matrix, where the user picked some; None if all are features."""
    label = "none" if has_labels or options.label_column is None else options.label_column
    if label == "none" and not options.ignore_columns:
        return None
    file = FileColumns(where, None, [Sample("fraction", np.empty(0))] * width)
    picked = ReadOptions(label_column=label, ignore_columns=options.ignore_columns)
    return RoleChooser(file, picked, Expected()).choose()
