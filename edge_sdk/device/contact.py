"""When a device says hello: when polled, when an answer is overdue, and as a heartbeat."""

import math

from edge_sdk.job import FleetSpec
from edge_sdk.wire.messages import Poll
from edge_sdk.wire.patience import patience_s

_STARTS_REMEMBERED = 16


class Contact:
    def __init__(self) -> None:
        self.tries = 0
        """Hellos since anything last moved."""
        self._wanted = False
        self._retry_at = self._heartbeat_at = math.inf
        self._polls: dict[bytes, int] = {}

    @property
    def wake_at(self) -> float:
        return min(self._retry_at, self._heartbeat_at)

    def hello_is_due(self, now: float) -> bool:
        return self._wanted or now >= self.wake_at

    def want_hello(self, *, afresh: bool = False) -> None:
        self._wanted = True
        if afresh:
            self.tries = 0

    def on_poll(self, poll: Poll) -> None:
        if poll.number > self._polls.get(poll.start, 0):
            self._polls = dict([*self._polls.items()][1 - _STARTS_REMEMBERED :]) | {poll.start: poll.number}
            self._wanted = True

    def on_hello(self, now: float, fleet: FleetSpec) -> None:
        self._wanted, self._retry_at = False, math.inf
        self.tries += 1
        self.on_spoke(now, fleet)

    def on_spoke(self, now: float, fleet: FleetSpec) -> None:
        self._heartbeat_at = now + fleet.heartbeat_s

    def await_answer(self, now: float, fleet: FleetSpec, *, prompt: bool) -> None:
        if self._retry_at == math.inf:
            self._retry_at = now + patience_s(fleet.retry_s, self.tries, fleet.heartbeat_s, prompt=prompt)

    def stop_waiting(self) -> None:
        self._retry_at, self.tries = math.inf, 0

    def stop_timers(self) -> None:
        self._retry_at = self._heartbeat_at = math.inf
