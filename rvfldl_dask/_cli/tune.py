"""`rvfldl tune`."""

import argparse
import json
import logging
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import print_table
from rvfldl_dask._cli.specs import chosen_params, chosen_task, parse_value
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._operations.tuning import ParameterSearch, describe
from rvfldl_dask.storage import Store
from rvfldl_dask.storage._files import locate, require_new_file
from rvfldl_dask.storage._location import redact


def _parse_choices(pairs: list[str]) -> dict[str, list[Any]]:
    choices: dict[str, list[Any]] = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise InputError(f"--try takes PARAM=A,B,..., not {pair!r}")
        values = choices.setdefault(name, [])
        for item in re.split(r",(?![^()\[\]{}]*[)\]}])", text):  # commas outside brackets
            if (value := parse_value(name, item.strip())) not in values:
                values.append(value)
    return choices


def tune(args: argparse.Namespace) -> None:
    fixed, choices = chosen_params(args), _parse_choices(args.choices)
    if both := sorted(fixed.keys() & choices.keys()):
        raise InputError(f"{both[0]} is both set and tried; give it once")
    if None in [fixed.get("random_state", 0), *choices.get("random_state", [])]:
        raise InputError("a search needs a fixed seed, so that its config gives the same model again")
    if locate(args.config).is_remote:
        raise InputError("the config must be a file on this machine, not a URL")
    config, store = require_new_file(args.config), Store.open(args.store)
    task = chosen_task(args, Source.of_store(store))
    spec = make_spec(args.preset, fixed, task)
    for name, values in choices.items():
        for value in values:
            make_spec(args.preset, {name: value}, task)

    with open_executor(args, [store], always=True) as executor:
        search = ParameterSearch(spec, store, executor, args.validation_fraction, args.metric)
        if choices:
            search.grid(choices)
        else:
            search.one_by_one(list(fixed))
    best = search.best
    kind = {"reconstruction": "dictionary", "regression": "regressor"}.get(task)
    model = {
        "preset": args.preset,
        "kind": kind if args.unlabelled or args.task else None,
        **fixed,
        **best.params,
    }
    result = f"{search.metric} {best.score:.4f} on {search.n_validation:,} validation rows"
    config.write(_config_text(Path(config.url), store.url, model, result).encode())

    if args.json:
        trials = [asdict(trial) for trial in search.trials]
        facts = {"metric": search.metric, "n_validation": search.n_validation}
        print(json.dumps({**facts, "best": asdict(best), "trials": trials}, ensure_ascii=False))
        return
    rows = [(search.metric, "seconds", "sums", "parameters")]
    for trial in search.trials:
        score = "refused" if trial.score is None else f"{trial.score:.4f}"
        rows.append((score, f"{trial.seconds:.1f}", "reused" * trial.reused_sums, describe(trial.params)))
    print_table(rows)
    print(f"best: {describe(best.params)}, {result}\nwrote {args.config}")


def _config_text(path: Path, store_url: str, model: dict[str, Any], result: str) -> str:
    if "://" not in store_url:
        store_url = os.path.relpath(Path(store_url).resolve(), path.parent.resolve())
    elif redact(store_url) != store_url:
        logging.getLogger("rvfldl_dask").warning("The config has *** for the store's credentials.")
        store_url = redact(store_url)
    # TOML has no null, and only text for keys. Where a parameter may be None, that is its default.
    model = {name: value for name, value in json.loads(json.dumps(model)).items() if value is not None}
    tables = {"data": {"store": store_url}, "model": {"output": f"{path.stem}.models", **model}}
    return f"# From `rvfldl tune`: {result}.\n\n{tomli_w.dumps(tables)}"
