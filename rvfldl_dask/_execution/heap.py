"""Hand memory that jobs have freed back to the system."""

import ctypes
import sys

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """glibc keeps what was freed between arrays that live on, some 100 MB for each thread of a Gram pass."""
    if _malloc_trim is not None:
        _malloc_trim(0)
