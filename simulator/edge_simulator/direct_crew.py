"""Some of the devices under the direct transport, each with its own virtual clock and link."""

import math
from collections import defaultdict
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import astuple

from edge_sdk.budget import cost
from edge_simulator.cast import Script
from edge_simulator.virtual import VirtualDevice, devices_of

_LATENCY_S = 0.05


class Frame(msgspec.Struct, frozen=True, array_like=True):
    time: float
    """When it leaves the aggregator, or reaches it."""
    topic: str
    payload: bytes


class Wave(msgspec.Struct, frozen=True):
    now: float
    frames: list[Frame]


class Echo(msgspec.Struct, frozen=True):
    wake_at: float
    frames: list[Frame]


class _Timeline:
    """When a device's processor and each direction of its link are next free."""

    def __init__(self, device: VirtualDevice) -> None:
        self.device = device
        self._clock = self._down_free = self._up_free = 0.0
        self._bytes_per_s = 125 * device.profile.kbit_s
        device.core.channel.new_will()
        device.core.on_connected()

    def listen(self, incoming: list[Frame], now: float) -> None:
        for sent_at, topic, payload in map(astuple, incoming):
            self._down_free = max(self._down_free, sent_at + _LATENCY_S) + self._on_air(topic, payload)
            self._clock = max(self._clock, self._down_free)
            self.device.receive(topic, payload, self._clock)
        if not incoming:
            self._clock = max(self._clock, now)

    def work(self) -> None:
        device = self.device
        samples_before = device.core.learner.samples_trained
        device.work(self._clock)
        self._clock += (device.core.learner.samples_trained - samples_before) / device.profile.samples_per_s

    def speak(self) -> Iterator[Frame]:
        for topic, payload, _ in self.device.drain(self._clock):
            self._up_free = max(self._up_free, self._clock) + self._on_air(topic, payload)
            yield Frame(self._up_free + _LATENCY_S, topic, payload)

    def _on_air(self, topic: str, payload: bytes) -> float:
        return cost(topic, payload) / self._bytes_per_s


class DirectCrew:
    def __init__(self, script: Script) -> None:
        self._timelines = [_Timeline(device) for device in devices_of(script)]
        self._listeners: defaultdict[str, list[int]] = defaultdict(list)
        for index, timeline in enumerate(self._timelines):
            for topic in timeline.device.core.channel.subscriptions:
                self._listeners[topic].append(index)
        self._wake_at = np.zeros(len(self._timelines))

    def play(self, wave: Wave) -> Echo:
        mail: dict[int, list[Frame]] = {int(index): [] for index in np.flatnonzero(self._wake_at <= wave.now)}
        for frame in wave.frames:
            for index in self._listeners[frame.topic]:
                mail.setdefault(index, []).append(frame)
        # All take each step before the next, which keeps that step's code in the processor's cache.
        timelines = [self._timelines[index] for index in mail]
        for timeline, incoming in zip(timelines, mail.values(), strict=True):
            timeline.listen(incoming, wave.now)
        for timeline in timelines:
            timeline.work()
        outgoing = [frame for timeline in timelines for frame in timeline.speak()]
        self._wake_at[list(mail)] = [
            math.inf if timeline.device.core.done else timeline.device.wake_at for timeline in timelines
        ]
        # Whole seconds, so that many timers share one wave.
        self._wake_at = np.ceil(np.maximum(self._wake_at, np.nextafter(wave.now, math.inf)))
        return Echo(float(self._wake_at.min()), outgoing)
