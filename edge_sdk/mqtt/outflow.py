"""The messages that a broker has not acknowledged yet. A window of them is under way, and the rest wait."""

import time
from collections import deque
from collections.abc import Callable

from edge_sdk.wire.topics import Publish

_WINDOW = 64
_WINDOW_BYTES = 2**20


class Outflow:
    def __init__(self) -> None:
        self.backlog: deque[Publish] = deque()
        self._in_flight: dict[int, tuple[int, float]] = {}
        self._in_flight_bytes = 0

    def __len__(self) -> int:
        return len(self.backlog) + len(self._in_flight)

    @property
    def largest_in_flight(self) -> int:
        return max((size for size, _ in self._in_flight.values()), default=0)

    def fill_window(self, publish: Callable[[Publish], int]) -> None:
        """`publish` returns the packet's id."""
        while self.backlog and len(self._in_flight) < _WINDOW and self._in_flight_bytes < _WINDOW_BYTES:
            message = self.backlog.popleft()
            self._in_flight[publish(message)] = len(message.payload), time.monotonic()
            self._in_flight_bytes += len(message.payload)

    def acknowledged(self, packet_id: int) -> tuple[int, float]:
        """The message's size, and when it was sent."""
        size, sent = self._in_flight.pop(packet_id)
        self._in_flight_bytes -= size
        return size, sent
