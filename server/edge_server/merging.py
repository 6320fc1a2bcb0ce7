"""From stored updates to a released model."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from edge_sdk import budget
from edge_sdk.arrays import StoredArray, restore_arrays, store_arrays
from edge_sdk.basics import Floats
from edge_sdk.device.learner import resources
from edge_sdk.errors import Refusal
from edge_sdk.job import Job
from edge_sdk.policy import contract
from edge_sdk.policy.contract import Merge, Rules
from edge_server.course import Course
from edge_server.judge import Judge
from edge_server.pending import Pending
from edge_server.roster import Member, Roster
from edge_server.store import Store

log = logging.getLogger("fedrhb.server")

WITHHELD = "version withheld for testing much worse"
_LOSSES_REMEMBERED = 10


class Release(NamedTuple):
    model: Floats
    change: bytes
    advice: bytes
    passed: bool = True


class Merger:
    def __init__(self, job: Job, rules: Rules, store: Store, roster: Roster, course: Course) -> None:
        self._job, self._rules, self._roster, self._course = job, rules, roster, course
        self.pending = Pending(store)
        self._facts = store.by_name("facts", dict[str, StoredArray])
        self._memory = restore_arrays(self._facts.get("memory") or {})

    def add(self, name: str, round_: int, serial: int, update: bytes) -> None:
        self._rules.check(update)
        self.pending.add(name, round_, serial, update)

    def forget(self) -> None:
        self.pending.clear()
        self._remember({})
        self._course.recent_losses.clear()

    def merge(self, model: Floats, counted: Iterable[str], judge: Judge) -> Release:
        course, members = self._course, self._roster.members
        names = sorted({*counted, *self.pending.senders})
        if not names:
            return Release(model, b"", b"")
        merge = Merge(
            round=course.round,
            model=model,
            members={name: self._claims(members[name]) for name in names},
            contributions=self.pending.contributions(course.round),
            max_bytes=course.broadcasts.allowance(self._job, budget.NEWS_SHARE, course.clock, course.round),
            withheld=course.refusals.get(WITHHELD, 0),
        )
        memory = dict(self._memory)
        try:
            merged = self._rules.merge(merge, memory)
            candidate = self._rules.apply(model, merged.change) if merged.change else model
        except Refusal as refusal:
            log.warning("round %d is not released: %s", course.round, refusal)
            course.count_refusal(WITHHELD)
            return Release(model, b"", b"", passed=False)
        finally:
            self.pending.clear()
        for name, weight in merged.weights.items():
            members[name].weight = weight
        for name, remark in merged.remarks.items():
            members[name].error = remark
        if merged.change and not self._passes(candidate, model, judge):
            course.count_refusal(WITHHELD)
            return Release(model, b"", merged.advice, passed=False)
        self._remember(memory)
        return Release(candidate, merged.change, merged.advice)

    def _passes(self, candidate: Floats, model: Floats, judge: Judge) -> bool:
        """Judged against the best recent version, so that small steps cannot add up to a wreck."""
        recent = self._course.recent_losses or [judge.loss(model)]
        loss = judge.loss(candidate)
        bound = 2 * min(recent) + 0.25
        # A classifier's loss also rises when it only grows too sure of itself.
        if not (loss <= bound or (loss <= 10 * bound and judge.classifies_as_well(candidate, model))):
            log.warning(
                "round %d is not released: loss %.3g against %.3g", self._course.round, loss, min(recent)
            )
            return False
        self._course.recent_losses = [*recent, loss][-_LOSSES_REMEMBERED:]
        return True

    def _remember(self, memory: contract.Memory) -> None:
        self._memory = memory
        self._facts["memory"] = store_arrays(memory)

    def _claims(self, member: Member) -> contract.Member:
        score = 1.0 if member.score is None else member.score
        return contract.Member(member.samples, score, *resources(member.profile, self._job))
