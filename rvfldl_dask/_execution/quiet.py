"""Keep Dask's warnings that do not apply from the user."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ignoring(*messages: str) -> Iterator[None]:
    """Ignore warnings that start with one of these patterns."""
    with warnings.catch_warnings():
        for message in messages:
            warnings.filterwarnings("ignore", message)
        yield
