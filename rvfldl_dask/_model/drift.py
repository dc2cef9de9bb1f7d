"""Compare new rows with the training rows, column by column and in what is predicted for them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._data.sampling import Sample, SampledRows
from rvfldl_dask._data.split import Split
from rvfldl_dask._stored import Array, stored
from rvfldl_dask.storage._labels import label_text
from rvfldl_dask.storage._schema import Schema

DRIFT_LIMIT = 0.2
_FALSE_ALARM = 1e-4
_DECILES = np.arange(1, 10) / 10
_N_CUTS = 2 * len(_DECILES)
_N_BINS = _N_CUTS + 2  # the last is for gaps
_MOST_SHIFT = 8.0  # that of rows which share no bin
_MOST_COLUMNS, _MOST_NAMED, SAMPLE_ROWS = 1000, 8, 5000
_BACKGROUND_ROWS, _BACKGROUND_VALUES = 1000, 2**16


@stored("histograms")
@dataclass(frozen=True)
class Histograms:
    """`counts` has the shape (columns, bins), and rests on about `n_sampled` rows.

    A number's `cuts` lie just below and at its deciles, so a common value has a bin of its own. A category's
    are its commonest keys. Times always move on, so only their gaps count.

    A column that moves with the clock has an `allowance` for that; or, if it is a number that moves much,
    only two cuts, far beyond its range.
    """

    cuts: Array
    is_category: Array
    counts: Array
    n_sampled: float = 0.0
    allowance: Array | float = 0.0

    @classmethod
    def for_columns(cls, X: Array, kinds: Array) -> "Histograms":
        cuts = np.full((X.shape[1], _N_CUTS), np.inf)
        for own, column, kind in zip(cuts, X.T, kinds, strict=True):
            values = column[~np.isnan(column)]
            if kind == "category":
                keys, counts = np.unique(values, return_counts=True)
                own[: len(keys)] = np.sort(keys[np.argsort(-counts, kind="stable")[:_N_CUTS]])
            elif kind != "time" and len(values):
                deciles = np.sort(_rounded(values))[(_DECILES * len(values)).astype(np.intp)]
                own[:] = np.sort([*deciles, *np.nextafter(deciles, -np.inf)])
        return cls(cuts, kinds == "category", np.zeros((len(cuts), _N_BINS)))

    def _bins(self, X: Array) -> Iterator[Array]:
        for column, cuts, is_category in zip(X.T, self.cuts, self.is_category, strict=True):
            bins = np.searchsorted(cuts, column if is_category else _rounded(column))
            if is_category:
                bins[cuts[bins.clip(max=_N_CUTS - 1)] != column] = _N_CUTS
            yield np.where(np.isnan(column), _N_BINS - 1, bins)

    def count(self, X: Array, weights: Array | None = None) -> Array:
        return np.array([np.bincount(bins, weights, _N_BINS) for bins in self._bins(X)], np.float64)

    def persistence(self, X: Array) -> Array:
        """How alike neighbouring rows are, less 3 standard errors; 1 for a column that is constant.

        That is Cohen's kappa of their bins or, for a number, the correlation of its bins if that is higher.
        """
        found = np.ones(X.shape[1])
        for at, bins in enumerate(self._bins(X)):
            if (variance := bins.var()) > 0:
                steps, chance = np.diff(bins), np.square(np.bincount(bins) / len(bins)).sum()
                correlation = 0 if self.is_category[at] else 1 - np.mean(steps**2) / (2 * variance)
                found[at] = max(1 - np.mean(steps != 0) / (1 - chance), correlation) - 3 / np.sqrt(len(X))
        return found.clip(0)

    def moving(self, X: Array, persistence: Array) -> "Histograms":
        """A stretch of time differs from the whole by up to 3 times the persistence in each decile."""
        allowance, cuts = 30.0 * persistence, self.cuts.copy()
        for at in np.flatnonzero((allowance > _MOST_SHIFT / 4) & ~self.is_category & np.isfinite(cuts[:, 0])):
            low, high = float(np.nanmin(X[:, at])), float(np.nanmax(X[:, at]))
            if low < high:
                cuts[at], allowance[at] = np.inf, 0
                cuts[at, :2] = min(3 * low - 2 * high, 0), 3 * high - 2 * low
        return replace(self, cuts=cuts, allowance=allowance)

    def including(self, rows: Block, n_rows: int, whole: bool, keep: float = 1.0) -> "Histograms":
        """The counts times `keep`, and `n_rows` more: a weighted sample of them, or the `whole`."""
        if not (total := rows.weights.sum()):
            return self
        shares = rows.weights / total
        counts = keep * self.counts + n_rows * self.count(rows.X, shares)
        n_sampled = n_rows if whole else 1 / float(shares @ shares)
        return replace(self, counts=counts, n_sampled=keep * self.n_sampled + n_sampled)

    def shifts(self, counts: Array) -> Array:
        """For each column, 4 sum (sqrt p - sqrt q)^2, less what chance explains.

        For small shifts this is the population stability index, and unlike that it bears empty bins.
        """
        usual, found = (own / own[0].sum() for own in (self.counts, counts))
        freedom = np.maximum((usual + found > 0).sum(axis=1) - 1, 1)
        chance = (
            1.5 * chdtri(freedom, _FALSE_ALARM / len(counts)) * (1 / self.n_sampled + 1 / counts[0].sum())
        )
        return 4 * np.square(np.sqrt(usual) - np.sqrt(found)).sum(axis=1) - chance - self.allowance


def _rounded(values: Array) -> Array:
    """In float32, so that 0.1 falls in the same bin whichever type it was saved in."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _with_class_totals(rows: Block, sampled: SampledRows) -> Block:
    """A sample may favour the rare classes. This gives each class its weight among all rows."""
    labels = rows.class_indices
    return rows.weighted(sampled.class_totals[labels] / np.bincount(labels, rows.weights)[labels])


def _background(sampled: SampledRows) -> Sample | None:
    """The sample's first rows, without their labels. A dictionary, which has none, explains nothing."""
    if (sample := sampled.sample).rows.labels is None:
        return None
    size = int(np.clip(_BACKGROUND_VALUES // sample.rows.X.shape[1], 16, _BACKGROUND_ROWS))
    first = sample[: min(size, sample.size or size)]
    rows = first.rows if sample.size else _with_class_totals(first.rows, sampled)
    return Sample(size, first.hashes, Block(rows.X, None, rows.weights)).cut(size)


@stored("profile")
@dataclass(frozen=True)
class Profile:
    """What the training rows' columns, and the predictions for held-out rows, look like.

    `background` is a sample of the training rows, against which predictions are explained.
    """

    columns: Histograms | None = None
    outcomes: Histograms | None = None
    in_time: bool = False
    background: Sample | None = None

    @classmethod
    def of(cls, schema: Schema, sampled: SampledRows, split: Split) -> "Profile":
        """Images and very wide rows are watched through their predictions alone."""
        if schema.image_shape is not None or schema.n_features > _MOST_COLUMNS:
            return cls().including(sampled, 0.0)
        rows = sampled.sample.rows[:SAMPLE_ROWS]
        columns = Histograms.for_columns(rows.X, schema.kinds)
        if split.kind == "time":
            X = rows.X[np.argsort(split.places(rows), kind="stable")]
            columns = columns.moving(X, columns.persistence(X))
        return cls(columns, in_time=split.kind == "time").including(sampled, 0.0)

    def including(self, sampled: SampledRows, keep: float) -> "Profile":
        background = self.background if keep else _background(sampled)
        if keep and background and (later := _background(sampled)):
            background = replace(background, rows=background.rows.weighted(keep)) + later
        rows = sampled.sample.rows[:SAMPLE_ROWS]
        if self.columns is None or not len(rows):
            return replace(self, background=background)
        if len(rows) < sampled.n_rows:
            rows = _with_class_totals(rows, sampled)
        whole = len(rows) == len(sampled.sample) < sampled.sample.size
        columns = self.columns.including(rows, sampled.n_rows, whole, keep)
        return replace(self, columns=columns, background=background)

    def predicting(self, outcomes: Block, are_classes: bool) -> "Profile":
        kinds = np.full(outcomes.X.shape[1], "category" if are_classes else "number")
        histograms = Histograms.for_columns(outcomes.X, kinds)
        if self.in_time:  # predictions follow the seasons, and these are of one season only
            histograms = histograms.moving(outcomes.X, np.ones(len(kinds)))
        return replace(self, outcomes=histograms.including(outcomes, len(outcomes), False))

    def unseen(self, X: Array) -> list[int]:
        """The categories in which no row has a common level, where chance would give some one."""
        if self.columns is None or len(X) < 3:
            return []
        found, rows = [], X[:: len(X) // SAMPLE_ROWS + 1]
        for at in np.flatnonzero(self.columns.is_category).tolist():
            keys, counts = rows[~np.isnan(rows[:, at]), at], self.columns.counts[at, :-1]
            repeated = counts[:_N_CUTS] > 1.5 * self.columns.counts[at].sum() / max(self.columns.n_sampled, 1)
            rare = max(1 - counts[:_N_CUTS][repeated].sum() / max(counts.sum(), 1), 0.04)
            if rare ** len(keys) < _FALSE_ALARM and not np.isin(keys, self.columns.cuts[at]).any():
                found.append(at)
        return found

    def count(self, X: Array, outcomes: Array, weights: Array | None = None) -> "Counts":
        columns, predicted = (
            np.zeros((0, _N_BINS)) if own is None else own.count(rows, weights)
            for own, rows in ((self.columns, X), (self.outcomes, outcomes))
        )
        return Counts(columns, predicted)

    def drift(
        self, counts: "Counts", schema: Schema, classes: Array | None, limit: float, ignored: Collection[str]
    ) -> str | None:
        """How the counted rows differ from the training rows, if they do."""
        found = []
        if self.columns is not None and counts.columns.any():
            shifts = self.columns.shifts(counts.columns)
            names = schema.feature_names or range(schema.n_features)
            shifted = dict.fromkeys(names[at] for at in np.argsort(-shifts) if shifts[at] > limit)
            if moved := [name for name in shifted if str(name) not in ignored]:
                more = f" and {len(moved) - _MOST_NAMED} more" * (len(moved) > _MOST_NAMED)
                found.append(
                    f"in the column{'s' * bool(moved[1:])} {', '.join(map(repr, moved[:_MOST_NAMED]))}{more}"
                )
        if self.outcomes is not None and counts.outcomes.any():
            shifts = self.outcomes.shifts(counts.outcomes)
            if shifts.max() > limit:
                found.append(
                    f"in the predictions ({_moved(self.outcomes, counts.outcomes, shifts.argmax(), classes)})"
                )
        return f"drift from the training rows {', and '.join(found)}" if found else None


def _moved(usual: Histograms, counts: Array, column: np.intp, classes: Array | None) -> str:
    before, after = (own[column] / own[column].sum() for own in (usual.counts, counts))
    cuts = usual.cuts[column]
    if classes is None:
        before, after = (1 - shares.cumsum()[:_N_CUTS] for shares in (before, after))
        at = np.abs(after - before).argmax()
        what = f"above {cuts[at]:.6g}"
    else:
        at = (after - before).argmax()
        what = repr(label_text(classes[int(cuts[at])])) if at < _N_CUTS else "of rarely predicted classes"
    return f"{after[at]:.1%} are {what}, where {before[at]:.1%} is usual"


@dataclass(frozen=True)
class Counts:
    """Rows in the bins of a profile."""

    columns: Array
    outcomes: Array

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.columns + other.columns, self.outcomes + other.outcomes)
