"""The tables and the Markdown that a training run shows."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._pipeline.gate import Comparison, Decision
from rvfldl_dask._pipeline.scrubbing import Scrubber

Rows = list[dict[str, Any]]


def _as_text(value: object) -> str:
    """Markdown that shows `value` as it is. Labels and file names are not ours, and may hold markup."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(value).split()))


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_as_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fold_scores(model: FittedModel) -> Rows:
    metric = {"mse": "mean squared error"}.get(name := model.task.held_out_metric, name)
    return [
        {"run": run, "fold": fold, metric: score}
        for run, scores in enumerate(getattr(model.record.facts, "fold_scores", ()), 1)
        for fold, score in enumerate(scores, 1)
    ]


def gate_decision(decision: Decision, comparison: Comparison, scrub: Scrubber) -> str:
    """The text is scrubbed here, since escaping would hide a credential from the scrubber."""
    parts = [f"# The gate {'passed' if decision.passed else 'refused'} the new model"]
    parts.append("\n".join(f"- {_as_text(scrub(reason))}" for reason in decision.reasons))
    if (new := comparison.new) is not None:
        parts.append(_as_text(scrub(f"Scored on {comparison.rows}.")))
        current = comparison.current
        before = {label: text for label, (_, text) in (current.details() if current else {}).items()}
        rows = [["(all)", new.n_samples, current.headline if current else "", new.headline]]
        if (file := comparison.file) and file.new:
            was = file.current.headline if file.current else ""
            rows.append(["(ONNX file)", file.new.n_samples, was, file.new.headline])
        rows += [[label, n, before.get(label, ""), text] for label, (n, text) in new.details().items()]
        parts.append(_table(["Class", "Rows", "Current", "New"], scrub(rows)))
    return "\n\n".join(parts)
