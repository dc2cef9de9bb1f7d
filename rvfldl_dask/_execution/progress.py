"""Progress bars for long work, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tqdm import tqdm

# Called with a label and a number of steps (None if unknown); gives a function to call with steps done.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], object]]]


@contextmanager
def no_progress(label: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Show nothing."""
    yield lambda steps: None


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], object]]:
    """Show a bar once the work has lasted a second. A log file gets a line every half minute at most."""
    interval = 0.2 if sys.stderr.isatty() else 30
    with tqdm(desc=label, total=total, unit="", delay=1, mininterval=interval, disable=not label) as bar:
        yield bar.update


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show the package's log, down to its progress messages."""
    logger, handler = logging.getLogger("rvfldl_dask"), logging.StreamHandler(sys.stderr)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
