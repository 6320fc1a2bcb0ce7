import itertools
import time

import pytest

from edge_sdk.mqtt import restraint, sizes
from edge_sdk.mqtt.hub import Connected, Disconnected, Received
from edge_sdk.wire.topics import Publish
from rig.listening import collect, connect, linger

CONNECT = 0x10


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(restraint, "_FIRST_WAIT_S", 0.001)


def test_a_new_connection_subscribes_again_and_replays_nothing(hub, mosquitto, start_proxy):
    proxy, wills = start_proxy(mosquitto.port), itertools.count()
    link = connect(hub, proxy.broker, "a", "t", will=lambda: Publish("will", b"%d" % next(wills)))
    link.subscribe("later")
    proxy.silent = True
    link.publish(Publish("t", b"in flight"))
    mosquitto.kill()
    collect(hub, Disconnected)
    assert not link.connected
    link.publish(Publish("t", b"offline"))
    assert link.unacknowledged == 0
    proxy.silent = False
    mosquitto.start()
    collect(hub, Connected)
    link.publish(Publish("t", b"1"))
    link.publish(Publish("later", b"2"))
    assert [event.payload for event in collect(hub, Received, 2)] == [b"1", b"2"]
    assert next(wills) == len(proxy.connected_at)


def test_a_link_that_goes_silent_is_noticed(hub, start_mosquitto, start_proxy):
    proxy = start_proxy(start_mosquitto().port)
    link = connect(hub, proxy.broker, "a", keepalive=1)
    proxy.silent = True
    collect(hub, Disconnected, timeout=5)
    assert not link.connected


def test_a_size_cap_holds_large_messages_back_then_tries_again(
    hub, start_mosquitto, start_proxy, quick_retries, monkeypatch
):
    monkeypatch.setattr(restraint, "_FIRST_HOLD_S", 1.5)
    mosquitto = start_mosquitto("max_packet_size 4096")
    proxy = start_proxy(mosquitto.port)
    link = connect(hub, proxy.broker, "a", "t")
    for _ in range(4):
        link.publish(Publish("t", bytes(8_000)))
        collect(hub, Connected)
    assert "message size" in link.trouble
    assert "fleet.part_bytes" in link.trouble
    link.publish(Publish("t", bytes(8_000)))
    link.publish(Publish("t", b"small"))
    assert collect(hub, Received) == [Received(link, "t", b"small")]
    assert len(proxy.connected_at) == 5

    mosquitto.kill()
    mosquitto.configure("")
    mosquitto.start()
    collect(hub, Connected)
    linger(hub, 1.5)
    link.publish(Publish("t", bytes(8_000)))
    collect(hub, Received)
    assert link.flush(5)
    assert link.trouble == ""


def test_cuts_during_a_long_transfer_are_not_taken_for_a_size_cap(hub, mosquitto, start_proxy, quick_retries):
    proxy = start_proxy(mosquitto.port)
    link = connect(hub, proxy.broker, "a")
    for _ in range(6):
        link.publish(Publish("t", bytes(8_000)))
        assert link.flush(5)
        proxy.silent = True
        link.publish(Publish("t", bytes(8_000)))
        proxy.cut()
        proxy.silent = False
        collect(hub, Connected)
    assert "size" not in link.trouble


def test_one_message_slower_than_the_keepalive_still_arrives(hub, mosquitto, start_proxy):
    slow = connect(hub, start_proxy(mosquitto.port, kbit_s=80).broker, "slow", "t", keepalive=1)
    connect(hub, mosquitto.broker, "fast").publish(Publish("t", bytes(32_768)))
    assert collect(hub, Received) == [Received(slow, "t", bytes(32_768))]


def test_the_link_stays_up_while_the_caller_computes(hub, mosquitto, start_proxy):
    proxy = start_proxy(mosquitto.port)
    link = connect(hub, proxy.broker, "a", "t", keepalive=1)
    sent = proxy.bytes_up + sizes.publish_bytes("t", 4)
    link.publish(Publish("t", b"kept"))
    time.sleep(4)
    assert proxy.bytes_up >= sent + sizes.PUBACK_BYTES + 2 * sizes.PING_BYTES
    assert hub.poll(0) == [Received(link, "t", b"kept")]


def test_cuts_after_connack_and_a_failing_callback_are_survived(
    hub, mosquitto, start_proxy, quick_retries, caplog
):
    seen_connected, calls = [], itertools.count()

    def cut_after_connack(upward, packet):
        if upward and packet[0] != CONNECT and len(seen_connected) < 10:
            seen_connected.append(link.connected)
            raise ConnectionError
        return [packet]

    def will():
        return Publish("will", b"%f" % (1 / next(calls)))

    link = hub.open(start_proxy(mosquitto.port, rewrite=cut_after_connack).broker, "a", ["t"], will)
    assert collect(hub, Connected) == [Connected(link)]
    assert seen_connected == [False] * 10
    assert "ZeroDivisionError" in caplog.text
    assert "hung up" in caplog.text


def test_close_gives_up_on_a_dead_broker(hub, mosquitto, start_proxy):
    proxy = start_proxy(mosquitto.port)
    link = connect(hub, proxy.broker, "a")
    proxy.silent = True
    for _ in range(200):
        link.publish(Publish("t", bytes(32_768)))
    start = time.monotonic()
    link.close(0.3)
    assert 0.3 <= time.monotonic() - start < 10
    assert link.closed
    assert linger(hub, 0.5) == []


def test_backoff_resets_only_after_a_connection_has_stayed_up():
    backoff = restraint.Backoff()
    waits = [backoff.after_connection(lasted=1) for _ in range(2_000)]
    assert waits[:11] == sorted(waits[:11])
    assert 300 < min(waits[20:]) < max(waits[20:]) <= 600
    backoff.after_unreachable()
    assert backoff.after_connection(lasted=1) > 300
    assert backoff.after_connection(lasted=60) <= 0.25
