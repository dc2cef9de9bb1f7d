"""What a run shows in Prefect. An artifact never fails the run, nor holds it up."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from prefect import artifacts, get_client
from prefect.runtime import flow_run

from rvfldl_dask._execution.progress import progress_bar
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._pipeline.gate import Comparison, Decision
from rvfldl_dask._pipeline.scrubbing import Scrubber
from rvfldl_dask.flows._outbox import Outbox

_PROGRESS_INTERVAL = 5.0


def as_text(value: object) -> str:
    """Markdown that shows `value` as it is. Labels and file names are not ours, and may hold markup."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([as_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Artifacts:
    """The artifacts of one flow run."""

    def __init__(self, scrub: Scrubber, outbox: Outbox) -> None:
        self._scrub, self._outbox = scrub, outbox
        self._progress: UUID | None = None
        self._span = (0.0, 0.0)
        self._percent = self._shown_at = 0.0

    def name_run(self, name: str) -> None:
        """The name in Prefect's list of runs."""
        self._send(get_client(sync_client=True).set_flow_run_name, UUID(flow_run.id), name)

    def dashboard(self, url: str) -> None:
        self._send(artifacts.create_link_artifact, self._scrub(url), "Dask dashboard", "dask-dashboard")

    def table(self, key: str, description: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._send(artifacts.create_table_artifact, self._scrub(rows), key, description)

    def folds(self, model: FittedModel) -> None:
        metric = {"mse": "mean squared error"}.get(name := model.task.held_out_metric, name)
        rows = [
            {"run": run, "fold": fold, metric: score}
            for run, scores in enumerate(getattr(model.record.facts, "fold_scores", ()), 1)
            for fold, score in enumerate(scores, 1)
        ]
        self.table("fold-scores", "Each fold's score on the rows that it left out", rows)

    def gate(self, decision: Decision, comparison: Comparison) -> None:
        parts = [f"# The gate {'passed' if decision.passed else 'refused'} the new model"]
        parts.append("\n".join(f"- {as_text(self._scrub(reason))}" for reason in decision.reasons))
        if (new := comparison.new) is not None:
            current = comparison.current
            before = {label: text for label, (_, text) in (current.details() if current else {}).items()}
            rows = [["(all)", new.n_samples, current.headline if current else "", new.headline]]
            rows += [[label, n, before.get(label, ""), text] for label, (n, text) in new.details().items()]
            parts.append(_table(["Class", "Rows", "Current", "New"], self._scrub(rows)))
        self._send(
            artifacts.create_markdown_artifact, "\n\n".join(parts), "gate-decision", "The gate's decision"
        )

    def advance(self, start: float, end: float, description: str) -> None:
        """Enter a stage that fills the run's progress from `start` to `end` percent."""
        self._span = (start, end)
        self._show(start, description)

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], object]]:
        """A `Progress` that shows on standard error and in the run's progress artifact."""
        done, first = 0, self._percent

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            bar(steps)
            if label and total and time.monotonic() - self._shown_at > _PROGRESS_INTERVAL:
                # A stage does not know how many pieces of work it has, so each takes half of what is left.
                self._show(first + (self._span[1] - first) * done / total / 2, f"{label}: {done} of {total}")

        with progress_bar(label, total) as bar:
            yield advance

    def _show(self, percent: float, description: str) -> None:
        self._percent, self._shown_at = percent, time.monotonic()
        self._outbox.put(partial(self._save_progress, percent, description), replacing="progress")

    def _save_progress(self, percent: float, description: str) -> None:
        if self._progress is None:
            created: Any = artifacts.create_progress_artifact(percent, "progress", description)
            self._progress = created
        else:
            artifacts.update_progress_artifact(self._progress, percent, description)

    def _send(self, call: Callable[..., Any], *args: Any) -> None:
        self._outbox.put(partial(call, *args))
