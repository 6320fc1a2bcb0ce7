"""One client's tie to a broker, through any number of connections."""

import logging
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.connection import ANSWER_S, Broken, Connection
from edge_sdk.mqtt.loop import Loop
from edge_sdk.mqtt.meter import Meter
from edge_sdk.mqtt.outflow import Outflow
from edge_sdk.mqtt.pulse import Pulse
from edge_sdk.mqtt.restraint import STEADY_S, Backoff, SizeGuard
from edge_sdk.wire.topics import Publish

log = logging.getLogger(__name__)

_MOST_EARLY = 64
_ASK_AGAIN_S = 1.0
_EVICTIONS = 3


class Connected(NamedTuple):
    link: "Link"


class Disconnected(NamedTuple):
    link: "Link"
    reason: str


class Received(NamedTuple):
    link: "Link"
    topic: str
    payload: bytes


Event = Connected | Disconnected | Received


@dataclass(frozen=True)
class Terms:
    broker: Broker
    client_id: str
    will: Callable[[], Publish] | None
    keepalive: int
    qos: int
    patient: bool
    may_connect: Callable[[], bool] | None


class Attempts:
    """The links that wait to connect, and those that are at it."""

    def __init__(self) -> None:
        self.due: deque[Link] = deque()
        self.under_way: set[Link] = set()
        self.failures: deque[FedrhbError] = deque()


class Link:
    def __init__(self, loop: Loop, attempts: Attempts, terms: Terms, subscriptions: Sequence[str]) -> None:
        self.broker = terms.broker
        self.client_id = terms.client_id
        self.connected = False
        self.closed = False
        self.bytes_received = 0
        """MQTT bytes that crossed the socket; TLS, WebSocket and TCP add their own."""
        self._loop = loop
        self._attempts = attempts
        self._terms = terms
        self._subscriptions = list(subscriptions)
        self._connection: Connection | None = None
        self._watched = 0
        self._accepted = False
        self._ever_connected = False
        self._early: list[Received] = []
        self._outflow = Outflow()
        self._pulse = Pulse(terms.keepalive)
        self._meter = Meter()
        self._backoff = Backoff()
        self._guard = SizeGuard()
        self._evictions = 0
        self._failure = ""
        self._began = self._due = 0.0
        attempts.due.append(self)

    def __repr__(self) -> str:
        return f"Link({self.client_id!r}, {str(self.broker)!r})"

    @property
    def unacknowledged(self) -> int:
        return len(self._outflow)

    @property
    def kbit_s(self) -> float | None:
        return self._meter.kbit_s

    @property
    def trouble(self) -> str:
        """What an operator should know; empty while all is well."""
        if self._guard.holding(time.monotonic()):
            return (
                f"{self.broker} hangs up on messages of {self._guard.suspect} bytes, so they are held back: "
                "raise its limit on message size, or lower the job's fleet.part_bytes"
            )
        if self._evictions >= _EVICTIONS and time.monotonic() - self._began < STEADY_S:
            return (
                f"{self.broker} keeps hanging up on {self.client_id} soon after it connects: "
                "look for a duplicate id, such as a cloned SD card or a second copy running"
            )
        return self._failure

    def publish(self, message: Publish) -> None:
        """Send at QoS 1. While offline, and on losing the connection, messages are dropped."""
        with self._loop.lock:
            if self.connected and self._guard.allows(len(message.payload), time.monotonic()):
                self._outflow.backlog.append(message)
                self._on_ready(0)

    def subscribe(self, topic: str) -> None:
        """Now, and on every later connection."""
        with self._loop.lock:
            if topic not in self._subscriptions:
                self._subscriptions.append(topic)
            if self._connection and self._accepted:
                self._connection.subscribe([topic], self._terms.qos)
                self._on_ready(0)

    def flush(self, timeout: float, unless: Callable[[], bool] = lambda: False) -> bool:
        """Wait until the broker has acknowledged everything. Events stay queued for the next poll."""
        deadline = time.monotonic() + timeout
        with self._loop.lock:
            while self.unacknowledged and (remaining := deadline - time.monotonic()) > 0:
                if unless() or self._loop.full:  # a full loop reads no acknowledgements
                    break
                self._loop.step(remaining)
            return self.connected and not self.unacknowledged

    def close(self, timeout: float = 2.0) -> None:
        """Flush and say goodbye. If the flush times out, the broker publishes the will instead."""
        with self._loop.lock:
            if self.flush(timeout) and self._connection:
                self.closed = True
                self._connection.disconnect()
                self._on_ready(0)
            self.abort()

    def abort(self) -> None:
        """Close for good without a goodbye, as a power cut would."""
        with self._loop.lock:
            self.closed = True
            self._hang_up()

    def attempt(self) -> None:
        """Called in the caller's thread alone, because `may_connect` and `will` are the caller's code."""
        if self.closed:
            return
        terms = self._terms
        try:
            if terms.may_connect and not terms.may_connect():
                self._wake_at(time.monotonic() + _ASK_AGAIN_S)
                return
            will = terms.will() if terms.will else None
        except Exception as error:
            self._retry(f"preparing to connect failed: {error!r}", self._backoff.after_unreachable())
            return
        connection = Connection(self.broker, self.client_id, will, terms.keepalive, self)
        self._attempts.under_way.add(self)
        threading.Thread(target=self._dial, args=(connection,), name="mqtt dial", daemon=True).start()

    def on_accepted(self) -> None:
        self._accepted = True
        self._meter.note(0, self._began, time.monotonic(), self._loop.unwatched)
        if self._subscriptions and self._connection:
            self._connection.subscribe(self._subscriptions, self._terms.qos)
        else:
            self.on_subscribed([])

    def on_subscribed(self, refused: list[str]) -> None:
        if refused:
            raise Broken(f"it refused the subscription to {', '.join(refused)}: check its ACLs")
        if self.connected:
            return
        if self._failure:
            log.info("%s is connected to %s", self.client_id, self.broker)
        self.connected = self._ever_connected = True
        self._failure = ""
        self._attempts.under_way.discard(self)
        self._loop.emit(Connected(self))
        for event in self._early:
            self._loop.emit(event, len(event.payload))
        self._early.clear()
        self._wake_at(time.monotonic() + self._terms.keepalive)

    def on_acknowledged(self, packet_id: int) -> None:
        size, sent = self._outflow.acknowledged(packet_id)
        self._guard.acknowledged(size)
        self._meter.note(size, sent, self._pulse.heard_at, self._loop.unwatched)

    def on_message(self, topic: str, payload: bytes) -> None:
        event = Received(self, topic, payload)
        if self.connected:
            self._loop.emit(event, len(payload))
        elif len(self._early) < _MOST_EARLY:  # a broker may send retained messages before SUBACK
            self._early.append(event)

    def _dial(self, connection: Connection) -> None:
        failure = ""
        try:
            connection.dial()
        except Exception as error:
            failure = str(error) or repr(error)
        self._loop.hand_over(lambda: self._on_dialled(connection, failure))

    def _on_dialled(self, connection: Connection, failure: str) -> None:
        self._connection = connection
        self._began = time.monotonic()
        self._pulse.on_heard(self._began)
        if failure or self.closed:
            self._lose(failure)
        else:
            self._wake_at(self._began + ANSWER_S)
            self._on_ready(0)

    def _on_ready(self, mask: int) -> None:
        connection = self._connection
        if connection is None:
            return
        try:
            if mask & selectors.EVENT_READ:
                self._pulse.on_heard(time.monotonic())
                self.bytes_received += connection.read()
            self._outflow.fill_window(connection.publish)
            if connection.write():
                self._pulse.spoke_at = time.monotonic()
            elif mask & selectors.EVENT_READ:
                connection.acknowledge_now()
        except Broken as error:
            self._lose(str(error))
            return
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.has_unwritten else 0)
        if wanted != self._watched:
            watch = self._loop.selector.modify if self._watched else self._loop.selector.register
            watch(connection, wanted, self._on_ready)
            self._watched = wanted

    def _wake_at(self, when: float) -> None:
        self._due = when
        self._loop.call_at(when, self._on_timer)

    def _on_timer(self, when: float) -> None:
        if when != self._due or self.closed:
            return
        if self._connection is None:
            self._attempts.due.append(self)
        elif self._loop.full and not self.connected:
            self._wake_at(time.monotonic() + ANSWER_S)
        elif not self.connected:
            self._lose("timeout: it accepts connections but gives no MQTT answer")
        else:
            self._keep_alive(self._connection)

    def _keep_alive(self, connection: Connection) -> None:
        now, pulse = time.monotonic(), self._pulse
        if self._loop.full:
            pulse.on_heard(now)
        if pulse.has_stopped(now):
            self._lose(f"timeout: it has been silent for {now - pulse.heard_at:.0f} s")
            return
        if pulse.take_ping(now):
            connection.ping()
        self._wake_at(pulse.wake_at)
        self._on_ready(0)

    def _hang_up(self) -> None:
        if self._connection:
            if self._watched:
                self._loop.selector.unregister(self._connection)
            self._connection.close()
        self._connection, self._watched, self._outflow = None, 0, Outflow()
        self.connected = self._accepted = False
        self._attempts.under_way.discard(self)
        self._early.clear()

    def _lose(self, reason: str) -> None:
        now, was_connected = time.monotonic(), self.connected
        reached = self._connection is not None and self._connection.reached
        largest = self._outflow.largest_in_flight
        self._hang_up()
        if self.closed:
            return
        lasted = now - self._began if was_connected else 0.0
        if was_connected:
            self._loop.emit(Disconnected(self, reason))
            self._guard.dropped(largest, now)
            evicted = lasted < STEADY_S and largest < self._guard.suspect
            self._evictions = self._evictions + 1 if evicted else 0
        else:
            self._evictions = 0
        wait = self._backoff.after_connection(lasted) if reached else self._backoff.after_unreachable()
        self._retry(f"{'lost' if was_connected else 'cannot connect to'} {self.broker}: {reason}", wait)

    def _retry(self, failure: str, wait: float) -> None:
        if not (self._terms.patient or self._ever_connected):
            self.closed = True
            self._attempts.failures.append(FedrhbError(failure))
            return
        repeated, self._failure = failure == self._failure, failure
        if not repeated:
            log.warning("%s; trying again", self.trouble)
        self._wake_at(time.monotonic() + wait)
