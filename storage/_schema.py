"""The one description of a table: in a file that is being read, a store, a source of rows and a model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array, from_values, stored

TaskName = Literal["classification", "regression"]


# A feature's name, or else its place; -1 for the weight; -2 and below for targets; None for the table.
NotationKey = str | int | None


@stored("notation")
@dataclass(frozen=True)
class Notation:
    """How a column's values are written. What no value has shown yet is None.

    Attributes
    ----------
    decimal : the decimal mark, which is the whole table's
    unit : "%" for percentages, ":" for durations and times of day, or "" for plain numbers
    currency : the sign that amounts may carry
    day_first : whether 01/02/2024 is in February
    first_year : the earliest that a year of two digits can be
    zone : the time zone of times that state none; "" if no time states one
    digits : codes are padded with zeros, or stripped of them, to this many digits; 0 leaves them as they are
    true : how a category spells true
    """

    decimal: str | None = None
    unit: str | None = None
    currency: str | None = None
    day_first: bool | None = None
    first_year: int | None = None
    zone: str | None = None
    digits: int | None = None
    true: str | None = None

    def __or__(self, other: "Notation | None") -> "Notation":
        """This, with what it leaves open taken from the other."""
        return self if other is None else Notation(**other.stated | self.stated)

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@stored("schema")
@dataclass(frozen=True)
class Schema:
    """A table's columns and their roles.

    In a block of rows a time is its seconds since 1970, a category is a hash of its text, and a gap is NaN.

    Attributes
    ----------
    n_features : 0 while nothing is known
    column_kinds : None where all are numbers
    label_column : the one column that the labels came from, if a header named it
    target_names : None unless the labels are numeric targets, of shape (n, targets)
    id_columns : kept as they are, and no features. The key and group columns are among them.
    empty_columns : the features that have had no value, so that their kinds are open
    task : what the labels are for; None without labels
    time_column : the feature that orders the rows; None to find it, and "none" if there is none
    group_column : rows that share its value stay on one side of every split
    key_columns : together they name a row
    weight_column : holds each row's weight, and is no feature
    ignored_columns : columns that the user has left out
    text_columns : categories that the user has declared to be text, whose words a model is to read
    notations : how the columns were written, where that is not plain; None where nothing is remembered
    """

    n_features: int = 0
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    column_kinds: tuple[str, ...] | None = None
    label_column: str | None = None
    target_names: tuple[str, ...] | None = None
    id_columns: tuple[str, ...] = ()
    empty_columns: tuple[int, ...] = ()
    task: TaskName | None = None
    time_column: str | None = None
    group_column: str | None = None
    key_columns: tuple[str, ...] = ()
    weight_column: str | None = None
    ignored_columns: tuple[str, ...] = ()
    notations: tuple[tuple[NotationKey, Notation], ...] | None = None
    text_columns: tuple[str, ...] = ()

    @staticmethod
    def from_document(document: Mapping[str, Any]) -> "Schema":
        """From a store's manifest."""
        values: dict[str, Any] = {}
        for item in fields(Schema):
            if (value := document.get(item.name)) is not None:
                values[item.name] = tuple(value) if isinstance(value, list) else value
        if "notations" in values:
            values["notations"] = tuple((key, Notation(**stated)) for key, stated in values["notations"])
        return Schema(**values)

    def to_document(self) -> dict[str, Any]:
        notations = self.notations and [(key, notation.stated) for key, notation in self.notations]
        return vars(self.schema) | {"notations": notations}

    @property
    def schema(self) -> "Schema":
        """Without what a subclass adds."""
        return from_values(Schema, vars(self))

    @property
    def kinds(self) -> Array:
        return np.array(self.column_kinds or ("number",) * self.n_features)

    @property
    def decimal(self) -> str | None:
        return next((notation.decimal for key, notation in self.notations or () if key is None), None)

    def notation(self, index: int) -> Notation:
        """Of a feature."""
        found = dict(self.notations or ())
        return found.get(index) or found.get(
            self.feature_names[index] if self.feature_names else index, Notation()
        )

    def with_notations_of(self, later: "Schema") -> "Schema":
        """With what later rows were the first to show."""
        if self.notations is None:
            return self
        mine = dict(self.notations)
        joined = mine | {key: mine.get(key, theirs) | theirs for key, theirs in later.notations or ()}
        return replace(self, notations=tuple(joined.items()))

    def mismatch(self, other: "Schema") -> str | None:
        """How data differs from this model's columns, if it does."""
        if other.n_features != self.n_features:
            return f"the data has {other.n_features} features, the model {self.n_features}"
        for mine, theirs in zip(self.feature_names or (), other.feature_names or (), strict=False):
            if mine != theirs:
                return f"the data has the column {theirs!r} where the model has {mine!r}"
        for at in np.setdiff1d(
            np.flatnonzero(self.kinds != other.kinds), self.empty_columns + other.empty_columns
        ):
            name = self.column(int(at))
            return f"{name} is a {other.kinds[at]} in the data, and a {self.kinds[at]} in the model"
        return None

    def require(self, other: "Schema") -> None:
        if reason := self.mismatch(other):
            raise InputError(reason)

    def column(self, index: int) -> str:
        """A column, as messages name it."""
        return f"column {self.feature_names[index]!r}" if self.feature_names else f"column {index}"
