"""`rvfldl encode`, `reconstruct`, `denoise`, `inpaint` and `score`."""

import argparse
import math
from typing import Any

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.printing import counted, print_written
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._errors import InputError
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.format import read_model
from rvfldl_dask._operations import codes
from rvfldl_dask._operations.inputs import open_input
from rvfldl_dask._operations.masks import open_mask
from rvfldl_dask.storage._files import require_new_file
from rvfldl_dask.storage._output import require_free_output


def encode(args: argparse.Namespace) -> None:
    _write(args, model := read_model(args.model), codes.encoding(model))


def reconstruct(args: argparse.Namespace) -> None:
    model, opener = read_model(args.model), codes.open_codes if args.from_codes else open_input
    _write(args, model, codes.reconstruction(model, args.from_codes), opener)


def denoise(args: argparse.Namespace) -> None:
    model = read_model(args.model)
    _write(args, model, codes.denoising(model, "auto" if args.noise is None else args.noise))


def inpaint(args: argparse.Namespace) -> None:
    if args.mask is None and args.missing is None:
        raise InputError("say which values are missing, with --mask FILE or --missing VALUE")
    if args.missing is not None and not math.isfinite(args.missing):
        raise InputError("--missing must be a finite number, as files with NaN or infinity are not read")
    _write(args, model := read_model(args.model), codes.inpainting(model, args.missing))


def _write(
    args: argparse.Namespace, model: FittedModel, operation: codes.Operation, opener: Any = open_input
) -> None:
    require_free_output(args.out)
    source, mask = opener(args.source, read_options(args), model), None
    if operation.masked and args.mask is not None:
        shape = model.schema.image_shape or source.schema.image_shape
        mask = open_mask(args.mask, source.n_samples, source.n_features, shape)
    with open_executor(args, source.stores) as executor:
        n_rows, width = codes.write_rows(model, operation, source, args.out, executor, mask)
    print_written(args.out, f"{counted(n_rows, 'row')} of {counted(width, 'value')}")


def score(args: argparse.Namespace) -> None:
    options, model = read_options(args), read_model(args.model)
    codes.require_dictionary(model)
    require_new_file(args.out)
    with open_executor(args) as executor:
        count = codes.write_errors(model, args.source, args.out, executor, options)
    print_written(args.out, counted(count, "row"))
