"""Sockets and timers for any number of links, at a cost that does not grow with the idle ones."""

import heapq
import itertools
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

AWAY_S = 0.5
_BUFFER_BYTES = 16 * 2**20
_EVENT_BYTES = 256
_AT_ONCE_S = 0.0002

Ready = list[tuple[selectors.SelectorKey, int]]


class Loop:
    """Runs in the caller's thread while the caller waits, and in a stand-in thread while it is away."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.selector = selectors.DefaultSelector()
        self.unwatched = 0.0
        """How long what is being read may have lain in its socket."""
        self._events: list[Any] = []
        self._buffered = 0
        self._timers: list[tuple[float, int, Callable[[float], None]]] = []
        self._order = itertools.count()
        self._handed_over: deque[Callable[[], None]] = deque()
        self._bell, self._button = socket.socketpair()
        self._bell.setblocking(False)
        self._button.setblocking(False)
        self.selector.register(self._bell, selectors.EVENT_READ, self._silence_bell)
        self._looked = self._left = time.monotonic()
        self._closed = threading.Event()
        self._crash: Exception | None = None
        self._stand_in = threading.Thread(target=self._stand_in_while_away, name="mqtt", daemon=True)
        self._stand_in.start()

    @property
    def full(self) -> bool:
        """Reading stops until the events are taken, which leaves the rest with the broker."""
        return self._buffered >= _BUFFER_BYTES

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def emit(self, event: object, size: int = 0) -> None:
        self._events.append(event)
        self._buffered += size + _EVENT_BYTES

    def take_events(self) -> list[Any]:
        events, self._events, self._buffered = self._events, [], 0
        return events

    def call_at(self, when: float, callback: Callable[[float], None]) -> None:
        heapq.heappush(self._timers, (when, next(self._order), callback))

    def hand_over(self, callback: Callable[[], None]) -> None:
        """From any thread."""
        self._handed_over.append(callback)
        self.ring()

    def ring(self) -> None:
        """End the current wait. Safe in any thread or signal handler."""
        with suppress(OSError):
            self._button.send(b"\0")

    def step(self, timeout: float) -> None:
        """Wait once and act on what is ready. The caller holds the lock."""
        if crash := self._crash:
            self._crash = None
            raise crash
        try:
            self._act(*self._wait(min(timeout, self._until_next_timer())))
        finally:
            self._left = time.monotonic()

    def close(self) -> None:
        self._closed.set()
        self.ring()
        self._stand_in.join()
        self._run_handed_over()
        self.selector.close()
        self._bell.close()
        self._button.close()

    def _until_next_timer(self) -> float:
        return self._timers[0][0] - time.monotonic() if self._timers else 3600.0

    def _wait(self, timeout: float) -> tuple[Ready, float]:
        if self.full:
            time.sleep(min(max(timeout, 0), 0.05))
            return [], 0.0
        start = time.monotonic()
        ready = self.selector.select(max(timeout, 0))
        looked, self._looked = self._looked, time.monotonic()
        return ready, 0.0 if self._looked - start > _AT_ONCE_S else start - looked

    def _act(self, ready: Ready, unwatched: float) -> None:
        self.unwatched = unwatched
        for key, mask in ready:
            if self.full:
                break
            key.data(mask)
        self._run_handed_over()
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            when, _, callback = heapq.heappop(self._timers)
            callback(when)

    def _run_handed_over(self) -> None:
        while self._handed_over:
            self._handed_over.popleft()()

    def _silence_bell(self, _mask: int) -> None:
        with suppress(BlockingIOError):
            self._bell.recv(4096)

    def _stand_in_while_away(self) -> None:
        while not self._closed.wait(AWAY_S / 2):
            try:
                while not self._closed.is_set() and self._caller_is_away():
                    # Waiting without the lock lets the caller come back at once.
                    left = self._left
                    ready, unwatched = self._wait(AWAY_S / 2)
                    if self.lock.acquire(blocking=False):
                        try:
                            if left == self._left:
                                self._act(ready, unwatched)
                        finally:
                            self.lock.release()
            except Exception as error:
                self._crash = error

    def _caller_is_away(self) -> bool:
        if time.monotonic() - self._left < AWAY_S or not self.lock.acquire(blocking=False):
            return False
        self.lock.release()
        return True
