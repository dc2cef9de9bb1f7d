"""Log a model to MLflow, and load it back: `python examples/log_to_mlflow.py`.

MLflow's scikit-learn flavour serialises the estimator object, and rejects classes that it does not know. So
this logs the model's own saved folder, which holds no pickle, and names the package as its loader.
The run goes where MLFLOW_TRACKING_URI says, as in any MLflow program.
"""

import tempfile
from pathlib import Path

import mlflow
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import rvfldl_dask
from rvfldl_dask import RVFLDLClassifier

X_train, X_test, y_train, y_test = train_test_split(
    *load_wine(return_X_y=True, as_frame=True), random_state=0
)
model = RVFLDLClassifier(random_state=0).fit(X_train, y_train)

with mlflow.start_run(), tempfile.TemporaryDirectory() as folder:
    mlflow.log_params(model.get_params())
    mlflow.log_metric("accuracy", model.score(X_test, y_test))
    model.save(Path(folder, "model"))
    logged = mlflow.pyfunc.log_model(
        name="wine",
        loader_module="rvfldl_dask",
        data_path=str(Path(folder, "model")),
        input_example=X_test[:2],
        pip_requirements=[f"rvfldl-dask=={rvfldl_dask.__version__}"],
    )

loaded = mlflow.pyfunc.load_model(logged.model_uri)
agreeing = (loaded.predict(X_test) == model.predict(X_test)).sum()
print(f"{logged.model_uri} agrees with the model on {agreeing} of {len(X_test)} rows")
