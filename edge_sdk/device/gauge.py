"""Keeps a real device's profile up to date, spending as few bytes on it as it can."""

import math

from edge_sdk.budget import DAY_S
from edge_sdk.device.core import DeviceCore
from edge_sdk.mqtt.hub import Hub, Link
from edge_sdk.profiling import cpu_mhz, probe_kbit_s
from edge_sdk.wire.messages import Profile

_PROBE_BYTES = 3_500
_TIMEABLE_BYTES = 4_000
_TIMEABLE_TURN_S = 0.5


class Gauge:
    def __init__(self, core: DeviceCore, hub: Hub, link: Link, now: float) -> None:
        self._core, self._hub, self._link = core, hub, link
        self._top_mhz = cpu_mhz() or 0.0
        self._speed = self._best_speed = 0.0
        self._kbit_s = float(core.progress.kbit_s)
        self._timed_at = now if self._kbit_s else -math.inf
        self._last_estimate: float | None = None
        self._bytes_before = 0
        self._download_began: float | None = None
        self._update()

    def on_received(self, now: float) -> None:
        """The bundle has to cross the link anyway, so timing it gives a first bandwidth for nothing."""
        if self._kbit_s:
            return
        if self._download_began is None:
            self._download_began = now
        size = self._link.bytes_received - self._bytes_before
        if self._core.replica.kit and size >= _TIMEABLE_BYTES:
            self._take_bandwidth(size / 125 / max(now - self._download_began, 1e-3), now)

    def on_disconnected(self) -> None:
        self._download_began, self._bytes_before = None, self._link.bytes_received

    def on_trained(self, samples: float, seconds: float) -> None:
        if samples:
            self._speed = samples / seconds
            # Shorter turns are too noisy to show throttling.
            self._best_speed = max(self._best_speed, self._speed) if seconds > _TIMEABLE_TURN_S else 0.0
            self._update()

    def refresh(self, now: float) -> None:
        """Real uploads time the link. A probe is sent only after a day without one large enough."""
        core, link = self._core, self._link
        if link.kbit_s and link.kbit_s != self._last_estimate:
            self._last_estimate = link.kbit_s
            self._take_bandwidth(link.kbit_s, now)
        elif core.replica.kit and core.welcomed and now > self._timed_at + DAY_S:
            self._timed_at = now
            if core.channel.spend(_PROBE_BYTES):
                self._last_estimate, spent = probe_kbit_s(self._hub, link, core.channel.probe_topic)
                core.probe_bytes += spent
                self._take_bandwidth(self._last_estimate or self._kbit_s, now)

    def _take_bandwidth(self, kbit_s: float, now: float) -> None:
        self._kbit_s, self._timed_at = kbit_s, now
        self._core.progress.kbit_s = math.ceil(kbit_s)
        self._update()

    def _update(self) -> None:
        # A throttled Pi reports its full frequency, but trains more slowly than it has.
        throttle = self._speed / self._best_speed if self._best_speed else 1.0
        mhz = (self._top_mhz or self._core.fleet.reference_mhz * (throttle < 1)) * throttle
        self._core.profile = Profile(round(mhz), round(self._speed), math.ceil(self._kbit_s))
