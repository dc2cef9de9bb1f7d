"""`rvfldl evaluate`."""

import argparse
from typing import Any

from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
from rvfldl_dask._cli.read_flags import add_read_flags, read_options

_MOST_CLASSES_SHOWN = 30


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="score a model on a store or a file")
    parser.add_argument("model", metavar="MODEL", help="a model or registry")
    parser.add_argument("source", metavar="STORE", help="a store, or anything that `rvfldl ingest` reads")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_read_flags(parser)
    add_cluster_flags(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(args: argparse.Namespace) -> None:
    import json

    from rvfldl_dask import load_model
    from rvfldl_dask._workflow.evaluation import evaluate
    from rvfldl_dask._workflow.inputs import open_input

    model = load_model(args.model)
    source = open_input(args.source, read_options(args), model)
    with open_executor(args, [source.store] if hasattr(source, "store") else []) as executor:
        result = evaluate(model, source, executor)
    print(json.dumps(result, ensure_ascii=False) if args.json else _describe(result))


def _describe(result: dict[str, Any]) -> str:
    lines = [f"{result['n_samples']:,} samples"]
    if "per_class" not in result:
        scores = {name: value for name, value in result.items() if isinstance(value, float)}
        return "\n".join([*lines, *(f"{name}: {value:.4g}" for name, value in scores.items())])
    if not result["n_samples"]:
        return lines[0]
    lines.append(f"accuracy: {result['accuracy']:.2%} (mean over classes: {result['balanced_accuracy']:.2%})")
    if result["n_unknown_class"]:
        lines.append(f"{result['n_unknown_class']:,} samples are of classes that the model does not know")
    classes = result["per_class"]
    if len(classes) > _MOST_CLASSES_SHOWN:
        lines.append(f"the {_MOST_CLASSES_SHOWN} weakest of {len(classes)} classes:")
        classes = sorted(classes, key=lambda entry: entry["recall"])[:_MOST_CLASSES_SHOWN]
    lines.append(f"{'samples':>10} {'recall':>8} {'precision':>10}  class")
    for entry in classes:
        precision = "-" if entry["precision"] is None else f"{entry['precision']:.1%}"
        label = str(entry["label"])
        shown = label if label.isprintable() else repr(label)
        lines.append(f"{entry['n_samples']:>10,} {entry['recall']:>8.1%} {precision:>10}  {shown}")
    return "\n".join(lines)
