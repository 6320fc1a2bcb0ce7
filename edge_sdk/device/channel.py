"""A device's end of the wire: seals, parts and the byte budget."""

import math
import os
from collections.abc import Callable
from functools import lru_cache

from edge_sdk import budget, limits
from edge_sdk.device.state import Meter
from edge_sdk.enrolment import Identity
from edge_sdk.job import FleetSpec, Job
from edge_sdk.mqtt.sizes import connect_bytes
from edge_sdk.wire import messages
from edge_sdk.wire.messages import Bye, FromAggregator, Hello, Message, Offer, Part, Want, Welcome
from edge_sdk.wire.parts import Assembler, Parcel, is_dear, name_of
from edge_sdk.wire.seal import SEAL_BYTES, seal, unseal, unseal_broadcast
from edge_sdk.wire.topics import Publish, Topics

_LINK_BYTES = 4
_shared_name_of = lru_cache(2)(name_of)  # virtual devices in one process all get the same news


def subscriptions_of(topics: Topics, device: str) -> list[str]:
    return [topics.everyone, topics.down(device)]


def blank_will(topics: Topics, device: str) -> Publish:
    """As large as the device's will."""
    return Publish(topics.up(device), bytes(SEAL_BYTES + len(messages.encode(Bye(bytes(_LINK_BYTES))))))


class Channel:
    def __init__(self, identity: Identity, meter: Meter, retry_s: float) -> None:
        self.meter = meter
        self.link = b""
        """Names this connection, so that an old will cannot mark a new one dead."""
        self.new_link: Callable[[int], bytes] = os.urandom
        self.moved = False
        """A transfer made progress since this was last cleared."""
        self.over_budget = False
        self.assembler = Assembler(limits.MESSAGE_BYTES, retry_s)
        self._identity = identity
        topics = self.topics = Topics(identity.job)
        self.probe_topic = topics.probe(identity.name)
        self.client_id = topics.client_id(identity.name)
        self.subscriptions = subscriptions_of(topics, identity.name)
        self._up, self._everyone = topics.up(identity.name), topics.everyone
        self._part_bytes = FleetSpec().part_bytes
        self._limit = math.inf
        self._sending: dict[bytes, Parcel] = {}
        self._last_hello = self._last_welcomed = 0
        self._hello_before: dict[bytes, int] = {}
        """For each parcel that came lately, the last hello said without it."""
        self._frames: list[bytes] = []
        self._ticked_at: float | None = None

    @property
    def metered(self) -> bool:
        return self._limit < math.inf

    def follow(self, job: Job) -> None:
        self._part_bytes, self.assembler.patience = job.fleet.part_bytes, job.fleet.retry_s
        self._limit = budget.limit_of(job, budget.UP_SHARE)

    def tick(self, now: float) -> None:
        self.meter.clock += 0 if self._ticked_at is None else max(0, now - self._ticked_at)
        self._ticked_at = now

    def spend(self, size: int) -> bool:
        self.over_budget = not self.meter.ledger.spend(size, self._limit, self.meter.clock)
        return not self.over_budget

    def goodbye(self) -> Publish:
        return self._sealed(messages.encode(Bye(self.link)))

    def new_will(self) -> Publish:
        self.link = self.new_link(_LINK_BYTES)
        return self.goodbye()

    def pay_for_connection(self) -> bool:
        will = blank_will(self.topics, self._identity.name)
        opening = sum(connect_bytes(self.client_id, will, self.subscriptions))
        return self.spend(opening + budget.cost(will.topic, will.payload))

    def send(self, message: Message, *, again: bool = False) -> None:
        if isinstance(message, Hello):
            self._last_hello = message.number
        parcel = Parcel(message, self._part_bytes)
        if parcel.count > 1:
            # The one before may be an update still under way, when this is a long hello.
            self._sending = dict([*self._sending.items()][-1:]) | {parcel.name: parcel}
        self._frames += parcel.opening(again=again)

    def forget_sent(self) -> None:
        self._sending.clear()

    def receive(self, topic: str, frame: bytes, now: float) -> FromAggregator | None:
        """The message that this frame completes, if any. Raises Refusal."""
        identity = self._identity
        if topic == self._everyone:
            content = unseal_broadcast(identity.aggregator_public_key, identity.fleet_key, topic, frame)
        else:
            content = unseal(identity.device_key, topic, frame)
        message = messages.from_aggregator(content)
        if isinstance(message, Want):
            if parcel := self._sending.get(message.parcel):
                self._frames += parcel.answer(message)
                self.moved = True
            return None
        if isinstance(message, Part | Offer):
            return self._assemble(message, now)
        if isinstance(message, Welcome):
            self._last_welcomed = message.hello
        elif is_dear(content):
            self._note_arrival(_shared_name_of(content))
        return message

    def drain(self, now: float, connected: bool) -> list[Publish]:
        for want in self.assembler.overdue(now):
            self.send(want)
        frames, self._frames = self._frames, []
        publishes = map(self._sealed, frames if connected else ())
        return [publish for publish in publishes if self.spend(budget.cost(publish.topic, publish.payload))]

    def _assemble(self, piece: Part | Offer, now: float) -> FromAggregator | None:
        if isinstance(piece, Offer) and self._last_welcomed <= self._hello_before.get(piece.parcel, -1):
            return None  # it answers a hello that crossed the parcel on the way
        self.moved |= isinstance(piece, Part)
        result = self.assembler.take(piece, now)
        if isinstance(result, Want):
            self.send(result)
        if not isinstance(result, bytes):
            return None
        self._note_arrival(piece.parcel)
        return messages.from_aggregator(result)

    def _note_arrival(self, parcel: bytes) -> None:
        self._hello_before = dict([*self._hello_before.items()][-3:]) | {parcel: self._last_hello}

    def _sealed(self, content: bytes) -> Publish:
        return Publish(self._up, seal(self._identity.device_key, self._up, content))
