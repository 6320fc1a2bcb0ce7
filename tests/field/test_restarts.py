"""Devices, aggregator and broker that come and go."""

import re
import shutil
import time

import pytest

from edge_sdk.device.state import read_holdings


def test_03_wrong_clocks_change_nothing(make_fleet):
    fleet, now = make_fleet(4, rounds=4), time.time()
    fleet.server()
    for name, clock in zip(fleet.names, [(now + 1, 0), (now + 3600, 0), (0, 0), (now, -86_400)], strict=True):
        fleet.device(name, clock=clock, training_s=0.15)
    result = fleet.finish()
    assert [entry["senders"] for entry in result["history"]] == [fleet.names] * 4


@pytest.mark.parametrize("card", ["kept", "replaced"])
def test_04_a_restarted_device_gets_the_model_and_contributes(make_fleet, card):
    fleet = make_fleet(2, {"fleet.min_devices": 2}, rounds=4)
    fleet.server()
    fleet.device("d0")
    victim = fleet.device("d1", held_at=3)
    fleet.until_round(3)
    victim.kill()
    fleet.until(lambda: fleet.status("d1").get("online") is False)
    if card == "replaced":
        shutil.rmtree(fleet.folder / "d1")
    fleet.device("d1")
    assert fleet.finish()["fleet"]["d1"]["timeline"] == "UUUU"


def test_05_an_aggregator_killed_with_updates_pending_and_while_saving_loses_nothing(make_fleet):
    calm = make_fleet(2, rounds=4, name="calm")
    calm.server()
    calm.devices()

    fleet = make_fleet(2, {"fleet.quorum": 1}, rounds=4)
    server = fleet.audited_server()
    fleet.device("d0")
    fleet.device("d1", held_at=2)
    fleet.until(lambda: ("d0", 2) in fleet.ledger.acknowledged)
    server.kill()
    fleet.gate.touch()
    assert fleet.audited_server(dies_saving_version=3).wait() == -9
    fleet.audited_server()
    result = fleet.finish()
    assert len(fleet.ledger.acknowledged) == result["uploads"] == 8
    assert fleet.ledger.audit(result["model_sha256"]) == []
    assert result["model_sha256"] == calm.finish()["model_sha256"]


def test_11_status_shows_one_of_three_until_the_others_join(make_fleet):
    fleet = make_fleet(3, {"fleet.min_devices": 3})
    fleet.server()
    fleet.device("d0")
    fleet.until(lambda: "1 of 3" in fleet.status().get("waiting_for", ""))
    assert "d1, d2" in fleet.status()["waiting_for"]
    fleet.device("d1")
    fleet.device("d2")
    assert fleet.finish()["uploads"] == 9


def test_13_a_slow_device_and_one_killed_mid_upload_hold_nobody_up(make_fleet, start_proxy, mosquitto):
    settings = {"fleet.deadline_s": 2, "fleet.quorum": 0.6, "fleet.part_bytes": 256}
    fleet, parts = make_fleet(5, settings, features=64, rounds=40), []

    def lose_all_but_the_first_part(upward, packet):
        if upward and len(packet) > 256 and "round 1: an update" in fleet.processes["d4"].stderr:
            parts.append(packet)
        return [] if parts[1:] else [packet]

    for name in fleet.names[:3]:
        fleet.device(name, training_s=0.05)
    fleet.device("d3", held_at=1)
    fleet.device("d4", start_proxy(mosquitto.port, rewrite=lose_all_but_the_first_part).broker)
    server = fleet.server()
    fleet.until(lambda: parts[1:])
    fleet.processes["d4"].kill()
    fleet.until_round(3)
    fleet.gate.touch()
    result = fleet.finish(*fleet.names[:4])
    assert [entry["senders"] for entry in result["history"][:2]] == [fleet.names[:3]] * 2
    assert result["fleet"]["d4"]["uploads"] == 0
    assert re.search(r"d3: update is \d+ rounds late, and counts less", server.stderr)


def test_16_devices_may_start_before_the_aggregator(make_fleet):
    early = make_fleet(2, name="early")
    early.devices()
    early.until(lambda: "the aggregator" in early.local_status("d0").get("waiting_for", ""))
    early.server()

    late = make_fleet(2, name="late")
    late.server()
    late.until(lambda: "0 of 2" in late.status().get("waiting_for", ""))
    late.devices()
    assert early.finish()["model_sha256"] == late.finish()["model_sha256"]


def test_21_a_broker_restarted_without_persistence(make_fleet, mosquitto):
    fleet = make_fleet(2, {"fleet.quorum": 1})
    fleet.server()
    fleet.device("d0")
    fleet.device("d1", held_at=2)
    fleet.until(lambda: fleet.status("d0").get("round") == 2)
    mosquitto.kill()
    fleet.status("d0").clear()
    mosquitto.start()
    fleet.until(lambda: fleet.status("d0").get("round") == 2)
    fleet.gate.touch()
    assert fleet.finish()["uploads"] == 6


def test_22_work_done_offline_survives_a_kill_and_counts_once(make_fleet, mosquitto, start_proxy):
    settings = {"fleet.mode": "continuous", "fleet.train_every_s": 0.05, "fleet.merge_every_s": 0}
    fleet, proxy = make_fleet(1, settings, rounds=12), start_proxy(mosquitto.port)
    fleet.audited_server()
    device = fleet.device("d0", proxy.broker, training_s=0.05)
    fleet.until(lambda: fleet.ledger.acknowledged)
    proxy.silent = True
    proxy.cut()

    def size_after(turns):
        fleet.until(lambda: device.stderr.count("outbox full") >= turns)
        return (fleet.folder / "d0" / "state.bin").stat().st_size

    assert size_after(3) == pytest.approx(size_after(30), abs=16)
    device.kill()
    waiting = read_holdings(fleet.folder / "d0").saved.progress.outbox
    fleet.device("d0", mosquitto.broker)
    result = fleet.finish()
    assert ("d0", waiting.serial) in fleet.ledger.acknowledged - fleet.ledger.refused.keys()
    assert fleet.ledger.audit(result["model_sha256"]) == []


def test_24_a_device_stops_in_time_when_the_broker_dies_mid_upload(make_fleet, mosquitto, start_proxy):
    fleet, proxy = make_fleet(1, rounds=2), start_proxy(mosquitto.port)
    fleet.audited_server()
    device = fleet.device("d0", proxy.broker, held_at=2)
    device.wait_for("held")
    proxy.silent = True
    fleet.gate.touch()
    device.wait_for("round 2: an update")
    assert device.stop(timeout=10) == 0
    assert read_holdings(fleet.folder / "d0").saved.progress.outbox.round == 2
    fleet.device("d0", mosquitto.broker)
    result = fleet.finish()
    assert device.stderr.count("round 2: an update") == 1
    assert (result["uploads"], fleet.ledger.audit(result["model_sha256"])) == (2, [])
