"""The time of `predict` for one row of letter, beside LightGBM, the ONNX file and, if given, a release."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import Data, load, parser, print_table, timed

from rvfldl_dask import RVFLDLClassifier

N_ROWS, ROUNDS = 300, 3


def milliseconds(predict: Callable, rows: list) -> float:
    """The median over different rows in the best round, so that loading and compiling count for nobody."""
    return 1000 * min(np.median([timed(predict, row)[0] for row in rows]) for _ in range(ROUNDS))


def fitted(data: Data) -> tuple[RVFLDLClassifier, list[np.ndarray]]:
    rows = np.split(data.X_test[:N_ROWS].astype(np.float32), N_ROWS)
    return RVFLDLClassifier(random_state=0).fit(data.X_train, data.y_train), rows


def of_release(checkout: Path, folder: Path) -> float:
    command = [sys.executable, __file__, "--data", str(folder), "--as-release"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)}, text=True)
    time, package = output.split(maxsplit=1)
    if not Path(package).resolve().is_relative_to(checkout.resolve()):
        raise SystemExit(f"{checkout} holds no rvfldl_dask")
    return float(time)


def main() -> None:
    command = parser(__doc__)
    command.add_argument("--release", type=Path, help="a checkout of an earlier release, to time as well")
    command.add_argument("--as-release", action="store_true", help="print only the estimator's time and file")
    args = command.parse_args()
    data = load(args.data, "letter")
    model, rows = fitted(data)
    ours = milliseconds(model.predict, rows)
    if args.as_release:
        print(ours, sys.modules["rvfldl_dask"].__file__)
        return
    import onnxruntime
    from lightgbm import LGBMClassifier

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "letter.onnx"), exact=True)
        session, size = onnxruntime.InferenceSession(path, options), path.stat().st_size
    peer = LGBMClassifier(n_jobs=1, verbose=-1).fit(data.X_train, data.y_train)
    times = {
        "RVFLDLClassifier.predict": ours,
        f"Its exact ONNX file, of {size / 1e6:.1f} MB": milliseconds(
            lambda row: session.run(None, {"X": row}), rows
        ),
        "LGBMClassifier.predict (target <= 1)": milliseconds(peer.predict, rows),
        "LightGBM's Booster.predict": milliseconds(
            lambda row: peer.booster_.predict(row, num_threads=1), rows
        ),
    }
    if args.release:
        times["The release's predict (target <= 0.25)"] = of_release(args.release, args.data)
    print_table(
        ["One row", "ms", "RVFLDLClassifier.predict's time over this"],
        [[name, f"{time:.2f}", f"{ours / time:.2f}"] for name, time in times.items()],
    )
    accuracies = (own.score(data.X_test, data.y_test) for own in (model, peer))
    print("\nTest accuracy: {:.2%}; LightGBM {:.2%}".format(*accuracies))


if __name__ == "__main__":
    main()
