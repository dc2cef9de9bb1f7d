"""A regressor's scores, from sums that add up over blocks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rvfldl_dask._stored import Array, from_values
from rvfldl_dask._tasks.base import UNPRINTED, BatchVerdict, Scores, Skill, Tolerances

_FEWEST_BATCH_ROWS = 10


@dataclass(frozen=True)
class TargetScore:
    name: str
    rmse: float
    mae: float
    r2: float | None


@dataclass(frozen=True)
class RegressionScores(Scores):
    """With several targets, `rmse` and `mae` are over all their values, and `r2` is the mean of theirs.

    `mse_error` is the standard error of the mean squared error. `r2` is None for a constant target.
    """

    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    per_target: Sequence[TargetScore] = ()
    mse_error: float = field(default=0.0, kw_only=True, metadata=UNPRINTED)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return from_values(cls, values, per_target=[TargetScore(**entry) for entry in values["per_target"]])

    @property
    def figure(self) -> float:
        return self.rmse or 0.0

    @property
    def headline(self) -> str:
        return f"RMSE {self.figure:.6g}"

    def details(self) -> dict[str, tuple[int, str]]:
        return {own.name: (self.n_samples, f"RMSE {own.rmse:.6g}") for own in self.per_target}

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        for own in self.per_target if self.per_target[1:] else ():
            yield f"  {own.name!r}: rmse {own.rmse:.4g}, mae {own.mae:.4g}, r2 {own.r2 or 0:.4g}"

    def losses(self, current: Self, tolerances: Tolerances) -> Iterator[str]:
        for mine, theirs in zip(self.per_target, current.per_target, strict=True):
            # Above an R^2 of 0.9999 the error is mostly rounding.
            if mine.rmse > (1 + tolerances.rmse_rise) * theirs.rmse and (mine.r2 or 0) < 0.9999:
                yield (
                    f"the RMSE of {mine.name!r} rose from {theirs.rmse:.6g} to {mine.rmse:.6g} on "
                    f"{self.n_samples} rows (rmse_rise = {tolerances.rmse_rise:g})"
                )


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums for each target, with y less the training mean, e its error, and g = y^2 - e^2.

    `totals` has the rows 1, y, y^2, |e|, e^2, e^4 and g^2.
    """

    n_rows: int
    totals: Array

    @classmethod
    def of(cls, y: Array, predicted: Array, weights: Array) -> "ErrorSums":
        with np.errstate(over="ignore", invalid="ignore"):  # fourth powers of huge targets
            squares = np.square(y - predicted)
            terms = [
                np.ones_like(y),
                y,
                y * y,
                np.abs(y - predicted),
                squares,
                squares**2,
                (y * y - squares) ** 2,
            ]
            return cls(len(y), weights @ np.array(terms))

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        return ErrorSums(self.n_rows + other.n_rows, self.totals + other.totals)

    def skill(self, scale: Array) -> Skill | None:
        """The share of the squared error of always giving the training mean that the model removes."""
        _, _, trivial, _, mse, _, gains = self.totals / self.totals[0]
        if not (varies := trivial > 1e-18 * scale**2).any():
            return None
        trivial, mse, gains = trivial[varies], mse[varies], gains[varies]
        error = np.sqrt(np.maximum(gains - (trivial - mse) ** 2, 0) / self.n_rows) / trivial
        text = (
            f"an RMSE of {np.sqrt(mse.mean()):.6g} on {self.n_rows:,} rows, where always giving the mean has "
            f"{np.sqrt(trivial.mean()):.6g}"
        )
        return Skill(float(np.mean(1 - mse / trivial)), float(error.mean()), text)

    def scores(self, names: Sequence[str], scale: Array) -> RegressionScores:
        if not self.n_rows:
            return RegressionScores(0)
        _, mean, trivial, mae, mse, fourth, _ = (self.totals / self.totals[0]).tolist()
        variances = [
            total - own**2 if total - own**2 > 1e-12 * total else 0.0
            for total, own in zip(trivial, mean, strict=True)
        ]
        per_target = [
            TargetScore(
                name, math.sqrt(mse[at]), mae[at], 1 - mse[at] / variances[at] if variances[at] else None
            )
            for at, name in enumerate(names)
        ]
        r2 = [own.r2 for own in per_target if own.r2 is not None]
        return RegressionScores(
            self.n_rows,
            math.sqrt(np.mean(mse)),
            float(np.mean(mae)),
            float(np.mean(r2)) if r2 else None,
            per_target,
            mse_error=float(np.sqrt(np.maximum(fourth - np.square(mse), 0) / self.n_rows).mean()),
            skill=self.skill(scale),
        )


def judge_errors(found: RegressionScores, usual: float, rise: float) -> BatchVerdict:
    """Set a batch aside only if chance, such as one large error, cannot explain its excess."""
    if found.n_samples < _FEWEST_BATCH_ROWS:
        return BatchVerdict("unchecked", f"too few rows to judge: {found.n_samples}")
    too_large = found.figure**2 - 2.5 * found.mse_error > ((1 + rise) * usual) ** 2
    facts = f"{found.headline} on {found.n_samples} rows, where {usual:.6g} is usual"
    return BatchVerdict("set aside" if too_large else "accepted", facts)
