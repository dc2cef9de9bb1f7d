"""`rvfldl encode`, `reconstruct`, `denoise`, `inpaint` and `score`."""

import argparse
import math
from functools import partial

from rvfldl_dask._cli.cluster_flags import open_executor
from rvfldl_dask._cli.parsers import Commands, add_model_command
from rvfldl_dask._cli.printing import counted, print_written
from rvfldl_dask._cli.read_flags import read_options
from rvfldl_dask._errors import InputError

_ZARR = "Write a zarr array with a row for each sample, in order: "


def add_commands(commands: Commands) -> None:
    add = partial(add_model_command, commands, out="OUT.zarr")
    text = _ZARR + "its code."
    add("encode", partial(_write, "encode"), "write each sample's code", text)

    text = _ZARR + "what the linear and nonlinear atoms make of its code, in the units of the training data."
    parser = add("reconstruct", partial(_write, "reconstruct"), "write each sample's reconstruction", text)
    parser.add_argument(
        "--from-codes", action="store_true", help="SOURCE holds codes, as `encode` writes them"
    )

    text = _ZARR + "the sample without its noise."
    parser = add("denoise", partial(_write, "denoise"), "remove white noise from samples", text)
    parser.add_argument(
        "--noise",
        type=float,
        metavar="SIGMA",
        help="the noise's standard deviation in the data's units (default: the model's `noise`, "
        "or else an estimate for each sample)",
    )

    text = _ZARR + "the sample with its missing values filled in. Give --mask, --missing or both."
    parser = add("inpaint", _inpaint, "fill in missing values", text)
    parser.add_argument(
        "--mask",
        metavar="FILE",
        help="a .npy file, zarr array or image that is true (1, white) where values are missing; "
        "one for each sample, or one for all",
    )
    parser.add_argument(
        "--missing", type=float, metavar="VALUE", help="the number that stands for a missing value"
    )

    text = (
        "Write a header, then a row for each sample in order, with its mean squared reconstruction error in "
        "the column `error`: the higher, the more novel. Images also get the column `file`."
    )
    add("score", _score, "write each sample's reconstruction error as CSV", text, out="OUT.csv")


def _write(name: str, args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations import codes
    from rvfldl_dask._operations.inputs import open_input
    from rvfldl_dask._operations.masks import open_mask
    from rvfldl_dask.storage._output import require_free_output

    options, model, opener = read_options(args), read_model(args.model), open_input
    if name == "encode":
        operation = codes.encoding(model)
    elif name == "reconstruct":
        operation = codes.reconstruction(model, args.from_codes)
        opener = codes.open_codes if args.from_codes else open_input
    elif name == "denoise":
        operation = codes.denoising(model, "auto" if args.noise is None else args.noise)
    else:
        operation = codes.inpainting(model, args.missing)
    require_free_output(args.out)
    source, mask = opener(args.source, options, model), None
    if name == "inpaint" and args.mask is not None:
        shape = model.schema.image_shape or source.schema.image_shape
        mask = open_mask(args.mask, source.n_samples, source.n_features, shape)
    with open_executor(args, source.stores) as executor:
        n_rows, width = codes.write_rows(model, operation, source, args.out, executor, mask)
    print_written(args.out, f"{counted(n_rows, 'row')} of {counted(width, 'value')}")


def _inpaint(args: argparse.Namespace) -> None:
    if args.mask is None and args.missing is None:
        raise InputError("say which values are missing, with --mask FILE or --missing VALUE")
    if args.missing is not None and not math.isfinite(args.missing):
        raise InputError("--missing must be a finite number, as files with NaN or infinity are not read")
    _write("inpaint", args)


def _score(args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.codes import require_dictionary, write_errors
    from rvfldl_dask.storage._files import require_new_file

    options, model = read_options(args), read_model(args.model)
    require_dictionary(model)
    require_new_file(args.out)
    with open_executor(args) as executor:
        count = write_errors(model, args.source, args.out, executor, options)
    print_written(args.out, counted(count, "row"))
