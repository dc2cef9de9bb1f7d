"""See that `rvfldl predict` takes no more memory for 6,000,000 rows than for a tenth of them.

The rows are scikit-learn's digits over and over, as a CSV, a .npy file and a store, and every line of the
output is checked. The model is small, so that the rows are most of what could grow. Needs 1.5 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from common import peak_memory, print_table
from sklearn.datasets import load_digits

from rvfldl_dask import RVFLDLClassifier
from rvfldl_dask.storage import ingest

MOST_MEMORY = 1.2
PREDICT = "import sys; from rvfldl_dask._cli import main; sys.exit(main(['predict', *sys.argv[1:]]))"


def peaks(model: Path, X: np.ndarray, labels: np.ndarray, n_rows: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as name:
        sources = {"CSV": Path(name, "X.csv"), ".npy": Path(name, "X.npy"), "store": Path(name, "X.zarr")}
        with sources["CSV"].open("w") as file:
            file.writelines(islice(cycle(",".join(map(str, row)) + "\n" for row in X.tolist()), n_rows))
        np.save(sources[".npy"], np.resize(X, (n_rows, X.shape[1])))
        ingest(sources[".npy"], sources["store"])
        found = {}
        for kind, source in sources.items():
            out = Path(name, "out.csv")
            process = subprocess.Popen([sys.executable, "-c", PREDICT, model, source, out], stdout=sys.stderr)
            with peak_memory(process.pid) as peak:
                process.wait()
            if not np.array_equal(np.loadtxt(out, dtype=int, skiprows=1), np.resize(labels, n_rows)):
                raise SystemExit(f"the predictions for the {kind} are wrong")
            out.unlink()
            found[kind] = peak.bytes
        return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="not used: the files are generated")
    parser.add_argument("--rows", type=int, default=6_000_000)
    n_rows = parser.parse_args().rows
    X, y = load_digits(return_X_y=True)
    X = X.astype(np.uint8)
    classifier = RVFLDLClassifier(n_components=32, n_hidden=64, n_runs=1, random_state=0).fit(X, y)
    with tempfile.TemporaryDirectory() as name:
        classifier.save(model := Path(name, "model"))
        few, many = (peaks(model, X, classifier.predict(X), count) for count in (n_rows // 10, n_rows))
    print_table(
        ["Source", f"{n_rows // 10:,} rows", f"{n_rows:,} rows", f"Ratio (<= {MOST_MEMORY})"],
        [
            [kind, *(f"{run[kind] / 1e6:.0f} MB" for run in (few, many)), f"{many[kind] / few[kind]:.2f}"]
            for kind in few
        ],
    )
    if any(many[kind] > MOST_MEMORY * few[kind] for kind in few):
        raise SystemExit("the target was missed")


if __name__ == "__main__":
    main()
