"""The aggregator as a state machine over its store. Events and the time go in; messages come out.

A driver calls `receive` for all that has arrived, then `work`, then `drain`, which commits before it
hands anything over: what is acknowledged is stored. It comes back by `wake_at`. Time starts at 0.
"""

import logging

from edge_sdk.arrays import weights_to_bytes
from edge_sdk.data.infer import is_demo
from edge_sdk.data.metrics import summarise
from edge_sdk.data.statistics import Statistics, Sums, merge_sums
from edge_sdk.policy.table import policy_named, rules_for
from edge_sdk.wire.messages import Briefing
from edge_sdk.wire.topics import Publish
from edge_server.course import Course
from edge_server.folder import JobFolder
from edge_server.history import History
from edge_server.judge import Judge, Sources
from edge_server.lineage import Lineage, versions_in
from edge_server.merging import Merger
from edge_server.pacing import Pacing
from edge_server.post import Post
from edge_server.reception import Reception
from edge_server.roster import Member, Roster
from edge_server.store import Store, Table

log = logging.getLogger("fedrhb.server")

ROLLBACK = "rollback"


def requests_in(store: Store) -> Table[str, int]:
    """What commands ask of a running aggregator."""
    return store.by_name("requests", int)


class Aggregator:
    def __init__(self, folder: JobFolder, store: Store, sources: Sources) -> None:
        self.bundle, self._store, self._sources = folder.bundle, store, sources
        job = self.job = self.bundle.job
        self.synthetic = is_demo(folder.job)
        self._courses, self._briefings = store.by_name("facts", Course), store.by_name("facts", Briefing)
        self._sums = store.by_name("sums", Sums)
        course = self.course = self._courses.get("course") or Course()
        self._clock_at_start = course.clock
        rules = self._rules = rules_for(self.bundle.setting, policy_named(folder.job.policy.name))
        self.roster = Roster(store)
        self.post = Post(self.bundle, folder.keys, self.roster, course)
        self.lineage = Lineage(self.bundle, store, course)
        self.history = History(job, store, course)
        self._merger = Merger(job, rules, store, self.roster, course)
        self._reception = Reception(folder, self.post, self.lineage, self._merger, self._sums, course)
        self.statistics: Statistics | None = None
        self._judge: Judge | None = None
        if briefing := self._briefings.get("briefing"):
            self._adopt(briefing, Judge(self.bundle, briefing.statistics, sources))
        self._pacing = Pacing(job, self.roster, course.round, course.clock, None)
        self._sweep_at = course.clock
        self._measured_version = -1
        self.measured = False
        self.done = False
        self.follow_commands()
        self._commit()

    @property
    def finished(self) -> bool:
        """The last round has closed; `done` follows once the devices have the final model."""
        return self._pacing.finished

    @property
    def waiting_for(self) -> str:
        if not (self.finished or self.post.can_broadcast):
            return "the daily byte budget to free up"
        return self._pacing.waiting_for(self.course.clock)

    @property
    def wake_at(self) -> float:
        clock = self.course.clock
        if not self.measured or (self._may_close and not self.done):
            return 0.0
        return min(self._pacing.wake_at(clock), self._sweep_at) - self._clock_at_start

    def on_connected(self) -> None:
        """Whatever devices said while it was away is lost, so it calls the roll."""
        self.post.broadcast(self.post.parcel(self._reception.next_poll()), signed=True)

    def receive(self, topic: str, frame: bytes, now: float) -> None:
        self._set_clock(now)
        self._reception.receive(topic, frame, self._pacing.follow)

    def work(self, now: float) -> None:
        self._set_clock(now)
        clock = self.course.clock
        if not self.measured:
            self._measure()
        if clock >= self._sweep_at:
            self._sweep()
        for name in self._pacing.to_poll(clock):
            if (member := self.roster.members[name]).online:
                self.post.send(member, self._reception.next_poll())
        if self.done or not self._may_close:
            return
        if self.finished:
            self._measure_by_devices()
            self.done = True
            self._commit()
        elif self._judge is None:
            self._start()
        else:
            self._close_round(self._judge)

    def drain(self, most: int | None = None) -> list[Publish]:
        unsaved = self._store.has_changes or (self.post.metered and self.post.has_outgoing)
        if unsaved and self._store.durable:
            self._commit()
        return self.post.drain(most)

    def stop(self) -> None:
        self._measure()
        if self.finished:
            self._measure_by_devices()
        self._commit()

    def follow_commands(self) -> None:
        """Take up what `enroll`, `revoke` and `rollback` have stored."""
        if not self._store.changed_elsewhere():
            return
        for name in self.roster.follow_enrolment():
            self._merger.pending.drop(name)
            self._sums.remove(name)
            self._pacing.remove(name)
            self.post.forget(name)
        requests = requests_in(self._store)
        if (version := requests.get(ROLLBACK)) is not None:
            requests.remove(ROLLBACK)
            self._roll_back(version)

    @property
    def _may_close(self) -> bool:
        ready = self._pacing.may_close(self.course.clock, bool(self._merger.pending))
        return ready and (self.finished or self.post.can_broadcast)

    def _set_clock(self, now: float) -> None:
        self.course.clock = max(self.course.clock, self._clock_at_start + now)

    def _commit(self) -> None:
        self.roster.save()
        self._courses["course"] = self.course
        self._store.commit()
        self._committed_at = self.course.clock

    def _adopt(self, briefing: Briefing, judge: Judge) -> None:
        self.statistics, self._judge = briefing.statistics, judge
        self._reception.briefing = self.post.parcel(briefing, setup=True)

    def _start(self) -> None:
        statistics = merge_sums(self.bundle.schema, [sums for _, sums in self._sums.items()])
        judge = Judge(self.bundle, statistics, self._sources)
        test_model = judge.test_model() if self._rules.wants_test_model else None
        briefing = Briefing(
            statistics,
            wants_tallies=not judge.has_test_set and self.job.privacy is None,
            test_model=None if test_model is None else weights_to_bytes(test_model),
        )
        self._briefings["briefing"] = briefing
        self._sums.clear()
        self._adopt(briefing, judge)
        self.course.round = 1
        self.post.broadcast(self.post.parcel(briefing, setup=True))
        self._open_round()

    def _close_round(self, judge: Judge) -> None:
        pacing, members = self._pacing, self.roster.members
        self._measure_by_devices()
        senders = self._merger.pending.senders
        counted = pacing.answered | (pacing.awaited if self.job.fleet.mode == "rounds" else pacing.present)
        release = self._merger.merge(self.lineage.model, counted, judge)
        for name in pacing.awaited:
            members[name].lagging = True
            log.info("%s missed the deadline of round %d", name, self.course.round)
        self.post.broadcast(
            self.post.parcel(self.lineage.advance(release.model, release.change, release.advice))
        )
        self.post.count_fedavg(sum(member.online for member in self.roster))
        self.history.add(senders, [members[name] for name in pacing.answered], release.passed)
        self._open_round(pacing.usual_s())

    def _roll_back(self, version: int) -> None:
        if not self.course.round or (version and version not in versions_in(self._store).sorted_keys()):
            log.error("cannot roll back: version %d is no longer kept", version)
            return
        log.info("rolling back to version %d", version)
        self._merger.forget()
        self.post.broadcast(self.post.parcel(self.lineage.roll_back(version)))
        self.history.add([], [], released=True)
        self._open_round()

    def _open_round(self, usual_s: float = 0) -> None:
        self._pacing = Pacing(self.job, self.roster, self.course.round, self.course.clock, usual_s)
        self.measured = self.done = False

    def _measure(self) -> None:
        """Runs after the round's broadcast has gone, while the devices train."""
        self.measured, last = True, self.history.last
        if self._judge and self._judge.has_test_set and last and not last.metrics:
            unchanged = self._measured_version == self.course.version
            self.history.set_metrics(
                self.history.metrics if unchanged else self._judge.metrics(self.lineage.model)
            )
            self._measured_version = self.course.version

    def _measure_by_devices(self) -> None:
        if self.statistics is None or self._judge is None or self._judge.has_test_set:
            return
        tallies = [
            m.tally for m in sorted(self.roster, key=lambda m: m.name) if m.tally and self._is_fresh(m)
        ]
        self.history.set_metrics(summarise(self.bundle.schema, self.statistics, tallies))

    def _is_fresh(self, member: Member) -> bool:
        """In continuous mode few devices have tried the very newest model, so each one's latest counts."""
        if self.job.fleet.mode == "continuous" and not self.finished:
            return member.tally_round >= self.course.rolled_back_at
        return member.tally_round > self.course.version

    def _sweep(self) -> None:
        fleet, clock = self.job.fleet, self.course.clock
        self._sweep_at = clock + min(fleet.retry_s, fleet.heartbeat_s) / 2
        self.post.chase_stalled()
        if self.post.metered and clock > self._committed_at + 3600:
            self._commit()  # hours spent waiting for the budget must outlast a power cut
        for member in self.roster:
            if member.online and clock - member.heard_at > max(2.5 * fleet.heartbeat_s, fleet.deadline_s):
                member.online = False
                self.roster.touch(member)
                self._pacing.follow(member)
