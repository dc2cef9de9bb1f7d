"""Reproduce one table or figure of the RVFLDL paper, or measure the image preset against its targets.

Every finished fit is kept in --cache, so a run that was stopped goes on where it was.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import figures
from cells import Cells, describe
from common import parser, print_table

TARGETS = {
    "MNIST": 99.2, "USPS": 97.3, "ARDIS": 98.0, "Fashion": 91.5,
    "COIL100": 99.3, "COIL100_rgb": 99.3, "Omniglot": 74.0,
}  # fmt: skip
TABLE_SETS = ("MNIST", "USPS", "ARDIS", "YaleB_54x48")
# Table 6.3 of the paper, in the order of TABLE_SETS.
PRINTED = {
    "RVFLDL, as printed": ("97.99 ± 0.36", "96.1 ± 0.35", "96.91 ± 0.51", "95.4 ± 0.33"),
    "kernel K-SVD, as printed": ("97.9 ± 0.89", "97.7 ± 0.66", "95.1 ± 0.64", "94 ± 0.59"),
}
DICTLEARN_ROWS_A_CLASS = 500
ABLATION_ROWS_A_CLASS = 300
_LISTING = {"algorithm": "listing", "redraw": "run"}
_SAMPLED = {"sample_codes": True, "sigma2": 1.0}
ABLATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "none": {},
        "SVC trained on eq. 4.8 codes, as printed": {"svc_label_codes": True},
        "codes sampled, as printed": {"sample_codes": True},
        "codes sampled at sigma^2 = 1": _SAMPLED,
        "the listing's loop, as printed": _LISTING,
        "eq. 4.8 codes, sampling and the listing together": {"svc_label_codes": True, **_SAMPLED, **_LISTING},
        "functions averaged, not matrices": {"averaging": "stack"},
        "atoms sampled from the data": {"atoms": "samples"},
        "ridge head": {"head": "ridge"},
        "ridge head, functions averaged": {"head": "ridge", "averaging": "stack"},
        "no nodes": {"n_hidden": 0},
    },
    "default": {
        "none": {},
        "sigmoid nodes": {"nodes": "sigmoid", "n_hidden": 2000},
        "Gaussian atoms": {"atoms": "gaussian"},
        "the paper's penalties": {"mu1": 0.2, "mu2": 0.2},
        "no intercept": {"fit_intercept": False},
        "sparse coder": {"coder": "sparse"},
        "1000 nodes, 2 runs": {"n_hidden": 1000, "n_runs": 2},
        "the same, matrices averaged": {"n_hidden": 1000, "n_runs": 2, "averaging": "elementwise"},
        "no nodes": {"n_hidden": 0},
    },
    "image": {"none": {}, "no nodes": {"n_hidden": 0}},
}
WIDER = [
    ("USPS", 97.8, {"augment": 1}),
    ("MNIST", 99.5, {"augment": 1}),
    ("Fashion", 93.0, {"n_patch_atoms": 192, "pool_grid": 4, "n_hidden": 6000}),
    ("Fashion", 93.0, {"n_patch_atoms": 96, "pool_grid": 6, "n_hidden": 6000}),
]


def targets(cells: Cells, _: Path) -> None:
    rows = []
    for name, target in TARGETS.items():
        found = cells.accuracies(name, "image")
        verdict = "" if not found else "met" if sum(found) / len(found) >= target else "missed"
        rows.append((name, describe(found), target, verdict))
    print_table(("set", "image", "target", ""), rows)


def table_6_3(cells: Cells, _: Path) -> None:
    rows = [(method, *values) for method, values in PRINTED.items()]
    for method in ("paper", "default", "image", "svc", "nystroem", "kernel-ksvd", "lc-ksvd"):
        per_class = DICTLEARN_ROWS_A_CLASS if method.endswith("ksvd") else None
        rows.append((method, *(describe(cells.accuracies(name, method, per_class)) for name in TABLE_SETS)))
    print_table(("method", *TABLE_SETS), rows)


def ablation(cells: Cells, _: Path) -> None:
    rows = [
        (preset, change, describe(cells.accuracies("USPS", preset, ABLATION_ROWS_A_CLASS, **params)))
        for preset, changes in ABLATIONS.items()
        for change, params in changes.items()
    ]
    print_table(("preset", "change", f"USPS, {ABLATION_ROWS_A_CLASS} rows a class"), rows)


def wider(cells: Cells, _: Path) -> None:
    rows = []
    for name, goal, params in WIDER:
        settings = " ".join(f"{key}={value}" for key, value in params.items())
        rows.append((name, settings, describe(cells.accuracies(name, "image", **params)), goal))
    print_table(("set", "settings", "image", "goal"), rows)


def spread(cells: Cells, folder: Path) -> None:
    # A deviation needs more seeds than a mean.
    figures.spread(replace(cells, n_seeds=3 * cells.n_seeds), folder)


PARTS = {
    "targets": targets,
    "table-6.3": table_6_3,
    "ablation": ablation,
    "wider": wider,
    "figure-6.2": figures.atoms,
    "figure-6.4": figures.samples_a_class,
    "figure-6.5": figures.svc_settings,
    "figure-6.6": figures.penalties,
    "spread": spread,
}


def main() -> None:
    command = parser(__doc__)
    command.add_argument("part", choices=PARTS)
    command.add_argument("--seeds", type=int, default=3, help="seeds for each cell (default: 3)")
    command.add_argument(
        "--cache", type=Path, default=Path("build/cells"), help="empty it after a change of code"
    )
    command.add_argument("--figures", type=Path, default=Path("docs/images"), help="where plots go")
    command.add_argument(
        "--cached-only", action="store_true", help="show the cells that are there; fit no more"
    )
    command.add_argument("--sets", nargs="+", help="fit only on these data sets")
    args = command.parse_args()
    fitted = [] if args.cached_only else args.sets
    PARTS[args.part](Cells(args.data, args.cache, args.seeds, fitted), args.figures)


if __name__ == "__main__":
    main()
