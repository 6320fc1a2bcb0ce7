"""`server` and `device` as users run them, on Mosquitto."""

import json
import resource
import stat
import subprocess
import sys
import threading

import pytest

import fedrhb
from edge_sdk.wire.topics import Publish
from rig.fleet import blobs
from rig.listening import connect
from rig.process import COMMAND, run_fedrhb

ENDLESS = {"fleet.mode": "continuous", "fleet.train_every_s": 0.3, "fleet.merge_every_s": 0.1}


@pytest.mark.parametrize("policy", ["fedavg", "rhb+"])
def test_reported_bytes_agree_with_the_devices_sockets(make_fleet, mosquitto, start_proxy, policy):
    fleet = make_fleet(3, {"fleet.retry_s": 20}, model="mlp", policy=policy, rounds=20)
    sockets = start_proxy(mosquitto.port)
    fleet.server()
    fleet.until(fleet.status)
    fleet.devices(sockets.broker)
    result = fleet.finish()
    assert result["bytes_up"] == pytest.approx(sockets.bytes_up, rel=0.02)
    assert result["bytes_down"] == pytest.approx(sockets.bytes_down - result["bytes_setup"], rel=0.02)


def test_a_device_in_python_loads_neither_torch_nor_onnx(make_fleet):
    fleet = make_fleet(1)
    fleet.server()
    program = f"""
import sys, numpy, fedrhb
rows = numpy.load({str(fleet.folder / "d0.npz")!r})
status = fedrhb.Device({str(fleet.enrolment("d0"))!r}, x=rows["x"], y=rows["y"], state="state").run()
print(status.model_sha256, [name for name in ("torch", "onnx", "edge_server") if name in sys.modules])
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=fleet.folder, text=True, timeout=60)
    assert fleet.processes["server"].wait() == 0
    assert said == f"{json.loads(fleet.processes['server'].stdout)['model_sha256']} []\n"


def test_once_takes_one_turn_and_status_tells_of_it(make_fleet):
    fleet = make_fleet(1, ENDLESS, policy="fedavg", rounds=None)
    server, state = fleet.server(), fleet.folder / "d0"
    for turns in (1, 2):
        run_fedrhb("device", fleet.enrolment("d0"), "--data", f"{state}.npz", "--state", state, "--once")
        fleet.until(lambda turns=turns: fleet.status().get("uploads") == turns)
    said = run_fedrhb("status", "--state", state).stdout
    assert "not running" in said
    assert "an update of" in said
    assert server.stop() == 0
    assert json.loads(server.stdout)["uploads"] == 2


def test_a_device_learns_from_readings_on_a_topic(tmp_path, mosquitto, hub, start_fedrhb):
    (tmp_path / "job.toml").write_text(
        'task = "classify"\n[data]\ncolumns = ["a", "b", "fault"]\ntarget = "fault"\nclasses = [0, 1]\n'
        "categories = {}\n[fleet]\nrounds = 5\nretry_s = 0.3\n"
    )
    run_fedrhb("build", "job.toml", "--out", "job", cwd=tmp_path)
    run_fedrhb("enroll", "job", "pump", "--broker", mosquitto.url, cwd=tmp_path)
    server = start_fedrhb("server", tmp_path / "job", "--broker", mosquitto.url, "--json")
    device = start_fedrhb("device", "pump.json", "--topic", "plant/pump", "--state", "state", cwd=tmp_path)
    device.wait_for("enough rows of data")
    sensor, rows = connect(hub, mosquitto.broker, "sensor"), blobs(600, 0, features=2, classes=2)
    sensor.publish(Publish("plant/pump", b"not json"))
    for (a, b), fault in zip(rows["x"].tolist(), rows["y"].tolist(), strict=True):
        sensor.publish(
            Publish("plant/pump", json.dumps({"B": b, "a": a + 9 * fault, "fault": fault}).encode())
        )
    sensor.flush(10)
    assert (server.wait(), device.wait()) == (0, 0)
    assert json.loads(server.stdout)["metrics"]["accuracy"] > 0.9
    assert "skipped a reading" in device.stderr


def test_rollback_and_revoke_reach_a_running_aggregator(make_fleet):
    fleet = make_fleet(2, ENDLESS | {"fleet.keep_versions": 1000}, policy="fedavg", rounds=None)
    server = fleet.server()
    fleet.devices()
    fleet.until_round(4)
    assert "running aggregator" in run_fedrhb("rollback", fleet.home.path, "--to", 1).stdout
    server.wait_for("rolling back to version 1")
    run_fedrhb("revoke", fleet.home.path, "d1")
    fleet.until(lambda: fleet.status()["enrolled"] == 1 and not fleet.status("d1"))
    fleet.until(lambda: "sender is not enrolled" in fleet.status()["refusals"])


def test_building_again_extends_a_finished_job_but_cannot_change_its_model(make_fleet):
    fleet = make_fleet(1, model="logistic", rounds=2)
    fleet.server()
    fleet.devices()
    fleet.finish()
    rows = fleet.folder / "test.npz"
    build = [
        "build",
        "--data",
        rows,
        "--test",
        rows,
        "--policy",
        "fedavg",
        "--out",
        fleet.home.path,
        "--rounds",
        4,
    ]
    assert "cannot change" in run_fedrhb(*build, "--model", "mlp", check=False).stderr
    run_fedrhb(*build, "--model", "logistic")
    fleet.server()
    fleet.until(lambda: fleet.status().get("rounds") == 4)
    fleet.devices()
    assert [record["round"] for record in fleet.finish()["history"]] == [1, 2, 3, 4]


def test_secrets_are_for_their_owner_alone_and_in_no_log(make_fleet, mosquitto):
    fleet = make_fleet(1)
    run_fedrhb("enroll", fleet.home.path, "d0", "--broker", mosquitto.url, cwd=fleet.folder)
    fleet.server()
    fleet.devices()
    fleet.finish()
    for file in ("d0.json", "job/secret.bin", "job/state.db", "d0/state.bin", "d0/briefing.bin"):
        assert stat.S_IMODE((fleet.folder / file).stat().st_mode) == 0o600, file
    identity = json.loads((fleet.folder / "d0.json").read_text())["identity"]
    assert identity["device_key"] not in fleet.logs(None) + repr(fleet.identities["d0"])


@pytest.mark.parametrize("file", ["d0/state.bin", "d0/bundle.bin", "job/state.db", "job/secret.bin"])
def test_a_damaged_file_is_named_and_left_as_it_is(make_fleet, file):
    fleet = make_fleet(1, rounds=2)
    fleet.server()
    fleet.devices()
    fleet.finish()
    path = fleet.folder / file
    path.write_bytes(damaged := path.read_bytes()[: path.stat().st_size // 2])
    process = fleet.device("d0") if file.startswith("d0") else fleet.server()
    assert process.wait() == 1
    assert f"{path} is damaged" in process.stderr
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("side", ["device", "server"])
def test_a_full_disk_is_named_and_the_job_goes_on_afterwards(make_fleet, mosquitto, side):
    fleet = make_fleet(1, model="mlp", policy="fedavg", rounds=30)
    words = {
        "device": [fleet.enrolment("d0"), "--data", fleet.folder / "d0.npz", "--state", fleet.folder / "d0"],
        "server": [fleet.home.path, "--broker", mosquitto.url],
    }[side]
    fleet.server() if side == "device" else fleet.devices()
    room = 4096 if side == "device" else 300_000
    cramped = subprocess.run(
        [*COMMAND, side, *map(str, words)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert cramped.returncode == 1
    assert "cannot" in cramped.stderr.splitlines()[-1], cramped.stderr
    assert "Traceback" not in cramped.stderr
    fleet.devices() if side == "device" else fleet.server()
    assert fleet.finish()["uploads"] == 30


def test_two_processes_cannot_share_a_folder_and_a_thread_can_stop_a_device(make_fleet):
    fleet = make_fleet(1)
    device = fedrhb.Device(fleet.enrolment("d0"), data=fleet.folder / "d0.npz", state=fleet.folder / "d0")
    thread = threading.Thread(target=device.run, daemon=True)
    thread.start()
    fleet.until(lambda: fleet.local_status("d0"))
    second = fleet.device("d0")
    assert second.wait() == 1
    assert "in use" in second.stderr
    device.stop()
    thread.join(10)
    assert not thread.is_alive()
