"""Run `rvfldl` as a user would, measuring its time and the memory of all its processes."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import peak_memory, timed

RVFLDL = shutil.which("rvfldl", path=Path(sys.executable).parent) or "rvfldl"


@dataclass(frozen=True)
class Cost:
    """Wall-clock seconds from start to exit, peak resident bytes, standard output, and CPU seconds."""

    seconds: float
    memory: int
    output: str
    cpu_seconds: float

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.output)


def _cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def rvfldl(*arguments: object) -> Cost:
    command, before = [RVFLDL, *map(str, arguments)], _cpu_seconds()
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        peak_memory(process.pid) as peak,
    ):
        seconds, (output, _) = timed(process.communicate)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return Cost(seconds, peak.bytes, output, _cpu_seconds() - before)


def train(store: Path | str, model: Path, *flags: object, **parameters: object) -> Cost:
    """`rvfldl train` with K = 450, L = 1000 and one run, unless `parameters` say otherwise."""
    shutil.rmtree(model, ignore_errors=True)
    shutil.rmtree(f"{model}.checkpoint", ignore_errors=True)
    parameters = {"n_components": 450, "n_hidden": 1000, "n_runs": 1} | parameters
    settings = [f"--set={name}={value}" for name, value in parameters.items()]
    return rvfldl("train", store, model, "--json", *settings, *flags)


def add_work_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work", type=Path, help="folder to keep files in (default: a temporary one)")


@contextmanager
def work_folder(chosen: Path | None) -> Iterator[Path]:
    if chosen:
        chosen.mkdir(parents=True, exist_ok=True)
        yield chosen
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)


def compare(measure: str, ours: float, peer: float, unit: str, target: str) -> list[str]:
    """A table row. A target such as ">= 2" is a speed-up, peer / ours; "<= 1.2" is a cost, ours / peer."""
    sign, bound = target.split()
    ratio = peer / ours if sign == ">=" else ours / peer
    met = ratio >= float(bound) if sign == ">=" else ratio <= float(bound)
    return [
        measure,
        f"{ours:.3g} {unit}",
        f"{peer:.3g} {unit}",
        f"{ratio:.3g}",
        target,
        "yes" if met else "NO",
    ]


HEADER = ["Measure", "Measured", "Against", "Ratio", "Target", "Met"]
