"""Links that lose, repeat, cap, crawl and evict."""

import itertools
import random
import time

from rig.ledger import published
from rig.process import run_fedrhb

CONNECT = 0x10


def test_17_parts_dropped_repeated_and_reordered_arrive_intact(make_fleet, mosquitto, start_proxy):
    settings = {"fleet.part_bytes": 256, "fleet.retry_s": 0.1, "fleet.quorum": 1}
    chance, late, harmed = random.Random(0), {True: [], False: []}, []

    def at_most_once(packet):
        """As QoS 0, which owes no acknowledgement however often it comes."""
        topic, payload = published(packet)
        body = len(topic).to_bytes(2) + topic.encode() + payload
        return bytes([0x30, len(body) & 0x7F | 0x80, len(body) >> 7]) + body

    def mangle(upward, packet):
        if not (published(packet) and 200 < len(packet) < 400):
            return [packet]
        fate = chance.choices(["pass", "drop", "repeat", "delay"], [7, 1, 1, 1])[0]
        harmed.append((upward, fate))
        # The original, with its payload's last byte changed, still earns its PUBACK.
        spoilt, copy = packet[:-1] + bytes([packet[-1] ^ 1]), at_most_once(packet)
        overtaken, late[upward] = late[upward], [copy] * (fate == "delay")
        return {"pass": [packet], "repeat": [packet, copy]}.get(fate, [spoilt]) + overtaken

    calm, rough = (make_fleet(1, settings, features=256, name=name) for name in ("calm", "rough"))
    calm.server()
    calm.devices()
    rough.server()
    rough.devices(start_proxy(mosquitto.port, rewrite=mangle).broker)
    assert rough.finish()["model_sha256"] == calm.finish()["model_sha256"]
    assert len(set(harmed)) == 8


def test_18_a_1_mb_model_crosses_a_128_kb_cap(make_fleet, start_mosquitto):
    capped = start_mosquitto("max_packet_size 131072")
    fleet = make_fleet(1, {"model.hidden": [512, 512]}, broker=capped.broker, model="mlp", rounds=2, lr=0.001)
    fleet.server()
    fleet.devices()
    result = fleet.finish()
    assert (result["parameters"] * 4 > 2**20, result["uploads"]) == (True, 2)
    assert "oversize" not in capped.log.read_text()


def test_18_a_cap_below_the_part_size_ends_in_a_pointer_to_message_size(make_fleet, start_mosquitto):
    capped = start_mosquitto("max_packet_size 4096")
    fleet = make_fleet(1, {"fleet.retry_s": 0.1}, broker=capped.broker, model="mlp")
    server = fleet.server(first_wait_s=0.01)
    fleet.devices()
    server.wait_for("fleet.part_bytes")
    time.sleep(2)
    assert capped.log.read_text().count("oversize") == 4
    assert "message size" in server.stderr


def test_18_a_broker_that_drops_large_messages_in_silence_is_pointed_to_as_well(make_fleet, start_mosquitto):
    capped = start_mosquitto("message_size_limit 4096")
    fleet = make_fleet(1, broker=capped.broker, model="mlp")
    fleet.server()
    fleet.until(fleet.status)
    fleet.devices(first_retry_s=0.1)
    fleet.until(lambda: "message size" in fleet.local_status("d0").get("error", ""))


def test_19_a_model_that_takes_three_keepalives_arrives_on_one_connection(make_fleet, mosquitto, start_proxy):
    fleet = make_fleet(1, {"fleet.part_bytes": 4096, "fleet.retry_s": 2}, features=1024, rounds=1)
    slow = start_proxy(mosquitto.port, kbit_s=10_000)
    fleet.server()
    device = fleet.device("d0", slow.broker, keepalive=1, held_at=1)
    device.wait_for("held")
    slow.kbit_s = 4 * fleet.home.bundle.model.parameters * 8 / 1000 / 3
    fleet.gate.touch()
    assert fleet.finish()["uploads"] == len(slow.connected_at) == 1


def test_20_training_for_five_keepalives_keeps_the_link(make_fleet, mosquitto, start_proxy):
    fleet, proxy = make_fleet(1, rounds=1), start_proxy(mosquitto.port)
    fleet.server()
    fleet.device("d0", proxy.broker, keepalive=1, training_s=5)
    assert fleet.finish()["uploads"] == len(proxy.connected_at) == 1


def test_23_ten_cuts_after_connack_never_show_as_connected(make_fleet, mosquitto, start_proxy):
    fleet, shown = make_fleet(1), []

    def cut_after_connack(upward, packet):
        if upward and packet[0] != CONNECT and len(shown) < 10:
            shown.append(fleet.local_status("d0").get("connected") or fleet.status("d0").get("online"))
            raise ConnectionError
        return [packet]

    fleet.server()
    fleet.status()
    device = fleet.device(
        "d0", start_proxy(mosquitto.port, rewrite=cut_after_connack).broker, first_wait_s=0.002
    )
    assert fleet.finish()["uploads"] == 3
    assert (len(shown), any(shown)) == (10, False)
    assert "hung up" in device.stderr


def test_25_a_cloned_card_backs_off_and_is_named(make_fleet, mosquitto, start_proxy):
    fleet, proxy = make_fleet(2), start_proxy(mosquitto.port)
    fleet.server()
    twins = [fleet.device("d0", proxy.broker, state=state, first_wait_s=0.1) for state in ("d0", "clone")]
    fleet.until(lambda: len(proxy.connected_at) >= 11)
    gaps = [later - earlier for earlier, later in itertools.pairwise(proxy.connected_at)]
    assert sum(gaps[8:10]) > 0.1 * 2**4
    assert all("duplicate id" in twin.stderr for twin in twins)
    fleet.until(lambda: "duplicate id" in run_fedrhb("status", "--state", fleet.folder / "d0").stdout, 15)
