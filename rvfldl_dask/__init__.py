"""Nonlinear dictionary learning and prediction in closed form, on data of any size."""

from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING, Any

from rvfldl_dask._errors import ClusterError, DataWarning, InputError, RVFLDLError, StorageError
from rvfldl_dask._version import __version__

# In a checkout, `storage` and `flows` lie beside this package rather than inside it.
if not (_Path(__file__).parent / "storage").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

if TYPE_CHECKING:
    from rvfldl_dask._estimators.base import load_model
    from rvfldl_dask._estimators.classifier import RVFLDLClassifier
    from rvfldl_dask._estimators.dictionary import RVFLDictionaryLearning
    from rvfldl_dask._estimators.margin import GEBDDLClassifier, SVGDLClassifier
    from rvfldl_dask._estimators.regressor import RVFLDLRegressor
    from rvfldl_dask._estimators.sparse_encode import sparse_encode

__all__ = [
    "ClusterError",
    "DataWarning",
    "GEBDDLClassifier",
    "InputError",
    "RVFLDLClassifier",
    "RVFLDLError",
    "RVFLDLRegressor",
    "RVFLDictionaryLearning",
    "SVGDLClassifier",
    "StorageError",
    "__version__",
    "load_model",
    "sparse_encode",
]

# Imported on first use, so that the command line starts without scikit-learn.
_LAZY = {
    "GEBDDLClassifier": "margin",
    "RVFLDLClassifier": "classifier",
    "RVFLDLRegressor": "regressor",
    "RVFLDictionaryLearning": "dictionary",
    "SVGDLClassifier": "margin",
    "load_model": "base",
    "sparse_encode": "sparse_encode",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}._estimators.{_LAZY[name]}"), name)


def _load_pyfunc(path: str) -> Any:
    """MLflow calls this for an ONNX file or a saved model, logged with loader_module="rvfldl_dask"."""
    if _Path(path).is_dir():
        return __getattr__("load_model")(path)
    return _import_module(f"{__name__}._export.pyfunc").ServedFile(path)


def __dir__() -> list[str]:
    return __all__
