"""Real devices of both engines in one fleet. Runs on stock onnxruntime: see .ci/ort-training."""

import os

import numpy as np
import onnx


def final_weights(fleet):
    tensors = onnx.load(fleet.home.path / "model.onnx").graph.initializer
    return next(onnx.numpy_helper.to_array(t) for t in tensors if t.name.endswith("weights"))


def test_a_mixed_fleet_ends_where_a_stock_fleet_does(make_fleet, start_mosquitto):
    settings, results = {"model.engine": "onnxruntime-training", "model.dropout": 0.2}, []
    second = ["env", f"PYTHONPATH={os.environ['SECOND_ENGINE_PATH']}", os.environ["SECOND_ENGINE_PYTHON"]]
    for python in (None, second):
        fleet = make_fleet(2, settings, broker=start_mosquitto().broker, model="mlp", lr=0.003)
        fleet.server()
        first, other = fleet.device("d0", python=python), fleet.device("d1")
        assert fleet.finish()["uploads"] == 6
        assert ("training on onnxruntime-training 1.19.2" in first.stderr) == bool(python)
        assert "training on stock onnxruntime" in other.stderr
        results.append(final_weights(fleet))
    np.testing.assert_allclose(*results, atol=1e-4)
