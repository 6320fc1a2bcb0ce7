"""Every message, as a MessagePack array that starts with its tag. docs/protocol.md tells how they combine."""

import math
import struct
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from edge_sdk import limits
from edge_sdk.data.metrics import Tally
from edge_sdk.data.statistics import Statistics, Sums
from edge_sdk.errors import Refusal
from edge_sdk.policy.contract import Reason

T = TypeVar("T")
Number = Annotated[int, msgspec.Meta(ge=0, le=2**48)]
Short = Annotated[bytes, msgspec.Meta(max_length=64)]
Text = Annotated[str, msgspec.Meta(max_length=300)]
PartIndex = Annotated[int, msgspec.Meta(ge=0, lt=limits.PARTS)]
MOST_WANTED = 128
DIGEST_BYTES = 4
"""Digests inside authenticated messages only have to catch accidents."""


class Message(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    pass


class Profile(msgspec.Struct, frozen=True, array_like=True):
    """0 stands for not measured."""

    cpu_mhz: Number = 0
    samples_per_s: Number = 0
    kbit_s: Number = 0


class Figures(NamedTuple):
    distance: float
    threshold: float
    loss: float
    score: float

    def packed(self) -> bytes:
        halves = [math.copysign(_HALF_MAX, each) if abs(each) > _HALF_MAX else each for each in self[:3]]
        return _FIGURES.pack(*halves, self.score)

    @classmethod
    def unpacked(cls, content: bytes) -> "Figures":
        return cls(*_FIGURES.unpack(content))


_FIGURES = struct.Struct("<eeef")
_HALF_MAX = 65504.0


class Hello(Message, frozen=True, tag=1):
    """Where a device stands. It is the cure for every loss: the answer brings what the device lacks."""

    number: Number
    link: Short
    bundle: Short
    briefed: bool
    round: Number
    """The round that its model starts; 0 when it has none to trust."""
    profile: Profile
    probe_bytes: Number = 0
    tally: Tally | None = None
    sums: Sums | Number | None = None
    """In place of large sums that have not changed, the number of the hello that carried them."""


class Report(Message, frozen=True, tag=2):
    """The result of a turn: an update, or a notice of silence."""

    serial: Number
    round: Number
    reason: Reason
    figures: Annotated[bytes, msgspec.Meta(min_length=_FIGURES.size, max_length=_FIGURES.size)]
    samples: Number
    update: bytes | None = None
    tally: Tally | None = None
    profile: Profile | None = None
    noisy_releases: Number = 0
    error: Text = ""


class Bye(Message, frozen=True, tag=3):
    """Also the last will."""

    link: Short


class Welcome(Message, frozen=True, tag=4):
    link: Short
    hello: Number
    """The highest hello number seen. A device that lost its state counts on from it."""
    accepted: bool
    bundle: Short
    round: Number
    """0 before the job starts."""
    serial: Number
    stored: Number
    """The serials of the last report seen, and of the last update stored."""
    answered: Number
    noisy_releases: Number = 0
    full: bool = False
    """It can take no further update from this device before the next merge."""


class Ack(Message, frozen=True, tag=5):
    serial: Number
    refusal: Text = ""


class Poll(Message, frozen=True, tag=6):
    """Asks for a hello."""

    start: Short
    """Random for each start of the aggregator."""
    number: Number


class SignedBundle(Message, frozen=True, tag=7):
    deflated: bytes
    signature: Short


class Briefing(Message, frozen=True, tag=8):
    """Opens round 1."""

    statistics: Statistics
    wants_tallies: bool
    test_model: bytes | None


class Step(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    round: Number
    """The round it opens."""
    change: bytes = b""
    digest: Short = b""
    advice: bytes = b""


class Steps(Message, frozen=True, tag=9):
    steps: tuple[Step, ...]


class Snapshot(Message, frozen=True, tag=10):
    round: Number
    weights: bytes
    advice: bytes
    rolled_back_at: Number
    """What a device learnt before this round is to be forgotten."""


class Part(Message, frozen=True, tag=11):
    parcel: Short
    index: PartIndex
    count: Annotated[int, msgspec.Meta(ge=1, le=limits.PARTS)]
    content: Annotated[bytes, msgspec.Meta(min_length=1, max_length=limits.PART_BYTES)]
    ends_burst: Number | None = None


class Offer(Message, frozen=True, tag=12):
    """Names a parcel that the receiver may already hold some of."""

    parcel: Short
    count: Annotated[int, msgspec.Meta(ge=1, le=limits.PARTS)]


class Want(Message, frozen=True, tag=13):
    """With no indices it only asks for a Drained, which tells a loss from a slow link."""

    parcel: Short
    burst: Number
    indices: Annotated[tuple[PartIndex, ...], msgspec.Meta(max_length=MOST_WANTED)]


class Drained(Offer, frozen=True, tag=14):
    """Answers an empty Want: all that was sent of this burst has gone before."""

    burst: Number


class WelcomeForSums(Welcome, frozen=True, tag=15):
    """A welcome that asks for the sums again: the hello said to carry them never came."""


_Transfer = Part | Offer | Want | Drained
FromDevice = Hello | Report | Bye | _Transfer
FromAggregator = (
    Welcome | WelcomeForSums | Ack | Poll | SignedBundle | Briefing | Steps | Snapshot | _Transfer
)

encode = msgspec.msgpack.Encoder().encode
_from_device: msgspec.msgpack.Decoder[FromDevice] = msgspec.msgpack.Decoder(FromDevice)
_from_aggregator: msgspec.msgpack.Decoder[FromAggregator] = msgspec.msgpack.Decoder(FromAggregator)


def _decode(decoder: "msgspec.msgpack.Decoder[T]", content: bytes) -> T:
    try:
        return decoder.decode(content)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # The decoder's own words may quote the content.
        raise Refusal("malformed message") from error


def from_device(content: bytes) -> FromDevice:
    return _decode(_from_device, content)


def from_aggregator(content: bytes) -> FromAggregator:
    return _decode(_from_aggregator, content)
