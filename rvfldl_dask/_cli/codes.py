"""`rvfldl encode`, `reconstruct`, `denoise`, `inpaint` and `score`."""

import argparse
import math
from collections.abc import Callable
from typing import Any

from rvfldl_dask._cli.cluster_flags import add_cluster_flags, open_executor
from rvfldl_dask._cli.printing import counted, printable
from rvfldl_dask._cli.read_flags import add_read_flags, read_options
from rvfldl_dask._errors import InputError

_ZARR = "Write a zarr array with a row for each sample, in order: "


def add_commands(commands: Any) -> None:
    def add(name: str, run: Callable[..., None], summary: str, text: str, out: str = "OUT.zarr") -> Any:
        parser = commands.add_parser(name, help=summary, description=text)
        parser.add_argument("model", metavar="MODEL", help="a model or registry")
        parser.add_argument(
            "source", metavar="SOURCE", help="a store, or anything that `rvfldl ingest` reads"
        )
        parser.add_argument("out", metavar=out, help="a new path or fsspec URL; it opens only when complete")
        add_read_flags(parser)
        add_cluster_flags(parser)
        parser.set_defaults(run=run)
        return parser

    add("encode", _encode, "write each sample's code", _ZARR + "its code. The zeros compress away.")

    text = _ZARR + "what the linear and nonlinear atoms make of its code, in the units of the training data."
    parser = add("reconstruct", _reconstruct, "write each sample's reconstruction", text)
    parser.add_argument(
        "--from-codes", action="store_true", help="SOURCE holds codes, as `encode` writes them"
    )

    parser = add(
        "denoise", _denoise, "remove white noise from samples", _ZARR + "the sample without its noise."
    )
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
    add("score", _score, "write each sample's reconstruction error as CSV", text, "OUT.csv")


def _write(args: argparse.Namespace, choose: Callable[[Any], Any]) -> None:
    """Run the operation that `choose` makes of the model."""
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations import codes
    from rvfldl_dask._operations.inputs import open_input
    from rvfldl_dask._operations.masks import open_mask
    from rvfldl_dask.storage._location import redact
    from rvfldl_dask.storage._output import require_free_output

    options, model = read_options(args), read_model(args.model)
    operation = choose(model)
    require_free_output(args.out)
    opener = codes.open_codes if getattr(args, "from_codes", False) else open_input
    source, mask = opener(args.source, options, model), None
    if getattr(args, "mask", None) is not None:
        shape = model.schema.image_shape or source.schema.image_shape
        mask = open_mask(args.mask, source.n_samples, source.n_features, shape)
    with open_executor(args, source.stores) as executor:
        n_rows, width = codes.write_rows(model, operation, source, args.out, executor, mask)
    print(printable(f"Wrote {counted(n_rows, 'row')} of {counted(width, 'value')} to {redact(args.out)}"))


def _encode(args: argparse.Namespace) -> None:
    from rvfldl_dask._operations.codes import encoding

    _write(args, encoding)


def _reconstruct(args: argparse.Namespace) -> None:
    from rvfldl_dask._operations.codes import reconstruction

    _write(args, lambda model: reconstruction(model, args.from_codes))


def _denoise(args: argparse.Namespace) -> None:
    from rvfldl_dask._operations.codes import denoising

    _write(args, lambda model: denoising(model, "auto" if args.noise is None else args.noise))


def _inpaint(args: argparse.Namespace) -> None:
    from rvfldl_dask._operations.codes import inpainting

    if args.mask is None and args.missing is None:
        raise InputError("say which values are missing, with --mask FILE or --missing VALUE")
    if args.missing is not None and not math.isfinite(args.missing):
        raise InputError("--missing must be a finite number, as files with NaN or infinity are not read")
    _write(args, lambda model: inpainting(model, args.missing))


def _score(args: argparse.Namespace) -> None:
    from rvfldl_dask._model.format import read_model
    from rvfldl_dask._operations.codes import require_dictionary, write_errors
    from rvfldl_dask._operations.prediction import require_new_file
    from rvfldl_dask.storage._location import redact

    options, model = read_options(args), read_model(args.model)
    require_dictionary(model)
    require_new_file(args.out)
    with open_executor(args) as executor:
        count = write_errors(model, args.source, args.out, executor, options)
    print(printable(f"Wrote {counted(count, 'row')} to {redact(args.out)}"))
