"""Real gateways with their own logs, and an aggregator that has seen no data."""

import json

import numpy as np

from data.making import pump_rows, write
from edge_sdk.mqtt.hub import Hub
from edge_sdk.predictor import Predictor
from edge_sdk.wire.topics import Publish
from rig.process import run_fedrhb, wait_until

JOB = """
task = "{task}"
[data]
columns = ["time", "Speed [rpm]", "temp °C", "mode", "power", "state"]
time = "time"
categories = {{mode = 3}}
{data}
[fleet]
rounds = 8
retry_s = 0.5
"""


def built(folder, broker, names, **job):
    (folder / "job.toml").write_text(JOB.format(**job), encoding="utf-8")
    run_fedrhb("build", folder / "job.toml", "--out", folder / "job")
    for name in names:
        run_fedrhb("enroll", folder / "job", name, "--broker", broker.url, "--out", folder / f"{name}.json")


def test_a_log_and_a_topic_train_one_model_that_works_offline(tmp_path, mosquitto, start_fedrhb):
    built(tmp_path, mosquitto, "ab", task="classify", data='target = "state"\nclasses = ["ok", "worn"]')
    log = write(tmp_path / "a.csv", [row[::-1] for row in pump_rows(600, 1)], ";")
    devices = [
        start_fedrhb("device", tmp_path / f"{name}.json", *source, "--state", tmp_path / name)
        for name, source in (("a", ["--data", log]), ("b", ["--topic", "plant/pump"]))
    ]
    server = start_fedrhb("server", tmp_path / "job", "--broker", mosquitto.url, "--json")
    header, *rows = pump_rows(400, 2)
    with Hub() as hub:
        readings = json.dumps([dict(zip(header, row, strict=True)) for row in rows]).encode()
        link = hub.open(mosquitto.broker, "sensor", [])
        wait_until(lambda: hub.poll(0.05) is None or link.connected)
        link.publish(Publish("plant/pump", readings, retain=True))
        wait_until(lambda: hub.poll(0.05) is None or not server.running, 90, lambda: server.stderr)
    assert [process.wait() for process in (server, *devices)] == [0, 0, 0]
    metrics = json.loads(server.stdout)["metrics"]
    assert metrics["rows"] == 120 + 80 and metrics["f1"] > 0.85

    new = write(tmp_path / "new.csv", pump_rows(200, 3))
    exported, held = Predictor(tmp_path / "job/model.onnx"), Predictor(tmp_path / "b")
    np.testing.assert_allclose(
        exported.predict(new).answers["probability"], held.predict(new).answers["probability"], rtol=1e-4
    )

    def odd_pump(seed):
        header, *rows = pump_rows(1500, seed)
        return write(
            tmp_path / f"{seed}.csv",
            [header, *([*row[:5], "worn" if float(row[2]) > 6 else "ok"] for row in rows)],
        )

    accuracy = held.predict(odd_pump(4)).metrics["accuracy"]
    before, after = held.fine_tune(odd_pump(5))
    assert after < before / 2 and held.predict(odd_pump(4)).metrics["accuracy"] > accuracy + 0.2


def test_a_detector_alarms_by_the_devices_own_log(tmp_path, mosquitto, start_fedrhb):
    built(tmp_path, mosquitto, "a", task="anomaly", data='ignore = "state"\nwindow = 8')
    log = write(tmp_path / "a.csv", pump_rows(900, 1))
    device = start_fedrhb("device", tmp_path / "a.json", "--data", log, "--state", tmp_path / "a")
    result = json.loads(run_fedrhb("server", tmp_path / "job", "--broker", mosquitto.url, "--json").stdout)
    assert device.wait() == 0 and result["metrics"]["false_alarm_rate"] < 0.05

    rows = pump_rows(200, 2)
    for row in rows[101:]:
        row[2] = float(row[2]) + 40
    scored = json.loads(
        run_fedrhb("predict", tmp_path / "a", write(tmp_path / "new.csv", rows), "--json").stdout
    )
    alarms = np.array([row["anomaly"] for row in scored["predictions"]])
    assert alarms[8:100].mean() < 0.05 and alarms[108:].all()
