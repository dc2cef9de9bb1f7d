"""A manifest: the columns and the batches of one version of a store."""

import secrets
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask.storage._documents import Document
from rvfldl_dask.storage._segments import Segment

_FOUNDING_CANDIDATES = 20


@dataclass(frozen=True)
class Batch:
    """The rows of one source.

    Attributes
    ----------
    number : counts from 1 in order of arrival, and is never used again
    source : the file or folder, without credentials
    added, withdrawn : times in UTC; `withdrawn` is None while the batch is live
    reason : why it was withdrawn
    restored : whether it was ever put back after a withdrawal
    n_skipped : the source's bad rows that were left out
    class_counts : rows for each label's text; empty without labels
    stamp : a hash of the source's sizes and times and of how it was read; None for rows from memory
    digest : a hash of the rows and labels
    columns : for each of the store's columns its place in the segments; None if the order is the same
    former_layout : for a withdrawn batch, the layout that it has if the store has since taken another
    """

    number: int
    source: str
    added: str
    n_samples: int
    dtype: str
    class_counts: dict[str, int] = field(repr=False)
    label_kinds: list[str] = field(repr=False)
    named: bool = field(repr=False)
    stamp: str | None = field(repr=False)
    digest: str = field(repr=False)
    segments: tuple[Segment, ...] = field(repr=False)
    columns: list[int] | None = field(default=None, repr=False)
    withdrawn: str | None = None
    reason: str | None = None
    restored: bool = False
    n_skipped: int = 0
    former_layout: "Layout | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class Layout:
    """What all rows of a store have in common."""

    n_features: int
    labelled: bool
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None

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
        if new.labelled != self.labelled:
            theirs, mine = ("labels", "none") if new.labelled else ("no labels", "labels")
            raise InputError(f"{source} has {theirs}, but the store has {mine}")
        names, shape = self.feature_names or new.feature_names, self.image_shape or new.image_shape
        return replace(self, feature_names=names, image_shape=shape), columns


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


def _match_columns(wanted: Sequence[str], given: Sequence[str], source: str) -> list[int]:
    def some(names: Any) -> str:
        names = list(names)
        return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")

    missing, extra = Counter(wanted) - Counter(given), Counter(given) - Counter(wanted)
    faults = [f"lacks the store's columns {some(missing)}"] if missing else []
    faults += [f"has columns that the store lacks: {some(extra)}"] if extra else []
    if faults:
        raise InputError(f"{source} " + ", and ".join(faults))
    places = {name: place for place, name in enumerate(given)}
    if len(places) < len(given):
        raise InputError(f"{source} has its columns in another order, and some of them share a name")
    return [places[name] for name in wanted]


@dataclass(frozen=True)
class Manifest:
    """`batches` has the withdrawn ones too, so batch n is at index n - 1."""

    layout: Layout
    batches: tuple[Batch, ...] = ()
    store_id: str = field(default_factory=lambda: secrets.token_hex(8))

    def batch(self, number: int) -> Batch:
        if not 1 <= number <= len(self.batches):
            raise InputError(f"the store has no batch {number}; its batches are 1 to {len(self.batches)}")
        return self.batches[number - 1]

    @property
    def is_empty(self) -> bool:
        return all(batch.withdrawn for batch in self.batches)

    def with_layout(self, layout: Layout) -> "Manifest":
        """An empty store under another layout. Its withdrawn batches remember their own."""
        formers = (batch.former_layout or self.layout for batch in self.batches)
        batches = (
            replace(batch, former_layout=None if former == layout else former)
            for batch, former in zip(self.batches, formers, strict=True)
        )
        return replace(self, layout=layout, batches=tuple(batches))

    def open_to(self, layout: Layout) -> "Manifest":
        """An empty store takes the layout of rows that its own would refuse."""
        if self.is_empty:
            try:
                self.layout.admit(layout, "")
            except InputError:
                return self.with_layout(layout)
        return self

    def to_document(self) -> Document:
        batches = [
            vars(batch) | {"former_layout": batch.former_layout and vars(batch.former_layout)}
            for batch in self.batches
        ]
        return {"store_id": self.store_id, **vars(self.layout), "batches": batches}

    @classmethod
    def from_document(cls, document: Document) -> "Manifest":
        return cls(_layout(document), tuple(map(_batch, document["batches"])), document["store_id"])


def _layout(entry: Document) -> Layout:
    names, shape = (entry[key] and tuple(entry[key]) for key in ("feature_names", "image_shape"))
    return Layout(entry["n_features"], entry["labelled"], names, shape)


def _batch(entry: Document) -> Batch:
    values = {item.name: entry[item.name] for item in fields(Batch) if item.name in entry}
    values["segments"] = tuple(Segment(*segment) for segment in entry["segments"])
    values["former_layout"] = entry.get("former_layout") and _layout(entry["former_layout"])
    return Batch(**values)
