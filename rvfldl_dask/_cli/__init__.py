"""The `rvfldl` command. `arguments` defines each command, and names the module that runs it."""

import atexit
import codecs
import gc
import io
import json
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from rvfldl_dask._cli.arguments import build_parser
from rvfldl_dask._errors import RVFLDLError


def _log_to_stderr() -> None:
    logger = logging.getLogger("rvfldl_dask")
    logger.handlers[:] = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def _escape_what_stdout_lacks() -> None:
    """Under an ASCII locale a label must not end a finished command. JSON's escapes keep --json valid."""
    codecs.register_error("json-escape", _escape)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="json-escape")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args = build_parser().parse_args(argv)
    _log_to_stderr()
    if argv is None:
        _escape_what_stdout_lacks()
        # Imports create millions of lasting objects; collecting among them, and at exit, costs seconds.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    try:
        module, _, function = args.run.partition(":")
        return int(getattr(import_module(f"{__name__}.{module}"), function)(args) or 0)
    except BrokenPipeError:
        return 141
    except KeyboardInterrupt:
        print("rvfldl: interrupted", file=sys.stderr)
        return 130
    except (RVFLDLError, OSError, MemoryError) as error:
        from rvfldl_dask.storage._location import redact

        print(f"rvfldl: error: {redact(str(error) or type(error).__name__)}", file=sys.stderr)
        return 1
