"""When to ping a broker, and when to give it up."""

import math


class Pulse:
    def __init__(self, keepalive: int) -> None:
        self._keepalive = keepalive
        self.heard_at = self.spoke_at = 0.0
        self._pinged_at = math.inf

    @property
    def wake_at(self) -> float:
        awaits_answer = self._pinged_at < math.inf
        return self._keepalive + (self._pinged_at if awaits_answer else min(self.heard_at, self.spoke_at))

    def on_heard(self, now: float) -> None:
        """Any byte proves the broker alive: its answer to a ping may queue behind a slow download."""
        self.heard_at, self._pinged_at = now, math.inf

    def has_stopped(self, now: float) -> bool:
        return now - self._pinged_at >= self._keepalive

    def take_ping(self, now: float) -> bool:
        """Whether one is due, in which case it counts as sent."""
        due = self._pinged_at == math.inf and now >= self.wake_at
        if due:
            self._pinged_at = now
        return due
