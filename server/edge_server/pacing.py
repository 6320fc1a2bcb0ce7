"""When the job may start, when a round may close, and what it waits for until then."""

import math
import statistics
from collections.abc import Collection

from edge_sdk.bundle import is_sampled
from edge_sdk.job import Job
from edge_sdk.wire.patience import patience_s
from edge_server.roster import Member, Roster


def _listed(names: Collection[str]) -> str:
    shown = sorted(names)[:3]
    return ", ".join(shown) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


class Pacing:
    """Follows one round. Round 0 gathers the fleet, and the one after the last hands out the final model."""

    def __init__(self, job: Job, roster: Roster, round_: int, clock: float, usual_s: float | None) -> None:
        """`usual_s` is from the last round; None just after a start."""
        self._job, self._fleet, self._roster, self._round = job, job.fleet, roster, round_
        self.opened_at = clock
        self.finished = job.rounds is not None and round_ > job.rounds
        self._in_step = self.finished or job.fleet.mode == "rounds"
        self.answered: set[str] = set()
        self.awaited: set[str] = set()
        self.present: set[str] = set()
        self._answered_and_left: set[str] = set()
        self._just_left: set[str] = set()
        """These still count towards the quorum, so that a short outage cannot leave the job to a few."""
        self._poll_gap = max(job.fleet.retry_s, 3 * (usual_s or 0))
        self._polls = 0
        self._just_started = usual_s is None
        self._poll_at = clock + self._poll_gap if round_ and self._in_step else math.inf
        for member in roster:
            self.follow(member)

    def follow(self, member: Member) -> None:
        """Call whenever a member's standing may have changed."""
        self.remove(member.name)
        if member.present:
            self.present.add(member.name)
        heard_lately = member.heard_at + self._fleet.deadline_s > self.opened_at
        if self.finished:
            may_come = member.online or heard_lately or self._just_started
            if may_come and member.hello and member.holds_round < self._round:
                self.awaited.add(member.name)
        elif not (self._round and member.joined):
            return
        elif member.answered >= self._round:
            self.answered.add(member.name)
            if not member.present:
                self._answered_and_left.add(member.name)
        elif self._in_step and is_sampled(self._job, member.name, self._round):
            if member.present:
                self.awaited.add(member.name)
            elif heard_lately:
                self._just_left.add(member.name)

    def remove(self, name: str) -> None:
        for group in (self.answered, self.awaited, self.present, self._just_left, self._answered_and_left):
            group.discard(name)

    def wake_at(self, clock: float) -> float:
        pause = self._fleet.deadline_s if self._in_step or not self._round else self._fleet.merge_every_s
        due_at = self.opened_at + pause
        return min(due_at if due_at > clock else math.inf, self._poll_at)

    def usual_s(self) -> float:
        """The middle answer's delay: the last one's may include a wait for a poll, and feed on itself."""
        delays = [self._roster.members[name].heard_at - self.opened_at for name in self.answered]
        return max(statistics.median_low(delays), 0) if delays else 0

    def to_poll(self, clock: float) -> list[str]:
        """A lost broadcast or notice leaves both sides waiting, until the aggregator asks."""
        if clock < self._poll_at:
            return []
        self._polls += 1
        longest_s = max(self._fleet.heartbeat_s, self._poll_gap)
        self._poll_at = clock + patience_s(self._poll_gap, self._polls + 1, longest_s)
        return sorted(self.awaited)

    def may_close(self, clock: float, has_updates: bool) -> bool:
        late = clock >= self.opened_at + self._fleet.deadline_s
        if self.finished:
            return late or not self.awaited
        if self._ready < self._devices_needed(late):
            return False
        if not self._round:
            return True
        if not self._in_step:
            return has_updates and clock >= self.opened_at + self._fleet.merge_every_s
        if not (self.answered or self.present) or (self.awaited and not late):
            return False
        return len(self.answered) >= self._answers_needed(late)

    def waiting_for(self, clock: float) -> str:
        late = clock >= self.opened_at + self._fleet.deadline_s
        if self.finished:
            return f"{_listed(self.awaited)} to fetch the final model" if self.awaited else ""
        if not self._roster.members:
            return "a device to be enrolled with `fedrhb enroll`"
        if self._ready < (needed := self._devices_needed(late)):
            absent = self._roster.members.keys() - self.present - self.answered
            missing = f" (not ready: {_listed(absent)})" if absent else " (enroll more)"
            return f"devices: {self._ready} of {needed} ready{missing}"
        if not self._in_step:
            return "updates to merge"
        if not (self.answered or self.present):
            return "any device to come online"
        progress = f"{len(self.answered)} answered, quorum {self._answers_needed(late)}"
        return f"{_listed(self.awaited or self._just_left)} to answer ({progress})"

    @property
    def _ready(self) -> int:
        return len(self.present) + len(self._answered_and_left)

    def _devices_needed(self, late: bool) -> int:
        if self._fleet.min_devices or self._round:
            return self._fleet.min_devices or 0
        return max(1, math.ceil(len(self._roster.members) * (self._fleet.quorum if late else 1)))

    def _answers_needed(self, late: bool) -> int:
        counted = len(self.answered) + len(self.awaited) + (0 if late else len(self._just_left))
        return max(math.ceil(self._fleet.quorum * counted), min(counted, 1))
