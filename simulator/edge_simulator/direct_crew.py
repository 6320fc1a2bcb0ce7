"""Some of the devices under the direct transport, each with its own virtual clock and link."""

import math
from collections import defaultdict

import msgspec
import numpy as np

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

    def play(self, incoming: list[Frame], now: float) -> list[Frame]:
        device = self.device
        for frame in incoming:
            self._down_free = max(self._down_free, frame.time + _LATENCY_S) + self._on_air(
                frame.topic, frame.payload
            )
            self._clock = max(self._clock, self._down_free)
            device.receive(frame.topic, frame.payload, self._clock)
        if not incoming:
            self._clock = max(self._clock, now)
        samples_before = device.core.learner.samples_trained
        publishes = device.work(self._clock)
        self._clock += (device.core.learner.samples_trained - samples_before) / device.profile.samples_per_s
        outgoing = []
        for topic, payload, _ in publishes + device.drain(self._clock):
            self._up_free = max(self._up_free, self._clock) + self._on_air(topic, payload)
            outgoing.append(Frame(self._up_free + _LATENCY_S, topic, payload))
        return outgoing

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
        outgoing = []
        for index, incoming in mail.items():
            timeline = self._timelines[index]
            outgoing += timeline.play(incoming, wave.now)
            wake_at = math.inf if timeline.device.core.done else timeline.device.wake_at
            # Whole seconds, so that many timers share one wave.
            self._wake_at[index] = np.ceil(max(wake_at, np.nextafter(wave.now, math.inf)))
        return Echo(float(self._wake_at.min()), outgoing)
