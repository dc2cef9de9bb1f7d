"""Tell a store, a model and a registry apart."""

import re
from typing import Literal

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._documents import History
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import Location, Url

Kind = Literal["store", "model", "registry"]
MODEL_FILE = "model.json"


def store_history(place: Location) -> History:
    return History("store", place / "manifests")


def registry_history(place: Location) -> History:
    return History("registry", place / "states")


def split_version(url: Url | Location) -> tuple[str, int | None]:
    """Read "PATH@3" as version 3 of PATH, unless something has that very name."""
    place = locate(url)
    match = re.fullmatch(r"(?s)(.+)@([0-9]+)", place.url)
    return (match[1], int(match[2])) if match and not place.exists() else (place.url, None)


def kind_of(url: Url | Location) -> Kind | None:
    """What has been committed at `url`, if anything."""
    place = locate(split_version(url)[0])
    if (place / MODEL_FILE).exists():
        return "model"
    if store_history(place).numbers():
        return "store"
    return "registry" if registry_history(place).numbers() else None


def wrong_kind(place: Location, wanted: str) -> StorageError:
    """The error for a place at which no `wanted` was found."""
    if found := kind_of(place):
        return StorageError(f"{place} is a {found}, not a {wanted}")
    if not place.exists():
        return StorageError(f"there is no {wanted} at {place}: the path does not exist")
    advice = "; `rvfldl ingest` makes one" if wanted == "store" else ""
    return StorageError(f"{place} is not a {wanted}{advice}")
