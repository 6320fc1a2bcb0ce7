"""The device as a state machine. Events and the time go in; files to write and messages to publish come out.

A driver calls `receive` for all that has arrived, then `work`, then `drain`; it writes the files before
it publishes, and comes back by `wake_at`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from edge_sdk import budget
from edge_sdk.arrays import restore_arrays, store_arrays, weights_to_bytes
from edge_sdk.bundle import is_sampled
from edge_sdk.device.channel import Channel
from edge_sdk.device.contact import Contact
from edge_sdk.device.drafts import Drafts
from edge_sdk.device.learner import Learner
from edge_sdk.device.replica import Replica
from edge_sdk.device.state import Holdings, Saved
from edge_sdk.device.workshop import Kit, Workshop
from edge_sdk.enrolment import Identity
from edge_sdk.errors import Refusal
from edge_sdk.job import FleetSpec
from edge_sdk.wire.messages import (
    Ack,
    Briefing,
    Hello,
    Poll,
    Profile,
    Report,
    SignedBundle,
    Snapshot,
    Steps,
    Welcome,
    WelcomeForSums,
    encode,
)
from edge_sdk.wire.parts import is_dear
from edge_sdk.wire.topics import Publish

_HELLOS_BETWEEN_SAVES = 64
_FAREWELL_TRIES = 3
_SUSPICIOUS_TRIES = 5


class Actions(NamedTuple):
    files: Mapping[str, bytes]
    publishes: list[Publish]


def _differs(told: Profile, now: Profile) -> bool:
    pairs = zip(msgspec.structs.astuple(told), msgspec.structs.astuple(now), strict=True)
    return any(abs(old - new) > 0.3 * old for old, new in pairs)


class DeviceCore:
    def __init__(
        self,
        identity: Identity,
        learner: Learner,
        workshop: Workshop,
        holdings: Holdings | None = None,
        retry_s: float = 5.0,
    ) -> None:
        """Without `holdings`, nothing is stored. `retry_s` serves until the bundle brings the job's own."""
        self.identity, self.learner, self._workshop = identity, learner, workshop
        self._drafts = Drafts(kept=holdings is not None)
        holdings = holdings or Holdings()
        self.channel = Channel(identity, holdings.meter, retry_s)
        self.progress = holdings.progress_of(identity)
        self.progress.hellos += _HELLOS_BETWEEN_SAVES
        self.fleet = FleetSpec(retry_s=retry_s)
        self.profile = self._told_profile = Profile()
        self.probe_bytes = 0
        self.replica = Replica(self.progress, holdings.briefing)
        self.last_report: Report | None = self.progress.notice or self.progress.outbox
        self.connected = self.welcomed = self.done = False
        self.refusals = 0
        self._contact = Contact()
        self._hello: Hello | None = None
        self._shared_sums = False
        self._dear_sums: Hello | None = None
        """The last hello that carried large sums, unless it is known or likely to be lost."""
        self._serial_at_hello = self._fruitless_welcomes = 0
        self._started_at = math.inf
        self._train_at: float | None = None
        if holdings.bundle:
            kit = self._open(holdings.bundle)
            if holdings.saved and holdings.saved.model:
                self.replica.model = kit.weights(holdings.saved.model)
                learner.memory = restore_arrays(holdings.saved.memory)

    @property
    def wake_at(self) -> float:
        train_at = self._next_turn_at if self.fleet.mode == "continuous" and self._can_train else math.inf
        return min(self._contact.wake_at, self.channel.assembler.wake_at, train_at)

    @property
    def waiting_for(self) -> str:
        replica = self.replica
        waits = (
            (self.done, "nothing: the job has finished"),
            (self.channel.over_budget, "the daily byte budget to free up"),
            (not self.connected, "the broker"),
            (not self.welcomed, "the aggregator to answer (is it running, and is this device enrolled?)"),
            (replica.lacks_bundle, "the bundle"),
            (self._lacks_rows, "enough rows of data"),
            (replica.briefing is None, "the aggregator to start round 1"),
            (replica.behind, "the newest model"),
            (self.progress.outbox is not None, "the aggregator to store its update"),
            (self.fleet.mode == "continuous", "its next turn to train"),
        )
        return next((text for applies, text in waits if applies), "the next round")

    @property
    def trouble(self) -> str:
        """A broker may drop a large message and acknowledge it all the same."""
        advice = "raise the broker's limit on message size, or lower the job's fleet.part_bytes"
        if self._fruitless_welcomes >= _SUSPICIOUS_TRIES and not self._lacks_rows:
            return f"the aggregator answers, but large messages do not get through: {advice}"
        if self._contact.tries >= _SUSPICIOUS_TRIES and self._hello_is_dear:
            return f"a large message gets no answer; if the aggregator is running, {advice}"
        return ""

    def on_connected(self) -> None:
        self.connected, self._dear_sums = True, None
        self._contact.want_hello(afresh=True)
        self.channel.assembler.reconnected()

    def on_disconnected(self) -> None:
        self.connected = self.welcomed = False

    def receive(self, topic: str, frame: bytes, now: float) -> None:
        try:
            match self.channel.receive(topic, frame, now):
                case Steps() as steps:
                    self._on_steps(steps)
                case Ack() as ack:
                    self._on_ack(ack)
                case Welcome() as welcome:
                    self._on_welcome(welcome)
                case Poll() as poll if not (self.replica.finished and self._hello_is_dear):
                    self._contact.on_poll(poll)
                case SignedBundle() as bundle:
                    self._on_bundle(bundle)
                case Briefing() as briefing:
                    self._on_briefing(briefing)
                case Snapshot() as snapshot:
                    self._on_snapshot(snapshot)
        except Refusal as refusal:
            self.refusals += 1
            if self.refusals.bit_count() == 1:  # ever more rarely, so that a flood cannot fill the log
                self.learner.log.warning("refused a message (%d so far): %s", self.refusals, refusal)
        # A turn may follow before `drain` looks, and its report must not inherit the old timer.
        self.channel.moved |= not self._expects_something

    def work(self, now: float) -> bool:
        """Takes a turn if one is due. This is the only call that takes long."""
        replica, progress = self.replica, self.progress
        kit, briefing, model = replica.kit, replica.briefing, replica.model
        if not (kit and briefing and model is not None and self.turn_is_due(now)):
            return False
        self.channel.tick(now)
        meter = self.channel.meter
        allowance = meter.ledger.allowance(kit.job, budget.UP_SHARE, meter.clock, progress.round)
        report = self.learner.take_turn(
            kit, briefing, model, progress, self.profile, 0 if progress.outbox else allowance
        )
        if _differs(self._told_profile, self.profile):
            report = msgspec.structs.replace(report, profile=self.profile)
            self._told_profile = self.profile
        if report.update is None:
            progress.notice = report
        else:
            progress.outbox, progress.notice, progress.uploaded_in = report, None, progress.round
        progress.answered, self.last_report = progress.round, report
        self._train_at = now + self.fleet.train_every_s
        self._drafts.state_changed = True
        # No round waits for a notice in continuous mode, so under a budget it rides on the next heartbeat.
        if report.update is not None or not (self.channel.metered and self.fleet.mode == "continuous"):
            self.channel.send(report)
        return True

    def take_no_more_turns(self) -> None:
        self._train_at = math.inf

    def drain(self, now: float) -> Actions:
        self._started_at = min(self._started_at, now)
        self.channel.tick(now)
        self._keep_in_touch(now)
        publishes = self.channel.drain(now, self.connected)
        if publishes:
            self._contact.on_spoke(now, self.fleet)
        return Actions(self.files_to_write(spent=bool(publishes)), publishes)

    def files_to_write(self, *, spent: bool = False, stopping: bool = False) -> Mapping[str, bytes]:
        if self.channel.metered:
            self._drafts.add_meter(self.channel.meter, spent=spent or stopping)
        self._drafts.state_changed |= stopping
        return self._drafts.take(self._state)

    def _state(self) -> Saved:
        model = None if self.replica.model is None else weights_to_bytes(self.replica.model)
        return Saved(self.progress, model, store_arrays(self.learner.memory))

    @property
    def _hello_is_dear(self) -> bool:
        return self._hello is not None and is_dear(encode(self._hello))

    @property
    def _lacks_rows(self) -> bool:
        has_sums = self._shared_sums or (self._hello is not None and self._hello.sums is not None)
        return self.replica.kit is not None and self.replica.briefing is None and not has_sums

    @property
    def _can_train(self) -> bool:
        replica = self.replica
        ready = replica.briefing is not None and not replica.lacks_bundle
        # A device that has never heard its serial from the aggregator could repeat one.
        knows_serial = self.welcomed or self.progress.serial > 0
        return ready and knows_serial and not replica.finished and not (replica.behind and self.connected)

    @property
    def _next_turn_at(self) -> float:
        """Just after a start it waits a little for the newest model, then trains on the one it has."""
        if self._train_at is not None:
            return self._train_at
        return 0.0 if self.welcomed else self._started_at + 2 * self.fleet.retry_s

    def turn_is_due(self, now: float) -> bool:
        replica, progress = self.replica, self.progress
        if not (replica.kit and self._can_train):
            return False
        if self.fleet.mode == "continuous" or self._train_at == math.inf:
            return now >= self._next_turn_at
        unanswered = progress.answered < progress.round == replica.latest_round and progress.outbox is None
        return unanswered and is_sampled(replica.kit.job, self.identity.name, progress.round)

    @property
    def _expects_something(self) -> bool:
        replica = self.replica
        lacks_briefing = replica.briefing is None and (replica.latest_round > 0 or not self._shared_sums)
        waits = self._hello is not None or self.progress.outbox is not None or replica.behind
        return not self.done and (waits or replica.lacks_bundle or lacks_briefing)

    def _keep_in_touch(self, now: float) -> None:
        contact = self._contact
        if not self.connected:
            contact.stop_timers()
            return
        if self.channel.moved or not self._expects_something:
            self.channel.moved, self._fruitless_welcomes = False, 0
            contact.stop_waiting()
        if contact.hello_is_due(now):
            if self.replica.finished and contact.tries >= _FAREWELL_TRIES and now >= contact.wake_at:
                self.done = True  # the aggregator has finished too, and gone
                return
            self._say_hello()
            contact.on_hello(now, self.fleet)
        if self._expects_something:
            # A farewell has few tries, and its tally may be large.
            contact.await_answer(now, self.fleet, prompt=not self.replica.finished)

    def _say_hello(self) -> None:
        replica, progress = self.replica, self.progress
        kit, briefing = replica.kit, replica.briefing
        sums = self.learner.sums(kit) if kit and briefing is None else None
        earlier = self._dear_sums if self._dear_sums and self._dear_sums.sums == sums else None
        tally = None
        if kit and briefing and replica.model is not None and replica.finished:
            self.learner.forget_tally()
            tally = self.learner.tally(kit, briefing, replica.model)
        progress.hellos += 1
        self._hello = Hello(
            progress.hellos,
            self.channel.link,
            kit.id if kit else b"",
            briefing is not None,
            progress.round if replica.trusted else 0,
            self.profile,
            self.probe_bytes,
            tally,
            earlier.number if earlier else sums,
        )
        if not earlier:
            self._dear_sums = self._hello if sums and self._hello_is_dear else None
        self.channel.send(self._hello)
        self._told_profile, self.probe_bytes = self.profile, 0
        self._serial_at_hello = progress.serial

    def _on_welcome(self, welcome: Welcome) -> None:
        hello, replica, progress = self._hello, self.replica, self.progress
        if hello is None or welcome.link != self.channel.link or welcome.hello < hello.number:
            return
        if not welcome.accepted:
            if welcome.hello > hello.number or not self.welcomed:
                progress.hellos = welcome.hello
                self._contact.want_hello()
            return
        self._hello, self.welcomed = None, True
        self._fruitless_welcomes += 1  # until something moves
        if replica.kit and hello.briefed and welcome.round < max(hello.round, 1):
            self._start_over(replica.kit)
            return
        self._shared_sums = hello.sums is not None
        if isinstance(welcome, WelcomeForSums):
            self._shared_sums, self._dear_sums = False, None
            self._contact.want_hello()
        replica.bundle_is_stale = replica.kit is not None and welcome.bundle != replica.kit.id
        if welcome.round:
            replica.latest_round = max(welcome.round, progress.round)
        self._on_ack(Ack(welcome.stored))
        holds_an_answer = progress.outbox or progress.notice or progress.serial > self._serial_at_hello
        progress.answered = max(progress.answered if holds_an_answer else 0, welcome.answered)
        progress.serial = max(progress.serial, welcome.serial)
        progress.noisy_releases = max(progress.noisy_releases, welcome.noisy_releases)
        if welcome.full:
            self._fruitless_welcomes = 0
        outbox = None if welcome.full else progress.outbox
        for report, seen in ((outbox, welcome.stored), (progress.notice, welcome.serial)):
            if report and seen < report.serial <= self._serial_at_hello:
                self.channel.send(report, again=True)
        self.done = replica.finished and not replica.lacks_bundle and hello.round == progress.round

    def _start_over(self, kit: Kit) -> None:
        """The aggregator was restored from a backup, so what this device holds never happened."""
        self.learner.log.warning("the aggregator has gone back to an earlier round; following it")
        self.replica.start_over(kit)
        self.progress.rolled_back_at = self.progress.answered = 0
        self.progress.outbox = self.progress.notice = None
        self._drafts.add_briefing(None)
        self.learner.memory, self._drafts.state_changed = {}, True
        self._contact.want_hello()

    def _on_ack(self, ack: Ack) -> None:
        outbox = self.progress.outbox
        if outbox and ack.serial >= outbox.serial:
            self.progress.outbox = None
            self.channel.forget_sent()
            if ack.refusal:
                self.learner.error = f"the aggregator refused the update: {ack.refusal}"
                self.learner.log.warning("%s", self.learner.error)

    def _on_bundle(self, bundle: SignedBundle) -> None:
        if self.replica.lacks_bundle:
            content = self._workshop.verify(self.identity.aggregator_public_key, bundle)
            self._drafts.add_bundle(content)  # even if it will not open here, it is not paid for twice
            self._open(content)
            self._contact.want_hello(afresh=True)

    def _open(self, content: bytes) -> Kit:
        kit = self._workshop.open(content)
        self.replica.take_kit(kit)
        self.fleet = kit.job.fleet
        self.channel.follow(kit.job)
        return kit

    def _on_briefing(self, briefing: Briefing) -> None:
        if self.replica.take_briefing(briefing):
            self._drafts.add_briefing(briefing)

    def _on_steps(self, message: Steps) -> None:
        was_behind = self.replica.behind
        try:
            for step in message.steps:
                if self.replica.take_step(step):
                    self._on_new_model()
        except Refusal:
            self._contact.want_hello()
            raise
        if self.replica.behind and not was_behind and self._hello is None:
            self._contact.want_hello()

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        if not self.replica.take_snapshot(snapshot):
            return
        if snapshot.rolled_back_at > self.progress.rolled_back_at:
            self.progress.rolled_back_at = snapshot.rolled_back_at
            self.learner.memory, self._drafts.state_changed = {}, True
        self._on_new_model()

    def _on_new_model(self) -> None:
        if self.replica.finished:
            self._drafts.state_changed = True
            self._contact.want_hello(afresh=True)
