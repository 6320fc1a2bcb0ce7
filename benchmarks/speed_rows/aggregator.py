"""A real aggregator process on Mosquitto, under a burst of updates from many connections.

The devices are the real state machine, each with its own key and connection. One of them trains, and all
send its coded update, so that the cores are left to the aggregator and the broker.
"""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace
from speed_rows.bench import FEDRHB, Bench, Failed, Line, peak_mb

from edge_sdk.data.source import open_source
from edge_sdk.device.core import DeviceCore
from edge_sdk.device.learner import Learner
from edge_sdk.device.state import Progress
from edge_sdk.device.workshop import Kit, Workshop
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Hub, Received
from edge_sdk.wire.messages import Report
from edge_server.folder import JobFolder


class _Parrot(Learner):
    """Shared by the whole fleet."""

    def __init__(self, images: Path) -> None:
        super().__init__("parrot", open_source([str(images)]))
        self.said: Report | None = None
        self._round = 0
        self._sums: Any = None

    def sums(self, kit: Kit) -> Any:
        self._sums = self._sums or super().sums(kit)
        return self._sums

    def take_turn(self, kit: Kit, briefing: Any, model: Any, progress: Progress, *rest: Any) -> Report:
        if progress.round != self._round:
            self._round, self.memory = progress.round, {}
            report = super().take_turn(kit, briefing, model, replace(progress), *rest)
            self.said = report if report.update else self.said
        if self.said is None:
            raise Failed(f"the device sent no update: {self.error}")
        progress.serial += 1
        return replace(self.said, serial=progress.serial, round=progress.round)


class _Fleet:
    def __init__(
        self, hub: Hub, broker: Broker, cores: list[DeviceCore], server: subprocess.Popen[bytes]
    ) -> None:
        self._hub, self._server = hub, server
        self._cores = {
            hub.open(broker, core.channel.client_id, core.channel.subscriptions, core.channel.new_will): core
            for core in cores
        }

    def round(self, number: int) -> tuple[float, float]:
        """Seconds from the first update until all are acknowledged, and until all hold the next model."""
        self._until(
            lambda core: core.replica.briefing is not None and core.welcomed and core.progress.round >= number
        )
        for core in self._cores.values():
            core.work(time.monotonic())
        burst = [(link, core.drain(time.monotonic()).publishes) for link, core in self._cores.items()]
        if not all(core.progress.outbox for core in self._cores.values()):
            raise Failed(f"some devices have no update for round {number}")
        time.sleep(1)  # the aggregator tests the last model meanwhile, as it would while devices train
        began = time.perf_counter()
        for link, publishes in burst:
            for publish in publishes:
                link.publish(publish)
        self._until(lambda core: core.progress.outbox is None)
        acknowledged = time.perf_counter() - began
        self._until(lambda core: core.progress.round > number)
        return acknowledged, time.perf_counter() - began

    def _until(self, reached: Callable[[DeviceCore], bool]) -> None:
        waiting = {link for link, core in self._cores.items() if not reached(core)}
        deadline = time.monotonic() + 120
        while waiting:
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise Failed(
                    f"{len(waiting)} devices still wait for {self._cores[waiting.pop()].waiting_for}"
                )
            events, now = self._hub.poll(0.5), time.monotonic()
            for event in events:
                if isinstance(event, Received):
                    self._cores[event.link].receive(event.topic, event.payload, now)
                elif isinstance(event, Connected):
                    self._cores[event.link].on_connected()
            for link in {event.link for event in events} or set(waiting):
                for publish in self._cores[link].drain(now).publishes:
                    link.publish(publish)
                if reached(self._cores[link]):
                    waiting.discard(link)


class _Load(NamedTuple):
    acknowledged_s: float
    merged_s: float
    peak_mb: float
    update_bytes: int
    model_bytes: int


def _load(bench: Bench, devices: int, rounds: int) -> _Load:
    name = f"fleet-{devices}"
    job = ("--data", bench.mnist, "--model", "cnn", "--policy", "rhb+", "--lr", 0.05, "--rounds", 20)
    bench.run(FEDRHB, "build", *job, "--name", name, "--out", name)
    folder, parrot, workshop = JobFolder(bench.scratch / name), _Parrot(bench.images(3_000)), Workshop()
    identities = folder.enroll(f"d{index}" for index in range(devices))
    command = [FEDRHB, "server", name, "--json", "--broker"]
    with bench.mosquitto() as broker, bench.start("server", [*command, broker.url]) as server, Hub() as hub:
        fleet = _Fleet(hub, broker.broker, [DeviceCore(one, parrot, workshop) for one in identities], server)
        acknowledged, merged = zip(*(fleet.round(number) for number in range(1, rounds + 1)), strict=True)
        memory = peak_mb(server.pid)
        server.terminate()
        if server.wait(60):
            raise Failed(bench.read("server.err")[-2000:])
    result = json.loads(bench.read("server.out"))
    if result["uploads"] != devices * rounds:
        raise Failed(f"{result['uploads']} of {devices * rounds} updates were stored: {result['refusals']}")
    update = parrot.said.update if parrot.said else None
    medians = statistics.median(acknowledged), statistics.median(merged)
    return _Load(*medians, memory, len(update or b""), 4 * result["parameters"])


def throughput(bench: Bench) -> Iterator[Line]:
    few, many, rounds = (5, 20, 2) if bench.tiny else (100, 1_000, 5)
    small, large = _load(bench, few, rounds), _load(bench, many, rounds)
    rate = many / large.acknowledged_s
    yield Line(
        f"Aggregator on Mosquitto, {many:,} connections: coded `cnn` updates stored and acknowledged",
        f"{rate:,.0f} a second, of {large.update_bytes:,} bytes each",
        "1,000 a second",
        rate >= 1_000,
    )
    yield Line(
        "The same, until every device holds the merged model", f"{many / large.merged_s:,.0f} a second"
    )
    each = (large.peak_mb - small.peak_mb) * 1e6 / (many - few)
    yield Line(
        f"The same: peak memory against {few} connections",
        f"{large.peak_mb:.0f} MB against {small.peak_mb:.0f} MB: {each / 1000:.1f} kB a device",
        f"Not a model ({large.model_bytes / 1000:.0f} kB) a device: under half",
        each < large.model_bytes / 2,
    )
