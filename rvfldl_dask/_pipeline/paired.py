"""Compare two models row by row, so that a difference can be held against its sampling error."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from rvfldl_dask._data.blocks import Block, CategoryNames
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._pipeline.config import GateSettings
from rvfldl_dask._pipeline.samples import in_columns
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import USUAL_TOLERANCES, Measure, Supervised

_FALSE_ALARM = 0.01  # for each tolerance, shared among the classes or targets that it holds for


def paired_losses(
    new: FittedModel, current: FittedModel, rows: Block, classes: Array | None, settings: GateSettings,
    names: CategoryNames = lambda keys: {},
) -> Iterator[str]:  # fmt: skip
    """Each tolerance that the new model breaks, unless chance explains that it does worse.

    The rows have no derived columns, since each model has its own. `names` gives their texts.
    """

    def measured(model: FittedModel) -> list[Measure]:
        assert isinstance(model.task, Supervised)
        X = in_columns(rows, new.schema, model.schema).X
        outputs = model.predictor.scores(model.text.extended(X, names) if model.text else X)
        return list(model.task.measures(replace(rows, X=outputs), classes, settings, new.task))

    befores = measured(current)
    n_tests = Counter(measure.key for measure in befores)
    for before, after in zip(befores, measured(new), strict=True):
        if loss := _loss(before, after.values, _FALSE_ALARM / n_tests[before.key]):
            yield loss


def _loss(measure: Measure, after: Array, false_alarm: float) -> str | None:
    before, counted = measure.values, measure.weights > 0
    before, after, shares = before[counted], after[counted], measure.weights[counted]
    shares, sign, power = shares / shares.sum(), 1 if measure.is_loss else -1, measure.power
    was, now = ((shares @ values**power) ** (1 / power) for values in (before, after))
    allowed = max(measure.tolerance * (was if measure.is_loss else 1), measure.slack * shares.max())
    if sign * (now - was) <= allowed + 1e-9:
        return None
    # Squared errors have long tails, so a few rows show a difference sooner in the absolute ones.
    differences = [sign * (after**each - before**each) for each in {1, power}]
    # Whoever tightens a tolerance means it as a limit, chance or not.
    if measure.tolerance >= USUAL_TOLERANCES[measure.kind] and not any(
        _is_positive(values, shares, measure.doubt, false_alarm / len(differences)) for values in differences
    ):
        return None
    change = f"{'rose' if measure.is_loss else 'fell'} from {was:.4g} to {now:.4g}"
    return f"{measure.name} {change} on {len(shares)} rows ({measure.key} = {measure.tolerance:g})"


def _is_positive(differences: Array, shares: Array, doubt: float, false_alarm: float) -> bool:
    """A one-sided t test of a weighted mean."""
    if (n_rows := len(shares)) < 5:
        return False
    mean = shares @ differences
    error = doubt * np.hypot.reduce(shares * (differences - mean)) * np.sqrt(n_rows / (n_rows - 1))
    return bool(mean > stdtrit(n_rows - 1, 1 - false_alarm) * error)
