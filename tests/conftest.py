import itertools
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from edge_sdk.mqtt.hub import Hub
from rig.mosquitto import Mosquitto
from rig.process import Process
from rig.proxy import Proxy

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_mosquitto(tmp_path_factory, cleanup):
    """start_mosquitto("max_packet_size 4096") gives a running broker with those extra lines."""
    return lambda extra="", **options: cleanup.enter_context(
        Mosquitto(tmp_path_factory.mktemp("mosquitto"), extra, **options)
    )


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def start_proxy(cleanup):
    """start_proxy(mosquitto.port, kbit_s=64, delay_s=0.25) gives a running Proxy."""
    return lambda port, **options: cleanup.enter_context(Proxy(port, **options))


@pytest.fixture
def start_fedrhb(tmp_path_factory, cleanup):
    """start_fedrhb("server", folder, ...) gives a running Process, killed when the test ends."""
    folder, numbers = tmp_path_factory.mktemp("processes"), itertools.count()
    return lambda *arguments, **options: cleanup.enter_context(
        Process(folder / str(next(numbers)), *arguments, **options)
    )


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub
