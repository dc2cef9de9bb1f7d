"""CIFAR-10 through the commands: the untouched `image` preset, and the wider setting of docs/presets.md."""

import shutil

import numpy as np
from commands import add_work_flag, rvfldl, work_folder
from common import load, parser, print_table

SETTINGS = {
    "preset": ((), 0.79),
    "wider": (
        ("--set=patch_layers=2", "--set=n_patch_atoms=2048", "--set=n_hidden=0", "--set=keep_sums=false"),
        0.83,
    ),
}


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    args = arguments.parse_args()
    data, rows = load(args.data, "CIFAR10"), []
    with work_folder(args.work) as work:
        store, model = work / "cifar.zarr", work / "cifar-model"
        np.savez(work / "cifar-test.npz", X=data.X_test, y=data.y_test)
        if not store.exists():
            np.savez(work / "cifar.npz", X=data.X_train, y=data.y_train)
            rvfldl("ingest", work / "cifar.npz", store, "--image-shape", "32x32x3")
        for name in args.settings:
            flags, target = SETTINGS[name]
            shutil.rmtree(model, ignore_errors=True)
            cost = rvfldl("train", store, model, "--preset", "image", "--json", *flags)
            print(
                {key: cost.summary[key] for key in ("held_out_accuracy", "mu2", "stage_seconds")}, flush=True
            )
            accuracy = rvfldl("evaluate", model, work / "cifar-test.npz", "--json").summary["accuracy"]
            found = (cost.summary["n_components"], f"{cost.cpu_seconds:.0f} s", f"{cost.memory / 1e9:.1f} GB")
            rows.append(
                [name, *found, f"{accuracy:.2%}", f">= {target:.0%}", "yes" if accuracy >= target else "NO"]
            )
    print_table(["Setting", "K", "CPU time", "Peak memory", "Test accuracy", "Target", "Met"], rows)


if __name__ == "__main__":
    main()
