"""Learn counts on the scale of their logarithm, and two classes on that of the log odds, by one Newton step.

A *pilot*, which is an additive model fitted on the sample, is frozen with the feature map. The link's tangent
at the pilot turns each row's target and weight into the working ones of iteratively reweighted least squares.
Those depend on the row alone, so sums, updates and held-out outputs stay exact.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.special import expit

from rvfldl_dask._stored import Array, stored

KNEE = 0.3  # of the pilot's mean. Below it, an output falls towards zero exponentially.


@dataclass(frozen=True)
class Tangent:
    """Near the pilot, targets = `means` + `slopes` * (working targets - `anchors`), for each row."""

    anchors: Array
    means: Array
    slopes: Array

    def working(self, targets: Array) -> Array:
        return self.anchors + (targets - self.means) / self.slopes

    def natural(self, working: Array) -> Array:
        return self.means + self.slopes * (working - self.anchors)


@stored("table-link")
@dataclass(frozen=True)
class Link:
    """The pilot's means are `offset` + `direction` * exp(eta), or with expit for the logit.

    Attributes
    ----------
    weights, intercept, low, high : eta is linear in the code's frozen entries, and clipped
    unit_slope : the mean slope on the sample, so that working weights are about 1 too
    zero : no output lies below it; None once a target did
    is_curved : whether outputs go back along the link's curve, which keeps their order. Otherwise they go
        along the tangent, which stays right however far later rows move from the pilot.
    """

    name: Literal["log", "logit"]
    offset: Array
    direction: Array
    zero: float | None
    low: float
    high: float
    weights: Array = field(default_factory=lambda: np.zeros(0))
    intercept: float = 0.0
    unit_slope: float = 1.0
    is_curved: bool = False

    @property
    def ceiling(self) -> float:
        """Along the curve, a count stays under 20 times the pilot's largest."""
        return self.high + 3 if self.name == "log" else np.inf

    def pilot(self, codes: Array) -> Array:
        """Eta, of shape (n, 1)."""
        eta = codes[:, : len(self.weights)] @ self.weights.astype(codes.dtype)
        return (eta[:, None].astype(np.float64) + self.intercept).clip(self.low, self.high)

    def curve(self, eta: Array) -> tuple[Array, Array]:
        """The inverse of the link, and its slope."""
        if self.name == "log":
            return (mean := np.exp(eta)), mean
        return (mean := expit(eta)), mean * (1 - mean)

    def tangent(self, eta: Array) -> Tangent:
        mean, slopes = self.curve(eta)
        return Tangent(eta * self.direction, self.offset + mean * self.direction, slopes)

    def linearised(self, eta: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        """The working targets and weights."""
        tangent = self.tangent(eta)
        return tangent.working(targets), weights * tangent.slopes[:, 0] / self.unit_slope

    def outputs(self, eta: Array, working: Array) -> Array:
        """The targets that estimates of the working ones stand for."""
        if self.is_curved:
            found = working @ self.direction[:, None] / (self.direction @ self.direction)
            return self.tangent(found.clip(max=self.ceiling)).means
        tangent = self.tangent(eta)
        if self.zero is None:
            return tangent.natural(working)
        above, knee = tangent.natural(working) - self.zero, KNEE * (tangent.means - self.zero) + 1e-12
        return self.zero + (above - knee).clip(0) + knee * np.exp((above / knee - 1).clip(-300, 0))

    def with_classes(self, positions: Array, n_classes: int) -> "Link":
        """Move each class to its position among others; one at -1 is gone."""
        moving = positions[:, None] == np.arange(n_classes)
        return replace(self, offset=self.offset @ moving, direction=self.direction @ moving)
