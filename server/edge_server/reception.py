"""What the aggregator does with each message from a device."""

import logging
import math
import os
from collections.abc import Callable

from edge_sdk.bundle import Bundle, bundle_id
from edge_sdk.data.metrics import Tally, check_tally
from edge_sdk.data.statistics import Sums, check_sums
from edge_sdk.errors import Refusal
from edge_sdk.wire import seal
from edge_sdk.wire.messages import Ack, Bye, Hello, Poll, Report, Steps, Welcome, WelcomeForSums
from edge_sdk.wire.parts import Parcel
from edge_server.course import Course
from edge_server.folder import JobFolder
from edge_server.lineage import Lineage
from edge_server.merging import Merger
from edge_server.post import OVER_BUDGET, Post
from edge_server.roster import Member
from edge_server.store import Table

log = logging.getLogger("fedrhb.server")

REPEAT = "repeated or replayed message"
TOO_LATE = "update came after the last round"


class Reception:
    def __init__(
        self,
        folder: JobFolder,
        post: Post,
        lineage: Lineage,
        merger: Merger,
        sums: Table[str, Sums],
        course: Course,
    ) -> None:
        self._bundle: Bundle = folder.bundle
        self._post, self._lineage, self._merger = post, lineage, merger
        self._sums, self._course = sums, course
        content = folder.bundle_content
        signed = seal.sign_bundle(folder.keys.signer, content)
        self._bundle_id, self._bundle_parcel = bundle_id(content), post.parcel(signed, setup=True)
        self._sums_in: dict[str, int] = {}
        """For each device, the hello that brought its sums."""
        self.briefing: Parcel | None = None
        self._last_catch_up: tuple[tuple[int, int, bool], Parcel] | None = None
        self._start, self._polls = os.urandom(4), 0

    def receive(self, topic: str, frame: bytes, changed: Callable[[Member], None]) -> None:
        member = None
        try:
            member, message = self._post.receive(topic, frame)
            match message:
                case Report() as report:
                    self._on_report(member, report)
                case Hello() as hello:
                    self._on_hello(member, hello)
                case Bye(link) if link == member.link:
                    member.online, member.link = False, b""
        except Refusal as refusal:
            self._refuse(member.name if member else ascii(topic[:200]), str(refusal))
            if member and str(refusal) != REPEAT:
                member.error = str(refusal)[:200]
        if member:
            changed(member)

    def next_poll(self) -> Poll:
        self._polls += 1
        return Poll(self._start, self._polls)

    def _refuse(self, sender: str, cause: str) -> None:
        count = self._course.count_refusal(cause)
        worth_a_line = count <= 20 or count.bit_count() == 1  # a flood must not fill the log
        if worth_a_line and cause not in (REPEAT, TOO_LATE):
            log.warning("%s: %s (%d so far)", sender, cause, count)

    def _heard(self, member: Member) -> None:
        member.online, member.lagging, member.heard_at = True, False, self._course.clock

    def _welcome(self, member: Member, link: bytes, *, accepted: bool, lacks_sums: bool = False) -> None:
        standing = self._course.round, member.serial, member.stored, member.answered, member.noisy_releases
        full = not self._merger.pending.has_room_for(member.name)
        kind = WelcomeForSums if lacks_sums else Welcome
        self._post.send(member, kind(link, member.hello, accepted, self._bundle_id, *standing, full))

    def _on_hello(self, member: Member, hello: Hello) -> None:
        course, post = self._course, self._post
        if hello.number <= member.hello:
            self._welcome(member, hello.link, accepted=False)
            raise Refusal(REPEAT)
        if hello.link != member.link:
            post.count_connection(member)
        post.count(member, min(hello.probe_bytes, 2**16), 0)
        member.hello, member.link, member.profile = hello.number, hello.link, hello.profile
        self._heard(member)
        names_sums = isinstance(hello.sums, int)
        has_sums = names_sums and hello.sums == self._sums_in.get(member.name)
        self._welcome(member, hello.link, accepted=True, lacks_sums=names_sums and not has_sums)
        member.joined = has_sums or (hello.briefed and course.round > 0)
        if hello.bundle != self._bundle_id:
            post.send(member, self._bundle_parcel)
            return
        if isinstance(hello.sums, Sums):
            check_sums(self._bundle.schema, hello.sums)
            member.joined, member.samples = True, hello.sums.rows
            self._sums_in[member.name] = hello.number
            if not course.round:
                self._sums[member.name] = hello.sums
        member.holds_round, member.catching_up = hello.round, False
        if self.briefing and not hello.briefed:
            post.send(member, self.briefing)
        if course.round and hello.round < course.round:
            self._bring_on(member, hello.round)
        rounds = self._bundle.job.rounds
        if rounds is not None and rounds < course.round == hello.round:
            member.online = False  # it has the final model, and leaves on this welcome
        self._take_tally(member, hello.tally, hello.round)

    def _bring_on(self, member: Member, round_: int) -> None:
        first_weights = not member.answered  # a late joiner's are set-up, like everyone's
        room = math.inf if first_weights else self._post.room_for(member)
        span = round_, self._course.round, first_weights
        if self._last_catch_up is None or self._last_catch_up[0] != span or room < math.inf:
            message = self._lineage.catch_up(round_, room)
            whole = not isinstance(message, Steps) or message.steps[-1].round == self._course.round
            member.catching_up = message is None or not whole
            if message is None:
                member.error = f"{OVER_BUDGET}; it is too far behind if that lasts: raise fleet.daily_bytes"
                return
            self._last_catch_up = span, self._post.parcel(message, setup=first_weights)
        self._post.send(member, self._last_catch_up[1])

    def _on_report(self, member: Member, report: Report) -> None:
        if report.update is not None and report.serial <= member.stored:
            self._post.send(member, Ack(report.serial))
            raise Refusal(REPEAT)
        if report.update is None and report.serial <= member.serial:
            raise Refusal(REPEAT)
        if not 0 < report.round <= self._course.round:
            raise Refusal("report for a round that has not begun")
        if report.update is not None and not self._merger.pending.has_room_for(member.name):
            return  # it stays in the device's outbox until after the next merge
        if not member.online:
            self._post.send(member, self.next_poll())  # it has missed the news since it was given up
        self._heard(member)
        member.note(report)
        self._course.noisy_releases = max(self._course.noisy_releases, report.noisy_releases)
        self._post.count_fedavg(1)
        if report.error:
            self._refuse(member.name, f"no update: {report.reason.text}")
        if report.update is not None:
            self._take_update(member, report, report.update)
        self._take_tally(member, report.tally, report.round)

    def _take_update(self, member: Member, report: Report, update: bytes) -> None:
        course, job, cause = self._course, self._bundle.job, ""
        try:
            if job.rounds is not None and course.round > job.rounds:
                raise Refusal(TOO_LATE)
            if report.round < course.rolled_back_at:
                raise Refusal("update is for a model that was rolled back")
            if job.fleet.mode == "rounds" and report.round <= member.stored_round:
                raise Refusal("second update for one round")
            if not report.samples:
                raise Refusal("update from no samples")
            self._merger.add(member.name, report.round, report.serial, update)
        except Refusal as refusal:
            member.error = cause = str(refusal)[:200]
            self._refuse(member.name, cause)
        else:
            member.uploads, course.uploads = member.uploads + 1, course.uploads + 1
            if report.round < course.round and job.fleet.mode == "rounds":
                log.info(
                    "%s: update is %d rounds late, and counts less", member.name, course.round - report.round
                )
        member.stored, member.stored_round = report.serial, max(member.stored_round, report.round)
        self._post.send(member, Ack(report.serial, cause))

    def _take_tally(self, member: Member, tally: Tally | None, round_: int) -> None:
        if tally is not None:
            check_tally(self._bundle.schema, tally)
            member.tally, member.tally_round = tally, round_
