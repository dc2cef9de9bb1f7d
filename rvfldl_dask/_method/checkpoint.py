"""Sums that are saved during a long pass, so that a killed driver can resume it."""

import hashlib
import os
from typing import Any

from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array, flatten, rebuild
from rvfldl_dask.storage._checkpoint import Checkpoint


class SumsCheckpoint:
    """Keeps each member's sums so far, under a key that only the same job computes again."""

    def __init__(self, url: str, *job_description: object) -> None:
        self._checkpoint = Checkpoint(url)
        self._key = hashlib.sha256(repr(job_description).encode()).hexdigest()[:32]

    def load(self, member: int) -> tuple[int, int, Any] | None:
        """The threads for which the rows were cut into partitions, the number summed, and their sums."""
        found = self._checkpoint.load(f"{self._key}-{member}")
        return found and (found[0]["threads"], found[0]["done"], rebuild(found[0]["sums"], found[1]))

    def save(self, member: int, threads: int, n_done: int, sums: Any) -> None:
        arrays: dict[str, Array] = {}
        meta = {"threads": threads, "done": n_done, "sums": flatten(sums, arrays)}
        self._checkpoint.save(f"{self._key}-{member}", meta, arrays)


def checkpoint_seconds() -> float:
    text = os.environ.get("RVFLDL_CHECKPOINT_SECONDS", "30")
    try:
        return float(text)
    except ValueError:
        raise InputError(f"RVFLDL_CHECKPOINT_SECONDS must be a number, not {text!r}") from None
