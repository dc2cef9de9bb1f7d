"""How a model did on rows that it had not learned: its backtest, and then each batch as it came."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rvfldl_dask._data.blocks import Block, join
from rvfldl_dask._data.labels import among_classes
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.split import N_PERIODS, Backtest, Split
from rvfldl_dask._stored import Array, stored
from rvfldl_dask._tasks.base import Predictor, Task
from rvfldl_dask._tasks.regression import Regression
from rvfldl_dask.storage._schema import Schema

_SCORED_VALUES, SCORED_ROWS = 2**17, 2000  # of each batch
LARGE_UPDATE = 0.25  # of the rows. A score from before so many were learned says little of the model after.
_MOST_PERIODS = 400
# Recent rows are the last such share of all rows, or the last so many batches; but at least so many rows.
_RECENT_SHARE, _RECENT_BATCHES, _RECENT_ROWS = 0.12, 30, 200


@stored("period")
@dataclass(frozen=True)
class Period:
    """The RMSE or accuracy on some rows, from a model that had not learned them.

    Attributes
    ----------
    baseline : that of a naive forecast: the mean, or the commonest class, of the period before
    learned_later : whether the rows came in an update. Otherwise they were held out of a training.
    """

    name: str
    n_rows: int
    score: float
    baseline: float
    learned_later: bool = False


@stored("validation")
@dataclass(frozen=True)
class Validation:
    """The rows on which a model's stated score was measured, in words; and each period or fold."""

    split: str = Split().words
    periods: tuple[Period, ...] = ()

    def including(self, period: Period) -> "Validation":
        return replace(self, periods=(*self.periods, period)[-_MOST_PERIODS:])


@stored("recent")
@dataclass(frozen=True)
class Recent:
    """Held-out outputs for the latest periods, whose weights add up to the rows that they stand for.

    `mean` is the last period's mean target, and `latest` the latest time learned.
    """

    parts: tuple[Block, ...]
    mean: Array
    latest: float = -np.inf

    @classmethod
    def of(cls, scored: Block, backtest: Backtest | None, task: Task) -> "Recent":
        """From a training's held-out rows. Those of a random split serve only for their mean."""
        if backtest is None:
            return cls((), _mean_target(scored, task))
        parts = (_standing_for(rows, backtest.sizes[number]) for number, rows in _by_period(scored))
        return cls(tuple(parts), backtest.means[-1], float(backtest.ends[-1]))

    def calibrating(self, task: Task) -> tuple[Task, Block]:
        """The task as these rows calibrate it, and the rows on which to score it."""
        return task.calibrated(self._for_calibration(task)), join(self.parts)

    def _for_calibration(self, task: Task) -> Block:
        """A period's errors lean one way, and the next one's may lean either. So each is also mirrored."""
        if not isinstance(task, Regression):
            return join(self.parts)
        mirrored = []
        for part in self.parts:
            lean = np.average(task.targets(part.labels) - part.X, axis=0, weights=part.weights)
            mirrored.append(replace(part, X=part.X + 2 * lean))
        return join([*self.parts, *mirrored])

    def moved(self, positions: Array | None, n_outputs: int) -> "Recent":
        """With each class at its position among more classes."""
        if positions is None:
            return self
        move = partial(among_classes, places=positions, n_classes=n_outputs)
        parts = (replace(part, X=move(part.X)).relabelled(positions) for part in self.parts)
        return replace(self, parts=tuple(parts), mean=move(self.mean))

    def including(self, scored: Block, n_rows: float, n_learned: int) -> "Recent":
        """With `scored`, which stands for `n_rows`, and without what is no longer recent."""
        parts = [_standing_for(scored, n_rows)]
        for part in reversed(self.parts):
            n_recent = sum(later.weights.sum() for later in parts)
            is_enough = n_recent >= _RECENT_SHARE * n_learned or len(parts) >= _RECENT_BATCHES
            if is_enough and n_recent >= _RECENT_ROWS:
                break
            parts.append(part)
        return replace(self, parts=tuple(reversed(parts)))


def _standing_for(rows: Block, n_rows: float) -> Block:
    return Block(rows.X, rows.labels, rows.weights * (n_rows / rows.weights.sum()))


def _by_period(scored: Block) -> list[tuple[int, Block]]:
    return [
        (int(number), scored[scored.numbers == number]) for number in np.unique(np.asarray(scored.numbers))
    ]


def _mean_target(rows: Block, task: Task) -> Array:
    return rows.weights @ task.targets(rows.labels) / rows.weights.sum()


def _period(name: str, n_rows: int, scored: Block, mean: Array, task: Task) -> Period:
    naive = replace(scored, X=naive_outputs(mean, len(scored), scored.labels))
    return Period(name, int(n_rows), task.score(scored), task.score(naive))


def naive_outputs(mean: Array, n_rows: int, labels: Array | None) -> Array:
    """The mean target; for classes, certainty of the commonest, whatever the threshold."""
    return np.tile(1e6 * (mean == mean.max()) if np.asarray(labels).ndim == 1 else mean, (n_rows, 1))


def period_name(split: Split, schema: Schema, number: int, start: float, end: float) -> str:
    if split.kind == "group":
        return f"fold {number}"
    if split.column is None:
        return f"rows {start + 1:,.0f} to {end + 1:,.0f}"
    ends: Sequence[str] = [f"{place:.10g}" for place in (start, end)]
    if schema.kinds[split.column] == "time":
        unit = "m" if 0 < end - start < 2 * 86400 and (start % 86400 or end % 86400) else "D"
        ends = np.array([start, end]).astype("M8[s]").astype(f"M8[{unit}]").astype(str).tolist()
    return " to ".join(dict.fromkeys(ends))


def first_validation(
    scored: Block, backtest: Backtest | None, split: Split, schema: Schema, task: Task
) -> Validation:
    """A training's periods. The held-out rows of a random split are cut into folds."""
    if backtest is None:
        folds = (scored[fold::N_PERIODS] for fold in range(min(N_PERIODS, len(scored))))
        mean = _mean_target(scored, task)
        periods = [_period(f"fold {n}", len(rows), rows, mean, task) for n, rows in enumerate(folds, 1)]
        return Validation(periods=tuple(periods))
    periods = []
    for number, rows in _by_period(scored):
        name = period_name(split, schema, number, backtest.starts[number - 1], backtest.ends[number - 1])
        periods.append(_period(name, backtest.sizes[number], rows, backtest.means[number - 1], task))
    return Validation(split.words, tuple(periods))


@dataclass(frozen=True)
class Arrival:
    """A sample of an update's rows, and the outputs that the model gave for it before it learned them."""

    rows: Block
    outputs: Array
    n_rows: int

    @classmethod
    def of(cls, sampled: SampledRows, predictor: Predictor, task: Task, earlier: Task) -> "Arrival | None":
        """Rows of classes that the model did not know are left out."""
        rows = sampled.sample.balanced(int(np.clip(_SCORED_VALUES // task.n_outputs, 100, SCORED_ROWS))).rows
        if (positions := task.moved_outputs(earlier)) is not None:
            rows = rows[np.isin(rows.class_indices, positions)]
        if not len(rows):
            return None
        outputs = copy.copy(predictor).scores(rows.X)  # what a copy lays out to predict is freed with it
        outputs = outputs if positions is None else among_classes(outputs, positions, task.n_outputs)
        return cls(rows, outputs, sampled.n_rows)

    def period(self, split: Split, schema: Schema, number: int, recent: Recent, task: Task) -> Period:
        name, scored = f"update {number}", replace(self.rows, X=self.outputs)
        if split.clock is not None and len(times := (places := split.places(self.rows))[np.isfinite(places)]):
            name = period_name(split, schema, number, times.min(), times.max())
        return replace(_period(name, self.n_rows, scored, recent.mean, task), learned_later=True)

    def added_to(self, recent: Recent, split: Split, n_learned: int, task: Task) -> Recent:
        """Only rows from the latest time on tell of tomorrow. Earlier ones lie among learned rows."""
        recent = replace(recent, mean=_mean_target(self.rows, task))
        if split.kind != "time":
            return recent
        scored = replace(self.rows, X=self.outputs)
        if split.clock is not None:
            times = split.places(self.rows)
            scored, recent = (
                scored[times >= recent.latest],
                replace(recent, latest=max(recent.latest, times.max())),
            )
        if not len(scored):
            return recent
        return recent.including(
            scored, self.n_rows * scored.weights.sum() / self.rows.weights.sum(), n_learned
        )
