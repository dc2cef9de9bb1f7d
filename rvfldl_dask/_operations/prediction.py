"""Write a classifier's predictions as CSV, block by block."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from rvfldl_dask._data.blocks import block_rows
from rvfldl_dask._errors import InputError, StorageError
from rvfldl_dask._execution.jobs import Executor, Job, Persisted, job
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._operations.inputs import expected_by, open_files, open_store, tables_of
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import Predictor
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.classification.calibration import probabilities
from rvfldl_dask.storage._files import locate
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._readers import Reading, ReadOptions, Skipped

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_HARMLESS = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]")


def csv_cell(text: str) -> str:
    """Text as a cell. If a spreadsheet would run it, an apostrophe goes in front; a number stays."""
    if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
        text = "'" + text
    # Some spreadsheets split at semicolons and tabs, which would start a new cell inside the text.
    if re.search(r'[",;\t\r\n]|^\s|\s$|^$', text):
        return '"' + text.replace('"', '""') + '"'
    return text


class CsvColumns(Protocol):
    """Turns rows into lines of CSV. If `named`, the first column holds each row's file."""

    @property
    def named(self) -> bool: ...

    @property
    def columns(self) -> list[str]: ...

    def lines(self, X: Array, names: Sequence[str] | None) -> list[str]: ...


@dataclass(frozen=True)
class _Predictions:
    predictor: Predictor
    temperature: float
    classes: tuple[str, ...]
    proba: bool
    top_k: int
    named: bool

    @property
    def columns(self) -> list[str]:
        ranks = [f"top{rank + 1}_{what}" for rank in range(self.top_k) for what in ("label", "proba")]
        return [
            *["file"] * self.named,
            "label",
            *ranks,
            *(f"proba_{text}" for text in self.classes * self.proba),
        ]

    def lines(self, X: Array, names: Sequence[str] | None) -> list[str]:
        scores = self.predictor.scores(X)
        labels = np.array([csv_cell(text) for text in self.classes], dtype=object)
        cells = [labels[scores.argmax(axis=1)].tolist()]
        if self.named:
            cells.insert(0, [csv_cell(name) for name in names or [""] * len(X)])
        if self.top_k or self.proba:
            chances = probabilities(scores, self.temperature)
            # Ranked by score, so that the first is `label` even where probabilities round to the same value.
            for places in np.argsort(-scores, axis=1, kind="stable").T[: self.top_k]:
                cells += [labels[places].tolist(), _numbers(chances[np.arange(len(X)), places, None])]
            cells += [_numbers(chances)] if self.proba else []
        return list(map(",".join, zip(*cells, strict=True)))


def _blank(writer: CsvColumns, skipped: Skipped) -> str:
    """A skipped row keeps its line, so that the output stays in step with the source."""
    return csv_cell(skipped.name if writer.named else "") + "," * (len(writer.columns) - 1)


def _numbers(values: Array) -> list[str]:
    pattern = ",".join(["%.8g"] * values.shape[1])
    return [pattern % tuple(row) for row in values.tolist()]


def _encode(lines: list[str]) -> tuple[int, bytes]:
    return len(lines), "".join(line + "\n" for line in lines).encode(errors="backslashreplace")


def _predict_rows(
    writer: CsvColumns, X: Array, names: list[str] | None, skipped: list[Skipped], first: int
) -> tuple[int, bytes]:
    lines = writer.lines(X, names) if len(X) else []
    for item in reversed(skipped):
        lines.insert(item.position - first, _blank(writer, item))
    return _encode(lines)


def _predict_stored(writer: CsvColumns, rows: Any, columns: list[int] | None) -> tuple[int, bytes]:
    X = np.concatenate([X for X, _ in rows.read()])
    return _encode(
        writer.lines(X if columns is None else X[:, columns], rows.names() if writer.named else None)
    )


def _file_jobs(writer: Persisted, readings: Sequence[Reading], step: int) -> Iterator[Job]:
    """Files are read here and their rows sent, so the workers need not see them."""
    for table in tables_of(readings):
        for start in range(0, len(table.X) or 1, step):
            stop = start + step if start + step < len(table.X) else len(table.X) + 1
            names = None if table.names is None else table.names[start:stop].tolist()
            skipped = [item for item in table.skipped if start <= item.position < stop]
            yield job("predict-rows", _predict_rows, writer, table.X[start:stop], names, skipped, start)


def require_new_file(out: str | os.PathLike[str]) -> None:
    place = locate(out)
    if place.exists():
        raise StorageError(f"{place} already exists; choose another path, or remove it")
    place.require_writable()


def write_csv(
    model: FittedModel,
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    executor: Executor,
    options: ReadOptions | None,
    writer_for: Callable[[bool], CsvColumns],
    step: int,
    label: str,
) -> int:
    """Write a header and a line for each sample, all or nothing, and return how many samples there were.

    `writer_for` is told whether the samples have names. A job takes `step` rows; `label` names the work.
    """
    expected = expected_by(model, "ignored")
    jobs: Iterator[Job]
    total = None
    if opened := open_store(source, expected):
        store, columns = opened
        writer = writer_for(store.sample_names(0, 0) is not None)
        shared, edges = Persisted(writer, "model"), [*range(0, store.n_samples, step), store.n_samples]
        slices, total = (store.slice(*at) for at in pairwise(edges)), len(edges) - 1
        jobs = (job("predict-rows", _predict_stored, shared, rows, columns) for rows in slices)
    else:
        readings = open_files(source, options or ReadOptions(), expected)
        writer = writer_for(readings[0].format == "images")
        jobs = _file_jobs(Persisted(writer, "model"), readings, step)

    n_samples = 0
    with locate(out).writing() as file:
        file.write(_encode([",".join(map(csv_cell, writer.columns))])[1])
        for count, text in executor.stream(jobs, label, total):
            file.write(text)
            n_samples += count
    return n_samples


def check_request(model: FittedModel, out: str | os.PathLike[str], top_k: int | None) -> None:
    """Refuse before any work what could not be written."""
    if not model.task.supervised:
        raise InputError("this model is a dictionary without classes; `rvfldl encode` applies it to data")
    if top_k is not None and top_k < 1:
        raise InputError(f"--top-k must be 1 or more, not {top_k}")
    require_new_file(out)


def write_predictions(
    model: FittedModel,
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    executor: Executor,
    options: ReadOptions | None = None,
    proba: bool = False,
    top_k: int | None = None,
) -> int:
    """Write each sample's class, and on request its scores. Returns the number of samples."""
    check_request(model, out, top_k)
    task = model.task
    assert isinstance(task, Classification)
    classes = tuple(map(label_text, task.classes))
    writer_for = partial(
        _Predictions, model.predictor, task.temperature, classes, proba, min(top_k or 0, len(classes))
    )
    # A probability in text and in Python takes the memory of many numbers in an array.
    step = block_rows(max(model.schema.n_features, 16 * len(classes)))
    return write_csv(model, source, out, executor, options, writer_for, step, "Predicting")
