"""`rvfldl backtest`."""

import argparse
import json

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import printable
from rvfldl_dask._cli.specs import chosen_params, chosen_task
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._model.backtest import backtest as run_backtest
from rvfldl_dask._stored import plain
from rvfldl_dask.storage import Store


def backtest(args: argparse.Namespace) -> None:
    if args.periods < 1:
        raise InputError(f"--periods must be 1 or more, not {args.periods}")
    source = Source.of_store(Store.open(args.store))
    spec = make_spec(args.preset, chosen_params(args), chosen_task(args, source))
    with open_executor(args, source.stores) as executor:
        found = run_backtest(spec, source, executor, args.periods)
    metric = spec.task_type.metric
    if args.json:
        return print(json.dumps({"metric": metric, **plain(found)}, ensure_ascii=False))
    title, style = ("accuracy", ".2%") if metric == "accuracy" else (metric.upper(), ".6g")
    width = max(len("period"), *(len(period.name) for period in found.periods))
    print(printable(f"Scored on {found.split}"))
    print(f"{'period':<{width}} {'rows':>10} {title:>10} {'naive':>10}")
    for period in found.periods:
        scores = (f"{score:>10{style}}" for score in (period.score, period.baseline))
        print(f"{period.name:<{width}} {period.n_rows:>10,}", *scores)
