"""A virtual device: the real state machine, with made-up hardware and injected faults."""

import math
from functools import cached_property, lru_cache, partial

import numpy as np

from edge_sdk.basics import generator
from edge_sdk.device.core import DeviceCore
from edge_sdk.device.learner import Learner
from edge_sdk.device.workshop import Workshop
from edge_sdk.job import Job
from edge_sdk.policy.table import policy_named
from edge_sdk.wire.topics import Publish
from edge_simulator.cast import Role, Script
from edge_simulator.data.encoded import EncodedSource

_ATTACKS = {"scale": np.float32(100), "flip": np.float32(-1)}
_SHORTEST_OUTAGE_S = 0.2


class VirtualDevice:
    def __init__(self, role: Role, job: Job, workshop: Workshop) -> None:
        self.name, self.profile = role.identity.name, role.profile
        self._job, self._faults = job, job.simulation
        self._drifted = EncodedSource(role.drifted.rows(), role.room) if role.drifted else None
        learner = Learner(self.name, EncodedSource(role.shard.rows(), role.room), simulated=True)
        if role.hostile:
            learner.distortion = partial(np.multiply, _ATTACKS[self._faults.attack])
        self.core = DeviceCore(role.identity, learner, workshop, retry_s=job.fleet.retry_s)
        self.core.profile = role.profile
        self._links = 0
        self.core.channel.new_link = self._new_link
        self._away_until = math.inf
        self._will: list[Publish] = []
        self._last_turn = 0, math.inf

    @property
    def wake_at(self) -> float:
        return min(self.core.wake_at, self._away_until)

    def receive(self, topic: str, frame: bytes, now: float) -> None:
        if self.core.connected and not self._loses_message():
            self.core.receive(topic, frame, now)

    def work(self, now: float) -> None:
        """Takes a turn if one is due, unless it drops out instead."""
        core = self.core
        if now >= self._away_until:
            self._away_until = math.inf
            core.channel.new_will()
            core.on_connected()
        round_ = core.progress.round
        if self._faults.dropout and core.connected and round_ > self._last_turn[0] and core.turn_is_due(now):
            round_took, self._last_turn = now - self._last_turn[1], (round_, now)
            if self._chance.random() < self._faults.dropout:
                self._away_until = now + min(max(round_took, _SHORTEST_OUTAGE_S), self._job.fleet.deadline_s)
                core.on_disconnected()
                self._will = [core.channel.goodbye()]
                return
        if self._drifted and round_ > (self._job.rounds or 0) // 2:
            core.learner.source, self._drifted = self._drifted, None
        if self._away_until == math.inf:
            core.work(now)

    def drain(self, now: float) -> list[Publish]:
        will, self._will = self._will, []
        return will + [publish for publish in self.core.drain(now).publishes if not self._loses_message()]

    @cached_property
    def _chance(self) -> np.random.Generator:
        return generator(self._job.seed, "faults", self.name)

    def _loses_message(self) -> bool:
        return self._faults.loss > 0 and self._chance.random() < self._faults.loss

    def _new_link(self, size: int) -> bytes:
        """Counted, not drawn, so that replaying a crew's requests brings it to the same state."""
        self._links += 1
        return self._links.to_bytes(size, "big")


def devices_of(script: Script) -> list[VirtualDevice]:
    workshop = Workshop(policy_named(script.job.policy.name))
    workshop.verify = lru_cache(1)(workshop.verify)  # all get the same bundle
    return [VirtualDevice(role, script.job, workshop) for role in script.roles]
