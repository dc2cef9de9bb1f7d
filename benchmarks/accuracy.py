"""Test accuracy through the Prefect flow, with a preset's untouched settings.

Each result is kept in the work folder, so an interrupted run goes on where it stopped.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import common
import numpy as np

SETS = ["MNIST", "Fashion", "USPS", "letter", "YaleB_54x48", "spambase"]
CONFIG = """
[data]
source = "train.npz"
store = "store"
validation = "test.npz"

[model]
preset = "{preset}"
seed = {seed}
output = "models"
"""


def run_flow(data: Path, folder: Path, name: str, preset: str, seed: int) -> dict:
    """The flow's result, with the peak memory of its processes."""
    kept = folder / f"{name}-{preset}-{seed}.json"
    if kept.exists():
        return json.loads(kept.read_text())
    place = kept.with_suffix("")
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    rows = common.load(data, name)
    np.savez(place / "train.npz", X=rows.X_train, y=rows.y_train)
    np.savez(place / "test.npz", X=rows.X_test, y=rows.y_test)
    del rows
    (place / "config.toml").write_text(CONFIG.format(preset=preset, seed=seed))
    command = [Path(sys.executable).with_name("rvfldl"), "run", place / "config.toml", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as flow, common.peak_memory(flow.pid) as peak:
        output = flow.communicate()[0]
    if flow.returncode:
        raise SystemExit(f"the flow failed on {name}")
    kept.write_text(json.dumps({**json.loads(output), "peak_bytes": peak.bytes}))
    shutil.rmtree(place)
    return json.loads(kept.read_text())


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"), help="folder for the results")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    table = []
    for name in args.sets:
        results = [run_flow(args.data, args.work, name, args.preset, seed) for seed in args.seeds]
        scores = [100 * result["validation"]["accuracy"] for result in results]
        peak = max(result["peak_bytes"] for result in results) / 1e9
        table.append([name, f"{np.mean(scores):.2f}", ", ".join(f"{s:.2f}" for s in scores), f"{peak:.1f}"])
    common.print_table(["Set", "Accuracy, %", "Each seed", "Peak memory, GB"], table)


if __name__ == "__main__":
    main()
