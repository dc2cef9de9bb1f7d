from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from flow_projects import HOLDOUT, Project, X, Y

from rvfldl_dask import InputError, load_model
from rvfldl_dask._cli import main
from rvfldl_dask._export import checking


@pytest.mark.filterwarnings("ignore:the file's input")
def test_each_version_has_its_file_or_does_not_appear(tmp_path, monkeypatch):
    project = Project(tmp_path, model={"onnx": True, "onnx_exact": True})
    for day, rows in enumerate([slice(0, 700), slice(700, 1200)], 1):
        project.arrive(f"day{day}", rows)
        assert project.publish().current == day
        session = onnxruntime.InferenceSession(project.registry.model_url() + "/model.onnx")
        [found] = session.run(["probabilities"], {"X": X[HOLDOUT].astype(np.float32)})
        np.testing.assert_allclose(
            found, load_model(tmp_path / "models").predict_proba(X[HOLDOUT]), atol=1e-6
        )
    assert main(["info", str(tmp_path / "models"), "--verify"]) == 0

    monkeypatch.setattr(checking, "TOLERANCE", -1)
    project.arrive("day3", slice(1200, 1400))
    with pytest.raises(InputError, match="cannot be exported"):
        project.publish()
    assert project.registry.current() == len(list(Path(tmp_path, "models", "versions").iterdir())) == 2


@pytest.mark.filterwarnings("ignore:the file's input")
def test_the_gate_judges_a_file_without_rows_against_the_current_file(tmp_path):
    def file_accuracy():
        session = onnxruntime.InferenceSession(project.registry.model_url() + "/model.onnx")
        return np.mean(session.run(["label"], {"X": X[HOLDOUT].astype(np.float32)})[0] == Y[HOLDOUT])

    project = Project(tmp_path, model={"onnx": True})
    project.arrive("day1", slice(0, 300))
    first = project.publish()
    served = file_accuracy()
    assert served < first.validation.figure - 0.005
    assert first.gate.reasons[1].startswith(f"as an ONNX file, accuracy {served:.2%}")

    # A floor that the model clears, and its file does not.
    project.set(gate={"min_accuracy": float(served + 0.002)})
    refused = project.publish(retrain=True)
    assert (refused.status, refused.current) == ("refused", 1)
    assert refused.gate.reasons[0].startswith(f"as an ONNX file, accuracy {served:.2%} is below min_accuracy")

    project.set(gate={"min_accuracy": None})
    project.arrive("day2", slice(300, 900))
    second = project.publish()
    assert f"{file_accuracy():.2%}" in second.gate.reasons[1]
    assert second.gate.reasons[1].endswith(f"{served:.2%}")
    assert "ONNX file" in project.artifacts["gate-decision"]


def test_a_model_without_a_graph_is_refused_before_it_is_trained(tmp_path, monkeypatch):
    project = Project(tmp_path, model={"onnx": True, "head": "svc"})
    project.arrive("day1", slice(0, 100))
    monkeypatch.delattr("rvfldl_dask._pipeline.training_run.train")
    with pytest.raises(InputError, match="head='svc' cannot be exported"):
        project.publish()
