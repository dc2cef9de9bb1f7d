"""Run an exported file beside its model, on usual rows and on awkward ones."""

import warnings
from typing import Any

import numpy as np
import onnxruntime
from scipy.ndimage import gaussian_filter

from rvfldl_dask._coders.patch.coder import PatchCoder
from rvfldl_dask._errors import DataWarning, InputError
from rvfldl_dask._export.inputs import Inputs
from rvfldl_dask._export.model import labels
from rvfldl_dask._margin.model import MarginModel
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.migration import fills_gaps
from rvfldl_dask._model.partly_labelled import supervised_part
from rvfldl_dask._rvfldl.network import Network
from rvfldl_dask._stored import Array
from rvfldl_dask._tables.network import TableNetwork
from rvfldl_dask._tasks.classification import Classification

TOLERANCE = 1e-3  # of a probability, or of a target's standard deviation
_ROWS, _MOST_VALUES = 128, 2**21
_UNSEEN_KEY = 0.5  # keys are whole numbers


def check(contents: bytes, inputs: Inputs, model: FittedModel) -> None:
    """Raise an `InputError` unless the file gives the model's results."""
    rng = np.random.default_rng(0)
    usual = _usual_rows(model, int(np.clip(_MOST_VALUES // model.schema.n_features, 4, _ROWS)), rng)
    X = inputs.as_fed(np.concatenate([usual, *_awkward_rows(usual, inputs, model, rng)]))
    if model.schema.column_kinds is None:
        X = _as_float32(X, usual, model)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
    *label, found = session.run(None, inputs.feed(X))
    task, scores = model.task, model.predictor.scores(X)
    expected, unit = _results(model, scores)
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
        differ = label[0] != labels(task.classes)[task.decide(scores)]
        if (differ & (np.abs(own - rivals) > 2 * TOLERANCE)).any():
            raise InputError("the model cannot be exported: the file's labels would differ from its own")


def _results(model: FittedModel, scores: Array) -> tuple[Array, Any]:
    """The probabilities or the predictions, and the unit of their errors."""
    task: Any = model.task
    if isinstance(task, Classification):
        return task.chances(scores), 1.0
    return task.unscaled(scores), task.scale * np.sqrt(task.n_outputs)


def _as_float32(X: Array, usual: Array, model: FittedModel) -> Array:
    """The rows as the input X can hold them. Warn if that is too coarse for the usual ones."""
    most = np.finfo(np.float32).max
    rounded = X.clip(-most, most).astype(np.float32).astype(np.float64)
    (exact, unit), (coarse, _) = (
        _results(model, model.predictor.scores(own)) for own in (usual, rounded[: len(usual)])
    )
    if np.quantile((np.abs(exact - coarse) / unit).max(axis=1), 0.9) > TOLERANCE:
        warnings.warn(
            "the file's input X is float32, and rounding the rows to that changes the model's results; "
            "subtract a constant from columns that lie far from zero for their spread, or give instants as "
            "times, and train again",
            DataWarning,
            stacklevel=6,
        )
    return rounded


def _usual_rows(model: FittedModel, n_rows: int, rng: np.random.Generator) -> Array:
    """Training rows, or what the model has in their place: its atoms, or for patches made-up images."""
    predictor = supervised_part(model.predictor)
    if isinstance(predictor, TableNetwork):
        return rng.choice(predictor.centres, n_rows).astype(np.float64)
    assert isinstance(predictor, MarginModel | Network)
    if isinstance(predictor, MarginModel):
        rows = rng.choice(predictor.atoms, n_rows)
    elif isinstance(predictor.coder, PatchCoder):
        frame = predictor.coder.frame
        noise = rng.standard_normal((n_rows // 4, *frame.shape))
        blots = gaussian_filter(noise, (0, frame.shrink, frame.shrink, 0)).reshape(len(noise), -1)
        rows = frame.centre + frame.spread * (blots / blots.std()).clip(-0.5)  # with flat areas
    else:
        rows = rng.choice(predictor.coder.restoring_atoms(predictor.dictionary), n_rows)
    return predictor.scaler.undo(rows.astype(np.float64))


def _awkward_rows(usual: Array, inputs: Inputs, model: FittedModel, rng: np.random.Generator) -> list[Array]:
    """Rows with shuffled columns and any known level; with far values and unseen levels; and with gaps."""
    shuffled = rng.permuted(usual, axis=0)
    for column, levels in inputs.levels.items():
        shuffled[:, column] = rng.choice(list(levels), len(usual))
    some, far = rng.random(usual.shape) < 0.2, 3 * usual - 2 * shuffled
    far[:, inputs.schema.kinds == "category"] = _UNSEEN_KEY
    gaps = [np.where(some, np.nan, usual)] if fills_gaps(model.record) else []
    return [shuffled, np.where(some, far, usual), *gaps]
