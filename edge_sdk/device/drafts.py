"""Which of a device's files are due to be written. Writes are rare, to spare its SD card."""

import math
from collections.abc import Callable

from edge_sdk import stored
from edge_sdk.device.state import BRIEFING, BUNDLE, METER, STATE, Meter, Saved
from edge_sdk.wire.messages import Briefing


class Drafts:
    def __init__(self, *, kept: bool) -> None:
        """Unless they are `kept`, as on a virtual device, none is even made."""
        self.state_changed = True
        """Set once a turn. A newer model alone can wait, being cheap to fetch again."""
        self._kept = kept
        self._files: dict[str, bytes] = {}
        self._metered_hour = math.inf

    def add_bundle(self, content: bytes) -> None:
        if self._kept:
            self._files[BUNDLE] = content

    def add_briefing(self, briefing: Briefing | None) -> None:
        if self._kept:
            self._files[BRIEFING] = stored.pack(briefing)

    def add_meter(self, meter: Meter, *, spent: bool) -> None:
        hour = meter.clock // 3600
        if self._kept and (spent or hour != self._metered_hour):
            self._files[METER], self._metered_hour = stored.pack(meter), hour

    def take(self, state: Callable[[], Saved]) -> dict[str, bytes]:
        files, self._files = self._files, {}
        if self._kept and self.state_changed:
            files[STATE], self.state_changed = stored.pack(state()), False
        return files
