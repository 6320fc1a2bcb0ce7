"""Who is enrolled, who is there, and what each device last said."""

import math
from collections.abc import Iterator

import msgspec

from edge_sdk.budget import Ledger
from edge_sdk.data.metrics import Tally
from edge_sdk.policy.contract import Reason
from edge_sdk.wire.messages import Figures, Profile, Report
from edge_server.folder import enrolled_in
from edge_server.store import Store

_TIMELINE_ROUNDS = 60


class Member(msgspec.Struct, omit_defaults=True):
    name: str
    salt: bytes
    link: bytes = b""
    online: bool = False
    joined: bool = False
    """It has the bundle and data, so it can train."""
    lagging: bool = False
    """It missed a deadline, and no round waits for it until it is heard again."""
    heard_at: float = -math.inf
    hello: int = 0
    serial: int = 0
    stored: int = 0
    stored_round: int = 0
    answered: int = 0
    holds_round: int = 0
    profile: Profile = Profile()
    samples: int = 0
    figures: Figures = Figures(math.nan, math.nan, math.nan, math.nan)
    score: float | None = None
    weight: float | None = None
    reason: Reason | None = None
    timeline: str = ""
    error: str = ""
    tally: Tally | None = None
    tally_round: int = 0
    noisy_releases: int = 0
    uploads: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_setup: int = 0
    received: Ledger | None = None
    catching_up: bool = False
    """Under a budget: it is behind, so the newest change would be wasted on it."""

    @property
    def present(self) -> bool:
        return self.online and self.joined and not self.lagging

    def note(self, report: Report) -> None:
        """Keep what a fresh report says."""
        gap, mark = report.round - self.answered, "." if report.update is None else "U"
        if gap > 0:
            self.timeline = (self.timeline + " " * min(gap - 1, _TIMELINE_ROUNDS) + mark)[-_TIMELINE_ROUNDS:]
        elif mark == "U":
            self.timeline = self.timeline[:-1] + mark
        self.answered, self.serial = max(self.answered, report.round), max(self.serial, report.serial)
        self.reason, self.error = report.reason, report.error
        self.samples = report.samples or self.samples  # an update of its may still be waiting to be weighed
        self.figures = Figures.unpacked(report.figures)
        if math.isfinite(self.figures.score):
            self.score = self.figures.score
        self.profile = report.profile or self.profile
        self.noisy_releases = max(self.noisy_releases, report.noisy_releases)


class Roster:
    def __init__(self, store: Store) -> None:
        self._enrolled = enrolled_in(store)
        self._table = store.by_name("members", Member)
        self.members = dict(self._table.items())
        self.unpublished = dict.fromkeys(self.members)
        """Names whose status changed, oldest first."""
        self._unsaved: set[str] = set()

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    def touch(self, member: Member) -> None:
        self._unsaved.add(member.name)
        self.unpublished[member.name] = None

    def follow_enrolment(self) -> list[str]:
        """Returns the names whose key has ended."""
        salts = dict(self._enrolled.items())
        ended = [member.name for member in self if salts.get(member.name) != member.salt]
        for name in ended:
            del self.members[name]
            self._table.remove(name)
            self._unsaved.discard(name)
            self.unpublished[name] = None
        for name, salt in salts.items():
            if name not in self.members:
                self.members[name] = Member(name, salt)
                self.unpublished[name] = None
        return ended

    def save(self) -> None:
        self._table.update((name, self.members[name]) for name in self._unsaved)
        self._unsaved.clear()
