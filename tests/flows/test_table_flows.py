"""Both flows on a table with text, gaps, IDs and a numeric target."""

import numpy as np
import pandas as pd
import pytest
from flow_projects import flats

from rvfldl_dask import load_model


@pytest.fixture
def rents(project):
    project.tables["model"] = {"output": "models", "n_runs": 1}
    data = {"label_column": "rent", "id_columns": ["flat"], "validation": None, "validation_fraction": 0.2}
    project.set(data=data)
    flats(600, 0).to_csv(project.folder / "incoming" / "day1.csv", index=False)
    return project


def test_a_regressor_is_updated_checked_and_gated_on_its_error(rents):
    first = rents.result()
    assert first["validation"]["rmse"] < 30

    flats(300, 1).to_csv(rents.folder / "incoming" / "day2.csv", index=False)
    in_pence = flats(100, 2).eval("rent = 100 * rent")
    in_pence.to_csv(rents.folder / "incoming" / "day3.csv", index=False)
    run = rents.night()
    assert (run.result["action"], run.result["current"], run.result["set_aside"]) == ("update", 2, [3])
    assert "RMSE" in rents.artifacts["gate-decision"]

    rents.set(gate={"max_rmse": 5})
    assert "above max_rmse = 5" in rents.night(retrain=True).message


def test_predictions_go_to_parquet_with_ids_and_the_version_and_drift_is_named(rents):
    keys = {"format": "parquet", "model_version": True, "interval_coverage": 0.9, "settle": 0}
    rents.set(predict={"source": "new/*.csv", "output": "out", "quantiles": [0.25], **keys})
    assert rents.predict().result["status"] == "unchanged", "the first training is yet to come"

    rents.publish()
    (rents.folder / "new").mkdir()
    usual = flats(400, 3)
    usual.drop(columns="rent").to_csv(rents.folder / "new" / "may.csv", index=False)
    flats(400, 4).eval("area = 10.8 * area").to_csv(rents.folder / "new" / "feet.csv", index=False)
    state = rents.predict()

    (warning,) = state.result["warnings"]
    assert state.name == "PredictedWithWarnings"
    assert "feet.csv shows drift from the training rows in the column 'area'" in warning
    found = pd.read_parquet(rents.folder / "out" / "may.csv.predictions.parquet")
    assert list(found) == ["flat", "prediction", "lower", "upper", "quantile_0.25", "model_version"]
    assert 0.15 < (usual["rent"] < found["quantile_0.25"]).mean() < 0.35
    assert (found["flat"].tolist(), set(found["model_version"])) == (usual["flat"].tolist(), {1})
    expected = load_model(rents.folder / "models").predict(usual[["area", "town", "floor"]])
    np.testing.assert_allclose(found["prediction"], expected, rtol=1e-5)
    assert 0.8 < usual["rent"].between(found["lower"], found["upper"]).mean() < 0.97
