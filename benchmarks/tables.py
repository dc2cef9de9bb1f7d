"""Untouched defaults against CatBoost and two settings of LightGBM on twenty public tables.

With --work, finished fits are kept. --plot draws the errors against the processor time.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from business_sets import ALL_TABLES, BUSINESS, FRESH, PEERS, for_peers, load_any
from commands import HEADER, add_work_flag, compare, work_folder
from common import parser, print_table, timed
from table_sets import Split, fit_ours, kept

CONTESTANTS = {"ours": fit_ours} | PEERS
NAMES = {"ours": "Ours", "catboost": "CatBoost", "default": "Default LightGBM", "strong": "Strong LightGBM"}
Results = dict[str, dict[str, float]]


def measure(fit: Callable[[Split, int], Any], rows: Callable[[], Split], seed: int) -> dict[str, float]:
    """`fit` is processor time. A peer's leaves out the vectorising of its texts."""
    split = rows()
    start = time.process_time()
    model = fit(split, seed)
    seconds = time.process_time() - start
    predict_seconds, outputs = timed(split.outputs, model)
    result = {"error": split.error(outputs), "fit": seconds, "predict": predict_seconds}
    if (exposure := split.test_exposure) is not None:
        result["total"] = float(outputs @ exposure / (split.y_test @ exposure))
    return result


def contest(work: Path, table: str, load: Callable[[], Split], names: list[str], n_seeds: int) -> Results:
    rows = cache(load)
    peers_rows, results = cache(lambda: for_peers(rows())), {}
    for name in names:
        fit = partial(measure, CONTESTANTS[name], rows if name == "ours" else peers_rows)
        runs = [kept(work, f"{table}-{name}-{seed}", partial(fit, seed)) for seed in range(n_seeds)]
        results[name] = {key: mean(run[key] for run in runs) for key in runs[0]}
    return results


def lead(results: Results) -> float:
    return results["ours"]["error"] / min(results[peer]["error"] for peer in PEERS)


def verdict(measure: str, value: float, bound: float, unit: str = "") -> list[str]:
    return [measure, f"{value:.4g} {unit}", "", "", f"<= {bound:g}", "yes" if value <= bound else "NO"]


def targets(results: dict[str, Results]) -> list[list[str]]:
    leads = {table: lead(found) for table, found in results.items()}
    business = [leads[table] for table in leads if table in BUSINESS]
    seconds = (sum(found[name]["fit"] for found in results.values()) for name in ("ours", "catboost"))
    rows = [
        verdict("median error / the best peer's", median(leads.values()), 0.95),
        *([verdict("the same on the business tables", median(business), 0.97)] if business else []),
        verdict("largest error / the best peer's", max(leads.values()), 1.05),
        compare("processor time of all fits / CatBoost's", *seconds, "s", "<= 0.25"),
    ]
    for table, found in results.items():
        if "total" in (ours := found["ours"]):
            lightgbm = min(found[name]["error"] for name in ("default", "strong"))
            rows.append(verdict(f"{table}: deviance / LightGBM's", ours["error"] / lightgbm, 1.01))
            rows.append(verdict(f"{table}: the total's error", 100 * abs(ours["total"] - 1), 2, "%"))
    return rows


def print_results(results: dict[str, Results]) -> None:
    rows = [
        [
            table,
            *(f"{found[name]['error']:.5g}" for name in NAMES),
            f"{lead(found):.3f}",
            *(f"{found[name]['fit']:.1f}" for name in NAMES),
        ]
        for table, found in results.items()
    ]
    seconds = (f"Seconds, {name}" for name in NAMES.values())
    print_table(["Table", *NAMES.values(), "Ours / best", *seconds], rows)
    print()


def plot(results: dict[str, Results], path: Path) -> None:
    """A dot for each table and contestant, and a large one at each contestant's medians."""
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for name, label in NAMES.items():
        x, y = (
            [found[name][key] / found["catboost"][key] for found in results.values()]
            for key in ("fit", "error")
        )
        dots = axes.scatter(x, np.clip(y, 0.7, 1.3), s=14, alpha=0.5)
        axes.scatter(median(x), median(y), s=160, color=dots.get_facecolor(), alpha=1, label=label)
    axes.set(
        xscale="log", xlabel="Processor time / CatBoost's", ylabel="Error / CatBoost's, cut at 0.7 and 1.3"
    )
    axes.legend(title="Large: the median", loc="upper right")
    figure.savefig(path, dpi=110)


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=[*ALL_TABLES, *FRESH], default=ALL_TABLES)
    arguments.add_argument("--only", nargs="+", choices=NAMES, default=list(NAMES), help="for --work to keep")
    arguments.add_argument("--seeds", type=int, default=1)
    arguments.add_argument("--plot", type=Path, metavar="PNG")
    args = arguments.parse_args()
    with work_folder(args.work) as work:
        results = {
            table: contest(work, table, partial(load_any, args.data, table), args.only, args.seeds)
            for table in args.tables
        }
    if set(args.only) == set(NAMES):
        print_results(results)
        print_table(HEADER, targets(results))
        if args.plot:
            plot(results, args.plot)


if __name__ == "__main__":
    main()
