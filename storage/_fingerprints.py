"""Tell, without reading a source, that it is still what it was."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import redact
from rvfldl_dask.storage._readers import ReadOptions, Unit

# What the file systems call a file's version or its time of change.
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "created")
# Stores hold fingerprints, so these are hashed for good in this order. Other options count only when given.
_FIRST_OPTIONS = (
    *("labels", "label_column", "ignore_columns", "x_key", "y_key", "split", "samples_in", "image_shape"),
    *("n_features", "first_index", "exclude", "delimiter", "decimal", "header", "skip_rows", "encoding"),
    "on_error",
)


def _marks(folder: str, files: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """For each file its name, its size, and whatever shows a change."""
    listed: dict[str, Any] = {}
    if len(files) > 2 and "://" in folder and files[0].startswith(folder):
        listed = locate(folder).request("read", lambda system, path: system.find(path, detail=True))
    for file in files:
        if "://" not in file:
            status = Path(file).stat()
            # The second time shows a rewrite whose first time was set back, as `cp -p` does.
            yield file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            continue
        info = locate(file).request("read", lambda system, path: listed.get(path) or system.info(path))
        mark = next((str(info[key]) for key in _MARKS if info.get(key)), None)
        yield redact(file), info.get("size"), mark


def _options_text(options: ReadOptions) -> str:
    values = vars(options) | {"on_error": options.on_error or "stop"}
    later = (item for item in fields(options) if item.name not in _FIRST_OPTIONS)
    given = sorted((item.name, values[item.name]) for item in later if values[item.name] != item.default)
    return redact(repr((*(values[name] for name in _FIRST_OPTIONS), *given)))


class Fingerprint(NamedTuple):
    """`text` is a hash of the files' names, sizes and times and of the options; None without a time."""

    text: str | None
    n_bytes: int


def fingerprint(unit: Unit, options: ReadOptions) -> Fingerprint:
    marks = list(_marks(unit.name, unit.files))
    text = None if any(mark[-1] is None for mark in marks) else digest([marks, _options_text(options)])
    return Fingerprint(text, sum(mark[1] or 0 for mark in marks))
