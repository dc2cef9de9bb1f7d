"""The reproduction's figures. Each also prints the numbers that it plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cells import Cells, classifier, describe
from common import print_table
from matplotlib.figure import Figure

SWEPT_SETS = ("USPS", "ARDIS")
SWEPT_ROWS_A_CLASS = 100


def _panels(count: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(3.6 * count, 3.1), layout="constrained")
    return figure, figure.subplots(1, count)


def _save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=90)
    print(f"wrote {folder / name}.png")


def _plot(
    axes: Any,
    title: str,
    label: str,
    xs: Sequence[float],
    lines: Mapping[str, list[list[float]]],
    log: bool = True,
) -> None:
    """Lines of the mean over seeds, with bars of one deviation."""
    print_table(
        (f"{title}: {label}", *map(str, xs)), [(name, *map(describe, line)) for name, line in lines.items()]
    )
    print()
    for name, line in lines.items():
        means = [np.mean(found) if found else np.nan for found in line]
        bars = [np.std(found, ddof=1) if len(found) > 1 else 0 for found in line]
        axes.errorbar(xs, means, bars, label=name, marker="o", markersize=3, capsize=2)
    axes.set(title=title, xlabel=label, ylabel="test accuracy (%)", xscale="log" if log else "linear")
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def atoms(cells: Cells, folder: Path) -> None:
    """Fig. 6.2: linear and nonlinear atoms of ARDIS."""
    data, figure = cells.data("ARDIS"), Figure(figsize=(10, 4), layout="constrained")
    for preset, pair in zip(("paper", "default"), figure.subplots(2, 2), strict=True):
        # The ridge head leaves the dictionary as it is, and saves fitting the SVC.
        model = classifier(data, preset, 0, head="ridge", keep_sums=False).fit(data.X_train, data.y_train)
        for axes, kind, start in zip(pair, ("linear", "nonlinear"), (0, model.n_components_), strict=True):
            tiles = model.dictionary_[start : start + 30].reshape(3, 10, *data.image_shape)
            tiles = tiles / np.abs(tiles).max(axis=(2, 3), keepdims=True)
            axes.imshow(np.vstack([np.hstack(row) for row in tiles]), cmap="gray", vmin=-1, vmax=1)
            axes.set(title=f"{preset}: {kind} atoms", xticks=[], yticks=[])
    _save(figure, folder, "atoms")


def samples_a_class(cells: Cells, folder: Path) -> None:
    """Fig. 6.4."""
    sizes = {"USPS": (5, 10, 30, 100), "ARDIS": (5, 10, 30, 100), "YaleB_54x48": (5, 10, 20)}
    figure, panels = _panels(len(sizes))
    for axes, (name, counts) in zip(panels, sizes.items(), strict=True):
        methods = ("image", "default", "paper", "svc", "lc-ksvd")
        lines = {method: [cells.accuracies(name, method, count) for count in counts] for method in methods}
        _plot(axes, name, "training rows a class", counts, lines)
    _save(figure, folder, "samples-a-class")


def _swept(cells: Cells, name: str, **params: Any) -> list[float]:
    return cells.accuracies(name, "paper", SWEPT_ROWS_A_CLASS, **params)


def svc_settings(cells: Cells, folder: Path) -> None:
    """Fig. 6.5."""
    figure, panels = _panels(len(SWEPT_SETS))
    costs = (0.1, 1.0, 3.0, 10.0)
    for axes, name in zip(panels, SWEPT_SETS, strict=True):
        lines = {
            f"degree {d}": [_swept(cells, name, svc_C=C, svc_degree=d) for C in costs] for d in (2, 3, 4)
        }
        _plot(axes, name, "C", costs, lines)
    _save(figure, folder, "svc-settings")


def penalties(cells: Cells, folder: Path) -> None:
    """Fig. 6.6, over the paper's ranges; 0.001 stands in where a penalty of 0 has no unique solution."""
    ranges = {"mu1": (0.001, 0.2, 0.4, 0.6), "mu2": (0.001, 0.1, 0.2, 0.3), "mu3": (0.0, 0.05, 0.1, 0.2)}
    figure, panels = _panels(len(ranges))
    for axes, (mu, values) in zip(panels, ranges.items(), strict=True):
        lines = {name: [_swept(cells, name, **{mu: value}) for value in values] for name in SWEPT_SETS}
        _plot(axes, "paper", mu, values, lines, log=False)
    _save(figure, folder, "penalties")


def spread(cells: Cells, folder: Path) -> None:
    """The spread over seeds against the runs r and the folds k, on USPS."""
    figure, panels = _panels(2)
    sweeps = {"n_runs": ("runs r (k = 3)", (1, 2, 4, 8)), "n_folds": ("folds k (r = 1)", (1, 2, 3, 5))}
    for axes, (parameter, (label, values)) in zip(panels, sweeps.items(), strict=True):
        changes = [{"n_runs": 1, "n_folds": 3, parameter: value} for value in values]
        lines = {
            "paper": [_swept(cells, "USPS", **change) for change in changes],
            # With its usual width every run would have the same centres on so few rows.
            "default, 100 nodes": [
                cells.accuracies("USPS", "default", SWEPT_ROWS_A_CLASS, n_hidden=100, **change)
                for change in changes
            ],
        }
        _plot(axes, "USPS", label, values, lines)
    _save(figure, folder, "spread")
