"""Charts, as SVG. They hold numbers only: the user's text is left to the page, which has every font."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rvfldl_dask._report.pictures import data_uri
from rvfldl_dask._stored import Array

Points = Sequence[tuple[float, float]]
_Arguments = ParamSpec("_Arguments")
_BLUE, _ORANGE, _GREY = "#2166ac", "#d6604d", "#666666"
COLOURS = (_BLUE, _ORANGE, "#1b7837", "#762a83", "#b8860b")
_MARKERS = "os^Dv"
_STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 9),
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e6e6",
    "font.size": 10,
    "legend.frameon": False,
    "svg.hashsalt": "",
}


def _chart(draw: Callable[Concatenate[Axes, _Arguments], None]) -> Callable[_Arguments, str]:
    """Turn a function that draws on axes into one that returns a data URI."""

    @wraps(draw)
    def render(*args: _Arguments.args, **options: _Arguments.kwargs) -> str:
        with matplotlib.rc_context(_STYLE):
            figure, file = Figure(figsize=(5.2, 3), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *args, **options)
            figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return data_uri("svg+xml", file.getvalue())

    return render


@_chart
def fold_spread(
    axes: Axes, scores: Sequence[Sequence[float | None]], whole: float | None, metric: str
) -> None:
    """Each run's score on each fold, and that of all runs together."""
    table = np.array(scores, dtype=float)
    for run, row in enumerate(table):
        places = 1 + np.arange(len(row)) + 0.3 * ((run + 0.5) / len(table) - 0.5)
        label = f"run {run + 1}" if len(table) <= len(_MARKERS) else None
        axes.plot(places, row, _MARKERS[run % len(_MARKERS)], label=label)
    if whole is not None:
        axes.axhline(whole, color=_GREY, linestyle="--", linewidth=1, label="overall")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="fold", xlim=(0.5, table.shape[1] + 0.5))
    axes.set_ylabel(f"held-out {metric if metric == 'accuracy' else metric.upper()}")
    axes.margins(y=0.15)
    if metric == "accuracy":
        axes.set_ylim(top=min(axes.get_ylim()[1], 1 + 0.05 * np.ptp(axes.get_ylim())))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, handletextpad=0.3, columnspacing=0.8
        )


@_chart
def scores_in_turn(axes: Axes, scores: Points, others: Points, names: tuple[str, str], metric: str) -> None:
    """A model's scores by period or batch, and beside them a dashed line of the `others`."""
    axes.plot(*zip(*scores, strict=True), "o-", color=_BLUE, label="this model")
    axes.plot(*zip(*others, strict=True), ".--", color=_GREY, label=names[1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel=names[0], ylabel=metric if metric == "accuracy" else metric.upper())
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


@_chart
def penalty_curve(axes: Axes, errors: Points, losses: Points, name: str, chosen: float) -> None:
    """The squared errors, and the log losses if there are any, each on an axis of its own."""
    lines = axes.plot(*zip(*errors, strict=True), "o-", color=_BLUE, label="squared error")
    axes.set(xscale="log", xlabel=f"penalty {name}", ylabel="relative squared error")
    if losses:
        right = axes.twinx()
        lines += right.plot(*zip(*losses, strict=True), "s-", color=_ORANGE, label="log loss")
        right.set_ylabel("log loss")
        right.grid(False)
        right.spines["right"].set_visible(True)
    lines.append(axes.axvline(chosen, color=_GREY, linestyle="--", linewidth=1, label=f"used: {chosen:.3g}"))
    axes.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=0.8)


@_chart
def effect_curves(axes: Axes, values: Array, outputs: Array, are_shares: bool) -> None:
    """A line for each column of `outputs`, in the order of `COLOURS`."""
    for line, colour in zip(outputs.T, COLOURS, strict=False):
        axes.plot(values, line, ".-", color=colour)
    if values.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_ylabel("mean probability" if are_shares else "mean prediction")
    if are_shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _in_percent(axes: Axes, x: str, y: str, reach: float = 1.0) -> None:
    axes.set(xlabel=x, ylabel=y, xlim=(0, 1.02 * reach), ylim=(0, 1.03 * reach))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


@_chart
def roc(axes: Axes, curves: Sequence[tuple[Array, Array]], shares: Array) -> None:
    """From each class's precisions and recalls, and its share of the rows."""
    axes.axline((0, 0), (1, 1), color=_GREY, linestyle="--", linewidth=1)
    for (precision, recall), share, colour in zip(curves, shares, COLOURS, strict=False):
        false_alarms = recall * (1 / precision - 1) * share / (1 - share)
        axes.plot(np.r_[0, false_alarms, 1], np.r_[0, recall, 1], color=colour)
    _in_percent(axes, "false positive rate", "recall")


@_chart
def precision_recall(axes: Axes, curves: Sequence[tuple[Array, Array]], shares: Array) -> None:
    for (precision, recall), share, colour in zip(curves, shares, COLOURS, strict=False):
        axes.step(np.r_[0, recall], np.r_[precision[0], precision], color=colour)
        axes.axhline(share, color=colour, linestyle="--", linewidth=1)
    _in_percent(axes, "recall", "precision")


@_chart
def lift(axes: Axes, curves: Sequence[tuple[Array, Array]], shares: Array) -> None:
    """From the likeliest 1% of the rows on, since fewer tell little."""
    axes.axhline(1, color=_GREY, linestyle="--", linewidth=1)
    taken = np.linspace(0.01, 1, 100)
    for (precision, recall), share, colour in zip(curves, shares, COLOURS, strict=False):
        axes.plot(
            taken,
            np.interp(taken, np.r_[0, recall * share / precision], np.r_[0, recall]) / taken,
            color=colour,
        )
    axes.set(xlabel="share of the rows, the likeliest first", ylabel="lift", xlim=(0, 1), ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@_chart
def calibration(axes: Axes, probabilities: Array, shares: Array) -> None:
    axes.axline((0, 0), (1, 1), color=_GREY, linestyle="--", linewidth=1)
    axes.plot(probabilities, shares, "o-", color=_BLUE, clip_on=False)
    reach = min(1.2 * np.r_[probabilities, shares, 0.01].max(), 1)
    _in_percent(axes, "mean probability", "share that is of the class", reach)


@_chart
def predicted_against_true(axes: Axes, true: Array, predicted: Array) -> None:
    axes.plot(true, predicted, ".", color=_BLUE, alpha=0.35, markeredgewidth=0)
    axes.axline((true[0], true[0]), slope=1, color=_GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="true", ylabel="predicted")
    axes.xaxis.set_major_locator(MaxNLocator(5))


@_chart
def residuals(axes: Axes, values: Array) -> None:
    """The outermost 1% are counted in the outer bins."""
    reach = float(np.quantile(np.abs(values), 0.99)) or 1.0
    axes.hist(values.clip(-reach, reach), bins=41, range=(-reach, reach), color=_BLUE)
    axes.set(xlabel="true less predicted", ylabel="rows")
    axes.xaxis.set_major_locator(MaxNLocator(5))


@_chart
def rounds(axes: Axes, values: Sequence[float], name: str) -> None:
    axes.plot(values, "o-", color=_BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="round", ylabel=name)


@_chart
def recall_histogram(axes: Axes, recalls: Sequence[float]) -> None:
    # Few rows in a class give recalls such as 0.6, which must fall in the middle of a bin.
    axes.hist(recalls, bins=np.linspace(-0.05, 1.05, 12).tolist(), color=_BLUE, rwidth=0.9)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="recall", ylabel="classes")
