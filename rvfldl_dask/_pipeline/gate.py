"""The gate: whether a new model may take the current one's place."""

from collections.abc import Iterator
from dataclasses import dataclass

from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._tasks.base import Scores, Skill


@dataclass(frozen=True)
class Comparison:
    """Two models' scores on the same rows, which neither has learned.

    `new` is None without validation rows. `current` is None without a current model, or where it cannot be
    scored fairly, and then `obstacle` says why. `held_out` is the new model's skill on its held-out rows.
    `losses` are the tolerances that it breaks, and `rows` says in words which rows these were.
    `file` compares the new model's ONNX file with the current one's, if the file differs from its model.
    """

    new: Scores | None
    current: Scores | None = None
    obstacle: str | None = None
    held_out: Skill | None = None
    losses: tuple[str, ...] = ()
    rows: str = ""
    file: "Comparison | None" = None


@dataclass(frozen=True)
class Suspect:
    """A batch that is new since the current model, and what the check made of it."""

    batch: int
    source: str
    scores: str


@dataclass(frozen=True)
class Decision:
    """The gate's answer. `reasons` are the broken tolerances, or the grounds for passing."""

    passed: bool
    reasons: tuple[str, ...]
    suspects: tuple[Suspect, ...] = ()


def decide(comparison: Comparison, settings: GateSettings) -> Decision:
    """Pass a model that is above the floor and within the tolerances of the current one, as is its file."""
    decision = _decision(comparison, settings)
    if comparison.file is None or not decision.passed:
        return decision
    of_file = _decision(comparison.file, settings)
    reasons = tuple(f"as an ONNX file, {reason}" for reason in of_file.reasons)
    if of_file.passed:
        return Decision(True, (*decision.reasons, *reasons))
    return Decision(
        False, (*reasons, "onnx_exact = true would export the model itself, with its training rows")
    )


def _decision(comparison: Comparison, settings: GateSettings) -> Decision:
    new, current = comparison.new, comparison.current
    faults = list(_beyond_limits(new, settings))
    if comparison.obstacle is not None:
        faults.append(f"it cannot be compared with the current model: {comparison.obstacle}")
    faults += comparison.losses
    if current is None and settings.require_skill and (skill := _failed_skill(comparison)):
        faults.append(
            f"it is no better than a model that ignores the features: it has {skill.text} "
            "(require_skill = false allows that)"
        )
    if faults:
        return Decision(False, tuple(faults))
    if new is None:
        return Decision(True, ("there are no validation rows, so it was not checked",))
    score = f"{new.headline} on {comparison.rows}"
    if current is None:
        return Decision(True, (f"{score}, and there is no current model to compare it with",))
    return Decision(True, (f"{score}, against the current model's {current.headline}",))


def _failed_skill(comparison: Comparison) -> Skill | None:
    """The measure by which the model has not beaten chance, if it has not.

    A few validation rows cannot show it, so the folds' many rows may, unless the validation rows disagree.
    """
    validated, held_out = comparison.new.skill if comparison.new else None, comparison.held_out
    if validated is None:
        return None if held_out is None or held_out.is_shown else held_out
    agrees = (
        held_out is not None
        and held_out.is_shown
        and validated.value > held_out.value - 2.5 * validated.error
    )
    return None if validated.is_shown or agrees else validated


def _beyond_limits(new: Scores | None, settings: GateSettings) -> Iterator[str]:
    for key in ("min_accuracy", "min_psnr", "max_rmse"):
        (side, metric), limit = key.split("_"), getattr(settings, key)
        if limit is None:
            continue
        if new is None or not hasattr(new, metric):
            yield f"{key} is set, but the model has no validation {metric}"
        elif new.figure < limit if side == "min" else new.figure > limit:
            yield f"{new.headline} is {'below' if side == 'min' else 'above'} {key} = {limit:g}"
