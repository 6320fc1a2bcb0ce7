"""The parts that a policy is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.policy.contract import Memory, Reason, Setting, Turn


@dataclass(frozen=True)
class Progress:
    """What a device has to show after a round's training."""

    setting: Setting
    turn: Turn
    trained: Floats
    update: Floats
    """What an upload would carry, before coding."""
    loss: float
    score: float
    waited: int
    """Turns since the last upload, this one included."""


@dataclass(frozen=True)
class Verdict:
    send: bool
    reason: Reason
    distance: float = 0.0
    threshold: float = 0.0
    if_sent: Memory = field(default_factory=dict)
    """Remembered only if the upload takes place: the byte budget may still forbid it."""

    @classmethod
    def comparing(cls, distance: float, threshold: float, if_sent: Memory | None = None) -> "Verdict":
        send = distance >= threshold
        reason = Reason.OVER_THRESHOLD if send else Reason.UNDER_THRESHOLD
        return cls(send, reason, distance, threshold, if_sent or {})


Trigger = Callable[[Progress, Memory], Verdict]


@dataclass(frozen=True)
class Room:
    """What a codec may use for one message."""

    max_bytes: int | None
    """A codec that cannot go coarser may ignore this: a message that is too long is not sent."""
    random: Callable[[], np.random.Generator]


class Codec(Protocol):
    def encode(self, update: Floats, room: Room) -> bytes: ...

    def decode(self, payload: bytes) -> Floats:
        """Bit-identical on every CPU. Raises Refusal for malformed bytes."""


class Silent(Enum):
    """What becomes of a device that does not upload."""

    DROP = "left out of the mean"
    REUSE = "the global model stands in for it"


@dataclass(frozen=True)
class Policy:
    trigger: Trigger
    silent: Silent
    up: Callable[[Setting], Codec]
    down: Callable[[Setting], Codec]
    feedback: bool = False
    """What the codecs leave out is added to the next message."""
