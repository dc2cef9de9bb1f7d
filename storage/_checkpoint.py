"""Partial results that let a killed job resume."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._archive import Arrays, read_archive, write_archive
from rvfldl_dask.storage._documents import Document, digest
from rvfldl_dask.storage._files import TOKEN, Location, Url, locate

logger = logging.getLogger("rvfldl_dask")
_OWN_FILE = re.compile(rf"\.?checkpoint-[0-9a-f]{{32}}\.npz(\.{TOKEN}\.tmp)?")


class Checkpoint:
    """A folder with one file for each key. A key must hold all that its result depends on."""

    def __init__(self, url: Url) -> None:
        self._place = locate(url)

    def load(self, key: str) -> tuple[Document, Arrays] | None:
        """What was last saved under `key`. A damaged file counts as none, since the work can be redone."""
        if not self._file(key).exists():
            return None
        try:
            return read_archive(self._file(key))
        except StorageError as error:
            logger.warning("Ignoring a checkpoint: %s", error)
            return None

    def save(self, key: str, meta: Document, arrays: Mapping[str, Any]) -> None:
        """Replace what `key` holds, atomically."""
        write_archive(self._file(key), arrays, meta, replace=True)

    def clear(self) -> None:
        """Delete every checkpoint in the folder, and nothing else."""
        for name in filter(_OWN_FILE.fullmatch, self._place.names()):
            (self._place / name).remove()
        self._place.remove_if_empty()

    def _file(self, key: str) -> Location:
        return self._place / f"checkpoint-{digest(key)}.npz"
