"""Find a table's texts, learn what their terms say of the target, and keep what helps on held-out rows."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from rvfldl_dask._data.hashing import uniform
from rvfldl_dask._data.sampling import Sample
from rvfldl_dask._data.sources import Source
from rvfldl_dask._data.split import Split, period_starts, periods_of
from rvfldl_dask._data.terms import FEWEST_ROWS, MOST_CHARACTERS, fit_terms
from rvfldl_dask._data.text import TextColumn, TextEncoder
from rvfldl_dask._errors import InputError
from rvfldl_dask._execution.blas import single_threaded_blas
from rvfldl_dask._linalg.lapack import solve_positive
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.code import fit_code, fit_variables
from rvfldl_dask._tables.points import Objective, Points, mean_point_weight, merge_copies
from rvfldl_dask._tasks.base import Task
from rvfldl_dask.storage._hashes import mix, row_hashes
from rvfldl_dask.storage._schema import Schema

logger = logging.getLogger("rvfldl_dask")

_MOST_ROWS, _MOST_BYTES, _MOST_TARGETS = 100_000, 2**24, 2**23
_FEWEST_POINTS, _PROBED_ROWS, _JUDGING_ROWS = 50, 200, 10_000
_RARE_SHARE, _FEWEST_BYTES = 0.03, 5
_LONG_TEXT, _LONG_WORD = 100, 8  # in characters
_N_FOLDS, _PENALTIES, _MOST_COPIES = 5, (3.0, 0.05), 10
_MOST_STEPS, _PATIENCE = 100, 4
_MOST_SCORES, _N_DIRECTIONS = 24, 8
_LEAST_GAIN, _LEAST_Z = 0.005, 2.0


def fit_text(
    source: Source, sample: Sample, task: Task, split: Split, wanted: str | Sequence[str]
) -> TextEncoder | None:
    """`wanted` names the columns to read. "auto" takes the source's declared ones, and those that help."""
    schema, is_auto = source.schema, isinstance(wanted, str)
    declared = _declared(schema, schema.text_columns if is_auto else wanted, required=not is_auto)
    sizes = _text_sizes(source, sample.rows.X[:_MOST_ROWS], declared, is_auto)
    if not sizes or len(sample) < _FEWEST_POINTS:
        return None
    n_rows = int(min(_MOST_ROWS, _MOST_BYTES / sum(sizes.values()), _MOST_TARGETS / task.n_outputs))
    points, start = _chosen_points(sample, task, split, n_rows)
    folds = _cut_folds(points, split, start)
    keys = np.unique(points.X[:, list(sizes)])
    names = source.category_names(keys[~np.isnan(keys)].tolist())
    with single_threaded_blas():  # or the rounding, and so the rows' hashes, would depend on the cores
        points = replace(points, targets=_leading_targets(points))
        fitted = (_fit_column(points, folds, at, names) for at in sizes)
        columns = _helpful([text for text in fitted if text], points, folds, names, schema, split, declared)
    return TextEncoder(columns) if columns else None


def unread_texts(source: Source, wanted: str | Sequence[str]) -> list[str]:
    """A warning for each declared text that could not be read."""
    names = source.schema.feature_names or ()
    read = [names[column] for column in source.text.origins] if source.text and names else []
    return [
        f"the words of {name!r} are not read: it needs {_FEWEST_POINTS} rows, and terms in {FEWEST_ROWS}"
        for name in (source.schema.text_columns if isinstance(wanted, str) else wanted)
        if name in names and name not in read
    ]


def _declared(schema: Schema, wanted: Sequence[str], required: bool) -> list[int]:
    named = zip(schema.feature_names or (), schema.kinds, strict=False)
    categories = {name: at for at, (name, kind) in enumerate(named) if kind == "category"}
    for name in wanted if required else ():
        if name not in categories:
            raise InputError(f"text_columns names {name!r}, which is not among the data's columns of text")
    return [categories[name] for name in wanted if name in categories]


def _text_sizes(source: Source, X: Array, declared: list[int], search: bool) -> dict[int, float]:
    """The mean bytes of each column that is declared, or has rare levels that are mostly letters."""
    probes = {}
    for at in np.flatnonzero(source.schema.kinds == "category").tolist():
        keys = X[~np.isnan(X[:, at]), at]
        counts = np.unique(keys, return_counts=True)[1]
        n_rare = counts[counts < FEWEST_ROWS].sum()
        if at in declared or (search and n_rare >= max(_RARE_SHARE * len(keys), _FEWEST_POINTS)):
            probes[at] = keys[:_PROBED_ROWS].tolist()
    names = source.category_names({key for keys in probes.values() for key in keys}) if probes else {}
    sizes = {}
    for at, keys in probes.items():
        joined = "".join(names.get(key, "")[:MOST_CHARACTERS] for key in keys)
        size = len(joined.encode()) / max(len(keys), 1)
        is_wordy = size >= _FEWEST_BYTES and sum(map(str.isalpha, joined)) > sum(map(str.isdigit, joined))
        if is_wordy or (size and at in declared):
            sizes[at] = size
    return sizes


@dataclass(frozen=True)
class _Folds:
    """There is a ridge for each fold, and a last one for all.

    Attributes
    ----------
    numbers : each point's fold
    ridges : the ridge that scores each point while it is learned
    learns : of shape (folds, folds), whether one fold's ridge learns another fold
    """

    numbers: Array
    ridges: Array
    learns: Array


def _chosen_points(sample: Sample, task: Task, split: Split, n_rows: int) -> tuple[Points, float | None]:
    """The points to learn from, and the place at which the held-out rows of an ordered split start."""
    places, chosen = split.places(sample.rows), np.arange(min(len(sample), n_rows))
    start = min(split.origins(places) if split.is_ordered else (), default=None)
    if start is not None:
        # Whole groups or periods, since a row that is not chosen is scored by a ridge that has learned them.
        early, is_late = np.flatnonzero(places < start), places[chosen] >= start
        early = early[np.argsort(-places[early], kind="stable")[: max((~is_late).sum(), 1)]]
        chosen = np.union1d(early, chosen[is_late])
    points = merge_copies(sample[chosen], Objective(task, mean_point_weight(sample, task), split))
    # In float32, whichever way a row's copies were added up.
    targets, weights = (
        part.astype(np.float32).astype(np.float64) for part in (points.targets, points.weights)
    )
    return replace(points, targets=targets, weights=weights), start


def _cut_folds(points: Points, split: Split, start: float | None) -> _Folds:
    """The last fold is what an ordered split holds out. In time no other fold's ridge learns it."""
    learns, last = ~np.eye(_N_FOLDS, dtype=bool), _N_FOLDS - 1
    if start is None or (points.places >= start).all():
        numbers, ridge = (uniform(mix(points.hashes)) * _N_FOLDS).astype(np.intp), _N_FOLDS
        is_common = (points.scatter > 0) & (points.weights >= _N_FOLDS * np.median(points.weights))
    else:
        starts = period_starts(points.places[points.places < start], 1 - 1 / last, last - 1)
        numbers, ridge = np.where(points.places < start, periods_of(points.places, starts), last), last
        learns[:, last] &= split.kind != "time"
        is_common = np.zeros(len(points), bool)
    # Equal rows share one score. A few share a fold too; but many will come again, and be known then.
    alike = np.unique(row_hashes(points.X, exact=True), return_inverse=True)[1]
    found = np.zeros((alike.max() + 1, _N_FOLDS), bool)
    found[alike, numbers] = True
    is_common |= found.sum(axis=1)[alike] > _N_FOLDS / 2
    numbers = np.where(is_common, numbers, last - found[:, ::-1].argmax(axis=1)[alike])
    return _Folds(numbers, np.where(is_common, ridge, numbers), learns)


def _leading_directions(matrix: Array | sparse.csr_array, most: int) -> tuple[Array, Array]:
    """The largest singular values, and their right vectors as columns."""
    from sklearn.utils.extmath import randomized_svd  # which is slow to import

    _, sizes, directions = randomized_svd(matrix, min(most, *matrix.shape), n_iter=2, random_state=0)
    return sizes, directions.T


def _leading_targets(points: Points) -> Array:
    """The centred targets along the directions in which they vary most. Two classes have one."""
    centred = points.targets - np.average(points.targets, axis=0, weights=points.weights)
    sizes, directions = _leading_directions(centred, _MOST_SCORES)
    return centred @ directions[:, sizes >= 1e-3 * sizes[0]]


def _ridge_steps(
    vectors: sparse.csr_array, totals: Array, sums: Array, penalty: float
) -> Iterator[tuple[Array, Array]]:
    """The weights and the outputs after each step of conjugate gradients, on many ridges at once.

    For each vector and ridge, `totals` holds its rows' weight, and `sums` their weighted targets.
    """
    residual = direction = vectors.T @ sums
    weights, outputs = np.zeros_like(residual), np.zeros_like(totals)
    for _ in range(_MOST_STEPS):
        moved, size = vectors @ direction, np.square(residual).sum(axis=0) + 1e-30
        product = vectors.T @ (totals * moved) + penalty * direction
        step = size / ((direction * product).sum(axis=0) + 1e-30)
        weights, outputs = weights + step * direction, outputs + step * moved
        residual = residual - step * product
        direction = residual + np.square(residual).sum(axis=0) / size * direction
        yield weights, outputs


def _ridges(vectors: sparse.csr_array, texts: Array, points: Points, folds: _Folds) -> tuple[Array, Array]:
    """Weights for each fold and then for all, of shape (terms, folds + 1, scores); and the points' scores.

    They are those of the penalty and the step with the best cross-fitted scores. `texts` gives each point's
    vector.
    """
    learned = np.vstack([folds.learns, np.ones(_N_FOLDS)]).T[folds.numbers] * points.weights[:, None]
    # A common text counts as a few rows, since its many would only slow the solver down.
    shares = np.minimum(_MOST_COPIES / np.bincount(texts), 1)[texts]
    by_text, targets = sparse.csr_array((shares, (texts, np.arange(len(texts))))), points.targets
    sums = (by_text @ (learned[:, :, None] * targets[:, None]).reshape(len(texts), -1)).astype(np.float32)
    totals = (by_text @ learned).repeat(targets.shape[1], axis=1).astype(np.float32)
    least, shape = np.inf, (-1, _N_FOLDS + 1, targets.shape[1])
    for penalty in _PENALTIES:
        losses = []
        for weights, outputs in _ridge_steps(vectors, totals, sums, penalty):
            scores = outputs.reshape(shape)[texts, folds.numbers]
            losses.append(points.weights @ np.square(targets - scores).sum(axis=1))
            if losses[-1] < least:
                least, best = (
                    losses[-1],
                    (weights.reshape(shape), outputs.reshape(shape)[texts, folds.ridges]),
                )
            if min(losses) > 0.999 * min(losses[:-_PATIENCE], default=np.inf):
                break
    return best


def _fit_column(points: Points, folds: _Folds, column: int, names: Mapping[float, str]) -> TextColumn | None:
    """None if hardly any term is common enough."""
    keys, places, counts = np.unique(points.X[:, column], return_inverse=True, return_counts=True)
    texts = [names.get(key, "") for key in keys.tolist()]
    # N-grams are dear. They pay in short texts, and where spaces are too few to tell the words apart.
    some = " ".join(texts[:_PROBED_ROWS])
    with_grams = len(some) < _LONG_TEXT * len(texts[:_PROBED_ROWS]) or len(some) > _LONG_WORD * len(
        some.split()
    )
    terms = fit_terms(texts, counts, with_grams)
    if len(terms) < 2:
        return None
    vectors = sparse.vstack(list(terms.vectors(texts)), format="csr", dtype=np.float32)
    ridges, scores = _ridges(vectors, places, points, folds)
    alone, whole = (row_hashes(X, exact=True) for X in (points.X[:, [column]], points.X))
    hashes, firsts = np.unique(np.where(counts[places] == 1, alone, whole), return_index=True)
    weights = np.hstack([ridges[:, -1], _leading_directions(vectors, _N_DIRECTIONS)[1]])
    return TextColumn(column, terms, weights, hashes, scores[firsts], ridges[:, -2].copy())


def _losses(features: Array, gram: Array, used: Array, points: Points, folds: _Folds) -> Array:
    """Each point's squared error under a ridge on the `used` features.

    `gram` holds each fold's Gram matrix of [features | targets].
    """
    losses = np.zeros(len(points))
    for fold, learns in enumerate(folds.learns):
        sums, rows = gram[learns].sum(axis=0)[used], folds.numbers == fold
        weights = solve_positive(sums[:, used], sums[:, features.shape[1] :], 3.0)
        losses[rows] = np.square(points.targets[rows] - features[rows][:, used] @ weights).sum(axis=1)
    return losses * points.weights


def _helpful(
    columns: Sequence[TextColumn], points: Points, folds: _Folds, names: Mapping[float, str], schema: Schema,
    split: Split, declared: Collection[int],
) -> tuple[TextColumn, ...]:  # fmt: skip
    """Add each text's scores, and then its directions, to an additive model of the table while they help."""
    if not columns:
        return ()
    points, folds = points[:_JUDGING_ROWS], replace(folds, numbers=folds.numbers[:_JUDGING_ROWS])
    code = fit_code(fit_variables(points, schema.kinds), points, split.clock)
    codes = code.encode(points.X, np.float32, training=True)
    derived = [text.numbers(points.X, names, training=True) for text in columns]
    derived = [(part - part.mean(axis=0)) / part.std(axis=0).clip(1e-9) for part in derived]
    features = np.hstack([codes, np.ones((len(codes), 1)), *derived], dtype=np.float32)
    weighted = np.hstack([features, points.targets]) * np.sqrt(points.weights)[:, None]
    gram = np.array([rows.T @ rows for rows in (weighted[folds.numbers == f] for f in range(_N_FOLDS))])
    used, start, kept = np.arange(codes.shape[1] + 1), codes.shape[1] + 1, []
    losses = _losses(features, gram, used, points, folds)
    for text in columns:
        width = 0
        for more in (text.scores.shape[1], text.weights.shape[1]):
            tried = np.append(used, np.arange(start + width, start + more))
            gains = losses - _losses(features, gram, tried, points, folds)
            needed = max(_LEAST_GAIN * losses.mean(), _LEAST_Z * gains.std() / np.sqrt(len(gains)))
            if gains.mean() > needed or (text.column in declared and not width):
                used, losses, width = tried, losses - gains, more
        start += text.weights.shape[1]
        logger.info("The words of %s %s.", schema.column(text.column), "are read" if width else "do not help")
        if width:
            kept.append(replace(text, weights=text.weights[:, :width].copy()))
    return tuple(kept)
