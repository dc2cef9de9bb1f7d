"""The bytes that a training moves, by Dask's own counters: against the threads, and against the plan.

Each case runs `rvfldl train` on a new cluster of worker processes on this machine. The bytes do not depend
on the cores, so the machine needs no more than it has. Reads are the bytes that workers take from the store.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from commands import HEADER, add_work_flag, compare, rvfldl, work_folder
from common import load, parser, print_table
from distributed import Client, LocalCluster, Worker
from shifted_mnist import as_store

from rvfldl_dask.storage import write_blocks

MEMORY = "8GB"
MODELS = {
    "narrow": ("--set=n_hidden=1000", "--set=n_runs=1"),
    "two runs": ("--set=n_hidden=1000",),
    "default": (),
    "table": (),
}


@dataclass(frozen=True)
class Moved:
    between_workers: int
    read: int
    planned: float


def count_reads(dask_worker: Worker) -> None:
    """Note the size of each chunk of rows that this worker's process reads."""
    from rvfldl_dask.storage._segments import SegmentReader

    pieces, dask_worker.chunk_sizes = SegmentReader._pieces, []

    def counted(*args: object) -> object:
        for piece in pieces(*args):
            dask_worker.chunk_sizes.append(piece.nbytes)
            yield piece

    SegmentReader._pieces = counted


def counters(dask_worker: Worker) -> tuple[int, int]:
    log = dask_worker.transfer_incoming_log
    assert len(log) < log.maxlen, "the log has dropped some transfers"
    return sum(transfer["total"] for transfer in log), sum(dask_worker.chunk_sizes)


def planned_bytes(store: Path, workers: int, threads: int, *flags: object) -> float:
    plan = rvfldl("train", store, "-", "--plan", "--workers", workers, "--threads", threads, *flags).output
    return 1e9 * float(re.search(r"traffic: ([\d,.]+) GB between", plan)[1].replace(",", ""))


def measure(store: Path, flags: tuple[str, ...], workers: int, threads: int) -> Moved:
    shutil.rmtree(model := store.with_name("model"), ignore_errors=True)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": MEMORY}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(count_reads)
        rvfldl("train", store, model, *flags, "--scheduler", cluster.scheduler_address, "--timeout=600")
        moved, read = np.sum(list(client.run(counters).values()), axis=0)
    return Moved(moved, read, planned_bytes(store, workers, threads, "--memory-limit", MEMORY, *flags))


def table_store(work: Path, n_rows: int) -> Path:
    if not (path := work / f"table-{n_rows}.zarr").exists():
        X = np.random.default_rng(0).standard_normal((n_rows, 12), np.float32)
        write_blocks(path, [(X, (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > X[:, 3]).astype(int))])
    return path


def by_threads(name: str, store: Path) -> list[list[str]]:
    many, one = (measure(store, MODELS[name], 3, threads) for threads in (16, 1))
    measure_ = f"{name}: 3 workers of 16 threads / of 1"
    return [
        compare(
            f"{measure_}, traffic", many.between_workers / 1e6, one.between_workers / 1e6, "MB", "<= 1.25"
        ),
        compare(f"{measure_}, reads", many.read / 1e6, one.read / 1e6, "MB", "<= 1.25"),
        against_plan(f"{name}: 3 workers of 16 threads", many),
        against_plan(f"{name}: 3 workers", one),
    ]


def against_plan(name: str, moved: Moved) -> list[str]:
    planned, found = moved.planned / 1e6, moved.between_workers / 1e6
    row = compare(f"{name}, planned / measured", planned, found, "MB", "<= 1.25")
    return [*row[:-2], "0.75 to 1.25", row[-1] if planned >= 0.75 * found else "NO"]


def by_workers(name: str, store: Path) -> list[list[str]]:
    return [against_plan(f"{name}: {n} workers", measure(store, MODELS[name], n, 1)) for n in (2, 4, 8)]


def large_cluster(name: str, store: Path) -> list[list[str]]:
    planned = planned_bytes(store, 100, 16, "--rows", 10**6, *MODELS[name]) / 1e9
    return [compare(f"{name}: plan for 100 workers of 16 threads, 10^6 rows", planned, 55, "GB", "<= 1")]


def main() -> None:
    measures = {"threads": by_threads, "workers": by_workers, "large": large_cluster}
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    arguments.add_argument("--rows", type=int, default=60_000, help="of MNIST, or of the generated table")
    args = arguments.parse_args()
    with work_folder(args.work) as work:
        for name in args.models:
            store = (
                table_store(work, args.rows)
                if name == "table"
                else as_store(load(args.data, "MNIST"), args.rows, work)
            )
            print_table(HEADER, [row for own in args.measures for row in measures[own](name, store)])


if __name__ == "__main__":
    main()
