"""`rvfldl demo`, `run` and `serve`. The config is checked before Prefect, which is slow to import."""

import argparse
import json
import logging
import os
import shlex
import sys
from contextlib import closing
from pathlib import Path

from rvfldl_dask._cli.printing import printable
from rvfldl_dask._errors import InputError

logger = logging.getLogger("rvfldl_dask")

_EXIT_STATUS = {"refused": 3, "skipped": 4}


def demo(args: argparse.Namespace) -> int:
    from rvfldl_dask._pipeline.demo import prepare_demo

    status = _run_once(prepare_demo(Path(args.folder)), args.json)
    models, holdout = (shlex.quote(str(Path(args.folder, name))) for name in ("models", "holdout.npz"))
    logger.info("Try next: rvfldl report %s %s report.html", models, holdout)
    return status


def run(args: argparse.Namespace) -> int:
    return _run_once(args.config, args.json, args.predict, args.retrain)


def _run_once(path: str | Path, as_json: bool, predicts: bool = False, retrain: bool = False) -> int:
    from rvfldl_dask.flows._local_server import LocalServer

    with closing(LocalServer()) as local:
        if "prefect" not in sys.modules and not os.environ.get("PREFECT_API_URL"):
            local.start()  # it loads while this process does
        file = _checked(path, predicts)

        from rvfldl_dask._pipeline.outcome import describe, describe_predictions
        from rvfldl_dask.flows import prediction_flow, training_flow
        from rvfldl_dask.flows._launch import run_once

        if predicts:
            result = run_once(prediction_flow, file, local)
        else:
            result = run_once(training_flow, file, local, retrain=retrain)
    if as_json:
        print(json.dumps(result, indent=2))
    elif result["status"] == "skipped":
        print(printable(f"Skipped: {result['reason']}"))
    else:
        print("\n".join(map(printable, describe_predictions(result) if predicts else describe(result))))
    return _EXIT_STATUS.get(result["status"], 0)


def _checked(path: str | Path, predicts: bool) -> Path:
    """The config's full path. A mistake in its text ends the command at once, unless [notify] awaits it.

    All else is for the flow to find, so that it leaves a failed run.
    """
    from rvfldl_dask._pipeline.config import load_config, load_notify

    try:
        config = load_config(path)
        _ = config.prediction() if predicts else config.training_data()
    except InputError:
        if load_notify(path) is None:
            raise
        return Path(path).expanduser().absolute()
    return config.path


def serve(args: argparse.Namespace) -> None:
    from rvfldl_dask._pipeline.config import load_config
    from rvfldl_dask._pipeline.training_run import check_places

    config = load_config(args.config)
    trains = config.data is not None and config.schedule.is_set
    if not trains and not (config.predict is not None and config.predict.is_set):
        raise InputError(f"{args.config} has no schedule; give [schedule] a cron or an interval")
    if config.data is not None:
        check_places(config, may_be_empty=True)

    from rvfldl_dask.flows import _launch

    _launch.serve(config, args.port)
