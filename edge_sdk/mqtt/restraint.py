"""What keeps a failing link from spending a month's data in a day."""

import math
import random

from edge_sdk.mqtt.meter import LARGE_BYTES

STEADY_S = 10.0
_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_UNREACHABLE_S = 30.0
_LONGEST_WAIT_S = 600.0
_STRIKES = 4
_FIRST_HOLD_S = 300.0
_LONGEST_HOLD_S = 6 * 3600.0


def _doubled(first: float, times: int, longest: float) -> float:
    return min(first * 2.0 ** min(times, 30), longest)


class Backoff:
    """How long to wait before the next attempt, with jitter so that a fleet does not return at once."""

    def __init__(self) -> None:
        self._unreachable = 0
        self._brief = 0

    def after_unreachable(self) -> float:
        """Such an attempt costs next to nothing, so the wait stays short."""
        self._unreachable += 1
        wait = _doubled(_FIRST_WAIT_S, self._unreachable - 1, _LONGEST_WAIT_UNREACHABLE_S)
        return wait * random.uniform(0.6, 1)

    def after_connection(self, lasted: float) -> float:
        self._unreachable = 0
        self._brief = 1 if lasted >= STEADY_S else self._brief + 1
        return _doubled(_FIRST_WAIT_S, self._brief - 1, _LONGEST_WAIT_S) * random.uniform(0.6, 1)


class SizeGuard:
    """Notices a broker that hangs up on messages of some size, and holds those back."""

    def __init__(self) -> None:
        self.suspect = math.inf
        self._strikes = 0
        self._held_until = 0.0

    def holding(self, now: float) -> bool:
        return now < self._held_until

    def allows(self, size: int, now: float) -> bool:
        return size < self.suspect or not self.holding(now)

    def acknowledged(self, size: int) -> None:
        if size >= self.suspect:
            self.suspect, self._strikes, self._held_until = math.inf, 0, 0.0

    def dropped(self, largest_in_flight: int, now: float) -> None:
        if largest_in_flight < LARGE_BYTES:
            return
        self.suspect = min(self.suspect, largest_in_flight)
        self._strikes += 1
        if self._strikes >= _STRIKES:
            self._held_until = now + _doubled(_FIRST_HOLD_S, self._strikes - _STRIKES, _LONGEST_HOLD_S)
