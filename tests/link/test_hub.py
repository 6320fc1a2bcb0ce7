import os
import subprocess
import threading
import time
import tracemalloc
from unittest.mock import Mock

import pytest

from edge_sdk import limits
from edge_sdk.mqtt import loop, sizes
from edge_sdk.mqtt.hub import Connected, Hub, Received
from edge_sdk.profiling import cpu_mhz, probe_kbit_s
from edge_sdk.wire.topics import Publish
from rig.listening import collect, connect, linger


def payloads(events):
    return [event.payload for event in events if isinstance(event, Received)]


def test_messages_arrive_whole_and_in_order(hub, mosquitto):
    link = connect(hub, mosquitto.broker, "a", "t")
    sent = [os.urandom(size) for size in (0, 1, 98_304, *range(300))]
    for payload in sent:
        link.publish(Publish("t", payload))
    assert link.unacknowledged == len(sent)
    assert payloads(collect(hub, Received, len(sent))) == sent
    assert link.flush(5)


def test_sizes_equal_what_crosses_the_socket(hub, mosquitto, start_proxy):
    proxy = start_proxy(mosquitto.port)
    will, topics = Publish("wïll", bytes(200)), ("t/é", "other/+")
    link = connect(hub, proxy.broker, "gateway", *topics, will=lambda: will)
    up, down = sizes.connect_bytes("gateway", will, topics)
    assert link.bytes_received == down
    for size in (0, 119, 120, 16_375, 16_376):
        link.publish(Publish("t/é", bytes(size)))
        collect(hub, Received)
        link.flush(5)
        each_way = sizes.publish_bytes("t/é", size) + sizes.PUBACK_BYTES
        up, down = up + each_way, down + each_way
        assert link.bytes_received == down
    link.close()
    linger(hub, 0.2)
    assert (proxy.bytes_up, proxy.bytes_down) == (up + 2, down)  # with the DISCONNECT


def test_an_idle_link_costs_one_ping_a_keepalive(hub, mosquitto, start_proxy):
    proxy = start_proxy(mosquitto.port)
    connect(hub, proxy.broker, "a", keepalive=1)
    up, down = sizes.connect_bytes("a", None, ())
    linger(hub, 1.6)
    assert (proxy.bytes_up, proxy.bytes_down) == (up + sizes.PING_BYTES, down + sizes.PING_BYTES)


def test_the_will_is_published_only_without_a_goodbye(hub, mosquitto):
    connect(hub, mosquitto.broker, "watcher", "will")

    def with_will(hub, name):
        return connect(hub, mosquitto.broker, name, will=lambda: Publish("will", name.encode()))

    closed, aborted = with_will(hub, "closed"), with_will(hub, "aborted")
    closed.close()
    aborted.abort()
    with Hub() as other:
        with_will(other, "left")
    with pytest.raises(KeyError), Hub() as other:
        with_will(other, "crashed")
        raise KeyError
    assert sorted(payloads(collect(hub, Received, 2) + linger(hub, 0.2))) == [b"aborted", b"crashed"]


def test_wake_ends_a_poll_and_is_not_lost_while_away(hub):
    threading.Timer(0.1, hub.wake).start()
    start = time.monotonic()
    assert hub.poll(60) == []
    hub.wake()
    time.sleep(1)
    assert hub.poll(60) == []
    assert time.monotonic() - start < 30


def test_a_budget_holds_attempts_back(hub, mosquitto, start_proxy):
    proxy, allowed = start_proxy(mosquitto.port), []
    hub.open(proxy.broker, "a", (), may_connect=lambda: bool(allowed))
    assert linger(hub, 0.3) == proxy.connected_at == []
    allowed.append(True)
    collect(hub, Connected)


def test_buffering_is_bounded_while_the_caller_is_away(hub, mosquitto, monkeypatch):
    monkeypatch.setattr(loop, "_BUFFER_BYTES", 200_000)
    link = connect(hub, mosquitto.broker, "a", "t", keepalive=1)
    for _ in range(100):
        link.publish(Publish("t", bytes(30_000)))
    time.sleep(3)
    first = hub.poll(0)
    assert 200_000 <= sum(map(len, payloads(first))) + 256 * len(first) < 400_000
    events = first + collect(hub, Received, 100 - len(first))
    assert len(events) == 100


def test_an_oversized_message_is_dropped_without_being_held(hub, mosquitto):
    link = connect(hub, mosquitto.broker, "a", "t")
    publish = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(mosquitto.port), "-t", "t", "-q", "1", "-s"]
    subprocess.run(publish, input=bytes(20 * limits.PACKET_BYTES), check=True)
    tracemalloc.start()
    link.publish(Publish("t", b"after"))
    events = collect(hub, Received)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert events == [Received(link, "t", b"after")]
    assert peak < 2 * limits.PACKET_BYTES


def test_bandwidth_is_measured_apart_from_delay(hub, mosquitto, start_proxy):
    proxy = start_proxy(mosquitto.port, kbit_s=64, delay_s=0.1)
    link = connect(hub, proxy.broker, "a", "t")
    link.publish(Publish("t", b"meanwhile"))
    assert link.kbit_s is None
    kbit_s, spent = probe_kbit_s(hub, link, "probe")
    assert kbit_s == pytest.approx(64, rel=0.3)
    assert 2_000 < spent < 3_000
    assert payloads(hub.poll(0)) == [b"meanwhile"]

    proxy.kbit_s = 4_000
    for _ in range(30):
        link.publish(Publish("parts", bytes(32_768)))
    link.flush(20)
    assert link.kbit_s == pytest.approx(4_000, rel=0.3)


def test_time_spent_training_is_not_taken_for_a_slow_link(hub, mosquitto):
    link = connect(hub, mosquitto.broker, "a")
    link.publish(Publish("parts", bytes(2_000)))
    time.sleep(0.3)
    link.flush(5)
    assert link.kbit_s is None or link.kbit_s > 200


@pytest.mark.parametrize("answer", [None, NotImplementedError(), FileNotFoundError()])
def test_a_system_that_hides_its_frequency(monkeypatch, answer):
    monkeypatch.setattr("psutil.cpu_freq", Mock(side_effect=[answer]))
    assert cpu_mhz() is None


@pytest.mark.parametrize(("top", "expected"), [(1_800, 1_800), (0, 600)])
def test_the_top_frequency_counts_where_it_is_known(monkeypatch, top, expected):
    monkeypatch.setattr("psutil.cpu_freq", lambda: Mock(max=top, current=600))
    assert cpu_mhz() == expected
