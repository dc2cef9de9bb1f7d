"""What a registry held when a run began."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rvfldl_dask._estimators.loading import load_model
from rvfldl_dask.storage import Registry
from rvfldl_dask.storage._bundle import read_meta


@dataclass(frozen=True)
class Published:
    """One version. `summary` is the model's own account; `record` is the flow's, if the flow added it."""

    version: int
    url: str
    summary: dict[str, Any]
    record: dict[str, Any]

    @cached_property
    def model(self) -> Any:
        return load_model(self.url)

    def learned(self, store_id: str) -> set[int]:
        """The batches of that store which the model has learned."""
        return set(self.summary["batches"]) if self.summary["store_id"] == store_id else set()


@dataclass(frozen=True)
class Standing:
    """The version that serves, and the one added last. They differ after a refusal or a rollback."""

    current: Published | None
    newest: Published | None

    @classmethod
    def of(cls, registry: Registry) -> "Standing":
        def published(version: Any) -> Published:
            url = registry.model_url(version.version)
            return Published(version.version, url, read_meta(url)["summary"], version.record)

        versions = registry.versions()
        current = next((published(version) for version in versions if version.current), None)
        return cls(current, published(versions[-1]) if versions else None)
