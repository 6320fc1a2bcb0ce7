"""The aggregator on a broker."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from edge_sdk.data.server_data import server_sources
from edge_sdk.files import sole_use_of, write_atomically
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Hub, Received
from edge_sdk.signals import on_stop_signal
from edge_sdk.wire.topics import Publish
from edge_server.aggregator import Aggregator
from edge_server.board import Board, model_onnx, run_result
from edge_server.folder import MODEL, RESULT, JobFolder
from edge_server.judge import Sources
from edge_server.monitor.words import counted
from edge_server.status import RunResult
from edge_server.store import Store

log = logging.getLogger("fedrhb.server")

_BOARD_EVERY_S = 0.5
_TELL_WAIT_AFTER_S = 3.0
_SEND_FIRST_S = 1.0
_BACKLOG, _BACKLOG_PAUSE_S = 256, 0.005


class Service:
    def __init__(self, aggregator: Aggregator, hub: Hub, broker: Broker) -> None:
        self._aggregator, self._hub, self._board = aggregator, hub, Board(aggregator)
        topics = aggregator.post.topics
        self._link = hub.open(
            broker, f"{topics.job}:server", [topics.up("#")], self._board.will, patient=False
        )
        self._began = self._board_at = time.monotonic()
        self._stopping = False

    @property
    def connected(self) -> bool:
        return self._link.connected

    def stop(self) -> None:
        self._stopping = True
        self._hub.wake()

    def run(self, watch: Callable[[], None]) -> None:
        """Until the job is done or `stop` is called. `watch` is called after each step."""
        aggregator = self._aggregator
        while not (aggregator.done or self._stopping):
            wake_at = min(self._began + aggregator.wake_at, self._board_at)
            if aggregator.post.has_outgoing:
                wake_at = min(wake_at, time.monotonic() + _BACKLOG_PAUSE_S)
            events = self._hub.poll(max(wake_at - time.monotonic(), 0) if self.connected else _BOARD_EVERY_S)
            now = time.monotonic() - self._began
            aggregator.follow_commands()
            for event in events:
                if isinstance(event, Received):
                    aggregator.receive(event.topic, event.payload, now)
                elif isinstance(event, Connected):
                    aggregator.on_connected()
                    self._board.start_over()
            self._send(now)
            if self.connected or aggregator.finished:  # no round closes on devices that it cannot hear
                aggregator.work(now)
            self._send(now)
            if time.monotonic() >= self._board_at:
                self._publish(self._board.changes())
                self._board_at = time.monotonic() + _BOARD_EVERY_S
            watch()
        aggregator.stop()
        self._publish(aggregator.drain() + self._board.changes(leaving=True))
        self._link.flush(5.0)

    def erase_status(self) -> None:
        """Leaves nothing retained, not even the will."""
        self._publish(self._board.erasure())
        self._link.close(5.0)

    def _send(self, now: float) -> None:
        """Nothing leaves during a merge or a test of the model, so acknowledgements and news go first."""
        aggregator, deadline = self._aggregator, time.monotonic() + _SEND_FIRST_S
        self._publish(self._drain())
        while self._link.unacknowledged and aggregator.wake_at <= now:
            if not self._link.flush(deadline - time.monotonic()):
                return
            self._publish(self._drain())

    def _drain(self) -> list[Publish]:
        """Only as fast as the broker takes them, so that memory does not grow as devices times model."""
        return self._aggregator.drain(
            max(_BACKLOG - self._link.unacknowledged, 0) if self.connected else None
        )

    def _publish(self, publishes: list[Publish]) -> None:
        for publish in publishes:
            self._link.publish(publish)


def write_model(aggregator: Aggregator, folder: Path) -> None:
    if content := model_onnx(aggregator):
        write_atomically(folder / MODEL, content)


def write_result(result: RunResult, folder: Path) -> None:
    write_atomically(folder / RESULT, msgspec.json.encode(result))


class _Clerk:
    """Keeps model.onnx and the log up to date."""

    def __init__(self, aggregator: Aggregator, folder: Path) -> None:
        self._aggregator, self._folder = aggregator, folder
        self._exported: tuple[int, bool] | None = None
        self._logged_round = aggregator.course.round - 1
        self._looked_at, self._wait = time.monotonic(), ""

    def __call__(self) -> None:
        aggregator = self._aggregator
        version = aggregator.course.version, aggregator.statistics is not None
        if version != self._exported:
            write_model(aggregator, self._folder)
            self._exported = version
        last = aggregator.history.last
        if last and last.round > self._logged_round and aggregator.measured:
            log.info("round %d: %s%s", last.round, counted(last.uploads, "upload"), self._newest_figure())
            self._logged_round, self._looked_at, self._wait = last.round, time.monotonic(), ""
        if time.monotonic() > self._looked_at + _TELL_WAIT_AFTER_S:
            self._looked_at, before, self._wait = time.monotonic(), self._wait, aggregator.waiting_for
            if self._wait not in ("", before):
                log.info("waiting for %s", self._wait)

    def _newest_figure(self) -> str:
        """Figures from the devices' held-out rows come a round later."""
        headline = self._aggregator.bundle.schema.headline
        for record in reversed(self._aggregator.history.records.values()):
            if headline in record.metrics:
                return f"; {headline} {record.metrics[headline]:.4g} after round {record.round}"
        return ""


def aggregator_for(folder: JobFolder, store: Store) -> Aggregator:
    return Aggregator(folder, store, Sources(*server_sources(folder.job, folder.bundle.schema)))


def serve(path: Path, broker: Broker) -> RunResult:
    """Run the job in this folder to its end, or until SIGTERM."""
    began, folder = time.monotonic(), JobFolder(path)
    with sole_use_of(path), folder.store() as store, Hub() as hub:
        aggregator = aggregator_for(folder, store)
        service = Service(aggregator, hub, broker)
        with on_stop_signal(service.stop):
            service.run(_Clerk(aggregator, path))
        result = run_result(aggregator, time.monotonic() - began)
    write_result(result, path)
    return result
