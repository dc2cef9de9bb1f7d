"""`rvfldl train --preset gebddl --workers 2` on 60,000 and 600,000 rows: time, and the driver's memory.

The driver's process also holds the scheduler. The larger store is MNIST with nine shifted copies.
With --unshifted they are exact copies, so that only the number of rows changes.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from commands import HEADER, RVFLDL, add_work_flag, compare, work_folder
from common import load, parser, peak_memory, print_table
from shifted_mnist import as_store

SIZES = (60_000, 600_000)


def train(store: Path, method: list[str]) -> tuple[float, float, float]:
    """Seconds of training without the cluster's start, and peak GB of the driver and of all processes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [RVFLDL, "train", store, f"{folder}/model", *method, "--workers", "2", "--json"]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as process,
            peak_memory(process.pid, children=False) as driver,
            peak_memory(process.pid) as everything,
        ):
            output, _ = process.communicate()
    if process.returncode:
        raise SystemExit("training failed")
    summary = json.loads(output)
    rounds = len(summary["objective_history"]) - 1
    print(f"{summary['n_samples']:,} rows, {rounds} rounds; seconds by stage: {summary['stage_seconds']}")
    return summary["seconds"], driver.bytes / 1e9, everything.bytes / 1e9


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--preset", choices=("gebddl", "svgdl"), default="gebddl")
    command.add_argument("--approximate", action="store_true", help="use GEBDDL's approximate radius")
    command.add_argument("--unshifted", action="store_true", help="repeat the rows without shifting them")
    add_work_flag(command)
    args = command.parse_args()
    method = ["--preset", args.preset, *(["--set", "radius=approximate"] if args.approximate else [])]
    mnist = load(args.data, "MNIST")
    with work_folder(args.work) as work:
        small, large = (train(as_store(mnist, size, work, not args.unshifted), method) for size in SIZES)
    print_table(
        HEADER,
        [
            compare("Time, 600,000 rows against 60,000", large[0], small[0], "s", "<= 10.5"),
            compare("The driver's peak memory", large[1], small[1], "GB", "<= 1.2"),
        ],
    )
    print(f"All processes, with the codes on the workers: {small[2]:.1f} GB and {large[2]:.1f} GB")


if __name__ == "__main__":
    main()
