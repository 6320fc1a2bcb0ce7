"""The daily byte budget. Each side meters what it sends, against its own share."""

import math

import msgspec

from edge_sdk.job import Job
from edge_sdk.mqtt.sizes import PING_BYTES, PUBACK_BYTES, publish_bytes

DAY_S = 86_400
_HOURS = 25
"""This many hourly buckets cover any 24 hours, wherever they start."""
KEEPALIVE_S = 60
UP_SHARE = DOWN_SHARE = 0.5
NEWS_SHARE = 0.35
"""The part of DOWN_SHARE that model changes may take. The rest is for replies and catching up."""
FRAMING_BYTES = 220
"""About the most that a report and its answer take beyond their payloads."""


def cost(topic: str, frame: bytes) -> int:
    return publish_bytes(topic, len(frame)) + PUBACK_BYTES


def limit_of(job: Job, share: float) -> float:
    """Keepalive pings come off the top, since nobody can hold them back."""
    if job.fleet.daily_bytes is None:
        return math.inf
    return share * (job.fleet.daily_bytes - 2 * PING_BYTES * (DAY_S // KEEPALIVE_S + 1))


def payload_within(size: float, job: Job) -> float:
    """What fits in this many bytes, beside the framing of its parts."""
    return max(0.0, (size - FRAMING_BYTES) / (1 + FRAMING_BYTES / job.fleet.part_bytes))


def affordable_heartbeat_s(job: Job) -> float:
    """Heartbeats may take a twentieth of the budget."""
    return max(job.fleet.heartbeat_s, DAY_S * FRAMING_BYTES / limit_of(job, 0.05))


class Ledger(msgspec.Struct, array_like=True):
    """Bytes by the hour of running time. Wall clocks cannot be trusted, so downtime earns nothing."""

    hours: dict[int, int] = {}

    def left(self, limit: float, clock: float, hours: int = _HOURS) -> float:
        return limit - sum(spent for hour, spent in self.hours.items() if hour > clock // 3600 - hours)

    def spend(self, size: int, limit: float, clock: float) -> bool:
        """Books the bytes, unless they would pass the limit."""
        if limit < math.inf and size > self.left(limit, clock):
            return False
        hour = int(clock // 3600)
        if hour not in self.hours:
            self.hours = {past: spent for past, spent in self.hours.items() if past > hour - _HOURS}
        self.hours[hour] = self.hours.get(hour, 0) + size
        return True

    def allowance(self, job: Job, share: float, clock: float, round_: int) -> int | None:
        """The most that this turn's payload may take, leaving the turns to come their part."""
        if job.fleet.daily_bytes is None:
            return None
        limit = limit_of(job, share)
        turns = math.inf if job.rounds is None else job.rounds - round_ + 1
        if job.fleet.mode == "rounds":
            left = self.left(limit, clock)
            spare = left - min(left / 2, turns * FRAMING_BYTES)
            # Most turns are silent, so one that speaks may take several turns' worth.
            payload = spare / min(max(1, turns / 4), 8)
        else:
            # Half may go at once; the rest is earned hour by hour, and a tenth is kept for heartbeats.
            payload = min(
                self.left(limit * (0.4 + hours / 50), clock, hours) for hours in range(1, _HOURS + 1)
            )
        return int(payload_within(payload, job))
