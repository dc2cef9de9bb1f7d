"""Run tables through the flow's stages month by month, and offer the batch check spoiled months too."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import parser, print_table

from rvfldl_dask._execution.lazy_cluster import LazyCluster
from rvfldl_dask._pipeline.batch_check import check_batches
from rvfldl_dask._pipeline.config import Config, load_config
from rvfldl_dask._pipeline.published import RegistryState
from rvfldl_dask._pipeline.scrubbing import Scrubber
from rvfldl_dask._pipeline.stages import Stages, training_stages
from rvfldl_dask.storage import Registry, Store, ingest

# The target, the clock, and the columns that are dropped.
TABLES = {
    "bike_sharing": ("cnt", "dteday", "casual registered instant"),
    "hotel_bookings": ("is_canceled", "arrival_date", ""),
    "metro_traffic": ("traffic_volume", "date_time", ""),
    "beijing_pm25": ("pm2.5", "time", ""),
    "king_county_houses": ("price", "date", ""),
    "singapore_hdb_resale": ("resale_price", "month", ""),
    "nycflights13": (
        "arr_delay",
        "time_hour",
        "year dep_time dep_delay arr_time air_time flight hour minute",
    ),
    "electricity": ("class", None, ""),
}
SPOILED = ("labels shuffled", "columns swapped", "a feature's unit", "the target's unit")
CONFIG = """
[data]
source = "incoming/*.parquet"
store = "store"
label_column = "{target}"
task = "{task}"
settle = 0
[model]
output = "models"
"""


def months_of(folder: Path, name: str) -> list[pd.DataFrame]:
    """Electricity has no date, and 48 rows a day. A last month of a few rows is left out."""
    target, clock, dropped = TABLES[name]
    frame = pd.read_parquet(folder / "tables" / f"{name}.parquet")
    frame = frame.drop(columns=dropped.split()).dropna(subset=target)
    months = np.arange(len(frame)) // (30 * 48)
    if clock is not None:
        frame[clock] = pd.to_datetime(frame[clock], utc=True).dt.tz_localize(None)
        frame = frame.sort_values(clock, kind="stable")
        months = frame[clock].to_numpy().astype("datetime64[M]")
    return [rows for _, rows in frame.groupby(months) if len(rows) >= 200]


def thinned(rows: pd.DataFrame, most: int, rng: np.random.Generator) -> pd.DataFrame:
    return rows.iloc[np.sort(rng.permutation(len(rows))[:most])]


def spoiled(rows: pd.DataFrame, target: str, rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame]]:
    """The columns are drawn from the numeric ones that are not zero in at least a tenth of the rows."""
    numbers = rows.drop(columns=target).select_dtypes("number")
    first, second, third = (
        *rng.permutation(usable := numbers.columns[numbers.ne(0).mean() > 0.1])[:2],
        rng.choice(usable),
    )
    yield SPOILED[0], rows.assign(**{target: rng.permutation(rows[target].to_numpy())})
    yield SPOILED[1], rows.assign(**{first: rows[second], second: rows[first]})
    yield SPOILED[2], rows.assign(**{third: rows[third] * rng.choice([100, 0.01])})
    if rows[target].nunique() > 2:
        yield SPOILED[3], rows.assign(**{target: rows[target] * rng.choice([100, 0.01])})


def is_stopped(rows: pd.DataFrame, config: Config, cluster: LazyCluster) -> bool:
    """By the check alone, in a copy of the store."""
    data, current = config.training_data(), RegistryState.of(Registry(config.model.output)).current
    assert data.source is not None
    with tempfile.TemporaryDirectory() as folder:
        store, file = shutil.copytree(data.store, f"{folder}/store"), f"{folder}/spoiled.parquet"
        rows.to_parquet(file, index=False)
        ingest(file, store, data.source.options, append=True)
        number = Store.open(store).batches[-1].number
        verdicts = check_batches([number], Store.open(store), current, config.gate, cluster.here())
    return verdicts[number].outcome == "set aside"


def replay(batches: list[pd.DataFrame], target: str, folder: Path, rng: np.random.Generator) -> Counter[str]:
    task = "regression" if batches[0][target].nunique() > 2 else "classification"
    (folder / "incoming").mkdir()
    (folder / "flow.toml").write_text(CONFIG.format(target=target, task=task))
    config, counts = load_config(folder / "flow.toml"), Counter[str]()
    cluster = LazyCluster(config.cluster)
    cluster.workers = lambda *stores, always=False: cluster.here()  # type: ignore[method-assign]
    for number, rows in enumerate(batches):
        for kind, broken in spoiled(rows, target, rng) if number else ():
            counts.update({f"{kind} tried": 1, kind: is_stopped(broken, config, cluster)})
        rows.to_parquet(folder / "incoming" / f"{number:03}.parquet", index=False)
        outcome = training_stages(Stages(config, cluster, Scrubber()))
        counts["set aside"] += len(outcome.set_aside)
        counts["refused"] += outcome.status == "refused"
        counts["trained in full"] += number > 0 and outcome.action == "train"
        counts["drift"] += any("drift" in text for text in outcome.warnings)
    return counts


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", choices=TABLES, default=TABLES)
    arguments.add_argument("--months", type=int, default=12, help="the last so many, up to two thirds of all")
    arguments.add_argument("--first-rows", type=int, help="thin the first training to so many rows")
    arguments.add_argument("--month-rows", type=int, help="and each month")
    args = arguments.parse_args()
    logging.getLogger("rvfldl_dask").setLevel(logging.ERROR)
    sound, lines = ("set aside", "refused", "trained in full", "drift"), []
    for name in args.sets:
        months, rng = months_of(args.data, name), np.random.default_rng(0)
        n_months = min(args.months, 2 * len(months) // 3)
        batches = [thinned(pd.concat(months[:-n_months]), args.first_rows, rng)]
        batches += [thinned(rows, args.month_rows, rng) for rows in months[-n_months:]]
        with tempfile.TemporaryDirectory() as folder:
            counts = replay(batches, TABLES[name][0], Path(folder), rng)
        stopped = (f"{counts[kind]} of {counts[f'{kind} tried']}" for kind in SPOILED)
        lines.append([name, n_months, *(counts[key] for key in sound), *stopped])
    print_table(["Table", "Sound months", *sound, *(f"stopped: {kind}" for kind in SPOILED)], lines)


if __name__ == "__main__":
    main()
