"""Filling a board from a broker."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Hub, Received
from edge_sdk.wire.topics import Topics, check_name
from edge_server.monitor.board import Board

_QUIET_S = 0.5
_SETTLE_S = 20.0


@dataclass(frozen=True)
class Watch:
    hub: Hub
    board: Board

    def follow(self, seconds: float) -> bool:
        """Take in messages for this long, and say whether there was news."""
        news, deadline = False, time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for event in self.hub.poll(left):
                news = True
                if isinstance(event, Received):
                    self.board.receive(event.topic, event.payload)
                elif isinstance(event, Connected):
                    self.board.connected()
                else:
                    self.board.disconnected()
        return news

    def settle(self) -> None:
        """MQTT does not mark the end of retained messages, so wait until no new job or device appears."""
        while not self.follow(0.05):
            pass
        known, deadline = -1, time.monotonic() + _SETTLE_S
        while known < len(self.board) and time.monotonic() < deadline:
            known = len(self.board)
            self.follow(_QUIET_S)


@contextlib.contextmanager
def watch(broker: Broker, board: Board, job: str | None = None) -> Iterator[Watch]:
    """It only listens, and only to status: no weights come its way."""
    topics = Topics("+" if job is None else check_name(job))
    with Hub() as hub:
        # At QoS 1 a broker queues about a thousand retained messages and drops the rest.
        subscriptions = [topics.status, topics.device_status("+")]
        hub.open(broker, f"fedrhb-monitor-{secrets.token_hex(4)}", subscriptions, patient=False, qos=0)
        yield Watch(hub, board)
