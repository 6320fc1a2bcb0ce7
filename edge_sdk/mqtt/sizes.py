"""What MQTT 3.1.1 packets weigh, for counting bytes without a socket."""

from collections.abc import Sequence

from edge_sdk.wire.topics import Publish

PUBACK_BYTES = 4
PING_BYTES = 2
"""Each way: the request and the response weigh the same."""


def _packet(body: int) -> int:
    return 1 + ((body.bit_length() + 6) // 7 or 1) + body


def _text(text: str) -> int:
    return 2 + len(text.encode())


def publish_bytes(topic: str, payload_length: int) -> int:
    """A PUBLISH at QoS 1."""
    return _packet(_text(topic) + 2 + payload_length)


def connect_bytes(client_id: str, will: Publish | None, subscriptions: Sequence[str]) -> tuple[int, int]:
    """Sent and received for CONNECT, CONNACK, SUBSCRIBE and SUBACK, without user name or password."""
    will_bytes = _text(will.topic) + 2 + len(will.payload) if will else 0
    sent, received = _packet(10 + _text(client_id) + will_bytes), _packet(2)
    if subscriptions:
        sent += _packet(2 + sum(_text(topic) + 1 for topic in subscriptions))
        received += _packet(2 + len(subscriptions))
    return sent, received
