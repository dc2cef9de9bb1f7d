"""What all rows of a store have in common, and which rows may join them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Literal

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._documents import Document

if TYPE_CHECKING:
    from rvfldl_dask.storage._columns import ColumnKind

_FOUNDING_CANDIDATES = 20
_LABELS = {None: "no labels", "classification": "labels", "regression": "numeric targets"}


@dataclass(frozen=True)
class Layout:
    """`column_kinds` is None where all are numbers. `empty_columns` have no value or sure kind yet."""

    n_features: int
    task: Literal["classification", "regression"] | None
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    column_kinds: "tuple[ColumnKind, ...] | None" = None
    label_column: str | None = None
    target_names: tuple[str, ...] | None = None
    id_columns: tuple[str, ...] = ()
    empty_columns: tuple[int, ...] = ()

    @classmethod
    def from_document(cls, document: Document) -> "Layout":
        values: Document = {"task": "classification" if document.get("labelled") else None}  # from format 1
        for item in fields(cls):
            if (value := document.get(item.name)) is not None:
                values[item.name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)

    @property
    def kinds(self) -> "tuple[ColumnKind, ...]":
        number: ColumnKind = "number"
        return self.column_kinds or (number,) * self.n_features

    def column_name(self, column: int) -> str:
        """How messages name a column."""
        return repr(self.feature_names[column]) if self.feature_names else f"{column} (counted from 0)"

    def admit(self, new: "Layout", source: str) -> tuple["Layout", list[int] | None]:
        """The layout after rows from `source` join, and the order in which to take their columns."""
        columns = None
        if self.feature_names and new.feature_names and self.feature_names != new.feature_names:
            columns = _match_columns(self.feature_names, new.feature_names, source)
        if self.image_shape and new.image_shape and self.image_shape != new.image_shape:
            mine, theirs = ("x".join(map(str, layout.image_shape or ())) for layout in (self, new))
            raise InputError(f"{source} has images of {theirs}, but the store has images of {mine}")
        if new.n_features != self.n_features:
            raise InputError(f"{source} has {new.n_features} features, but the store has {self.n_features}")
        self._require_same_target(new, source)
        joined = replace(
            self,
            feature_names=self.feature_names or new.feature_names,
            image_shape=self.image_shape or new.image_shape,
            label_column=self.label_column or new.label_column,
            id_columns=tuple(dict.fromkeys(self.id_columns + new.id_columns)),
        )
        return joined._with_kinds(new, columns or range(self.n_features), source), columns

    def admits(self, new: "Layout") -> bool:
        with suppress(InputError):
            return bool(self.admit(new, ""))
        return False

    def _require_same_target(self, new: "Layout", source: str) -> None:
        if new.task != self.task:
            mine = _LABELS[self.task] if self.task else "none"
            advice = f"; pass --task {self.task} if these are the same" if self.task and new.task else ""
            raise InputError(f"{source} has {_LABELS[new.task]}, but the store has {mine}{advice}")
        # As with classes, a single target may go by another name.
        targets = [layout.target_names or () for layout in (new, self)]
        if targets[0] != targets[1] and max(map(len, targets)) > 1:
            theirs, mine = map(_some, targets)
            raise InputError(f"{source} has the targets {theirs}, but the store has {mine}")

    def _with_kinds(self, new: "Layout", columns: Sequence[int], source: str) -> "Layout":
        if not (self.column_kinds or new.column_kinds or self.empty_columns):
            return self
        kinds, given = list(self.kinds), new.kinds
        empty, lacking = set(self.empty_columns), set(new.empty_columns)
        for at, place in enumerate(columns):
            if place in lacking:
                continue
            if at in empty:
                kinds[at] = given[place]
                empty.remove(at)
            elif kinds[at] != given[place]:
                raise InputError(
                    f"in {source}, column {self.column_name(at)} is a {given[place]}, "
                    f"but in the store it is a {kinds[at]}"
                )
        typed = None if set(kinds) == {"number"} else tuple(kinds)
        return replace(self, column_kinds=typed, empty_columns=tuple(sorted(empty)))


def founding_layout(sources: Iterable[tuple[Layout, int]]) -> Layout:
    """Of layouts and their numbers of rows, the one that admits most rows, so that no stray file sets it."""
    rows: Counter[Layout] = Counter()
    for layout, n_samples in sources:
        rows[layout] += n_samples
    largest = rows.most_common()

    def founded(layout: Layout) -> tuple[int, Layout]:
        total = 0
        for other, n_samples in largest:  # a layout without names takes those of the largest that has some
            with suppress(InputError):
                layout, total = layout.admit(other, "")[0], total + n_samples
        return total, layout

    candidates = dict(largest[:_FOUNDING_CANDIDATES])
    return max((founded(layout) for layout in rows if layout in candidates), key=lambda pair: pair[0])[1]


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


def _match_columns(wanted: Sequence[str], given: Sequence[str], source: str) -> list[int]:
    missing, extra = Counter(wanted) - Counter(given), Counter(given) - Counter(wanted)
    faults = [f"lacks the store's columns {_some(missing)}"] if missing else []
    faults += [f"has columns that the store lacks: {_some(extra)}"] if extra else []
    if faults:
        raise InputError(f"{source} " + ", and ".join(faults))
    places = {name: place for place, name in enumerate(given)}
    if len(places) < len(given):
        raise InputError(f"{source} has its columns in another order, and some of them share a name")
    return [places[name] for name in wanted]
