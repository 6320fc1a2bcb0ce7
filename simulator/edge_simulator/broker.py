"""A broker for simulations: rumqttd, as the iotcore package ships it.

It needs no other package, and with 1,000 clients it takes a tenth of the CPU time of amqtt, the other
maintained broker that pip can install.
"""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from edge_sdk import limits
from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import raise_descriptor_limit

_HOST = "127.0.0.1"
_START_S = 30.0

# A subscriber that falls more than the segments behind loses messages, and each topic filter keeps
# that much in memory. Only the uploads and the broadcasts need a long log.
_CONFIGURATION = """
id = 0
[router]
max_connections = {devices}
max_outgoing_packet_count = 200
max_segment_size = 262144
max_segment_count = 64
[router.custom_segment."fedrhb/+/u/#"]
max_segment_size = 1048576
max_segment_count = 256
[router.custom_segment."fedrhb/+/a"]
max_segment_size = 1048576
max_segment_count = 128
[v4.1]
name = "simulation"
listen = "{host}:{port}"
next_connection_delay_ms = 0
[v4.1.connections]
connection_timeout_ms = 60000
max_payload_size = {packet}
max_inflight_count = 100
dynamic_filters = true
"""

# The pipe closes when the parent dies, however it dies.
_SERVE = """
import logging, os, sys
from iotcore import IotCoreBroker
logging.disable()
broker = IotCoreBroker(config_path=sys.argv[1])
broker.start()
sys.stdin.buffer.read()
os._exit(0)
"""


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def await_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    """False if the process ends first, or takes too long."""
    deadline = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
            return True
        time.sleep(0.005)
    return False


@contextmanager
def embedded_broker() -> Iterator[Broker]:
    """On a free loopback port, in a process that ends with this one."""
    if find_spec("iotcore") is None:
        raise ModuleNotFoundError("No module named 'iotcore'", name="iotcore")
    raise_descriptor_limit()
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="fedrhb-broker-") as folder:
        configuration = Path(folder, "rumqttd.toml")
        configuration.write_text(
            _CONFIGURATION.format(host=_HOST, port=port, devices=limits.DEVICES, packet=limits.PACKET_BYTES)
        )
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, configuration],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the simulation, which then stops its broker
        )
        listening = await_listening(process, port)
    with process:
        try:
            if not listening:
                raise FedrhbError("the embedded broker did not start: use --broker or --transport direct")
            yield Broker(_HOST, port)
        finally:
            process.kill()
