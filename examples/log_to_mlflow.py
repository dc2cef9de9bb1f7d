"""Log a model to MLflow, and load it back: `python examples/log_to_mlflow.py`.

What is logged is the model's ONNX file, which holds no training row and no pickle, with a signature.
The run goes where MLFLOW_TRACKING_URI says, as in any MLflow program.
"""

import mlflow
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from rvfldl_dask import RVFLDLClassifier

X_train, X_test, y_train, y_test = train_test_split(
    *load_wine(return_X_y=True, as_frame=True), random_state=0
)
model = RVFLDLClassifier(random_state=0).fit(X_train, y_train)

with mlflow.start_run():
    mlflow.log_params(model.get_params())
    logged = model.log_to_mlflow("wine", X_train)

loaded = mlflow.pyfunc.load_model(logged.model_uri)
print(f"{logged.model_uri} is right on {(loaded.predict(X_test) == y_test).sum()} of {len(X_test)} rows")
print(loaded.predict(X_test[:2], params={"output": "probabilities"}))
