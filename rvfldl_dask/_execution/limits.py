"""The memory that this process may use. Dask has a function for it, but `distributed` is slow to import."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# The files that Dask reads to cap a worker's limit, so the plan must not count on more.
_DASK_FILES = (
    *("memory.max", "memory.high", "memory.low"),
    *("memory/memory.limit_in_bytes", "memory/memory.soft_limit_in_bytes"),
)


def machine_memory() -> int:
    """Bytes of memory on this machine, or the lowest limit of a container, a batch job or `ulimit -m`."""
    limits = [psutil.virtual_memory().total]
    for file in _cgroup_files():
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(file.read_text()))
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


def _cgroup_files() -> Iterator[Path]:
    """A container sees its own group as the root. A Slurm job or a systemd service is in one further down."""
    yield from (_CGROUPS / name for name in _DASK_FILES)
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            names = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                yield from (_CGROUPS / controllers / group / name for name in names.get(controllers, ()))
