"""What a registry held when a run began."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.fitted import FittedModel, Record
from rvfldl_dask._model.format import read_model, read_record
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask._tasks.base import Scores
from rvfldl_dask.storage import Registry, Store
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import DamagedError, MissingError
from rvfldl_dask.storage._registry import Version

ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class Cadence:
    """When the last full training was, in ISO 8601, the score that it stated, and the updates since."""

    trained_in_full: str
    updates: int
    stated: float | None = None


@dataclass(frozen=True)
class BatchScore:
    """The accuracy or RMSE of a version on a batch that it had not learned, and what it had `stated`."""

    batch: int
    version: int
    n_rows: int
    score: float
    stated: float | None


@dataclass(frozen=True)
class Published:
    """One version. `run` is the flow's record of it, and empty if the flow did not add it."""

    version: int
    url: str
    spec: ModelSpec
    record: Record
    run: Mapping[str, Any]

    @classmethod
    def of(cls, registry: Registry, version: Version) -> "Published":
        url = registry.model_url(version.version)
        return cls(version.version, url, *read_record(url), version.record if "run" in version.record else {})

    @property
    def validation(self) -> Scores | None:
        return (
            self.spec.task_type.scores_type.from_json(self.run["metrics"])
            if self.run.get("metrics")
            else None
        )

    @property
    def passed(self) -> bool:
        return self.run.get("gate", {}).get("passed", True)

    @property
    def cadence(self) -> Cadence | None:
        return Cadence(**self.run["cadence"]) if self.run.get("cadence") else None

    @property
    def history(self) -> list[BatchScore]:
        return [BatchScore(**entry) for entry in self.run.get("history", ())]

    @cached_property
    def model(self) -> FittedModel:
        return read_model(self.url)

    def as_exported(self) -> "Published | None":
        """With the model that its ONNX file holds, which is made again; None if it has no file."""
        if not self.run.get("onnx_without_rows"):
            return self if (locate(self.url) / ONNX_FILE).exists() else None
        from rvfldl_dask._export.rowless import without_rows

        exported = replace(self)
        try:
            vars(exported)["model"] = without_rows(self.model)[0]
        except (InputError, DamagedError, MissingError):  # its sums are gone
            return None
        return exported

    def damage_to_sums(self) -> str | None:
        """Only an update reads the sums, so their damage shows no sooner."""
        try:
            if self.model.kept is not None:
                self.model.kept()
        except (DamagedError, MissingError) as error:
            return str(error)
        return None


@dataclass(frozen=True)
class RegistryState:
    """The version that serves, and the one added last. They differ after a refusal or a rollback.

    A version that cannot be loaded counts as none, and `damage` has the reason under its number.
    `current_number` is the registry's pointer, whatever the state of that version.
    """

    current: Published | None
    newest: Published | None
    current_number: int | None = None
    damage: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, registry: Registry) -> "RegistryState":
        versions = registry.versions(lenient=True)
        current = next((version.version for version in versions if version.current), None)
        newest = versions[-1].version if versions else None
        found: dict[int | None, Published] = {}
        damage = {}
        for version in (version for version in versions if version.version in (current, newest)):
            try:
                published = Published.of(registry, version)
                if version.current:
                    _ = published.model
                found[version.version] = published
            except (DamagedError, MissingError) as error:
                damage[version.version] = str(error)
        return cls(found.get(current), found.get(newest), current, damage)


def is_superseded(version: Published, store: Store) -> bool:
    """Whether all that it learned was withdrawn, and the store has taken other columns since."""
    learned, schema = version.record.learned(store), Source.of_store(store).schema
    gone = bool(learned) and learned.isdisjoint(batch.number for batch in store.batches)
    return gone and version.model.schema.mismatch(schema) is not None


def versions_with_erased_rows(registry: Registry, store: Store) -> list[int]:
    """Those that are not known to have been trained since rows were last erased from the store."""

    def is_clean(version: int) -> bool:
        try:
            record = read_record(registry.model_url(version))[1]
        except (DamagedError, MissingError):
            return False
        return (origin := record.origin(store)) is not None and origin.store_version >= store.erased_in

    numbers = [version.version for version in registry.versions(lenient=True)] if store.erased_in else []
    return [number for number in numbers if not is_clean(number)]
