"""Messages too large for one frame. The receiver pulls them burst by burst, so a slow link never has
more than one burst queued, and a transfer resumes where a cut left it."""

import hashlib
import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from edge_sdk import limits
from edge_sdk.errors import FedrhbError, Refusal
from edge_sdk.wire.messages import MOST_WANTED, Drained, Message, Offer, Part, Want, encode

BURST_BYTES = 256 * 2**10
_CHEAP_BYTES = 2_048
_TRANSFERS_A_PEER = 3
_MOST_STALLS = 6


def is_dear(content: bytes) -> bool:
    """Whether asking first costs far less than sending it twice."""
    return len(content) > _CHEAP_BYTES


def name_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


class Parcel:
    """An encoded message on its way out. It is named by its content, so a restart does not rename it."""

    def __init__(self, message: Message, part_bytes: int, *, setup: bool = False) -> None:
        self.content = encode(message)
        self.setup = setup
        size = len(self.content)
        if size > limits.MESSAGE_BYTES:
            raise FedrhbError(f"a message of {size:,} bytes is past the limit of {limits.MESSAGE_BYTES:,}")
        self._part_bytes = max(part_bytes, math.ceil(size / limits.PARTS))
        self.count = math.ceil(size / self._part_bytes)

    @cached_property
    def name(self) -> bytes:
        return name_of(self.content)

    def opening(self, *, again: bool = False) -> list[bytes]:
        """The frames that start the transfer; `again` when the receiver may hold parts already."""
        if self.count == 1:
            return [self.content]
        return self.offer() if again else self._first_burst

    def offer(self) -> list[bytes]:
        return [encode(Offer(self.name, self.count))]

    @property
    def may_be_pulled(self) -> bool:
        return self.count > 1 or is_dear(self.content)

    @cached_property
    def _first_burst(self) -> list[bytes]:
        return self._parts(self._burst_of(range(self.count)), 0)

    def answer(self, want: Want) -> list[bytes]:
        if not want.indices:
            return [encode(Drained(self.name, self.count, want.burst))]
        if max(want.indices) >= self.count:
            raise Refusal("asked for a part that does not exist")
        return self._parts(self._burst_of(want.indices), want.burst)

    def _burst_of(self, indices: Iterable[int]) -> Iterable[int]:
        return itertools.islice(indices, min(BURST_BYTES // self._part_bytes, MOST_WANTED))

    def _parts(self, indices: Iterable[int], burst: int) -> list[bytes]:
        chosen, size = list(indices), self._part_bytes
        return [
            encode(Part(self.name, i, self.count, self.content[i * size : (i + 1) * size], ends))
            for i, ends in zip(chosen, [None] * (len(chosen) - 1) + [burst], strict=True)
        ]


@dataclass
class _Transfer:
    count: int
    heard_at: float
    patience: float
    parts: dict[int, bytes] = field(default_factory=dict)
    size: int = 0
    burst: int = 0
    stalls: int = 0
    first_missing: int = 0

    @property
    def stalls_at(self) -> float:
        return self.heard_at + self.patience if self.stalls < _MOST_STALLS else math.inf

    def want(self, parcel: bytes, most: int) -> Want:
        self.burst += 1
        missing = (i for i in range(self.first_missing, self.count) if i not in self.parts)
        return Want(parcel, self.burst, tuple(itertools.islice(missing, most)))


class Assembler:
    """Puts one peer's parcels together. Memory is taken only as authenticated parts arrive."""

    def __init__(self, largest: int, patience: float) -> None:
        self.patience = patience
        self._largest = largest
        self._transfers: dict[bytes, _Transfer] = {}
        self._finished: deque[bytes] = deque(maxlen=8)

    @property
    def wake_at(self) -> float:
        return min((transfer.stalls_at for transfer in self._transfers.values()), default=math.inf)

    @property
    def held_bytes(self) -> int:
        return sum(transfer.size for transfer in self._transfers.values())

    def take(self, piece: Part | Offer, now: float) -> bytes | Want | None:
        """The whole message once complete, or the request to send next, if any."""
        if isinstance(piece, Offer):
            return self._offered(piece, now)
        if piece.parcel in self._finished:
            return None
        if (piece.count - 1) * len(piece.content) > self._largest:
            raise Refusal("message too large")
        transfer = self._transfer_of(piece, now)
        if piece.index >= transfer.count or transfer.size + len(piece.content) > self._largest:
            del self._transfers[piece.parcel]
            raise Refusal("parts do not fit together")
        if piece.index not in transfer.parts:
            transfer.parts[piece.index] = piece.content
            transfer.size += len(piece.content)
            while transfer.first_missing in transfer.parts:
                transfer.first_missing += 1
        if len(transfer.parts) == transfer.count:
            return self._complete(piece.parcel)
        # Patience follows the link: a slow one keeps what it earned, a cut is soon forgotten.
        transfer.patience = max(self.patience, min(transfer.patience, 3 * (now - transfer.heard_at)))
        transfer.heard_at, transfer.stalls = now, 0
        if piece.ends_burst != transfer.burst:
            return None
        return transfer.want(piece.parcel, min(BURST_BYTES // len(piece.content), MOST_WANTED))

    def overdue(self, now: float) -> list[Want]:
        """Asks for no part yet: if the link is merely slow, they are still on their way."""
        wants = []
        for parcel, transfer in self._transfers.items():
            if now >= transfer.stalls_at:
                transfer.heard_at, transfer.patience = now, 2 * transfer.patience
                transfer.stalls += 1
                wants.append(Want(parcel, transfer.burst, ()))
        return wants

    def reconnected(self) -> None:
        """Whatever was on its way is lost, so the next offer is taken up at once."""
        for transfer in self._transfers.values():
            transfer.stalls = _MOST_STALLS

    def _offered(self, offer: Offer, now: float) -> Want | None:
        under_way = self._transfers.get(offer.parcel)
        if isinstance(offer, Drained):
            if under_way is None or under_way.burst != offer.burst:
                return None
            under_way.heard_at, under_way.patience = now, self.patience  # lossy, then, and not slow
            return under_way.want(offer.parcel, 1)
        if offer.parcel in self._finished:
            self._finished.remove(offer.parcel)
        if under_way and under_way.parts and not under_way.stalls:
            return None
        if under_way and under_way.stalls < _MOST_STALLS:
            return Want(offer.parcel, under_way.burst, ())  # what it asked for may be queued behind this
        transfer = self._transfer_of(offer, now)
        transfer.heard_at, transfer.patience, transfer.stalls = now, self.patience, 0
        return transfer.want(offer.parcel, 1)

    def _transfer_of(self, piece: Part | Offer, now: float) -> _Transfer:
        transfer = self._transfers.pop(piece.parcel, None)
        if transfer is None or transfer.count != piece.count:
            transfer = _Transfer(piece.count, now, self.patience)
        self._transfers[piece.parcel] = transfer
        if len(self._transfers) > _TRANSFERS_A_PEER:
            del self._transfers[next(iter(self._transfers))]
        return transfer

    def _complete(self, parcel: bytes) -> bytes:
        transfer = self._transfers.pop(parcel)
        content = b"".join(transfer.parts[index] for index in range(transfer.count))
        if name_of(content) != parcel:
            raise Refusal("parts do not fit together")
        self._finished.append(parcel)
        return content
