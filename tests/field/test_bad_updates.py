"""Updates that must not reach the model."""

import runpy

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file

from edge_sdk.errors import FedrhbError
from rig.puppet import Puppet

NORMALISED = """
import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 4))
        self.register_buffer("gain", torch.tensor(1))

    def forward(self, x):
        return super().forward(x) * self.gain
"""


@pytest.fixture(scope="module")
def normalised(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "net.py"
    file.write_text(NORMALISED)
    return f"{file}:Net"


def chances(fleet):
    session = onnxruntime.InferenceSession(fleet.home.path / "model.onnx")
    return session.run(["probabilities"], {"readings": np.load(fleet.folder / "test.npz")["x"]})[0]


def no_change(fleet):
    return np.zeros(fleet.home.bundle.model.parameters, np.float32)


def test_06_zero_weight_and_nan_updates_are_refused_and_the_rest_merge(make_fleet, hub):
    fleet = make_fleet(3, {"fleet.min_devices": 1, "fleet.deadline_s": 600}, rounds=3)
    fleet.server()
    puppet = Puppet(hub, fleet, "d0")
    assert "no samples" in puppet.upload(1, no_change(fleet).tobytes(), samples=0)
    fleet.until_round(2)
    assert fleet.status()["model_version"] == 0
    for name in ("d1", "d2"):
        fleet.device(name)
    fleet.until(lambda: all(fleet.status(name).get("round") == 2 for name in ("d1", "d2")))
    for round_, poison in ((2, np.nan), (3, np.inf)):
        assert "not finite" in puppet.upload(round_, (no_change(fleet) + poison).tobytes())
    puppet.leave()
    result = fleet.finish("d1", "d2")
    assert [entry["senders"] for entry in result["history"]] == [[], ["d1", "d2"], ["d1", "d2"]]
    assert result["metrics"]["accuracy"] > 0.8
    assert np.isfinite(chances(fleet)).all()


def test_07_an_update_cannot_push_a_variance_below_zero(make_fleet, hub, normalised):
    fleet = make_fleet(1, {"policy.server_optimizer": "adam"}, model=normalised, rounds=2)
    server = fleet.server()
    puppet, update = Puppet(hub, fleet, "d0"), no_change(fleet)
    (variance,) = (tensor for tensor in fleet.home.bundle.model.layout if tensor.kind == "variance")
    update[variance.span] = -1.5
    for round_ in (1, 2):
        puppet.upload(round_, update.tobytes())
    puppet.leave()
    assert server.wait() == 0, server.stderr
    assert np.isfinite(chances(fleet)).all()


def test_08_scalar_integer_tensors_survive_and_a_wrong_shape_is_named(make_fleet, hub, normalised, tmp_path):
    state = runpy.run_path(normalised.rpartition(":")[0])["Net"]().state_dict()
    weights = {name: tensor.numpy() for name, tensor in state.items()}
    assert (weights["1.num_batches_tracked"].shape, weights["gain"].dtype) == ((), np.int64)
    settings = {"model.weights": str(tmp_path / "start.safetensors")}

    save_file(weights | {"3.bias": np.zeros(5, np.float32)}, settings["model.weights"])
    with pytest.raises(FedrhbError, match=r"3\.bias"):
        make_fleet(1, settings, model=normalised)

    # A gain of 0 shows in every prediction, if the scalar arrives.
    save_file(weights | {"gain": np.array(0)}, settings["model.weights"])
    fleet = make_fleet(2, settings, model=normalised, rounds=1)
    fleet.server()
    fleet.device("d1")
    puppet = Puppet(hub, fleet, "d0")
    assert f"does not hold {no_change(fleet).size} " in puppet.upload(1, no_change(fleet)[1:].tobytes())
    puppet.leave()
    assert fleet.finish("d1")["uploads"] == 1
    assert (chances(fleet) == 0.25).all()


def test_14_a_failed_training_and_empty_or_truncated_updates_name_their_sender(make_fleet, hub):
    fleet = make_fleet(3, rounds=2)
    server = fleet.server()
    fleet.device("d1", out_of_memory=True)
    fleet.device("d2")
    puppet = Puppet(hub, fleet, "d0")
    assert "0 bytes" in puppet.upload(1, b"")
    assert "50 bytes" in puppet.upload(2, no_change(fleet).tobytes()[:50])
    puppet.leave()
    result = fleet.finish("d1", "d2")
    assert [entry["senders"] for entry in result["history"]] == [["d2"], ["d2"]]
    assert "out of memory" in result["fleet"]["d1"]["error"]
    assert "out of memory" in fleet.local_status("d1")["error"]
    assert "d0: an update of 0 bytes" in server.stderr
    assert "d0: an update of 50 bytes" in server.stderr
    assert "d1: " in server.stderr
