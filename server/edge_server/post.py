"""The aggregator's end of the wire: seals, parts, limits, and the count of every byte a device pays for."""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from edge_sdk import budget, limits
from edge_sdk.bundle import Bundle
from edge_sdk.device.channel import blank_will, subscriptions_of
from edge_sdk.errors import Refusal
from edge_sdk.mqtt.sizes import PING_BYTES, PUBACK_BYTES, connect_bytes, publish_bytes
from edge_sdk.wire import messages
from edge_sdk.wire.messages import FromDevice, Message, Offer, Part, Want
from edge_sdk.wire.parts import Assembler, Parcel
from edge_sdk.wire.seal import SEAL_BYTES, seal, seal_broadcast, unseal
from edge_sdk.wire.topics import Publish, Topics
from edge_server.course import Course
from edge_server.keys import Keys
from edge_server.roster import Member, Roster

_LETTERS_UP_TO_DEVICES, _LETTERS_UP_TO_BYTES = 200, 8_192
"""Within these, news goes to each device under its own key, which spares it the 64-byte signature."""
_PARCELS_KEPT, _PARCEL_BYTES_KEPT = 4, 2**22
"""Older parcels stay for slow devices to pull, until both are passed."""
_ASSEMBLY_BYTES = 2**30
_PUSHES_REMEMBERED = 4
OVER_BUDGET = "waiting for its daily byte budget to free up"


@dataclass
class _Peer:
    key: bytes
    assembler: Assembler
    last_frame_at: float
    allowance: float = 2 * limits.MESSAGES_A_SECOND
    allowance_at: float = 0.0
    pushed_setup: list[bytes] = field(default_factory=list)
    pushed_news: list[bytes] = field(default_factory=list)


class Post:
    def __init__(self, bundle: Bundle, keys: Keys, roster: Roster, course: Course) -> None:
        self._job, self._keys, self._roster, self._course = bundle.job, keys, roster, course
        self.topics = Topics(bundle.job.name)
        self.metered = bundle.job.fleet.daily_bytes is not None
        self._down_limit = budget.limit_of(bundle.job, budget.DOWN_SHARE)
        self._letter_framing = budget.cost(self.topics.down("a-usual-name"), bytes(SEAL_BYTES))
        self._up_prefix = self.topics.up("")
        self._model_bytes = 4 * bundle.model.parameters
        self._largest = min(2 * self._model_bytes + 8 * 2**20, limits.MESSAGE_BYTES)
        self._peers: dict[str, _Peer] = {}
        self._assembling: dict[str, int] = {}
        self._assembling_bytes = 0
        self._parcels: OrderedDict[bytes, Parcel] = OrderedDict()
        self._outgoing: deque[tuple[str, bytes | None, bytes]] = deque()
        """Topic, key and content. Sealing waits for `drain`, so that a fleet shares one copy until then."""

    def parcel(self, message: Message, *, setup: bool = False) -> Parcel:
        return Parcel(message, self._job.fleet.part_bytes, setup=setup)

    def receive(self, topic: str, frame: bytes) -> tuple[Member, FromDevice | None]:
        """The sender, and the message that this frame completes, if any. Raises Refusal."""
        member = self._roster.members.get(topic.removeprefix(self._up_prefix))
        if member is None:
            raise Refusal("sender is not enrolled")
        peer = self._peer(member)
        content = unseal(peer.key, topic, frame)
        self._limit_rate(peer)
        self.count(member, publish_bytes(topic, len(frame)), PUBACK_BYTES)
        message = messages.from_device(content)
        if isinstance(message, Want):
            if parcel := self._parcels.get(message.parcel):
                self._parcels.move_to_end(message.parcel)
                self._deliver(member, parcel.answer(message), setup=parcel.setup)
            return member, None
        if isinstance(message, Part | Offer):
            return member, self._assemble(member, peer, message)
        return member, message

    def send(self, member: Member, message: Message | Parcel) -> None:
        parcel = message if isinstance(message, Parcel) else self.parcel(message)
        self._keep(parcel)
        again = self._note_push(member, parcel)
        self._deliver(member, parcel.offer() if again else parcel.opening(), setup=parcel.setup)

    def broadcast(self, parcel: Parcel, *, signed: bool = False) -> None:
        """`signed` also reaches devices that are not known to be online, unless a budget forbids it."""
        listeners = [member for member in self._roster if member.online]
        self._keep(parcel)
        # Merges do not wait for slow links in continuous mode, so there each device pulls at its own pace.
        contents = parcel.opening(again=self._job.fleet.mode == "continuous" and not parcel.setup)
        if self.metered and not parcel.setup:
            size = len(parcel.content) + parcel.count * self._letter_framing
            self._course.broadcasts.spend(size, math.inf, self._course.clock)
            listeners = [member for member in listeners if signed or not member.catching_up]
        for member in listeners if parcel.may_be_pulled else ():
            self._note_push(member, parcel)
        few = len(listeners) <= _LETTERS_UP_TO_DEVICES and len(parcel.content) <= _LETTERS_UP_TO_BYTES
        if self.metered or (few and not signed):
            for member in listeners:
                self._deliver(member, contents, setup=parcel.setup)
            return
        topic = self.topics.everyone
        frames = [seal_broadcast(self._keys.signer, self._keys.fleet_key, topic, each) for each in contents]
        self._outgoing += [(topic, None, frame) for frame in frames]
        size = sum(publish_bytes(topic, len(frame)) for frame in frames)
        for member in listeners:
            self.count(member, PUBACK_BYTES * len(frames), size, setup=parcel.setup)

    def room_for(self, member: Member) -> float:
        """The largest message that the device's budget allows now."""
        left = (member.received or budget.Ledger()).left(self._down_limit, self._course.clock)
        return budget.payload_within(left - budget.FRAMING_BYTES, self._job)

    @property
    def can_broadcast(self) -> bool:
        limit = budget.limit_of(self._job, budget.NEWS_SHARE)
        return self._course.broadcasts.left(limit, self._course.clock) > 2 * budget.FRAMING_BYTES

    def count(self, member: Member, up: int, down: int, *, setup: bool = False) -> None:
        course, peer = self._course, self._peer(member)
        pings = PING_BYTES * int((course.clock - peer.last_frame_at) // budget.KEEPALIVE_S) * member.online
        peer.last_frame_at = course.clock
        set_up, down = (down, 0) if setup else (0, down)
        for totals in (member, course):
            totals.bytes_up += up + pings
            totals.bytes_down += down + pings
            totals.bytes_setup += set_up
        self._roster.touch(member)

    def count_connection(self, member: Member) -> None:
        will = blank_will(self.topics, member.name)
        subscriptions = subscriptions_of(self.topics, member.name)
        self.count(member, *connect_bytes(self.topics.client_id(member.name), will, subscriptions))
        self._peer(member).assembler.reconnected()

    def count_fedavg(self, models: int) -> None:
        parts = math.ceil(self._model_bytes / self._job.fleet.part_bytes)
        self._course.bytes_fedavg += models * (self._model_bytes + 100 * parts)

    def chase_stalled(self) -> None:
        for name in self._assembling:
            member = self._roster.members[name]
            for want in self._peers[name].assembler.overdue(self._course.clock) if member.online else ():
                self.send(member, want)

    def forget(self, name: str) -> None:
        self._peers.pop(name, None)
        self._assembling_bytes -= self._assembling.pop(name, 0)

    @property
    def has_outgoing(self) -> bool:
        return bool(self._outgoing)

    def drain(self, most: int | None) -> list[Publish]:
        count = len(self._outgoing) if most is None else min(most, len(self._outgoing))
        oldest = (self._outgoing.popleft() for _ in range(count))
        return [
            Publish(topic, seal(key, topic, content) if key else content) for topic, key, content in oldest
        ]

    def _peer(self, member: Member) -> _Peer:
        if member.name not in self._peers:
            key = self._keys.device_key(member.name, member.salt)
            assembler = Assembler(self._largest, self._job.fleet.retry_s)
            self._peers[member.name] = _Peer(key, assembler, self._course.clock)
        return self._peers[member.name]

    def _limit_rate(self, peer: _Peer) -> None:
        earned = (self._course.clock - peer.allowance_at) * limits.MESSAGES_A_SECOND
        peer.allowance = min(peer.allowance + earned, 2 * limits.MESSAGES_A_SECOND)
        peer.allowance_at = self._course.clock
        if peer.allowance < 1:
            raise Refusal("too many messages a second")
        peer.allowance -= 1

    def _assemble(self, member: Member, peer: _Peer, piece: Part | Offer) -> FromDevice | None:
        try:
            result = peer.assembler.take(piece, self._course.clock)
        finally:
            self._assembling_bytes -= self._assembling.pop(member.name, 0)
            held = peer.assembler.held_bytes
            if held or peer.assembler.wake_at < math.inf:
                self._assembling[member.name] = held
                self._assembling_bytes += held
        while self._assembling_bytes > _ASSEMBLY_BYTES:
            self.forget(next(iter(self._assembling)))  # it is offered again, since it was not acknowledged
        if isinstance(result, Want):
            self.send(member, result)
        return messages.from_device(result) if isinstance(result, bytes) else None

    def _note_push(self, member: Member, parcel: Parcel) -> bool:
        """Whether the device may have it already: its hello may have crossed the parcel on the way."""
        if not parcel.may_be_pulled:
            return False
        peer = self._peer(member)
        pushed = peer.pushed_setup if parcel.setup else peer.pushed_news
        if parcel.name in pushed:
            return True
        pushed[:] = [*pushed, parcel.name][-_PUSHES_REMEMBERED:]
        return False

    def _keep(self, parcel: Parcel) -> None:
        if not parcel.may_be_pulled:
            return
        if parcel.name in self._parcels:
            self._parcels.move_to_end(parcel.name)
            return
        self._parcels[parcel.name] = parcel
        kept = sum(len(each.content) for each in self._parcels.values())
        while len(self._parcels) > _PARCELS_KEPT and kept > _PARCEL_BYTES_KEPT:
            kept -= len(self._parcels.popitem(last=False)[1].content)

    def _deliver(self, member: Member, contents: list[bytes], *, setup: bool) -> None:
        topic, key = self.topics.down(member.name), self._peer(member).key
        for content in contents:
            size = publish_bytes(topic, SEAL_BYTES + len(content))
            if self.metered and not setup:
                member.received = member.received or budget.Ledger()
                if not member.received.spend(size + PUBACK_BYTES, self._down_limit, self._course.clock):
                    member.error = OVER_BUDGET
                    return
            self._outgoing.append((topic, key, content))
            self.count(member, PUBACK_BYTES, size, setup=setup)
