"""Step 1: bring samples to a norm of about 1, which the coder's prior and the penalties assume."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rvfldl_dask._data.encoding import ColumnEncoder, fit_encoder
from rvfldl_dask._data.ranges import CLIP, ColumnRanges, fit_ranges
from rvfldl_dask._data.sampling import SampledRows
from rvfldl_dask._data.sources import Source
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.jobs import Executor, Persisted, job
from rvfldl_dask._stored import Array, stored

SCALINGS = ("unit", "centred", "standard", "log", "global", "none")
BY_COLUMN = ("standard", "log")  # the others have one factor for all columns
_FEWEST_PIXELS, _PIXEL_CORRELATION = 40, 0.5


@stored("scaler")
@dataclass(frozen=True)
class Scaler:
    """y = (t(x) - shift) * factor, then divided by its norm if the kind is "unit".

    t is asinh(x / knee) where there is a `knee`, and otherwise nothing. `shift` and `factor` have a value
    for each column, or one for all. First a table's columns go through the `encoder`, gaps take the value of
    `fill`, and x is clipped to `low` and `high`, so that no one value can dominate a sum. The two are equal
    for a column that never varied.
    """

    kind: str
    factor: Array
    shift: Array | None = None
    knee: Array | None = None
    low: Array | None = None
    high: Array | None = None
    fill: Array | None = None
    encoder: ColumnEncoder | None = None

    def numbers(self, X: Array) -> Array:
        """The rows as numbers, in which reconstructions are compared with them."""
        return X if self.encoder is None else self.encoder.apply(X)

    def apply(self, X: Array, dtype: DTypeLike = np.float64) -> Array:
        """Scale rows of any numeric dtype into a new array."""
        # Wide inputs are shifted before they are rounded, or a large offset would swallow their detail.
        X = self.numbers(X)
        work = np.result_type(X.dtype, dtype)
        rows = X.astype(work, order="C")
        if X.dtype.kind == "f" and (gaps := np.isnan(rows)).any():
            if self.fill is None:
                raise InputError("X contains NaN, and this model cannot fill gaps; train it again")
            np.copyto(rows, self.fill, where=gaps)
        if self.low is not None and self.high is not None:
            np.clip(rows, self.low.astype(work), self.high.astype(work), out=rows)
        if self.knee is not None:
            np.arcsinh(rows / self.knee.astype(work), out=rows)
        if self.shift is not None:
            rows -= self.shift.astype(work)
        rows *= self.factor.astype(work)
        if self.kind == "unit":
            rows = unit_rows(rows)
        return rows.astype(dtype, copy=False)

    def released(self) -> "Scaler":
        """A scaler under which the columns that never varied may range as far as any other."""
        if self.low is None or self.high is None:
            return self
        low, high = np.where(
            self.low == self.high, [[self.low.min()], [self.high.max()]], [self.low, self.high]
        )
        return replace(self, low=low, high=high)

    def typical_row(self, n_features: int) -> Array:
        """The medians, of shape (1, n_features); or where those are not known, what is scaled to zero."""
        if self.fill is None:
            return self.undo(np.zeros((1, n_features)))
        return self.fill[None] if self.encoder is None else self.encoder.undo(self.fill[None])

    def undo(self, rows: Array) -> Array:
        """Return to the input's units. After "unit" scaling every row has the data's typical norm."""
        X = rows / self.factor.astype(rows.dtype)
        if self.shift is not None:
            X = X + self.shift.astype(rows.dtype)
        X = X if self.knee is None else np.sinh(X) * self.knee.astype(rows.dtype)
        return X if self.encoder is None else self.encoder.undo(X)


def unit_rows(rows: Array) -> Array:
    """Divide each row by its norm; a row of zeros stays as it is."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(norms > 0, norms, 1)[:, None]


@dataclass(frozen=True)
class Columns:
    """What a scaler must know of a source's columns, whatever its kind.

    `constant` marks those that have one value, or none, in all rows and not only in the sample.
    """

    ranges: ColumnRanges
    encoder: ColumnEncoder | None
    constant: Array

    @classmethod
    def of(cls, source: Source, sampled: SampledRows, pixels_move: bool = False) -> "Columns":
        """Where `pixels_move`, as under patches and shifts, a pixel that never varied is learned as well."""
        lowest, highest = sampled.extremes.values[:, : source.n_features]
        encoder = fit_encoder(source.schema, sampled, source.category_names)
        return cls(sampled.ranges, encoder, (lowest >= highest) & (not pixels_move))

    def scaler(self, kind: str, X: Array) -> Scaler:
        """From rows in random order. Nothing can be learned of a constant column, so it is held constant."""
        if self.encoder is None:
            scaler, constant = fit_scaler(kind, X, self.ranges), self.constant
        else:
            scaler = replace(fit_scaler(kind, self.encoder.apply(X[:3000])), encoder=self.encoder)
            constant = self.encoder.outputs_of(self.constant)
        assert scaler.fill is not None and scaler.low is not None and scaler.high is not None
        low, high = np.where(constant, scaler.fill, [scaler.low, scaler.high])
        return replace(scaler, low=low, high=high)


def fit_scaler(kind: str, X: Array, ranges: ColumnRanges | None = None) -> Scaler:
    """Take a scaling's constants from rows of numbers in random order, leaving out their outliers."""
    ranges = ranges or fit_ranges(X)
    # Under one factor for all columns, a value is large only beside the widest of them.
    low, high = ranges.bounds(CLIP, shared=kind not in BY_COLUMN)
    if kind == "none":
        return Scaler(kind, np.ones(1), low=low, high=high, fill=ranges.median)
    rows = X.astype(np.float64)
    np.copyto(rows, ranges.median, where=~((rows >= low) & (rows <= high)))
    return replace(_fit_constants(kind, rows), low=low, high=high, fill=ranges.median)


def _fit_constants(kind: str, rows: Array) -> Scaler:
    knee = None
    if kind in ("unit", "global"):
        return Scaler(kind, _inverse_norm(rows))
    if kind == "log":
        # Each column turns from linear to logarithmic at about a third of its typical non-zero size.
        sizes = np.abs(rows)
        logs = np.log(sizes, out=np.zeros_like(sizes), where=sizes > 0)
        knee = np.exp(logs.sum(axis=0) / np.maximum((sizes > 0).sum(axis=0), 1)) / 3
        rows = np.arcsinh(rows / knee)
    varies = rows.max(axis=0) > rows.min(axis=0)
    shift = np.where(varies, rows.mean(axis=0), rows[0])
    rows -= shift
    if kind == "centred":
        return Scaler(kind, _inverse_norm(rows), shift)
    largest = np.where(varies, np.abs(rows).max(axis=0), 1)
    rows /= largest
    spread = largest * np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    spread[~varies] = np.maximum(np.abs(shift[~varies]), spread.max() or 1)
    return Scaler(kind, 1 / (spread * np.sqrt(max(varies.sum(), 1))), shift, knee)


def _inverse_norm(rows: Array) -> Array:
    largest = max(rows.max(), -rows.min())
    if largest == 0:
        return np.ones(1)
    return np.array([np.sqrt(len(rows)) / (largest * np.linalg.norm(rows / largest))])


def looks_like_pixels(X: Array) -> bool:
    """Whether most columns go closely with the next one, as in images and spectra."""
    X = np.nan_to_num(X[:500].astype(np.float64)).clip(-1e100, 1e100)
    X -= X.mean(axis=0)
    norms = np.linalg.norm(X, axis=0)
    X /= np.where(norms > 0, norms, 1)
    correlations = np.einsum("ij,ij->j", X[:, 1:], X[:, :-1])[(norms[1:] > 0) & (norms[:-1] > 0)]
    return bool(len(correlations) >= _FEWEST_PIXELS and np.median(correlations) > _PIXEL_CORRELATION)


def best_scaling(
    trial: Callable[..., tuple[float, Any]], args: Any, executor: Executor, order: Sequence[str], tie: float
) -> tuple[str, Any]:
    """What scaling="auto" chooses, and what else its trial found. `trial(kind, *args)` gives (loss, that)."""
    shared = [Persisted(value, "tuning-sample") for value in args]
    trials = executor.run([job("try-scaling", trial, kind, *shared, tags=(kind,)) for kind in order])
    best = first_best([loss for loss, _ in trials], tie)
    return order[best], trials[best][1]


def first_best(losses: Sequence[float], tie: float) -> int:
    """The first loss that exceeds the lowest by no more than the share `tie`."""
    return next(number for number, loss in enumerate(losses) if loss <= (1 + tie) * min(losses))
