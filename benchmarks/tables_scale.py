"""Train on 500,000 and then 5,000,000 generated rows from zarr, add 1% more, and plot error against rows.

Each step is a whole `rvfldl` command on its default Dask cluster. With --work, finished steps are kept.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from commands import HEADER, add_work_flag, compare, rvfldl, work_folder
from common import print_table
from matplotlib.figure import Figure
from table_sets import Split, fit_default_lightgbm, fit_strong_lightgbm, kept, megabytes

from rvfldl_dask import load_model
from rvfldl_dask.storage import write_blocks

NOISE = 0.5
BLOCK_ROWS = 50_000
MOST_ROWS_FOR_STRONG_LIGHTGBM = 500_000


def generated(n_rows: int, seed: int) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Ten numbers, three of them irrelevant, and a category. The target has waves, steps and interactions."""
    for number, start in enumerate(range(0, n_rows, BLOCK_ROWS)):
        rng, n = np.random.default_rng((seed, number)), min(BLOCK_ROWS, n_rows - start)
        x, region = rng.uniform(-0.5, 1.5, (10, n)), rng.integers(12, size=n)
        y = np.sin(3 * x[0] * x[1]) + np.abs(x[2] - x[3]) + (x[4] > 0.3) * (x[5] < 0) + 0.1 * region * x[6]
        y += 0.5 * np.sin(9 * x[0] + 4 * x[2]) * np.cos(7 * x[1] - 5 * x[3]) + NOISE * rng.standard_normal(n)
        frame = pd.DataFrame({f"x{place}": own for place, own in enumerate(x.astype(np.float32))})
        yield frame.assign(region=pd.Categorical.from_codes(region, list("ABCDEFGHIJKL"))), y


def in_memory(n_rows: int) -> Split:
    parts = [zip(*generated(*own), strict=True) for own in ((n_rows, 0), (BLOCK_ROWS, 1))]
    (X, y), (X_test, y_test) = ((pd.concat(frames), np.concatenate(targets)) for frames, targets in parts)
    return Split(X, y, X_test, y_test, regression=True)


def command(work: Path, out: str, *arguments: object) -> dict[str, float]:
    shutil.rmtree(work / out, ignore_errors=True)
    cost, test = rvfldl(*arguments, work / out, "--json"), in_memory(1)
    error = test.error(test.outputs(load_model(work / out)))
    return {
        "error": error,
        "seconds": cost.seconds,
        "memory": cost.memory / 1e9,
        "size": megabytes(work / out),
    }


def train(work: Path, n_rows: int) -> dict[str, float]:
    store = work / f"store-{n_rows}"
    shutil.rmtree(store, ignore_errors=True)
    write_blocks(store, generated(n_rows, 0), task="regression")
    return command(work, f"model-{n_rows}", "train", store)


def update(work: Path, n_rows: int) -> dict[str, float]:
    store = work / f"store-{n_rows}"
    write_blocks(store, generated(n_rows // 100, 2), task="regression", append=True)
    return command(work, "updated", "update", work / f"model-{n_rows}", store)


def peer(fit: object, n_rows: int) -> dict[str, float]:
    split = in_memory(n_rows)
    return {"error": split.error(split.outputs(fit(split, 0)))}


def plot(lines: dict[str, dict[int, float]], path: Path) -> None:
    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for (name, line), marker in zip(lines.items(), "os^", strict=True):
        axes.plot(list(line), list(line.values()), f"{marker}-", label=name)
    axes.axhline(NOISE, color="grey", linestyle="--", linewidth=1, label="the noise")
    axes.set(xscale="log", xlabel="training rows", ylabel="test RMSE")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    import argparse

    arguments = argparse.ArgumentParser(description=__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--rows", type=int, default=5_000_000, help="the largest size")
    arguments.add_argument(
        "--plot", type=Path, help="also run smaller sizes and LightGBM, and write this PNG"
    )
    args = arguments.parse_args()
    sizes = [args.rows // 10**power for power in range(4 if args.plot else 2)][::-1]
    with work_folder(args.work) as work:
        ours = {n: kept(work, f"generated-ours-{n}", partial(train, work, n)) for n in sizes}
        more = kept(work, f"generated-update-{args.rows}", partial(update, work, args.rows))
        if args.plot:
            lines = {"rvfldl-dask": {n: ours[n]["error"] for n in sizes}}
            for name, fit, most in (
                ("default", fit_default_lightgbm, args.rows),
                ("strong", fit_strong_lightgbm, MOST_ROWS_FOR_STRONG_LIGHTGBM),
            ):
                runs = {
                    n: kept(work, f"generated-{name}-{n}", partial(peer, fit, n)) for n in sizes if n <= most
                }
                lines[f"{name} LightGBM"] = {n: run["error"] for n, run in runs.items()}
            plot(lines, args.plot)
    small, large = ours[sizes[-2]], ours[sizes[-1]]
    rows = [
        compare("test RMSE, ten times the rows", large["error"], small["error"], "", "<= 1"),
        compare("training time, ten times the rows", large["seconds"], small["seconds"], "s", "<= 11"),
        compare("peak memory of all processes", max(large["memory"], more["memory"]), 8, "GB", "<= 1"),
        compare("update with 1% more / training", more["seconds"], large["seconds"], "s", "<= 0.2"),
    ]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
