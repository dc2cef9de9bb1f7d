"""Export a fitted model as one ONNX file, which takes rows as the model does and needs onnxruntime alone."""

from dataclasses import dataclass
from importlib.util import find_spec

from rvfldl_dask._errors import InputError
from rvfldl_dask._export.scores import HeldOutScores
from rvfldl_dask._model.fitted import FittedModel
from rvfldl_dask._model.spec import ModelSpec
from rvfldl_dask.storage._files import require_new_file
from rvfldl_dask.storage._location import Url

# Parameters, the values of theirs that have no graph, and why.
_REFUSED = (
    ("head", "svc", "only the ridge head has a graph; train with head='ridge'"),
    ("coder", "sparse", "it searches for each row's atoms; train with coder='horseshoe'"),
    ("sample_codes", True, "its codes are drawn from a hash of each row; train with sample_codes=False"),
)


def require_exportable(spec: ModelSpec) -> None:
    """Refuse, before any work, a model that has no graph, or any model if the extra is not installed."""
    if not spec.task_type.supervised:
        raise InputError(f"{spec.estimator} cannot be exported: it is neither a classifier nor a regressor")
    for name, value, reason in _REFUSED:
        if spec.params.get(name) == value:
            raise InputError(f"a model with {name}={value!r} cannot be exported: {reason}")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("export needs onnx and onnxruntime: pip install 'rvfldl-dask[onnx]'")


@dataclass(frozen=True)
class Export:
    """A file's contents, the model that they have been checked against, and its score."""

    contents: bytes
    model: FittedModel
    scores: HeldOutScores


def to_onnx(model: FittedModel, exact: bool) -> Export:
    """Unless `exact`, the file holds a stand-in for the model, which has no training row."""
    require_exportable(model.spec)
    from rvfldl_dask._export.checking import check, usual_rows
    from rvfldl_dask._export.model import translate
    from rvfldl_dask._export.rowless import without_rows

    stated, metric = model.record.facts.held_out, model.task.held_out_metric
    held, scores = model, HeldOutScores(metric, stated, stated, f"on {model.record.validation.split}")
    if not exact:
        held, scores = without_rows(model)
    contents, inputs = translate(held, {"holds_training_rows": exact, f"held_out_{metric}": scores.file})
    check(contents, inputs, held, usual_rows(model))
    return Export(contents, held, scores)


def export_model(model: FittedModel, url: Url, exact: bool) -> Export:
    """Write a new file, which appears only when it is whole."""
    place = require_new_file(url)
    export = to_onnx(model, exact)
    place.write(export.contents)
    return export
