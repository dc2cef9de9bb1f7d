"""A regressor's scores, from sums that add up over blocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import kl_div

from rvfldl_dask._stored import Array, from_values, plain
from rvfldl_dask._tasks.base import Scores, Skill

_LARGEST = 1e60  # its fourth power can still be summed


def poisson_deviance(y: Array, predicted: Array) -> Array:
    """2 (y log(y / p) - y + p), for each row."""
    return 2 * kl_div(y, predicted)


def tweedie_deviance(y: Array, predicted: Array) -> Array:
    """That of the power 1.5, for each row."""
    return 4 * np.square(np.sqrt(y) - np.sqrt(predicted)) / np.sqrt(predicted)


DEVIANCES = {
    "poisson_deviance": ("Poisson deviance", poisson_deviance),
    "tweedie_deviance": ("Tweedie deviance", tweedie_deviance),
}


@dataclass(frozen=True)
class TargetScore:
    """`r2` is None for a constant target, and the scores after it for one that can be negative.

    `total_ratio` is the predicted total over the real one. The weights are the rows' exposure.
    """

    name: str
    rmse: float
    mae: float
    r2: float | None
    poisson_deviance: float | None = None
    tweedie_deviance: float | None = None
    total_ratio: float | None = None


@dataclass(frozen=True)
class RegressionScores(Scores):
    """With several targets, `rmse` is over all their values. Each other score is the mean of those it has."""

    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    poisson_deviance: float | None = None
    tweedie_deviance: float | None = None
    total_ratio: float | None = None
    per_target: Sequence[TargetScore] = ()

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
        return {target.name: (self.n_samples, f"RMSE {target.rmse:.6g}") for target in self.per_target}

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        for target in self.per_target if self.per_target[1:] else ():
            found = (f"{key} {value:.4g}" for key, value in vars(target).items() if isinstance(value, float))
            yield f"  {target.name!r}: {', '.join(found)}"


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums for each target, with y the standardised target and e its error.

    `totals` has the sums of 1, the weight, y and |e|. `norms` has the roots of the sums of y^2 and e^2, which
    don't overflow. `gains` has the sums of g and g^2, where g = y^2 - e^2. `amounts` has those of the
    target in its own units, its prediction and the `DEVIANCES`; they are NaN if it can be negative.
    """

    n_rows: int
    totals: Array
    norms: Array
    gains: Array
    amounts: Array

    @classmethod
    def of(cls, y: Array, errors: Array, amounts: tuple[Array, Array], weights: Array) -> "ErrorSums":
        errors, ones = np.abs(errors), np.ones_like(y)
        totals = weights @ np.array([ones, ones * weights[:, None], y, errors])
        norms = np.hypot.reduce(np.array([y, errors]) * np.sqrt(weights)[:, None], axis=1)
        gains = np.square(y.clip(-_LARGEST, _LARGEST)) - np.square(errors.clip(max=_LARGEST))
        by_row = np.array([*amounts, *(deviance(*amounts) for _, deviance in DEVIANCES.values())])
        return cls(len(y), totals, norms, weights @ np.array([gains, gains**2]), weights @ by_row)

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        totals, norms = self.totals + other.totals, np.hypot(self.norms, other.norms)
        gains, amounts = self.gains + other.gains, self.amounts + other.amounts
        return ErrorSums(self.n_rows + other.n_rows, totals, norms, gains, amounts)

    def skill(self, scale: Array) -> Skill | None:
        """The share of the squared error of always giving the training mean that the model removes."""
        weight, squared_weight = self.totals[:2]
        if not (varies := self.norms[0] > 1e-9 * np.sqrt(weight)).any():
            return None
        trivial, rmse = (self.norms / np.sqrt(weight))[:, varies]
        gain, squared_gain = (self.gains / weight)[:, varies]
        error = np.sqrt(np.maximum(squared_gain - gain**2, 0) * (squared_weight / weight / weight)[varies])
        text = (
            f"an RMSE of {_rms(rmse * scale[varies]):.6g} on {self.n_rows:,} rows, where always giving the "
            f"mean has {_rms(trivial * scale[varies]):.6g}"
        )
        return Skill(float(_explained(rmse, trivial).mean()), float(np.mean(error / trivial / trivial)), text)

    def scores(self, names: Sequence[str], scale: Array) -> RegressionScores:
        if not self.totals[0].all():
            return RegressionScores(0)
        mean, mae = self.totals[2:] / self.totals[0]
        size, rmse = self.norms / np.sqrt(self.totals[0])
        real, predicted, *deviances = self.amounts / self.totals[0]
        varying = _explained(mean, np.where(size > 0, size, np.nan))
        r2 = _explained(rmse, size * np.sqrt(np.where(varying > 1e-12, varying, np.nan)))
        table = np.array([mae * scale, r2, *deviances, predicted / np.where(real > 0, real, np.nan)])
        per_target = [
            TargetScore(name, float(error), *plain(others))
            for name, error, others in zip(names, rmse * scale, table.T, strict=True)
        ]
        means = np.ma.masked_invalid(table).mean(axis=1).tolist()
        scores = RegressionScores(self.n_rows, _rms(rmse * scale), *means)
        return replace(scores, per_target=per_target, skill=self.skill(scale))


def _rms(values: Array) -> float:
    return float(np.hypot.reduce(values) / np.sqrt(len(values)))


def _explained(error: Array, spread: Array) -> Array:
    return 1 - np.square((error / spread).clip(-_LARGEST, _LARGEST))
