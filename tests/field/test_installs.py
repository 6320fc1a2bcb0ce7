"""What a gateway has to install, and what it gets out."""

import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from packaging.requirements import Requirement

from fedrhb import Predictor
from rig.process import run_fedrhb

NOT_IN_THE_PLAIN_INSTALL = ["onnxruntime.training", "torch", "onnx", "rich", "edge_server", "edge_models"]


def test_01_the_plain_install_produces_an_update(make_fleet):
    fleet = make_fleet(1, rounds=1, policy="rhb+")
    fleet.server()
    fleet.devices(lacking=NOT_IN_THE_PLAIN_INSTALL)
    assert fleet.finish()["uploads"] == 1


def test_02_the_release_that_dies_on_a_pi_is_excluded():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (runtime,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "onnxruntime")
    assert list(runtime.specifier.filter(["1.21.0", "1.21.1"])) == ["1.21.1"]


def test_02_doctor_survives_and_names_a_runtime_that_dies_on_import(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    result = run_fedrhb("doctor", env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert f"onnxruntime {onnxruntime.__version__} kills Python (Illegal instruction)" in result.stdout


def test_12_model_onnx_in_plain_onnxruntime_predicts_as_the_devices_do(make_fleet):
    fleet = make_fleet(2)
    fleet.server()
    fleet.devices()
    accuracy = fleet.finish()["metrics"]["accuracy"]
    test = np.load(fleet.folder / "test.npz")
    session = onnxruntime.InferenceSession(fleet.home.path / "model.onnx")
    (chances,) = session.run(["probabilities"], {"readings": test["x"]})
    on_device = Predictor(fleet.folder / "d0").predict(fleet.folder / "test.npz").answers
    assert chances.max(axis=1) == pytest.approx(on_device["probability"], abs=1e-5)
    assert chances.argmax(axis=1).tolist() == list(map(int, on_device["prediction"]))
    assert (chances.argmax(axis=1) == test["y"]).mean() == pytest.approx(accuracy)
