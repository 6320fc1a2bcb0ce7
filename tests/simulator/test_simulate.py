import json
import signal

import numpy as np
import pytest

import fedrhb
from edge_sdk.mqtt.hub import Received
from edge_sdk.wire.topics import Publish
from rig.fleet import blobs
from rig.listening import collect, connect
from rig.process import run_fedrhb

SMALL = {"model": "mlp", "devices": 5, "rounds": 6}
DIRECT = {"transport": "direct", "workers": 1}


def test_the_demo_learns_and_writes_its_report_and_model(tmp_path):
    for own in ("models.py", "server.py"):
        (tmp_path / own).write_text("raise SystemExit('a file of the user was imported')")
    said = run_fedrhb("simulate", cwd=tmp_path).stdout
    (run,) = (tmp_path / "runs").iterdir()
    result = json.loads((run / "result.json").read_text())
    assert "synthetic" in said
    assert {file.name for file in run.iterdir()} == {"result.json", "report.html", "model.onnx"}
    assert result["metrics"]["accuracy"] > 0.85
    assert result["bytes_fedavg"] > 5 * (result["bytes_up"] + result["bytes_down"])


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_one_seed_gives_one_model_whatever_the_workers_and_transport(mosquitto, policy):
    ways = [
        DIRECT,
        {"transport": "direct", "workers": 3},
        {"workers": 1},
        {"workers": 2, "broker": mosquitto.url},
    ]
    digests = {fedrhb.simulate(policy=policy, **SMALL, **way).model_sha256 for way in ways}
    assert len(digests) == 1
    assert fedrhb.simulate(policy=policy, seed=1, **SMALL, **DIRECT).model_sha256 not in digests


def test_the_estimate_of_fedavg_matches_a_run_of_it():
    measured = fedrhb.simulate(policy="fedavg", **SMALL, **DIRECT)
    estimate = fedrhb.simulate(**SMALL, **DIRECT).bytes_fedavg
    assert estimate == pytest.approx(measured.bytes_up + measured.bytes_down, rel=0.03)


def test_a_notebook_gives_arrays():
    train, test = blobs(1000, 0), blobs(200, 1)
    result = fedrhb.simulate(data=(train["x"], train["y"]), test=(test["x"], test["y"]), **SMALL, **DIRECT)
    assert (result.metrics["rows"], result.devices, len(result.history)) == (200, 5, 6)
    assert result.metrics["accuracy"] > 0.95


@pytest.mark.parametrize("transport", ["direct", "mqtt"])
@pytest.mark.parametrize("fault", ["dropout", "loss"])
def test_a_rehearsal_of_a_bad_link_costs_more_and_still_learns(fault, transport):
    options = {"policy": "fedavg", "transport": transport, "workers": 1, **SMALL}
    calm = fedrhb.simulate(**options)
    timers = {"fleet.retry_s": 0.2, "fleet.heartbeat_s": 1}  # the heartbeat caps the doubling of retries
    rough = fedrhb.simulate(settings={f"simulation.{fault}": 0.2, **timers}, **options)
    assert rough.bytes_up / rough.uploads > calm.bytes_up / calm.uploads
    assert rough.metrics["accuracy"] > calm.metrics["accuracy"] - 0.15


def test_waits_for_lost_messages_do_not_grow_from_round_to_round():
    settings = {"simulation.loss": 0.1, "fleet.retry_s": 2}
    result = fedrhb.simulate(settings=settings, **SMALL | {"rounds": 60, "model": "logistic"}, **DIRECT)
    assert result.history[-1].time_s < 60 * 30


def test_slow_links_miss_the_deadline_and_their_updates_count_late():
    settings = {"simulation.slow": 0.2, "fleet.deadline_s": 10, "fleet.retry_s": 1000}
    result = fedrhb.simulate(settings=settings, policy="fedavg", **SMALL | {"rounds": 400}, **DIRECT)
    assert sorted(device.uploads for device in result.fleet.values())[1:] == [400] * 4
    assert 0 < min(device.uploads for device in result.fleet.values()) < 100


@pytest.mark.parametrize("fault", ["bad_labels", "drift", "hostile"])
def test_a_fault_in_the_data_reaches_the_model(fault):
    options = {"policy": "fedavg", **SMALL, **DIRECT}
    rough = fedrhb.simulate(settings={f"simulation.{fault}": 0.4}, **options)
    calm = fedrhb.simulate(**options)
    first_hit = next(
        a.round for a, b in zip(rough.history, calm.history, strict=True) if a.metrics != b.metrics
    )
    assert first_hit == (4 if fault == "drift" else 1)


def test_divergence_is_an_error_not_a_result():
    x = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
    with pytest.raises(fedrhb.FedrhbError, match="lower the learning rate"):
        fedrhb.simulate(data=(x, x[:, 0]), lr=1e12, settings={"train.optimizer": "sgd"}, **SMALL, **DIRECT)


def test_what_is_kept_in_memory_does_not_change_the_model(monkeypatch):
    options = {"policy": "fedavg", **SMALL, **DIRECT}
    roomy = fedrhb.simulate(**options)
    monkeypatch.setattr("edge_server.pending._MEMORY_BYTES", 10 * roomy.parameters)
    monkeypatch.setattr("edge_simulator.cast._ENCODED_BYTES", 0)
    assert fedrhb.simulate(**options).model_sha256 == roomy.model_sha256


def test_the_test_set_steers_nothing():
    train, test = blobs(1000, 0), blobs(200, 1)
    options = {"data": (train["x"], train["y"]), "settings": {"simulation.server_rows": 0}, **SMALL, **DIRECT}
    right, wrong = (fedrhb.simulate(test=(test["x"], np.roll(test["y"], by)), **options) for by in (0, 1))
    assert wrong.metrics["accuracy"] < 0.1
    assert wrong.model_sha256 == right.model_sha256


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_a_simulation_leaves_nothing_behind(start_fedrhb, mosquitto, hub, tmp_path, ending):
    connect(hub, mosquitto.broker, "watcher", "fedrhb/+/devices/#")
    flags = ["--model", "mlp", "--devices", 5, "--workers", 1, "--rounds", 10**6 if ending else 2, "--json"]
    (scratch := tmp_path / "scratch").mkdir()
    process = start_fedrhb(
        "simulate", *flags, "--broker", mosquitto.url, cwd=tmp_path, env={"TMPDIR": scratch}
    )
    collect(hub, Received, timeout=60)
    if ending:
        process.popen.send_signal(ending)
    process.wait()
    assert not list(scratch.glob("fedrhb-*"))
    if ending != signal.SIGKILL:
        late = connect(hub, mosquitto.broker, "late", "#")
        late.publish(Publish("end", b""))
        while not (heard := [each.topic for each in collect(hub, Received) if each.link is late]):
            pass
        assert heard == ["end"]
