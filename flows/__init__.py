"""The Prefect flows. Each takes the path of a TOML config."""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

# Prefect reads these as it is imported. A value that the user has set stays.
_os.environ.setdefault("DO_NOT_TRACK", "1")
_os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
_os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")

if TYPE_CHECKING:
    from rvfldl_dask.flows._frame import ModelRefused
    from rvfldl_dask.flows._prediction import prediction_flow
    from rvfldl_dask.flows._training import training_flow

__all__ = ["ModelRefused", "prediction_flow", "training_flow"]

# Imported on first use, so that a command can start Prefect's server before it imports Prefect itself.
_LAZY = {"ModelRefused": "_frame", "prediction_flow": "_prediction", "training_flow": "_training"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_import_module(f"{__name__}.{_LAZY[name]}"), name)
