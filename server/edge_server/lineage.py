"""The global model: its kept versions, and the chain of changes that brings a device up to date."""

import bisect
import itertools
import math
from collections import deque

from edge_sdk.arrays import digest, weights_from_bytes, weights_to_bytes
from edge_sdk.basics import Floats
from edge_sdk.bundle import Bundle
from edge_sdk.wire.messages import DIGEST_BYTES, Snapshot, Step, Steps
from edge_server.course import Course
from edge_server.store import Store, Table

_MOST_STEPS = 2_000
_STEP_FRAMING = 16


def versions_in(store: Store) -> Table[int, bytes]:
    """Weights, by the round that made them."""
    return store.by_round("versions", bytes)


class Lineage:
    def __init__(self, bundle: Bundle, store: Store, course: Course) -> None:
        self._course, self._initial = course, bundle.model.initial
        # A chain dearer than a snapshot is of use only under a budget, where it can go piece by piece.
        self._chain_bytes = math.inf if bundle.job.fleet.daily_bytes else self._initial.nbytes
        self._keep = bundle.job.fleet.keep_versions
        self._versions, self._step_table = versions_in(store), store.by_round("steps", Step)
        self._steps = deque(step for _, step in self._step_table.items())
        self._step_bytes = sum(map(_size, self._steps))
        self.model = self._weights_of(course.version)

    def advance(self, model: Floats, change: bytes, advice: bytes) -> Steps:
        """Close the open round with this model."""
        check = digest(model)[:DIGEST_BYTES] if change else b""
        self._close_round(model if change else None, advice)
        step = Step(self._course.round, change, check, advice)
        self._steps.append(step)
        self._step_table[step.round] = step
        self._step_bytes += _size(step)
        while len(self._steps) > _MOST_STEPS or (
            self._step_bytes > self._chain_bytes and len(self._steps) > 1
        ):
            self._step_bytes -= _size(self._steps.popleft())
        self._step_table.remove_below(self._steps[0].round)
        return Steps((step,))

    def roll_back(self, version: int) -> Snapshot:
        self._close_round(self._weights_of(version), b"")
        self._course.rolled_back_at = self._course.round
        self._steps.clear()
        self._step_table.clear()
        self._step_bytes = 0
        return self._snapshot()

    def catch_up(self, round_: int, room: float = math.inf) -> Steps | Snapshot | None:
        """The cheaper way on from this round, or as much of the way as there is room for."""
        snapshot_fits = self.model.nbytes + _STEP_FRAMING <= room
        if not (self._steps and round_ + 1 >= self._steps[0].round):
            return self._snapshot() if snapshot_fits else None
        missed = [step for step in self._steps if step.round > round_]
        sizes = list(itertools.accumulate(map(_size, missed)))
        if len(missed) > 1 and sizes[-1] > self.model.nbytes and snapshot_fits:
            return self._snapshot()
        affordable = missed[: bisect.bisect(sizes, room)]
        return Steps(tuple(affordable)) if affordable else None

    def _snapshot(self) -> Snapshot:
        course = self._course
        return Snapshot(course.round, weights_to_bytes(self.model), course.advice, course.rolled_back_at)

    def _weights_of(self, version: int) -> Floats:
        return weights_from_bytes(self._versions[version]) if version else self._initial

    def _close_round(self, model: Floats | None, advice: bytes) -> None:
        course = self._course
        if model is not None:
            model.flags.writeable = False
            self.model, course.version = model, course.round
            self._versions[course.version] = weights_to_bytes(model)
            self._versions.remove_below(self._versions.sorted_keys()[-self._keep :][0])
        course.round, course.advice = course.round + 1, advice or course.advice


def _size(step: Step) -> int:
    return len(step.change) + len(step.advice) + _STEP_FRAMING
