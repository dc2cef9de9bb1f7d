import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "log_to_mlflow.py"
# MLflow keeps its settings for the whole process, so all runs in one of its own.
PROGRAM = f"""
import runpy
import mlflow
import numpy as np
from onnx_files import shop
from rvfldl_dask import RVFLDLRegressor

runpy.run_path({str(EXAMPLE)!r})
frame, y = shop(200)
frame["count"] = np.arange(200) % 7
model = RVFLDLRegressor(method="network", n_hidden=30, scaling="standard", random_state=0).fit(frame, y)
loaded = mlflow.pyfunc.load_model(model.log_to_mlflow("exact", frame, exact=True).model_uri)
assert loaded.metadata.signature.inputs.input_names() == list(frame)
assert np.allclose(loaded.predict(frame), model.predict(frame), atol=1e-4)
upper = loaded.predict(frame, params={{"output": "upper"}})
assert np.allclose(upper, model.predict_interval(frame)[1], atol=1e-4)

model.save("saved")
folder = {{"loader_module": "rvfldl_dask", "data_path": "saved", "pip_requirements": []}}
logged = mlflow.pyfunc.log_model(name="saved", **folder)
assert np.array_equal(mlflow.pyfunc.load_model(logged.model_uri).predict(frame), model.predict(frame))
"""


def test_logged_models_come_back_and_the_default_one_holds_only_its_file(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MLFLOW_")} | {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert int(result.stdout.partition(" is right on ")[2].split()[0]) >= 42
    [wine] = (path.parent for path in tmp_path.rglob("MLmodel") if "alcohol" in path.read_text())
    described = {"MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt"}
    assert {path.name for path in wine.rglob("*") if path.is_file()} - described == {"model.onnx"}
    assert b"holds_training_rows\x12\x05false" in (wine / "data" / "model.onnx").read_bytes()
    assert not list(tmp_path.rglob("*.pkl"))
