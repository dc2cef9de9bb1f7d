"""An ONNX file as an MLflow model, which takes rows as the estimator does."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa

from rvfldl_dask._stored import Array
from rvfldl_dask._version import __version__
from rvfldl_dask.storage._columns.kinds import conformed_matrix
from rvfldl_dask.storage._frames import TypedFrame, as_arrow
from rvfldl_dask.storage._schema import Schema


class ServedFile:
    """What MLflow loads. The parameter "output" names any of the file's outputs in place of the first."""

    def __init__(self, path: str) -> None:
        self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self._schema = Schema.from_document(
            json.loads(self._session.get_modelmeta().custom_metadata_map["schema"])
        )
        self.first_output: str = self._session.get_outputs()[0].name

    def predict(self, X: Any, params: dict[str, str] | None = None) -> Array:
        return self._session.run([(params or {}).get("output", self.first_output)], self._feed(X))[0]

    def _feed(self, X: Any) -> dict[str, Array]:
        if not hasattr(X, "columns"):
            return {"X": np.asarray(X, np.float32)}
        names = self._schema.feature_names
        table = TypedFrame(as_arrow(X if names is None else X[list(names)]), names, self._schema).conformed()
        if self._schema.column_kinds is None:
            return {"X": conformed_matrix(table).astype(np.float32)}
        feed = {}
        for at, (given, kind) in enumerate(zip(self._session.get_inputs(), self._schema.kinds, strict=True)):
            if kind == "category":
                feed[given.name] = table[at].cast(pa.string()).fill_null("").to_numpy()[:, None]
            else:
                feed[given.name] = conformed_matrix(table.select([at]))
        return feed


def log_file(contents: bytes, name: str, X: Any, **more: Any) -> Any:
    """Only the names and types of X's columns are logged, as the signature."""
    import mlflow

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(contents)
        served = ServedFile(str(path))
        signature = mlflow.models.infer_signature(X, served.predict(X[:1]), {"output": served.first_output})
        given = {"signature": signature, "pip_requirements": [f"rvfldl-dask[onnx]=={__version__}"]} | more
        return mlflow.pyfunc.log_model(name=name, loader_module="rvfldl_dask", data_path=str(path), **given)
