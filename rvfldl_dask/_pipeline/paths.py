"""Compare addresses part by part: a URL by its slashes, and a local path as this system writes it."""

import os
from itertools import takewhile
from operator import eq


def _parts(address: str) -> list[str]:
    text = address if "://" in address else address.replace(os.sep, "/")
    return text.rstrip("/").split("/")


def is_inside(address: str, folder: str) -> bool:
    """Whether `address` is `folder`, or lies below it."""
    above = _parts(folder)
    return _parts(address)[: len(above)] == above


def below(address: str, pattern: str) -> str:
    """What is left of `address` after the folders that it shares with `pattern`, with slashes."""
    parts = _parts(address)[1:]  # a protocol may have two names, such as s3 and s3a
    shared = sum(takewhile(bool, map(eq, parts[:-1], _parts(pattern)[1:])))
    return "/".join(parts[shared:]).lstrip("/")
