"""What shows a batch's classes to be wrong, and the measures by which the gate compares two classifiers."""

from collections.abc import Iterator, Sequence

import numpy as np

from rvfldl_dask._data.blocks import Block
from rvfldl_dask._errors import InputError
from rvfldl_dask._stored import Array
from rvfldl_dask._tasks.base import USUAL_TOLERANCES, Measure, Tolerances, tolerance_for
from rvfldl_dask._tasks.classification.scores import METRICS, rare_among

_FEWEST_OF_A_CLASS, _MOSTLY = 5, 0.7
_SURPRISE = 7.0  # minus the logarithm of a chance of 0.001
_ONE_CLASS_ODDS, _MOST_ODDS_OF_A_ROW = 20.0, 50.0


def one_class(rows: Block, shares: Array, names: Sequence[str]) -> str | None:
    """A batch may hold one class, but not while its rows look like the usual mix. X holds probabilities."""
    counts = np.bincount(rows.class_indices)
    label = int(counts.argmax())
    found, expected = len(rows) - counts[label], float(np.sum(1 - rows.X[:, label]))
    # By Bayes' rule, a row is chance / share times as likely in that class as in the usual mix.
    share = max(shares[label], 1e-9)
    surprises = -np.log(rows.X[:, label].clip(share / _MOST_ODDS_OF_A_ROW))
    look_mixed = -np.sum(surprises + np.log(share)) < np.log(_ONE_CLASS_ODDS)
    if look_mixed and surprises[rows.class_indices == label].sum() >= _SURPRISE * max(found, 1):
        facts = f"{found} of its {len(rows)} rows are of another class than {names[label]!r}"
        return f"{facts}, where the model expects about {expected:.0f}"
    return None


def exchanged_classes(rows: Block, names: Sequence[str]) -> str | None:
    """Labels that are right but for their names could be learned, and would contradict all earlier rows."""
    likeliest, taken_for = rows.X.argmax(axis=1), {}
    for label in np.flatnonzero(np.bincount(rows.class_indices) >= _FEWEST_OF_A_CLASS).tolist():
        counts = np.bincount(likeliest[rows.class_indices == label])
        if counts.argmax() != label and counts.max() >= _MOSTLY * counts.sum():
            taken_for[label] = int(counts.argmax())
    for label, other in taken_for.items():
        if {*taken_for} == {*taken_for.values()} or taken_for.get(other) == label:
            return (
                f"its classes seem exchanged: the rows labelled {names[label]!r} look like {names[other]!r}"
            )
    return None


def costs(rows: Block, decided: Array, by_class: Array, tolerances: Tolerances) -> Iterator[Measure]:
    values = by_class[rows.class_indices] * (decided != rows.class_indices)
    rise = tolerance_for("mean_cost", tolerances)
    yield Measure("the mean cost", "mean_cost", rise, values, rows.weights, is_loss=True)


def measures(rows: Block, decided: Array, names: Sequence[str], tolerances: Tolerances) -> Iterator[Measure]:
    """X holds probabilities. A rare class is judged by its ranking: its recall swings with any shift."""
    labels, metric, slack = rows.class_indices, tolerances.metric, tolerances.slack_rows
    if metric not in (*METRICS, "auto"):
        raise InputError(f"[gate] metric is {metric!r}, which a classifier does not have")
    sizes, right = np.bincount(labels, minlength=len(names)), 1.0 * (decided == labels)
    present = np.flatnonzero(sizes).tolist()
    rare = rare_among({names[at]: sizes[at] for at in present}) if metric == "auto" else set()
    if metric == "accuracy" or (metric == "auto" and (not rare or len(present) > 2)):
        yield Measure("accuracy", "accuracy_drop", tolerances.accuracy_drop, right, rows.weights, slack)
        for at in (at for at in present if names[at] not in rare):
            name, weights = f"the recall of class {names[at]!r}", rows.weights * (labels == at)
            yield Measure(name, "class_drop", tolerances.class_drop, right, weights, slack)
    metric = "roc_auc" if rare else metric
    if metric not in USUAL_TOLERANCES:
        return
    drop = tolerance_for(metric, tolerances)
    values, weights = right, rows.weights / np.bincount(labels, rows.weights)[labels]
    if metric == "log_loss":
        values, weights = -np.log(rows.X[np.arange(len(rows)), labels].clip(1e-15)), rows.weights
    elif metric != "balanced_accuracy":
        values = np.zeros(len(rows))
        for at in present if present[1:] else ():
            values[labels == at] = _ranks(rows.X[:, at], labels == at, rows.weights, metric)
        if metric == "average_precision":
            weights = weights * (labels == present[sizes[present].argmin()])
    # Of two classes, either one's rows alone give the whole AUC, so their mean understates its error.
    doubt = 2.0 if metric == "roc_auc" and len(present) == 2 else 1.0
    yield Measure(METRICS[metric], metric, drop, values, weights, slack, metric == "log_loss", doubt=doubt)


def _ranks(chances: Array, is_member: Array, weights: Array, metric: str) -> Array:
    """For each row of a class, the share of the others that it outranks, or the precision at its rank."""
    level = np.unique(-chances, return_inverse=True)[1]
    members, others = (np.bincount(level, weights * side) for side in (is_member, ~is_member))
    if metric == "roc_auc":
        return (1 - (others.cumsum() - others / 2) / others.sum())[level[is_member]]
    return (members.cumsum() / (members + others).cumsum())[level[is_member]]
