"""A registry: immutable versions of a model, and a pointer to the current one."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask.storage._bundle import drop_sums, read_arrays, read_meta
from rvfldl_dask.storage._documents import Document, create_document, read_document
from rvfldl_dask.storage._files import locate, remove_for_good, require_vacant
from rvfldl_dask.storage._kinds import kind_of, registry_history, split_version, wrong_kind
from rvfldl_dask.storage._location import (
    DamagedError,
    Location,
    MissingError,
    NoSpaceError,
    Url,
    is_abandoned,
    new_token,
    now,
    redact,
)

logger = logging.getLogger("rvfldl_dask")

_RECORD_FILE = "record.json"


@dataclass(frozen=True)
class Version:
    """One model in a registry. `added` is a time in UTC; `record` is what was given to `Registry.add`."""

    version: int
    added: str
    current: bool
    record: Document


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    return redact(value) if isinstance(value, str) else value


class Registry:
    """Numbered versions of a model, in a folder or at an fsspec URL. The first `add` creates it.

    Every change is one atomic step, so `current` never points at a partial model.
    """

    def __init__(self, url: Url) -> None:
        self._place = locate(url)
        self._history = registry_history(self._place)
        self.url = self._place.url

    def __repr__(self) -> str:
        return f"<Registry {self._place}>"

    def require_usable(self) -> None:
        """Raise `StorageError` unless the path holds a registry or is free for one."""
        self._state(self._history.latest()[1])
        self._place.require_writable()

    def add(self, save: Callable[[str], None], record: Document | None = None, promote: bool = False) -> int:
        """Add a version and return its number. It becomes current, in the same step, only with `promote`.

        `save(url)` writes the model, as an estimator's `save` does. `record` holds JSON values to keep
        with it, such as its config and metrics.
        """
        self.require_usable()
        name, number = new_token(), 0

        def change(state: Document) -> None:
            nonlocal number
            number = state["last"] = state["last"] + 1
            state["versions"][str(number)] = {"folder": name, "added": now()}
            state["promoted"] += [number] if promote else []

        try:
            save(self._folder(name).url)
            read_meta(self._folder(name).url)
            create_document("record", self._folder(name) / _RECORD_FILE, {"record": _redacted(record or {})})
            self._commit(change)
        except BaseException:
            in_doubt = number and self._place.is_remote
            if not in_doubt and all(entry["folder"] != name for entry in self._latest()["versions"].values()):
                self._folder(name).remove()
            raise
        return number

    def versions(self, lenient: bool = False) -> list[Version]:
        """The versions that are kept, oldest first. With `lenient`, a damaged record counts as empty."""
        state = self._latest()
        found = []
        for number, entry in state["versions"].items():
            try:
                record = self._record(entry)
            except (MissingError, DamagedError) as error:
                if number not in self._latest()["versions"]:
                    continue  # pruned since the state was read
                if not lenient:
                    raise
                logger.warning("Going on without the record of version %s: %s", number, error)
                record = {}
            current = [int(number)] == state["promoted"][-1:]
            found.append(Version(int(number), entry["added"], current, record))
        return found

    def record(self, version: int) -> Document:
        """What was given to `add` with this version."""
        return self._record(self._entry(self._latest(), version))

    def current(self) -> int | None:
        """The version that serves, or None if none was promoted yet."""
        promoted = self._latest()["promoted"]
        return promoted[-1] if promoted else None

    def model_url(self, version: int | None = None) -> str:
        """The address of a version's model, by default the current one's."""
        state = self._latest()
        if version is None:
            if not state["promoted"]:
                raise StorageError(
                    f"the registry {self._place} has no current version; `rvfldl models promote` sets one"
                )
            version = state["promoted"][-1]
        return self._folder(self._entry(state, version)["folder"]).url

    def promote(self, version: int) -> None:
        """Make a version current, after checking that its model is whole."""

        def change(state: Document) -> None:
            self._require_whole(state, version)
            if state["promoted"][-1:] != [version]:
                state["promoted"].append(version)

        self._commit_with_room(change)

    def rollback(self) -> int:
        """Go back to the version that was current before this one, and return it."""

        def change(state: Document) -> None:
            if len(state["promoted"]) < 2:
                raise StorageError(f"the registry {self._place} keeps no version that was current earlier")
            state["promoted"].pop()
            self._require_whole(state, state["promoted"][-1])

        return self._commit_with_room(change)["promoted"][-1]

    def prune(self, keep: int) -> list[int]:
        """Delete all but the newest `keep` versions, and return their numbers.

        The current version, and the one that a rollback would restore, always stay.
        """
        if keep < 1:
            raise InputError(f"keep must be at least 1, not {keep}")
        return self._drop(lambda state: {*list(state["versions"])[-keep:], *map(str, state["promoted"][-2:])})

    def drop_old_sums(self) -> None:
        """Leave the sums only to the current version and its rollback. The others go on predicting."""
        state = self._latest()
        for number, entry in state["versions"].items():
            folder = self._folder(entry["folder"])
            has_sums = any(name.startswith("sums-") for name in folder.names())
            if has_sums and int(number) not in state["promoted"][-2:]:
                with suppress(MissingError, DamagedError):
                    drop_sums(folder.url)

    def erase(self, versions: Collection[int]) -> None:
        """Delete these versions, current or not, and what killed runs have left. No run may be at work."""
        if self._history.numbers():
            self._drop(lambda state: set(state["versions"]) - set(map(str, versions)))
        listed = {entry["folder"] for entry in self._latest()["versions"].values()}
        for name in set((self._place / "versions").names()) - listed:
            remove_for_good(self._folder(name))

    def _drop(self, choose: Callable[[Document], set[str]]) -> list[int]:
        """Delete the versions other than those that `choose` keeps, and return their numbers."""
        dropped: dict[str, Document] = {}

        def change(state: Document) -> None:
            kept = choose(state)
            dropped.clear()
            dropped.update({key: state["versions"].pop(key) for key in set(state["versions"]) - kept})
            promoted = [number for number in state["promoted"] if str(number) in kept]
            state["promoted"] = [n for index, n in enumerate(promoted) if promoted[index + 1 :][:1] != [n]]

        # The state changes first: a kill then leaves stray files, never a listed version without its files.
        listed = {entry["folder"] for entry in self._commit_with_room(change)["versions"].values()}
        abandoned = set(filter(is_abandoned, (self._place / "versions").names())) - listed
        for name in abandoned | {entry["folder"] for entry in dropped.values()}:
            self._folder(name).remove()
        return sorted(map(int, dropped))

    def _folder(self, name: str) -> Location:
        return self._place / "versions" / name

    def _record(self, entry: Document) -> Document:
        return read_document("record", self._folder(entry["folder"]) / _RECORD_FILE)["record"]

    def _entry(self, state: Document, version: int) -> Document:
        if str(version) not in state["versions"]:
            kept = ", ".join(state["versions"]) or "none"
            raise StorageError(f"the registry {self._place} has no version {version}; it has {kept}")
        return state["versions"][str(version)]

    def _require_whole(self, state: Document, version: int) -> None:
        read_arrays(self._folder(self._entry(state, version)["folder"]).url, "model")

    def _state(self, document: Document | None) -> Document:
        """`promoted` is a stack of versions: the current one is last, and a rollback pops it."""
        if document is None:
            if kind_of(self._place) in ("store", "model"):
                raise wrong_kind(self._place, "registry")
            if self._place.exists():
                require_vacant(self._place, "versions|states")
            return {"last": 0, "versions": {}, "promoted": []}
        return deepcopy({key: document[key] for key in ("last", "versions", "promoted")})

    def _latest(self) -> Document:
        return self._state(self._history.latest()[1])

    def _commit_with_room(self, change: Callable[[Document], None]) -> Document:
        """Commit even on a full disk, which is when a prune or a rollback is needed most."""
        ways = self._free_space(change)
        while True:
            try:
                return self._commit(change)
            except NoSpaceError:
                if not (self._place.is_full() and next(ways, False)):
                    raise

    def _free_space(self, change: Callable[[Document], None]) -> Iterator[bool]:
        """Free a little more at each step."""
        change(after := self._latest())
        for number, entry in self._latest()["versions"].items():
            if number not in after["versions"]:  # it is about to go, and `promote` checks for its arrays
                folder = self._folder(entry["folder"])
                for name in folder.names():
                    if name.endswith(".npz"):
                        (folder / name).remove()
                yield True
        # Only the latest state is ever read. The others keep their names, which stop a slow writer.
        for file in map(self._history.file, self._history.numbers()[:-1]):
            if file.size():
                file.truncate()
                yield True

    def _commit(self, change: Callable[[Document], None]) -> Document:
        """Let `change` edit the latest state, and return the result."""
        state: Document = {}

        def edited(_: int, document: Document | None) -> Document | None:
            state.update(self._state(document))
            change(state)
            return None if state == self._state(document) else state

        self._history.commit(edited)
        return state


def resolve_model(url: Url) -> tuple[str, Registry | None, int | None]:
    """A saved model's own address; and for a registry or "REGISTRY@3", that registry and the version.

    A promotion meanwhile cannot change what they name.
    """
    address, version = split_version(url)
    if kind_of(address) == "registry":
        registry = Registry(address)
        version = registry.current() if version is None else version
        return registry.model_url(version), registry, version
    if version is not None:
        raise wrong_kind(locate(address), "registry")
    return address, None, None
