"""What the benchmarks share: the data folder, a stopwatch, a memory gauge and tables."""

import argparse
import gzip
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import psutil

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Data:
    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    image_shape: tuple[int, ...] | None


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line with the `--data` flag."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data", type=Path, required=True, help="folder with the data sets as NAME.npz")
    return result


def load(folder: Path, name: str) -> Data:
    """Read NAME.npz. A set without a standard split is halved; "Fashion" may also be the IDX files."""
    path = folder / f"{name}.npz"
    if name == "Fashion" and not path.exists():
        return _load_fashion(folder)
    if not path.exists():
        raise SystemExit(f"{path} is missing; benchmarks/README.md says how to make it")
    with np.load(path) as file:
        shape = tuple(file["image_shape"].tolist()) if "image_shape" in file else None
        if "X_train" in file:
            return Data(file["X_train"], file["y_train"], file["X_test"], file["y_test"], shape)
        X, y = file["X"], file["y"]
    from sklearn.model_selection import train_test_split

    X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=0.5, stratify=y, random_state=0)
    return Data(X_train, y_train, X_test, y_test, shape)


def _load_fashion(folder: Path) -> Data:
    home = folder / "fashion-mnist" if (folder / "fashion-mnist").exists() else DEBIAN_FASHION

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((home / name).read_bytes()), np.uint8, offset=header).copy()

    def pair(part: str) -> tuple[np.ndarray, np.ndarray]:
        X = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
        return X, read(f"{part}-labels-idx1-ubyte.gz", 8)

    return Data(*pair("train"), *pair("t10k"), (28, 28))


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[float, Any]:
    """Return the seconds that the call takes, and its result."""
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


@dataclass
class Peak:
    bytes: int = 0


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


@contextmanager
def peak_memory(pid: int | None = None, children: bool = True) -> Iterator[Peak]:
    """Sample the resident memory of a process (by default this one) and its descendants, every 50 ms."""
    peak, done, root = Peak(), threading.Event(), psutil.Process(pid)

    def watch() -> None:
        family = [root]
        for tick in count():
            with suppress(psutil.Error):
                if children and tick % 10 == 0:  # listing processes is slow enough to disturb a timing
                    family = [root, *root.children(recursive=True)]
            peak.bytes = max(peak.bytes, sum(map(_resident, family)))
            if done.wait(0.05):
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)
