"""Run an exported file beside its model, on usual rows and on awkward ones."""

import warnings

import numpy as np
import onnxruntime
from scipy.ndimage import gaussian_filter

from rvfldl_dask._coders.patch.coder import PatchCoder
from rvfldl_dask._errors import DataWarning, InputError
from rvfldl_dask._export.inputs import Inputs
from rvfldl_dask._export.model import COVERAGE, labels
from rvfldl_dask._export.rows import decoded_rows
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.migration import fills_gaps
from rvfldl_dask._model.partly_labelled import supervised_part
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tasks.classification import Classification
from rvfldl_dask._tasks.regression import Regression, interval_levels

TOLERANCE = 1e-3  # of a probability, or of a target's standard deviation or its larger distance from the mean
_ROWS, _MOST_VALUES = 128, 2**21
_UNSEEN_KEY = 0.5  # keys are whole numbers


def check(contents: bytes, inputs: Inputs, model: FittedModel, usual: Array) -> None:
    """Raise an `InputError` unless the file gives the model's results."""
    rng = np.random.default_rng(0)
    X = inputs.as_fed(np.concatenate([usual, *_awkward_rows(usual, inputs, model, rng)]))
    if model.schema.column_kinds is None:
        X = _as_float32(X, usual, model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    outputs = session.run(None, inputs.feed(X))
    task, scores = model.task, model.predictor.scores(X)
    expected, unit = _results(model, scores)
    found = outputs[-1] if isinstance(task, Classification) else np.stack(outputs)
    error = np.abs(found.reshape(expected.shape) - expected) / unit
    if not error.max() <= TOLERANCE:
        raise InputError(
            "the model cannot be exported: the file's results would differ from its own by "
            f"{error.max():.2g}, and {TOLERANCE} is allowed. If rounding is the cause, training with "
            "dtype='float64' removes it"
        )
    if isinstance(task, Classification):
        rivals = np.sort(expected)[:, -2] if task.threshold is None else task.threshold
        own = expected.max(axis=1) if task.threshold is None else expected[:, task.positive]
        differ = outputs[0] != labels(task.classes)[task.decide(scores)]
        if (differ & (np.abs(own - rivals) > 2 * TOLERANCE)).any():
            raise InputError("the model cannot be exported: the file's labels would differ from its own")


def _results(model: FittedModel, scores: Array) -> tuple[Array, Array | float]:
    """The probabilities, or the predictions and their intervals' bounds; and the unit of their errors."""
    task = model.task
    if isinstance(task, Classification):
        return task.chances(scores), 1.0
    assert isinstance(task, Regression)
    bounds = np.moveaxis(task.quantiles(scores, interval_levels(COVERAGE)), 2, 0)
    values = np.stack([task.unscaled(scores), *bounds])
    return values, np.maximum(task.scale * np.sqrt(task.n_outputs), np.abs(values - task.mean))


def _as_float32(X: Array, usual: Array, model: FittedModel) -> Array:
    """The rows as the input X can hold them. Warn if that is too coarse for the usual ones."""
    most = np.finfo(np.float32).max
    rounded = X.clip(-most, most).astype(np.float32).astype(np.float64)
    (exact, unit), (coarse, _) = (
        _results(model, model.predictor.scores(own)) for own in (usual, rounded[: len(usual)])
    )
    if np.quantile((np.abs(exact - coarse) / unit).max(axis=-1), 0.9) > TOLERANCE:
        warnings.warn(
            "the file's input X is float32, and rounding the rows to that changes the model's results; "
            "subtract a constant from columns that lie far from zero for their spread, or give instants as "
            "times, and train again",
            DataWarning,
            stacklevel=6,
        )
    return rounded


def usual_rows(model: FittedModel) -> Array:
    """Training rows, or what an older model has in their place: its atoms, or for patches made-up images."""
    rng, predictor = np.random.default_rng(0), supervised_part(model.predictor)
    n_rows = int(np.clip(_MOST_VALUES // model.schema.n_features, 4, _ROWS))
    found = [model.profile.background.rows.X] if model.profile.background else decoded_rows(predictor)
    if isinstance(predictor, TableNetwork):
        found = [predictor.centres]
    if found:
        return rng.choice(found[0], n_rows).astype(np.float64)
    assert isinstance(predictor, Network) and isinstance(predictor.coder, PatchCoder)
    frame = predictor.coder.frame
    noise = rng.standard_normal((n_rows // 4, *frame.shape))
    blots = gaussian_filter(noise, (0, frame.shrink, frame.shrink, 0)).reshape(len(noise), -1)
    rows = frame.centre + frame.spread * (blots / blots.std()).clip(-0.5)  # with flat areas
    return predictor.scaler.undo(rows)


def _awkward_rows(usual: Array, inputs: Inputs, model: FittedModel, rng: np.random.Generator) -> list[Array]:
    """Rows with shuffled columns and any known level; with far values and unseen levels; and with gaps."""
    shuffled = rng.permuted(usual, axis=0)
    for column, levels in inputs.levels.items():
        shuffled[:, column] = rng.choice(list(levels), len(usual))
    some, far = rng.random(usual.shape) < 0.2, 3 * usual - 2 * shuffled
    far[:, inputs.schema.kinds == "category"] = _UNSEEN_KEY
    gaps = [np.where(some, np.nan, usual)] if fills_gaps(model.record) else []
    return [shuffled, np.where(some, far, usual), *gaps]
