"""What a device's processor and link can do."""

import os

import psutil

from edge_sdk.mqtt.hub import Hub, Link
from edge_sdk.mqtt.sizes import PUBACK_BYTES, publish_bytes
from edge_sdk.wire.topics import Publish

_PROBE_PAYLOADS = (0, 0, 2_600)
_PROBE_TIMEOUT_S = 10.0


def cpu_mhz() -> float | None:
    """The top frequency, since an idle processor slows down; None where the system does not say."""
    try:
        frequency = psutil.cpu_freq()
    except (OSError, RuntimeError, ValueError, AttributeError):
        return None
    return (frequency.max or frequency.current or None) if frequency else None


def probe_kbit_s(hub: Hub, link: Link, topic: str) -> tuple[float | None, int]:
    """Time two empty messages and a larger one. Returns the link's estimate and the bytes spent."""
    spent = 0
    for size in _PROBE_PAYLOADS:
        if not hub.flush(link, _PROBE_TIMEOUT_S):
            break
        link.publish(Publish(topic, os.urandom(size)))  # random, so that no modem can compress it
        spent += publish_bytes(topic, size) + PUBACK_BYTES
    else:
        hub.flush(link, _PROBE_TIMEOUT_S)
    return link.kbit_s, spent
