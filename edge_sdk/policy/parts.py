"""The parts that a policy is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import msgspec
import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import LocalData, Member, Memory, Reason, Setting, Turn


class Progress(msgspec.Struct, frozen=True):
    """What a device has to show after a round's training."""

    setting: Setting
    turn: Turn
    trained: Floats
    update: Floats
    """What an upload would carry, before coding."""
    length: float
    """Of the update."""
    loss: float
    score: float
    waited: int
    """Turns since the last upload, this one included."""


class Verdict(msgspec.Struct, frozen=True):
    send: bool
    reason: Reason
    distance: float = 0.0
    threshold: float = 0.0
    if_sent: Memory = msgspec.field(default_factory=dict)
    """Remembered only if the upload takes place: the byte budget may still forbid it."""

    @classmethod
    def comparing(cls, distance: float, threshold: float, if_sent: Memory | None = None) -> "Verdict":
        send = distance >= threshold
        reason = Reason.OVER_THRESHOLD if send else Reason.UNDER_THRESHOLD
        return cls(send, reason, distance, threshold, if_sent or {})


Trigger = Callable[[Progress, Memory], Verdict]


class Occasion(msgspec.Struct, frozen=True):
    """What a codec knows of the message it writes."""

    round: int
    max_bytes: int | None
    """A codec that cannot go coarser may ignore this: a message that is too long is not sent."""
    advice: bytes
    """On a device, the aggregator's latest."""
    random: Callable[[], np.random.Generator]


class Codec(Protocol):
    """`model` is the global model. A late upload is decoded with a newer one than it was coded with.

    A codec that can refuse bad bytes faster than it decodes them may add `check(payload)`.
    """

    def encode(self, update: Floats, model: Floats, occasion: Occasion) -> bytes: ...

    def decode(self, payload: bytes, model: Floats) -> Floats:
        """Bit-identical on every CPU. Raises Refusal for malformed bytes."""


class Silence:
    """What a silent round means. This one leaves the device out of the mean, and, unless the policy
    has feedback, discards its work."""

    carry = 1.0
    """With feedback, the share of what a broadcast left out that the aggregator adds to the next."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def start(self, turn: Turn, memory: Memory) -> Floats:
        """The weights that a device trains from."""
        return turn.model

    def pending(self, moved: Floats, memory: Memory) -> Floats:
        """What an upload would carry, given how far the trained weights are from the global model."""
        return moved + memory["unsent"] if "unsent" in memory else moved

    def remember(self, unsent: Floats, model: Floats, memory: Memory) -> None:
        """With feedback, given what this turn's upload, if any, did not carry."""
        memory["unsent"] = unsent

    def gain(self, round: int, sent: float, memory: Memory) -> float:
        """What the mean of the uploads is multiplied by, when they hold this share of the fleet's weight."""
        return 1.0

    def accelerate(self, step: Floats, round: int, memory: Memory) -> Floats:
        """The step of the trained weights, with whatever makes up for the rounds spent in silence."""
        return step

    def release(self, round: int, sent: float, memory: Memory) -> bool:
        """Whether the aggregator broadcasts what it has gathered."""
        return sent > 0


class Weighting:
    """How much each device counts. This one goes by sample counts alone."""

    tolerance = 10.0
    """An update may be this many times the typical length,"""
    tolerance_opposed: float | None = None
    """and this many if it points against the others."""
    tolerance_samples = 10
    """No device counts for more samples than this many times the fleet's upper quartile."""
    finds_loners = False
    """See `loners`. A fleet with one counts as wholly disagreeing."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting

    def score(self, turn: Turn, data: LocalData, memory: Memory) -> float:
        """The device's data quality."""
        return 1.0

    def trust(self, members: Mapping[str, Member]) -> Mapping[str, float]:
        """What sample counts are multiplied by; 1 for devices not named."""
        return {}

    def advice(self, members: Mapping[str, Member], memory: Memory) -> bytes:
        """What devices are told along with a change."""
        return b""


@dataclass(frozen=True)
class Policy:
    trigger: Trigger
    silence: Callable[[Setting], Silence]
    up: Callable[[Setting], Codec]
    down: Callable[[Setting], Codec]
    weighting: Callable[[Setting], Weighting] = Weighting
    feedback: bool = False
    """What the codecs leave out is added to the next message."""
    wants_test_model: bool = False
    """Each device is sent the aggregator's test model, which costs it a model's bytes once."""
