"""Time `rvfldl ingest` on a 1 GB CSV against pyarrow's streaming reader, and see that its memory is flat.

Each program runs as a fresh process, start-up included, on a file in the page cache. The peer only reads
and discards; ingest also checks, writes, checksums and syncs. The target is against the reader's
defaults; the same reader told each column's type is shown beside it. Needs about 2.5 GB of free disk.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import peak_memory, print_table

from rvfldl_dask.storage import Store

MOST_TIME, MOST_MEMORY = 1.5, 1.2
INGEST = "import sys; from rvfldl_dask._cli import main; sys.exit(main(['ingest', *sys.argv[1:]]))"
PEER = "import sys, pyarrow.csv; print(sum(batch.num_rows for batch in pyarrow.csv.open_csv(sys.argv[1])))"
TYPED_PEER = """
import itertools, sys, pyarrow.csv
*names, label = open(sys.argv[1]).readline().strip().split(",")
types = dict(zip(names, itertools.cycle(sys.argv[2].split(","))))
options = pyarrow.csv.ConvertOptions(column_types={**types, label: "string"})
print(sum(batch.num_rows for batch in pyarrow.csv.open_csv(sys.argv[1], convert_options=options)))
"""
# Measurements in few columns, pixels in many, and a business table: (columns, how a value is written, types).
TABLE_TYPES = ",".join(["float64"] * 4 + ["int64"] * 3 + ["string"] * 5 + ["timestamp[s]"])
KINDS = {
    "decimals": (64, "%.6f", "float64"),
    "pixels": (784, "%d", "uint8"),
    "table": (13, "%s", TABLE_TYPES),
}


def table_rows(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """Four decimals, of which one has gaps; three counts; five texts of 3 to 5000 values; and a time."""
    columns = [np.char.mod("%.4f", rng.lognormal(size=n_rows)) for _ in range(4)]
    columns[0][rng.random(n_rows) < 0.05] = ""
    columns += [rng.integers(0, most, n_rows).astype(str) for most in (10, 1000, 100_000)]
    columns += [np.char.mod("value-%d", rng.integers(0, most, n_rows)) for most in (3, 12, 50, 300, 5000)]
    return np.column_stack([*columns, rng.integers(1.6e9, 1.7e9, n_rows).astype("M8[s]").astype(str)])


def write_csv(path: Path, kind: str, size: int) -> int:
    """Fill the file with random rows, and return how many. A block repeats only beyond a chunk's reach."""
    (width, pattern, _), rng = KINDS[kind], np.random.default_rng(0)
    shape = (12_000_000 // (4 * width), width)
    if kind == "pixels":
        X = rng.integers(0, 256, shape) * (rng.random(shape) < 0.5)
    else:
        X = table_rows(rng, shape[0]) if kind == "table" else rng.normal(size=shape)
    line = ",".join([pattern] * width) + ",class%d\n"
    lines = [(line % (*row, rng.integers(10))).encode() for row in X.tolist()]
    n_rows = round(size / statistics.fmean(map(len, lines)))
    with path.open("wb") as file:
        file.write(",".join([*(f"x{column}" for column in range(width)), "label\n"]).encode())
        for start in range(0, n_rows, len(lines)):
            file.writelines(lines[: n_rows - start])
    return n_rows


def measure(program: str, *args: Path | str) -> tuple[float, int, str]:
    """Seconds, peak bytes and output of a Python program."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", program, *args], stdout=subprocess.PIPE, text=True)
    with peak_memory(process.pid) as peak:
        output, _ = process.communicate()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"the run on {args[0]} failed")
    return seconds, peak.bytes, output


def ingest(csv: Path, n_rows: int) -> tuple[float, int]:
    store = csv.with_suffix(".zarr")
    seconds, peak, _ = measure(INGEST, csv, store)
    if Store.open(store).n_samples != n_rows:
        raise SystemExit("ingest lost rows")
    shutil.rmtree(store)
    return seconds, peak


def read(program: str, csv: Path, kind: str, n_rows: int) -> float:
    seconds, _, output = measure(program, csv, KINDS[kind][2])
    if int(output) != n_rows:
        raise SystemExit("pyarrow lost rows")
    return seconds


def compare(folder: Path, kind: str, size: int, repeats: int) -> tuple[Sequence[str], bool]:
    csv = folder / f"{kind}.csv"
    _, small_peak = ingest(csv, write_csv(csv, kind, size // 10))
    n_rows = write_csv(csv, kind, size)
    with csv.open("rb") as file:
        os.fsync(file.fileno())  # so that neither side waits for the file's own write
    runs = [
        (read(PEER, csv, kind, n_rows), read(TYPED_PEER, csv, kind, n_rows), *ingest(csv, n_rows))
        for _ in range(repeats)
    ]
    csv.unlink()
    theirs, typed, ours, peak = map(statistics.median, zip(*runs, strict=True))
    row = [
        f"{kind}, {n_rows:,} x {KINDS[kind][0]}",
        f"{theirs:.1f} s",
        f"{ours:.1f} s",
        f"{ours / theirs:.2f}",
    ]
    row += [f"{typed:.1f} s", f"{ours / typed:.2f}"]
    row += [f"{small_peak / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB", f"{peak / small_peak:.2f}"]
    return row, ours <= MOST_TIME * theirs and peak <= MOST_MEMORY * small_peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="not used: the files are generated")
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of the larger file")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each program; the median counts")
    parser.add_argument("--kind", choices=KINDS, action="append", help="only this kind of file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            compare(Path(folder), kind, args.megabytes * 10**6, args.repeats) for kind in args.kind or KINDS
        ]
    header = [
        "File",
        "pyarrow",
        "ingest",
        f"Ratio (<= {MOST_TIME})",
        "pyarrow, types given",
        "Ratio",
        "Memory, a tenth",
        "Memory, all",
    ]
    print_table([*header, f"Ratio (<= {MOST_MEMORY})"], [row for row, _ in results])
    if not all(met for _, met in results):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
