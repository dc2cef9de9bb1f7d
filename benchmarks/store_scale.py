"""What a store costs as it grows: manifests' bytes, objects, requests to S3, and a vocabulary's memory.

Nothing here is timed. The requests are counted at the tests' S3 server, so the extra `test` is needed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import peak_memory, print_table

from rvfldl_dask.storage import Store, ingest, write_blocks
from rvfldl_dask.storage._files import locate

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from s3_server import Front, s3_bucket

INGEST = "import sys; from rvfldl_dask._cli import main; sys.exit(main(['ingest', *sys.argv[1:]]))"
Row = tuple[str, str, str, bool]


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def upload(folder: Path, url: str) -> None:
    for path in files(folder):
        (locate(url) / path.relative_to(folder).as_posix()).put(path.read_bytes())


def manifests(work: Path, bucket: str, front: Front, n_appends: int) -> list[Row]:
    rng, sizes = np.random.default_rng(0), {}
    for count in range(1, n_appends + 1):
        write_blocks(work / "daily", [(rng.normal(size=(100, 8)), rng.integers(0, 10, 100))], append=True)
        if count in (n_appends // 10, n_appends):
            sizes[count] = sum(path.stat().st_size for path in files(work / "daily/manifests"))
    few, many = sizes.values()
    upload(work / "daily/manifests", f"{bucket}/daily/manifests")
    front.requests.clear()
    assert Store.open(f"{bucket}/daily").version == n_appends
    grown = f"{many / 1e3:,.0f} / {few / 1e3:,.0f} kB = {many / few:.1f}"
    return [
        (f"Manifests after {n_appends} / {n_appends // 10} appends", grown, "<= 12", many <= 12 * few),
        ("Requests to open that store", str(len(front.requests)), "<= 7", len(front.requests) <= 7),
    ]


def chunks(work: Path, bucket: str, front: Front, width: int, dtype: str, megabytes: int) -> Row:
    name, n_rows = f"{width}-{dtype}", megabytes * 10**6 // (width * np.dtype(dtype).itemsize)
    np.savez(work / "rows.npz", X=np.ones((n_rows, width), dtype), y=np.arange(n_rows) % 10)
    ingest(work / "rows.npz", work / name)
    upload(work / name, f"{bucket}/{name}")
    store = Store.open(f"{bucket}/{name}")
    front.requests.clear()
    assert sum(len(X) for X, _ in store.slice(0, n_rows).read()) == n_rows
    n_chunks, n_objects = len(store.boundaries()) - 1, len(files(work / name / "segments"))
    ratio = len(front.requests) / n_chunks
    what = f"Requests per chunk, {n_rows:,} x {width} {dtype} ({n_chunks} chunks in {n_objects} objects)"
    return what, f"{ratio:.2f}", "<= 1", ratio <= 1


def distinct_texts(work: Path, n_rows: int) -> Row:
    peaks = []
    for size in (n_rows, 3 * n_rows):
        with (work / "users.csv").open("w") as file:
            file.write("user,x,label\n")
            file.writelines(f"user-{row * 7919:x},{row % 97},{'ab'[row % 2]}\n" for row in range(size))
        command = [sys.executable, "-c", INGEST, work / "users.csv", work / f"users-{size}"]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run,
            peak_memory(run.pid) as peak,
        ):
            output, _ = run.communicate()
        assert not run.returncode and "--id-column" in output
        peaks.append(peak.bytes)
    what = f"Memory of ingest, {3 * n_rows:,} / {n_rows:,} distinct texts"
    ratio = peaks[1] / peaks[0]
    return what, f"{peaks[1] / 1e6:.0f} / {peaks[0] / 1e6:.0f} MB = {ratio:.2f}", "<= 1.2", ratio <= 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="not used: the files are generated")
    parser.add_argument("--appends", type=int, default=800)
    parser.add_argument("--megabytes", type=int, default=200, help="the size of each store that is read")
    parser.add_argument("--texts", type=int, default=10**7, help="rows of the smaller file of distinct texts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, s3_bucket(front=(front := Front())) as bucket:
        work, shapes = Path(folder), [(16, "float64"), (784, "uint8"), (784, "float32")]
        rows = manifests(work, bucket, front, args.appends)
        rows += [chunks(work, bucket, front, *shape, args.megabytes) for shape in shapes]
        rows.append(distinct_texts(work, args.texts))
    print_table(
        ["Measure", "Measured", "Target", "Met"], [(*row, "yes" if met else "NO") for *row, met in rows]
    )
    if not all(met for *_, met in rows):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
