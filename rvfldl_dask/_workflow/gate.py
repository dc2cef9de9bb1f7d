"""The gate: whether a new model may take the current one's place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rvfldl_dask._workflow.config import GateSettings

Scores = dict[str, Any]  # what `evaluate` returns

# Above this the error is under a step of 8-bit data, and PSNR swings with the rounding alone.
LOSSLESS_PSNR = 50.0


@dataclass(frozen=True)
class Comparison:
    """Two models' scores on the same rows, which neither has learned.

    `new` is None without validation rows. `current` is None without a current model, or where it cannot be
    scored fairly, and then `obstacle` says why.
    """

    new: Scores | None
    current: Scores | None = None
    obstacle: str | None = None


@dataclass(frozen=True)
class Decision:
    """The gate's answer. `reasons` are the broken tolerances, or the grounds for passing."""

    passed: bool
    reasons: tuple[str, ...]


def decide(comparison: Comparison, settings: GateSettings) -> Decision:
    """Pass a model that is above the floor and within the tolerances of the current one."""
    new, current = comparison.new, comparison.current
    faults = list(_below_floor(new, settings))
    if comparison.obstacle is not None:
        faults.append(f"it cannot be compared with the current model: {comparison.obstacle}")
    if new is not None and current is not None:
        faults.extend((_accuracy_drops if "accuracy" in new else _psnr_drop)(new, current, settings))
    if faults:
        return Decision(False, tuple(faults))
    if new is None:
        return Decision(True, ("there are no validation rows, so it was not checked",))
    if current is None:
        return Decision(True, (f"{headline(new)}, and there is no current model to compare it with",))
    return Decision(True, (f"{headline(new)}, against the current model's {headline(current)}",))


def psnr(scores: Scores) -> float:
    """The PSNR in dB. `evaluate` gives None for an exact reconstruction, as JSON has no infinity."""
    return math.inf if scores["psnr"] is None else scores["psnr"]


def headline(scores: Scores) -> str:
    """The one figure that sums up a model's scores."""
    return f"accuracy {scores['accuracy']:.2%}" if "accuracy" in scores else f"PSNR {psnr(scores):.2f} dB"


def _below_floor(new: Scores | None, settings: GateSettings) -> Iterator[str]:
    for key, metric in (("min_accuracy", "accuracy"), ("min_psnr", "psnr")):
        floor = getattr(settings, key)
        if floor is None:
            continue
        if new is None or metric not in new:
            yield f"{key} is set, but the model has no validation {metric}"
        elif (psnr(new) if metric == "psnr" else new[metric]) < floor:
            yield f"{headline(new)} is below {key} = {floor:g}"


def _accuracy_drops(new: Scores, current: Scores, settings: GateSettings) -> Iterator[str]:
    def fell(before: float, after: float, n_rows: int, tolerance: float) -> bool:
        # Counted in rows, so that a drop of exactly the tolerance does not depend on rounding.
        lost = round((before - after) * n_rows)
        return lost > max(settings.slack_rows, tolerance * n_rows + 1e-9)

    if fell(current["accuracy"], new["accuracy"], new["n_samples"], settings.accuracy_drop):
        yield (
            f"accuracy fell from {current['accuracy']:.2%} to {new['accuracy']:.2%} on {new['n_samples']} "
            f"rows (accuracy_drop = {settings.accuracy_drop:g})"
        )
    after = recalls(new)
    for label, (before, n_rows) in recalls(current).items():
        if fell(before, after[label][0], n_rows, settings.class_drop):
            yield (
                f"the recall of class {label!r} fell from {before:.2%} to {after[label][0]:.2%} on {n_rows} "
                f"rows (class_drop = {settings.class_drop:g})"
            )


def _psnr_drop(new: Scores, current: Scores, settings: GateSettings) -> Iterator[str]:
    if min(psnr(current), LOSSLESS_PSNR) - psnr(new) > settings.psnr_drop:
        yield (
            f"PSNR fell from {psnr(current):.2f} dB to {psnr(new):.2f} dB on {new['n_samples']} rows "
            f"(psnr_drop = {settings.psnr_drop:g})"
        )


def recalls(scores: Scores) -> dict[str, tuple[float, int]]:
    """The recall and the number of rows of each class that has rows."""
    rows = scores.get("per_class", ())
    return {str(row["label"]): (row["recall"], row["n_samples"]) for row in rows if row["n_samples"]}
