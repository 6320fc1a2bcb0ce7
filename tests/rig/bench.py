"""Aggregator and devices back to back in memory, on a clock and a wire that the test controls."""

import heapq
import itertools
import math
from collections import deque
from contextlib import ExitStack

import numpy as np

from edge_sdk.arrays import digest
from edge_sdk.data.infer import schema_for
from edge_sdk.data.source import array_source
from edge_sdk.device.core import DeviceCore
from edge_sdk.device.learner import Learner
from edge_sdk.device.state import read_holdings
from edge_sdk.device.workshop import Workshop
from edge_sdk.job_file import load_job
from edge_server.aggregator import Aggregator
from edge_server.board import run_result
from edge_server.judge import Sources
from edge_simulator.building import build
from rig.fleet import blobs


class Bench(ExitStack):
    """`wire` maps each published message to the list that is delivered in its place."""

    def __init__(
        self, folder, devices=3, settings=None, *, rows=128, features=8, test_set=True, own_rows=0, **options
    ):
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "sample.npz", **blobs(200, 99, features))
        options = {"model": "logistic", "lr": 0.1, "rounds": 4, "policy": "fedavg"} | options
        self.job = load_job(None, settings, data=folder / "sample.npz", **options)
        self.folder, self.home = folder, build(self.job, schema_for(self.job), folder / "job")
        self.identities = {each.name: each for each in self.home.enroll(f"d{n}" for n in range(devices))}
        self.now, self.log, self.devices = 0.0, [], {}
        self.wire = lambda message: [message]
        self._rows, self._test_set, self._workshop = rows, test_set, Workshop()
        self._own_rows, self._features = own_rows, features
        self._queue = deque()
        self.bytes_a_second = math.inf
        """Each way, shared by all devices. Messages queue behind each other."""
        self._in_flight, self._free_at, self._order = [], {}, itertools.count()
        self._server = self.enter_context(ExitStack())
        self.start_aggregator()
        for name in self.identities:
            self.start_device(name)

    def stop_aggregator(self):
        """Whatever it had not committed is lost."""
        self._server.close()

    def start_aggregator(self):
        self.stop_aggregator()
        test = array_source(**blobs(200, 99, self._features)) if self._test_set else None
        own = array_source(**blobs(self._own_rows, 98, self._features)) if self._own_rows else None
        self.aggregator = Aggregator(
            self.home, self._server.enter_context(self.home.store()), Sources(own, test)
        )
        self._started_at = self.now
        self.aggregator.on_connected()

    def start_device(self, name, rows=None):
        (self.folder / name).mkdir(exist_ok=True)
        learner = Learner(
            name, array_source(**blobs(rows or self._rows, int(name[1:]), self._features)), simulated=True
        )
        core = DeviceCore(self.identities[name], learner, self._workshop, read_holdings(self.folder / name))
        core.channel.new_will()
        core.on_connected()
        self.devices[name] = core
        return core

    def stop_device(self, name):
        self.inject(self.devices.pop(name).channel.goodbye())

    def inject(self, message):
        self._queue.append(message)

    def step(self):
        while self._in_flight and self._in_flight[0][0] <= self.now:
            self._queue.append(heapq.heappop(self._in_flight)[-1])
        while self._queue:
            topic, payload, _ = self._queue.popleft()
            if "/u/" in topic:
                self.aggregator.receive(topic, payload, self.now - self._started_at)
            for core in self.devices.values():
                if topic in core.channel.subscriptions:
                    core.receive(topic, payload, self.now)
        self.aggregator.follow_commands()
        self.aggregator.work(self.now - self._started_at)
        self._publish(self.aggregator.drain())
        for name, core in self.devices.items():
            core.work(self.now)
            files, publishes = core.drain(self.now)
            for file, content in files.items():
                (self.folder / name / file).write_bytes(content)
            self._publish(publishes)
        if not self._queue:
            timers = [core.wake_at for core in self.devices.values() if not core.done]
            timers += [arrival for arrival, *_ in self._in_flight[:1]]
            wake_at = min([self.aggregator.wake_at + self._started_at, *timers])
            self.now = max(self.now, math.ceil(wake_at * 1000 + 1e-3) / 1000)

    def run_until(self, condition, steps=100_000):
        for _ in range(steps):
            if condition():
                return
            self.step()
        raise AssertionError(f"stuck, waiting for {self.aggregator.waiting_for}")

    def run_to_round(self, round_):
        self.run_until(lambda: self.aggregator.course.round >= round_)

    def finish(self):
        self.run_until(
            lambda: self.aggregator.finished and all(core.replica.finished for core in self.devices.values())
        )
        self.run_until(lambda: self.aggregator.done)
        result = run_result(self.aggregator, 0)
        assert {digest(core.replica.model).hex() for core in self.devices.values()} == {result.model_sha256}
        return result

    def _publish(self, messages):
        for message in messages:
            self.log.append((self.now, message))
            for delivered in self.wire(message):
                self._carry(delivered)

    def _carry(self, message):
        if self.bytes_a_second == math.inf:
            self._queue.append(message)
            return
        up = "/u/" in message.topic
        start = max(self._free_at.get(up, 0), self.now)
        self._free_at[up] = start + len(message.payload) / self.bytes_a_second
        heapq.heappush(self._in_flight, (self._free_at[up], next(self._order), message))
