"""Which model the flags of `train`, `tune` and `backtest` ask for."""

import argparse
import ast

from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError


def chosen_task(args: argparse.Namespace, source: Source) -> str:
    return "reconstruction" if args.unlabelled else args.task or source.task_name


def chosen_params(args: argparse.Namespace) -> dict[str, object]:
    params = {}
    for pair in args.set:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"--set takes PARAM=VALUE, not {pair!r}")
        params[name] = parse_value(name, text)
    return params if args.seed is None else params | {"random_state": args.seed}


def parse_value(name: str, text: str) -> object:
    """A parameter's value is a Python or JSON literal, or else text."""
    if text.lower() in ("true", "false", "null"):
        return {"true": True, "false": False, "null": None}[text.lower()]
    try:
        return ast.literal_eval(text.replace("x", ",") if name == "image_shape" else text)
    except (ValueError, SyntaxError):
        return text
