"""`rvfldl evaluate`."""

import argparse
import json

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations.inputs import open_input


def evaluate(args: argparse.Namespace) -> None:
    model = read_model(args.model)
    source = open_input(args.source, read_options(args), model)
    with open_executor(args, source.stores) as executor:
        scores = model.evaluate(source, executor)
    lines = [f"{scores.n_samples:,} samples", *(scores.describe() if scores.n_samples else ())]
    print(json.dumps(scores.as_json(), ensure_ascii=False) if args.json else "\n".join(lines))
