"""Time `rvfldl ingest` on a 1 GB CSV against pyarrow's streaming reader, and see that its memory is flat.

Each program runs as a fresh process, start-up included, on a file in the page cache. The peer only reads
and discards; ingest also checks, writes, checksums and syncs. The target is against the reader's
defaults; the same reader told each column's type is shown beside it. Needs about 2.5 GB of free disk.

The last kind has a different string in each row: ingest must stay in bounded memory, and name --id-column.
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
import sys, pyarrow.csv
names = open(sys.argv[1]).readline().strip().split(",")
types = {name: {"x": sys.argv[2], "n": "int32", "t": "timestamp[s]"}.get(name[0], "string") for name in names}
options = pyarrow.csv.ConvertOptions(column_types=types)
print(sum(batch.num_rows for batch in pyarrow.csv.open_csv(sys.argv[1], convert_options=options)))
"""
# Measurements in few columns, pixels in many, a business table, and IDs: the type of their numbers.
KINDS = {"decimals": "float64", "pixels": "uint8", "mixed": "float64", "distinct": "float64"}
DISTINCT_ROWS_PER_MB = 10_000  # ten million at the default size


def columns_of(kind: str) -> dict[str, list[str]]:
    """The cells of about 12 MB of rows, so that they repeat only beyond a chunk's reach."""
    rng = np.random.default_rng(0)
    n_rows = {"decimals": 47_000, "pixels": 3_800}.get(kind, 100_000)

    def cells(pattern: str, values: np.ndarray, gaps: float = 0) -> list[str]:
        return ["" if rng.random() < gaps else pattern % value for value in values.tolist()]

    if kind == "pixels":
        values = rng.integers(0, 256, (784, n_rows)) * (rng.random((784, n_rows)) < 0.5)
        columns = {f"x{at}": cells("%d", column) for at, column in enumerate(values)}
    else:
        width = {"decimals": 64, "mixed": 5, "distinct": 2}[kind]
        gaps = 0.02 * (kind == "mixed")
        columns = {f"x{at}": cells("%.6f", rng.normal(size=n_rows), gaps) for at in range(width)}
    if kind == "mixed":
        columns |= {f"n{at}": cells("%d", rng.integers(0, 10**at + 1, n_rows)) for at in range(1, 5)}
        for levels in (3, 12, 50, 300, 5000):
            columns[f"c{levels}"] = cells("level %d", rng.integers(0, levels, n_rows), 0.02)
        seconds = rng.integers(1.6e9, 1.7e9, n_rows).astype("datetime64[s]")
        columns["time"] = seconds.astype(str).tolist()
    return columns | {"label": cells("class%d", rng.integers(10, size=n_rows))}


def write_csv(path: Path, kind: str, size: int) -> int:
    """Fill the file with random rows, and return how many."""
    columns = columns_of(kind)
    lines = [(",".join(row) + "\n").encode() for row in zip(*columns.values(), strict=True)]
    distinct = kind == "distinct"
    n_rows = (
        size * DISTINCT_ROWS_PER_MB // 10**6 if distinct else round(size / statistics.fmean(map(len, lines)))
    )
    with path.open("wb") as file:
        file.write(("customer," * distinct + ",".join(columns) + "\n").encode())
        for start in range(0, n_rows, len(lines)):
            some = lines[: n_rows - start]
            file.writelines([b"user-%09d,%s" % item for item in enumerate(some, start)] if distinct else some)
    return n_rows


def measure(program: str, *args: Path | str) -> tuple[float, int, str]:
    """Seconds, peak bytes and output of a Python program."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", program, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    with peak_memory(process.pid) as peak:
        output, _ = process.communicate()
        seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"the run on {args[0]} failed: {output}")
    return seconds, peak.bytes, output


def ingest(csv: Path, n_rows: int) -> tuple[float, int]:
    store = csv.with_suffix(".zarr")
    seconds, peak, output = measure(INGEST, csv, store)
    if csv.stem == "distinct" and "--id-column" not in output:
        raise SystemExit("ingest did not suggest --id-column")
    if Store.open(store).n_samples != n_rows:
        raise SystemExit("ingest lost rows")
    shutil.rmtree(store)
    return seconds, peak


def read(program: str, csv: Path, kind: str, n_rows: int) -> float:
    seconds, _, output = measure(program, csv, KINDS[kind])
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
        f"{kind}, {n_rows:,} rows",
        f"{theirs:.1f} s",
        f"{ours:.1f} s",
        f"{ours / theirs:.2f}",
    ]
    row += [f"{typed:.1f} s", f"{ours / typed:.2f}"]
    row += [f"{small_peak / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB", f"{peak / small_peak:.2f}"]
    # The time target is for a gigabyte. Distinct strings make a far smaller file, and test the memory.
    return row, (kind == "distinct" or ours <= MOST_TIME * theirs) and peak <= MOST_MEMORY * small_peak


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
