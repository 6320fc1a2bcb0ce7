import itertools
import signal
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
# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture
def make_fleet(tmp_path_factory, request, cleanup):
    """make_fleet(2, {"fleet.quorum": 1}, rounds=5) builds and enrols a tiny job, and starts nothing."""
    from rig.fleet import Fleet, blobs

    def make(devices, settings=None, *, broker=None, features=8, **options):
        return cleanup.enter_context(
            Fleet(
                tmp_path_factory.mktemp("fleet"),
                broker or request.getfixturevalue("mosquitto").broker,
                [blobs(120, seed, features) for seed in range(devices)],
                blobs(200, 99, features),
                settings,
                **{"model": "logistic", "policy": "fedavg", "rounds": 3, "lr": 0.1} | options,
            )
        )

    return make
