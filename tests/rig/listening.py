"""Waiting on a hub."""

import time

from edge_sdk.mqtt.hub import Connected


def collect(hub, kind, count=1, timeout=20.0):
    """Poll until `count` events of this kind have come; returns all events meanwhile."""
    events, deadline = [], time.monotonic() + timeout
    while sum(isinstance(event, kind) for event in events) < count:
        assert time.monotonic() < deadline, f"no {count} {kind.__name__} among {events[:20]}"
        events += hub.poll(0.2)
    return events


def linger(hub, seconds):
    """Every event of the next `seconds`."""
    events, deadline = [], time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        events += hub.poll(remaining)
    return events


def connect(hub, broker, client_id, *subscriptions, **options):
    link = hub.open(broker, client_id, subscriptions, **options)
    collect(hub, Connected)
    return link
