"""Partial results that let a killed job resume."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rvfldl_dask._errors import StorageError
from rvfldl_dask.storage._archive import Arrays, read_archive, write_archive
from rvfldl_dask.storage._documents import Document, digest
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._location import TOKEN, Location, Url

logger = logging.getLogger("rvfldl_dask")
_OWN_FILE = re.compile(rf"\.?checkpoint-[0-9a-f]{{32}}\.npz(\.{TOKEN}\.tmp)?")


class Checkpoint:
    """A folder with one file for each key. A key must hold all that its result depends on.

    A checkpoint only saves time, so a fault in reading or writing one is a warning.
    """

    def __init__(self, url: Url) -> None:
        self._place = locate(url)
        self._warned = False

    def load(self, key: str) -> tuple[Document, Arrays] | None:
        """What was last saved under `key`. A damaged file counts as none, since the work can be redone."""
        try:
            return read_archive(self._file(key)) if self._file(key).exists() else None
        except StorageError as error:
            logger.warning("Ignoring a checkpoint: %s", error)
            return None

    def save(self, key: str, meta: Document, arrays: Mapping[str, Any]) -> None:
        """Replace what `key` holds, atomically."""
        try:
            write_archive(self._file(key), arrays, meta, replace=True)
        except StorageError as error:
            if not self._warned:
                logger.warning("Going on without a checkpoint: %s", error)
            self._warned = True

    def clear(self) -> None:
        """Delete every checkpoint in the folder, and nothing else."""
        with suppress(StorageError):
            for name in filter(_OWN_FILE.fullmatch, self._place.names()):
                (self._place / name).remove()
        self._place.remove_if_empty()

    def _file(self, key: str) -> Location:
        return self._place / f"checkpoint-{digest(key)}.npz"
