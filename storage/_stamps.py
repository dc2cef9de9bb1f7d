"""Tell, without reading a source, that it is still what it was."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from rvfldl_dask.storage._documents import digest
from rvfldl_dask.storage._files import locate, redact
from rvfldl_dask.storage._readers import ReadOptions, Unit

# What the file systems call a file's version or its time of change.
_MARKS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "created")


def _marks(folder: str, files: Sequence[str]) -> Iterator[tuple[Any, ...] | None]:
    listed = None
    for file in files:
        if "://" not in file:
            status = Path(file).stat()
            # The second time shows a rewrite whose first time was set back, as `cp -p` does.
            yield file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            continue
        import fsspec

        with locate(file).explained("read"):
            system, path = fsspec.url_to_fs(file)
            if listed is None:
                system.invalidate_cache()
                many = len(files) > 2 and file.startswith(folder)
                listed = system.find(fsspec.url_to_fs(folder)[1], detail=True) if many else {}
            info = listed.get(path) or system.info(path)
        mark = next((str(info[key]) for key in _MARKS if info.get(key)), None)
        yield None if mark is None else (redact(file), info.get("size"), mark)


def stamp(unit: Unit, options: ReadOptions) -> str | None:
    """A hash of the files' names, sizes and times and of the options; None if a server states no time."""
    marks = list(_marks(unit.name, unit.files))
    return None if None in marks else digest([marks, redact(repr(astuple(options)))])
