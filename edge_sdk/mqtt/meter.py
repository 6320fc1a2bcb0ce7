"""A link's upward bandwidth, from how long the broker takes to acknowledge."""

from collections import deque

LARGE_BYTES = 1024
_MEMORY_BYTES = 2**18
_FASTEST_BYTES_A_SECOND = 125e6


class Meter:
    def __init__(self) -> None:
        self._round_trips: deque[float] = deque(maxlen=8)
        self._last_acknowledged = 0.0
        self._bytes = 0.0
        self._seconds = 0.0

    @property
    def kbit_s(self) -> float | None:
        if not self._bytes:
            return None
        return self._bytes / max(self._seconds, self._bytes / _FASTEST_BYTES_A_SECOND) * 8 / 1000

    def note(self, size: int, sent: float, acknowledged: float, unwatched: float) -> None:
        """The acknowledgement may have lain unread for up to `unwatched` seconds."""
        previous, self._last_acknowledged = self._last_acknowledged, acknowledged
        if unwatched > (acknowledged - sent) / 4:
            return
        if size < LARGE_BYTES:
            if previous <= sent:
                self._round_trips.append(acknowledged - sent)
            return
        # A part that queued behind another only began to travel when that one was through.
        start = max(sent + min(self._round_trips, default=0.0), previous)
        kept = min(0.95, max(0.5, 1 - size / _MEMORY_BYTES))
        self._bytes = self._bytes * kept + size
        self._seconds = self._seconds * kept + max(acknowledged - start, 0.0)
