"""The pinball loss of the quantiles 0.1, 0.5 and 0.9, against default LightGBM with a model for each level.

With --work, finished results are kept. With --models, a model saved as FOLDER/TABLE is used, or saved there.
"""

from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np
from business_sets import BUSINESS, for_peers, load_any
from commands import add_work_flag, work_folder
from common import parser, print_table
from sklearn.metrics import mean_pinball_loss
from table_sets import TABLES, Split, fit_ours, kept

from rvfldl_dask import load_model

LEVELS = (0.1, 0.5, 0.9)
REGRESSIONS = [name for name, table in TABLES.items() if table[2]]
REGRESSIONS += [name for name, table in BUSINESS.items() if table.regression]


def losses(split: Split, quantiles: np.ndarray) -> dict[str, float]:
    loss = partial(mean_pinball_loss, split.y_test, sample_weight=split.test_exposure)
    found = {str(level): loss(values, alpha=level) for level, values in zip(LEVELS, quantiles.T, strict=True)}
    inside = (quantiles[:, 0] <= split.y_test) & (split.y_test <= quantiles[:, -1])
    return found | {"inside": float(np.average(inside, weights=split.test_exposure))}


def ours(split: Split, saved: Path | None) -> dict[str, float]:
    model = load_model(saved) if saved and saved.exists() else fit_ours(split, 0)
    if saved and not saved.exists():
        model.save(saved)
    return losses(split, model.predict_quantiles(split.X_test, LEVELS))


def lightgbm(split: Split) -> dict[str, float]:
    from lightgbm import LGBMRegressor

    split = for_peers(split)
    models = (
        LGBMRegressor(objective="quantile", alpha=level, verbose=-1, random_state=0) for level in LEVELS
    )
    fitted = (model.fit(split.X_train, split.y_train, sample_weight=split.weights) for model in models)
    return losses(split, np.column_stack([model.predict(split.X_test) for model in fitted]))


def compare(work: Path, data: Path, table: str, models: Path | None) -> list[float]:
    """Our loss over LightGBM's at each level and on all three; then each side's share inside its interval."""
    rows = cache(partial(load_any, data, table))
    mine = kept(work, f"{table}-quantiles-ours", lambda: ours(rows(), models and models / table))
    peer = kept(work, f"{table}-quantiles-lightgbm", lambda: lightgbm(rows()))
    pairs = np.array([[found[str(level)] for level in LEVELS] for found in (mine, peer)])
    return [*(pairs[0] / pairs[1]), pairs[0].sum() / pairs[1].sum(), mine["inside"], peer["inside"]]


def main() -> None:
    arguments = parser(__doc__)
    add_work_flag(arguments)
    arguments.add_argument("--tables", nargs="+", choices=REGRESSIONS, default=REGRESSIONS)
    arguments.add_argument("--models", type=Path, metavar="FOLDER")
    args = arguments.parse_args()
    with work_folder(args.work) as work:
        results = {table: compare(work, args.data, table, args.models) for table in args.tables}
    results["Median"] = [median(column) for column in zip(*results.values(), strict=True)]
    header = ["Loss / LightGBM's", *map(str, LEVELS), "All three", "Inside ours", "Inside LightGBM's"]
    print_table(header, [[name, *(f"{value:.3f}" for value in row)] for name, row in results.items()])


if __name__ == "__main__":
    main()
