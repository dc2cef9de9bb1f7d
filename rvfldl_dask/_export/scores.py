"""What an export says of its file."""

import warnings
from dataclasses import dataclass

from rvfldl_dask._errors import DataWarning
from rvfldl_dask._tasks.base import USUAL_TOLERANCES, score_text


@dataclass(frozen=True)
class HeldOutScores:
    """The `metric`, "accuracy" or "rmse", of a file and of its model; and `how` they were found, in words."""

    metric: str
    file: float | None
    model: float | None
    how: str

    def __str__(self) -> str:
        if self.file is None or self.model is None:
            return "No rows were held out, so the file has no score"
        file, model = (score_text(self.metric, score) for score in (self.file, self.model))
        return f"Held out, the file has {file} and the model {model} ({self.how})"

    def warned(self) -> "HeldOutScores":
        """Warn an estimator's caller if the file is worse by more than the gate allows by default."""
        if self.file is not None and self.model is not None:
            loss, allowed = self.model - self.file, USUAL_TOLERANCES["accuracy_drop"]
            if self.metric == "rmse":
                loss, allowed = -loss, self.model * USUAL_TOLERANCES["rmse_rise"]
            if loss > allowed:
                advice = "exact=True exports the model itself, with its training rows"
                warnings.warn(f"{self}. {advice}", DataWarning, stacklevel=3)
        return self
