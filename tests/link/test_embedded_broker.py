import os
import subprocess
import sys

import psutil

from edge_sdk.mqtt.hub import Connected, Received
from edge_sdk.wire.topics import Publish, Topics
from edge_simulator.broker import embedded_broker
from rig.listening import collect, connect
from rig.process import wait_until


def test_a_thousand_devices_exchange_parts_with_nothing_dropped(hub, capfd):
    topics, part = Topics("job"), os.urandom(32_768)
    with embedded_broker() as broker:
        server = connect(hub, broker, "server", topics.up("+"))
        server.publish(Publish(topics.status, b"kept", retain=True))
        devices = [
            hub.open(broker, str(n), [topics.everyone], lambda n=n: Publish(topics.up(str(n)), b"gone"))
            for n in range(1_000)
        ]
        collect(hub, Connected, 1_000, timeout=60)
        server.publish(Publish(topics.everyone, part))
        for link, _, payload in collect(hub, Received, 1_000):
            link.publish(Publish(topics.up(link.client_id), payload))
        uploads = collect(hub, Received, 1_000)
        assert len({topic for _, topic, payload in uploads if payload == part}) == 1_000

        devices[7].abort()
        assert collect(hub, Received) == [Received(server, topics.up("7"), b"gone")]
        server.subscribe(topics.status)
        assert collect(hub, Received) == [Received(server, topics.status, b"kept")]
    assert capfd.readouterr() == ("", "")


def test_it_listens_on_loopback_alone_and_dies_with_its_parent():
    script = (
        "from edge_simulator.broker import embedded_broker\n"
        "with embedded_broker() as broker: print(broker.port, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        port = int(parent.stdout.readline())
        (child,) = psutil.Process(parent.pid).children()
        assert [tuple(c.laddr) for c in child.net_connections() if not c.raddr] == [("127.0.0.1", port)]
        parent.kill()

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(gone, 10)
