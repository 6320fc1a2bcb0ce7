"""Any number of MQTT clients behind one call to `poll`."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.link import Attempts, Connected, Disconnected, Event, Link, Received, Terms
from edge_sdk.mqtt.loop import Loop
from edge_sdk.wire.topics import Publish

__all__ = ["Connected", "Disconnected", "Event", "Hub", "Link", "Received", "raise_descriptor_limit"]

_ATTEMPTS_AT_ONCE = 32  # more would overflow a broker's listen queue
_CLOSE_S = 2.0


def raise_descriptor_limit() -> None:
    """For this process and those it starts."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (10_240, 2**18):  # macOS refuses more than the first, whatever its hard limit says
            with suppress(ValueError, OSError):
                allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))


class Hub:
    """For one thread. It may stay away from `poll` for as long as it likes: connections are kept
    alive meanwhile, and a lost one is made again at the next poll."""

    def __init__(self) -> None:
        raise_descriptor_limit()
        self._loop = Loop()
        self._attempts = Attempts()
        self._links: list[Link] = []
        self._woken = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """After a failure there is no goodbye, so that the broker publishes the wills."""
        deadline = time.monotonic() + _CLOSE_S
        try:
            for link in self._links:
                link.flush(deadline - time.monotonic())
                if failure is None:
                    link.close(0)
        finally:
            for link in self._links:
                link.abort()
            self._loop.close()

    def open(
        self,
        broker: Broker,
        client_id: str,
        subscriptions: Sequence[str],
        will: Callable[[], Publish] | None = None,
        *,
        keepalive: int = 60,
        qos: int = 1,
        patient: bool = True,
        may_connect: Callable[[], bool] | None = None,
    ) -> Link:
        """Connecting starts at the next poll, and only `poll` calls `may_connect` and then `will`.

        Unless the link is patient, `poll` raises FedrhbError if its first connection fails.
        `qos` is that of the subscriptions.
        """
        terms = Terms(broker.with_environment(), client_id, will, keepalive, qos, patient, may_connect)
        with self._loop.lock:
            if len(self._links).bit_count() == 1:  # at each doubling, to keep opening linear
                self._links = [link for link in self._links if not link.closed]
            self._links.append(Link(self._loop, self._attempts, terms, subscriptions))
            return self._links[-1]

    def poll(self, timeout: float) -> list[Event]:
        """Events in order, as soon as there are any; none after the timeout or a `wake`."""
        loop, attempts = self._loop, self._attempts
        deadline = time.monotonic() + timeout
        with loop.lock:
            while True:
                while attempts.due and len(attempts.under_way) < _ATTEMPTS_AT_ONCE:
                    attempts.due.popleft().attempt()
                loop.step(0 if self._has_news() else deadline - time.monotonic())
                if attempts.failures:
                    raise attempts.failures.popleft()
                if self._has_news() or time.monotonic() >= deadline:
                    self._woken = False
                    return loop.take_events()

    def flush(self, link: Link, timeout: float) -> bool:
        """As `link.flush`, but a `wake` ends the wait too, and is left for the next poll."""
        return link.flush(timeout, unless=lambda: self._woken)

    def wake(self) -> None:
        """Make the current or next poll return. Safe in another thread or a signal handler."""
        self._woken = True
        self._loop.ring()

    def _has_news(self) -> bool:
        return self._woken or self._loop.has_events or bool(self._attempts.failures)
