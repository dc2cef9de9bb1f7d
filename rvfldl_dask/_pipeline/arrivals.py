"""Find the files that are complete, and add them to the store."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil

from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, mapping_on
from rvfldl_dask._pipeline.config import DataSettings, Files
from rvfldl_dask._pipeline.paths import is_inside
from rvfldl_dask.storage import ingest
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._ingest import Added
from rvfldl_dask.storage._kinds import kind_of
from rvfldl_dask.storage._readers import Listing, NoFilesError, Skipped, Unit, list_units
from rvfldl_dask.storage._readers.files import is_remote, shown
from rvfldl_dask.storage._readers.listing import is_hidden

logger = logging.getLogger("rvfldl_dask")

_LONGEST_WAIT = 10.0
_MOST_LINES, _EXAMPLES = 20, 5


def about(source: str, problem: object) -> str:
    """A problem in words that name its source once."""
    return str(problem) if shown(source) in str(problem) else f"{shown(source)}: {problem}"


def warn(warnings: list[str], text: str) -> None:
    """Log a warning and keep it, once however often its stage is tried."""
    if text not in warnings:
        warnings.append(text)
        logger.warning("%s", text)


def log_some(lines: list[str], rest: str) -> None:
    """Log all the lines, or if there are many a few as examples."""
    examples = lines if len(lines) <= _MOST_LINES else lines[:_EXAMPLES]
    for line in examples:
        logger.info("%s", line)
    if more := len(lines) - len(examples):
        logger.info("%s more %s", f"{more:,}", rest)


def settled(units: list[Unit], settle: timedelta) -> tuple[list[Unit], list[str]]:
    """Part the units that are complete from those that are still being written.

    Half a text file reads without an error, so the content cannot tell. A file at a URL counts as complete,
    since an object store shows it only then.
    """
    seconds = settle.total_seconds()
    waits = [wait for unit in units if 0 < (wait := _time_to_settle(unit, seconds)) <= _LONGEST_WAIT]
    time.sleep(max(waits, default=0))
    writing = _open_for_writing() if any(_local_files(unit) for unit in units) else set()
    ready, waiting = [], []
    for unit in units:
        if any(os.path.realpath(file) in writing for file in _local_files(unit)):
            waiting.append(about(unit.name, "a program has it open for writing; it is left for now"))
        elif _time_to_settle(unit, seconds) > 0:
            waiting.append(about(unit.name, f"it changed in the last {seconds:g} s; it is left for now"))
        else:
            ready.append(unit)
    return ready, waiting


def _local_files(unit: Unit) -> list[str]:
    return [file for file in unit.files if not is_remote(file)]


def _time_to_settle(unit: Unit, seconds: float) -> float:
    wait = 0.0
    for file in _local_files(unit):
        with suppress(OSError):  # the reader reports a file that has gone
            age = time.time() - Path(file).stat().st_mtime
            # A time far in the future comes from a wrong clock, not from a writer.
            wait = max(wait, seconds - age) if age > -seconds else wait
    return wait


def _open_for_writing() -> set[str]:
    """As far as this user may see. Only Linux tells how a file was opened."""
    files = (
        file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()
    )
    return {file.path for file in files if getattr(file, "mode", "r") != "r"}


def outside(units: Iterable[Unit], *folders: str) -> list[Unit]:
    """Leave out what a run writes itself, which may lie in the folder that feeds it."""
    return [unit for unit in units if not any(is_inside(unit.name, folder) for folder in folders)]


def list_arrivals(files: Files, batch_per_folder: bool) -> Listing:
    """The source's units. With `batch_per_folder`, each folder inside it is listed as a source of its own."""
    if not batch_per_folder:
        return list_units(files.source, files.options)
    place, found = locate(files.source), Listing([], [])
    if not place.exists() or place.is_file():
        raise InputError(f"batch_per_folder needs a folder as the source, and {shown(files.source)} is none")
    for name in place.names():
        entry = place / name
        if is_hidden(name) or name.endswith((".tmp", ".part")) or entry.is_file() or kind_of(entry):
            found.skipped.append(Skipped(shown(entry.url), "not a finished folder of data"))
            continue
        with suppress(NoFilesError):
            listing = list_units(entry.url, files.options)
            found.units.extend(listing.units)
            found.skipped.extend(listing.skipped)
    if not found.units:
        raise NoFilesError(f"{shown(files.source)} holds no folder of data files")
    return found


def ingest_arrivals(data: DataSettings, workspace: str, executor: Executor) -> tuple[list[Added], list[str]]:
    """Append each new, complete file as a batch. Return what was added, and the files left out."""
    if data.source is None:
        return [], []
    try:
        listing = list_arrivals(data.source, data.batch_per_folder)
    except NoFilesError as error:
        if kind_of(data.store) != "store":
            raise
        logger.info("%s", error)
        return [], []
    log_some([f"Passed over {skipped}" for skipped in listing.skipped], "files were passed over")
    units, problems = settled(_without_validation(outside(listing.units, workspace), data), data.settle)
    report = ingest(
        units,
        data.store,
        data.source.options,
        append=True,
        chunk_rows=data.chunk_rows,
        skip_bad=True,
        run=mapping_on(executor),
    )
    problems += [about(name, message) for name, message in report.failed.items()]
    for name, batch in report.changed.items():
        advice = f"to learn its new content, withdraw batch {batch.number}"
        problems.append(about(name, f"it has changed since it was ingested; {advice}"))
    lines = []
    for added in report.added:
        name, batch = shown(added.batch.source), added.batch
        labels = f"labels from {added.labels_from}" if added.labels_from else "no labels"
        notes = [note for note in added.notes if not note.startswith("warning: ")]
        problems += [
            about(batch.source, note.removeprefix("warning: ")) for note in added.notes if note not in notes
        ]
        facts = "; ".join(
            [f"{batch.n_samples} x {added.n_features}", labels, *filter(None, [str(added.counts)]), *notes]
        )
        lines.append(f"Batch {batch.number} is {name}: {facts}")
        if added.skipped_list:
            problems.append(
                about(batch.source, f"{batch.n_skipped} bad rows were skipped; see {added.skipped_list}")
            )
    log_some(lines, "batches were added")
    if not report.version:
        causes = "; ".join(problems) or f"{shown(data.source.source)} holds no training files"
        raise InputError(f"there are no rows to learn from: {causes}")
    return report.added, problems


def _without_validation(units: list[Unit], data: DataSettings) -> list[Unit]:
    """A pattern may match the validation file too. One file that is named as both has two splits."""
    if data.source is None or data.validation is None or data.validation.source == data.source.source:
        return units
    if kind_of(data.validation.source) == "store":
        return units
    held_out = {unit.name for unit in list_units(data.validation.source, data.validation.options).units}
    for name in sorted(held_out & {unit.name for unit in units}):
        logger.info("Passed over %s: it is the validation data", shown(name))
    return [unit for unit in units if unit.name not in held_out]
