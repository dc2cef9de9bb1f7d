"""What a run did, as JSON values and in words."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rvfldl_dask._pipeline.gate import Decision
from rvfldl_dask._stored import plain
from rvfldl_dask._tasks.base import Scores
from rvfldl_dask._tasks.classification.scores import ClassificationScores


@dataclass
class Outcome:
    """The stages fill this in. The scores are those of the new `version`, or else of `current`."""

    registry: str
    status: Literal["published", "refused", "unchanged"] = "unchanged"
    action: str = "nothing"
    reason: str = ""
    version: int | None = None
    current: int | None = None
    validation: Scores | None = None
    held_out_accuracy: float | None = None
    gate: Decision | None = None
    ingested: list[int] = field(default_factory=list)
    set_aside: list[int] = field(default_factory=list)
    pruned: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def values(self) -> dict[str, Any]:
        return plain(self) | {
            "validation": self.validation and self.validation.as_json(),
            "headline": self.validation and self.validation.headline,
        }


def verdict(result: dict[str, Any]) -> str:
    """One sentence on a training run's result."""
    if result["status"] == "unchanged":
        return f"Nothing to do: {result['reason']}."
    how = "trained in full" if result["action"] == "train" else "updated"
    if result["status"] == "published":
        return f"Published version {result['version']} ({how}: {result['reason']})."
    serving = (
        "no version is current" if result["current"] is None else f"version {result['current']} stays current"
    )
    reasons = result["gate"]["reasons"]
    listed = "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if reasons[3:] else "")
    text = f"The gate refused version {result['version']}, and {serving}: {listed}."
    if suspects := result["gate"]["suspects"]:
        named = "; ".join("batch {batch} ({source}) with {scores}".format(**own) for own in suspects[:5])
        more = f"; and {len(suspects) - 5} more" if suspects[5:] else ""
        text += f" New since the current model, the most suspect first: {named}{more}."
    return text


def describe(result: dict[str, Any]) -> list[str]:
    """The lines that `rvfldl run` prints."""
    lines = [verdict(result)]
    if result["validation"] is not None:
        lines.append(f"Validation {result['headline']} on {result['validation']['n_samples']} rows")
        if (scores := result["validation"]).get("baseline"):
            figures = ClassificationScores.from_json(scores).beside_baseline()[2:]
            lines += [
                "; ".join(f"{name} {own} (trivial {trivial})" for name, own, trivial in figures)
            ] * bool(figures)
    if result["held_out_accuracy"] is not None:
        lines.append(f"Held-out accuracy over the folds: {result['held_out_accuracy']:.4f}")
    if result["status"] == "published":
        lines.append(f"Gate: {'; '.join(result['gate']['reasons'])}")
    lines.append(f"Registry: {result['registry']}")
    return lines + [f"Warning: {warning}" for warning in result["warnings"]]


def describe_predictions(result: dict[str, Any]) -> list[str]:
    """The lines that `rvfldl run --predict` prints."""
    lines = [f"Wrote {file['n_samples']} predictions to {file['output']}" for file in result["written"]]
    lines = lines or ["Nothing was predicted."]
    return lines + [f"Warning: {warning}" for warning in result["warnings"]]
