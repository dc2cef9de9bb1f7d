"""`rvfldl train` and `rvfldl update`."""

import argparse
import json
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from rvfldl_dask import __version__
from rvfldl_dask._cli.cluster_flags import cluster_options, open_executor
from rvfldl_dask._cli.printing import printable
from rvfldl_dask._cli.specs import chosen_params, chosen_task
from rvfldl_dask._data.partitions import ArrayRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._estimators.presets import make_spec
from rvfldl_dask._execution.jobs import Executor, Workers
from rvfldl_dask._execution.limits import machine_memory
from rvfldl_dask._execution.local import StatedCluster
from rvfldl_dask._model import training, updating
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.format import read_model, write_model
from rvfldl_dask.storage import Registry, Store
from rvfldl_dask.storage._bundle import require_free
from rvfldl_dask.storage._checkpoint import Checkpoint
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._location import redact

logger = logging.getLogger("rvfldl_dask")

_MEMORY_PER_THREAD = 4 * 10**9  # of a stated cluster, unless --memory-limit says otherwise
_SCORES = {
    "held_out_accuracy": "held-out accuracy: {:.2%}",
    "held_out_rmse": "held-out RMSE: {:.6g}",
    "held_out_mse": "held-out mean squared error: {:.4g}",
}


def train(args: argparse.Namespace) -> None:
    source = Source.of_store(Store.open(args.store))
    spec = make_spec(args.preset, chosen_params(args), chosen_task(args, source))
    for name in ("threads", "rows"):
        if (value := getattr(args, name)) is not None and (value < 1 or not args.plan):
            raise InputError(f"--{name} needs --plan, and a whole number of at least 1")
    if not args.plan:
        return _produce(args, "train", args.model, source, partial(training.train, spec))
    stated = _stated_cluster(args)
    with nullcontext(stated) if stated else open_executor(args, source.stores) as executor:
        for line in training.describe_plan(spec, _with_rows(source, args.rows), executor):
            print(line)


def _stated_cluster(args: argparse.Namespace) -> Executor | None:
    """The workers that the flags describe, if they do. No cluster is started to plan for them."""
    options = cluster_options(args)
    if options.scheduler and args.threads:
        raise InputError("Give either scheduler or threads, not both.")
    if not (options.workers or args.threads):
        return None
    count = options.workers or 1
    memory = _MEMORY_PER_THREAD * args.threads if args.threads else machine_memory() // count
    try:
        memory = memory if options.memory_limit is None else parse_bytes(options.memory_limit)
    except ValueError:
        raise InputError(
            f'memory_limit must be a size such as "8GB", not {options.memory_limit!r}.'
        ) from None
    return StatedCluster(Workers(count, args.threads or 1, memory))


def _with_rows(source: Source, n_rows: int | None) -> Source:
    """A source of so many rows, for a plan alone: they take no memory, and are all zero."""
    if n_rows is None:
        return source
    rows = ArrayRows(np.broadcast_to(np.zeros((), source.dtype), (n_rows, source.n_features)))
    return replace(source, parts=((rows, 1.0),))


def update(args: argparse.Namespace) -> None:
    model, store = read_model(args.model), Store.open(args.store)
    updating.require_updatable(model, store)
    plan = updating.plan_update(model, store)
    spec = model.spec.with_params(decay=model.spec.decay if args.decay is None else args.decay)
    logger.info("Batches to learn: %s. Batches to forget: %s.", plan.new or "none", plan.withdrawn or "none")
    _produce(args, "update", args.new_model, Source.of_store(store), partial(updating.update, model, spec))


def _produce(
    args: argparse.Namespace, action: str, output: str, source: Source, learn: Callable[..., FittedModel]
) -> None:
    registry = Registry(output) if kind_of(output) == "registry" else None
    if registry is None:
        require_free(output)
    checkpoint = args.checkpoint or f"{output.rstrip('/')}.checkpoint"
    with open_executor(args, source.stores, always=True) as executor:
        model = learn(source, executor, checkpoint)
    summary, place = model.summary(), redact(output)
    if registry is None:
        write_model(model, output)
    else:  # no gate has seen the model, so it does not become current by itself
        record = {key: summary[key] for key in ("params", "seed", "data_version")}
        summary["version"] = registry.add(
            partial(write_model, model), record | {"action": action, "package_version": __version__}
        )
        place += f"@{summary['version']}; `rvfldl models promote` makes it current"
    Checkpoint(checkpoint).clear()
    for text in model.record.warnings:
        logger.warning("Warning: %s", printable(text))
    print(json.dumps(summary, ensure_ascii=False) if args.json else _describe(summary, place))


def _describe(summary: dict[str, Any], place: str) -> str:
    lines = [
        f"{summary['estimator']} learned {summary['n_samples']:,} rows; this took {summary['seconds']:.1f} s"
    ]
    names = ("n_components", "n_hidden", "n_runs", "scaling", "eta", "gamma", "mu1", "mu2")
    values = {name: summary[name] for name in names if summary.get(name) is not None}
    lines.append(
        ", ".join(f"{k} = {v:.3g}" if isinstance(v, float) else f"{k} = {v}" for k, v in values.items())
    )
    if summary.get("round_errors"):
        lines.append(
            "error after each round: " + ", ".join(f"{error:.4g}" for error in summary["round_errors"])
        )
    scores = (line.format(summary[key]) for key, line in _SCORES.items() if summary.get(key) is not None)
    lines += [printable(f"{score}, on {summary['validation']['split']}") for score in scores]
    return "\n".join([*filter(None, lines), f"saved to {place}"])
