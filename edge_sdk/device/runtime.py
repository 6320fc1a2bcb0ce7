"""A real device: the state machine on a broker, a disk and a clock."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from edge_sdk.data.paths import find_files
from edge_sdk.data.source import Source, array_source, open_source
from edge_sdk.device.core import DeviceCore
from edge_sdk.device.gauge import Gauge
from edge_sdk.device.journal import Journal, describe
from edge_sdk.device.learner import Learner
from edge_sdk.device.state import READINGS, read_holdings
from edge_sdk.device.status import LocalStatus
from edge_sdk.device.workshop import Workshop
from edge_sdk.enrolment import read_enrolment
from edge_sdk.errors import FedrhbError
from edge_sdk.files import sole_use_of, write_atomically
from edge_sdk.mqtt.address import Broker
from edge_sdk.mqtt.hub import Connected, Disconnected, Event, Hub, Link, Received
from edge_sdk.policy.table import load_policy
from edge_sdk.signals import on_stop_signal

log = logging.getLogger("fedrhb.device")

File = str | PathLike[str]
_LONGEST_POLL_S = 60.0


class _Interrupted(BaseException):
    """Ends a turn at once. Nothing of it has been stored or sent, so the next start repeats it."""


class Device:
    """Trains on `data`, which is files, folders or globs; or on arrays `x` and `y`; or on the JSON
    readings of an MQTT `topic`."""

    def __init__(
        self,
        enrolment: File,
        *,
        state: File,
        data: File | Sequence[File] | None = None,
        x: ArrayLike | None = None,
        y: ArrayLike | None = None,
        topic: str | None = None,
        topic_broker: Broker | None = None,
        threads: int = 1,
        policy: str | None = None,
    ) -> None:
        if (data is not None) + (x is not None) + (topic is not None) != 1:
            raise FedrhbError("a device needs one source of data: files (--data), arrays, or a --topic")
        self._enrolment = read_enrolment(Path(enrolment))
        self._folder = Path(state)
        self._source: Source
        self._files: list[str] = []
        self._readings = None
        if x is not None:
            self._source = array_source(x, y)
        elif data is not None:
            files = [data] if isinstance(data, str | PathLike) else data
            self._files = [str(Path(file).expanduser().absolute()) for file in files]
            find_files(self._files)  # a mistyped path should not wait for the bundle to be noticed
            self._source = open_source(self._files)
        else:
            from edge_sdk.data.readings import Readings  # with the table readers, which take 2 MB

            self._source = self._readings = Readings(self._folder / READINGS)
        self._topic, self._topic_broker = topic, topic_broker
        self._workshop = Workshop(load_policy(policy) if policy else None, threads)
        self._hub: Hub | None = None
        self._stopping = False
        self._training_in: threading.Thread | None = None
        self._bad_readings = 0

    def run(self, *, once: bool = False) -> LocalStatus:
        """Until the job ends or `stop` is called. With `once`, until one turn's result is delivered."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        identity = self._enrolment.identity
        self._stopping = False
        with sole_use_of(self._folder), Hub() as hub, on_stop_signal(self.stop):
            self._hub = hub
            learner = Learner(identity.name, self._source)
            core = DeviceCore(identity, learner, self._workshop, read_holdings(self._folder))
            self._write(core.files_to_write())
            link = hub.open(
                self._enrolment.broker,
                core.channel.client_id,
                core.channel.subscriptions,
                core.channel.new_will,
                may_connect=lambda: self._pay_for_connection(core),
            )
            if self._topic and self._topic_broker:
                hub.open(self._topic_broker, f"{core.channel.client_id}:readings", [self._topic])
            elif self._topic:
                link.subscribe(self._topic)  # a broker may allow one connection for each login
            journal = Journal(core, link, self._folder, self._files)
            try:
                self._serve(core, hub, link, journal, once)
            except _Interrupted:
                pass
            else:
                self._write(core.files_to_write(stopping=True))
            finally:
                self._hub = None
                if self._readings:
                    self._readings.flush()
            if not core.done:
                link.publish(core.channel.goodbye())
            return journal.note(stopped=True)

    def stop(self) -> None:
        """Safe from another thread, where it takes effect when the turn under way has ended."""
        self._stopping = True
        if self._hub:
            self._hub.wake()
        if self._training_in is threading.current_thread():
            raise _Interrupted

    def _serve(self, core: DeviceCore, hub: Hub, link: Link, journal: Journal, once: bool) -> None:
        gauge = Gauge(core, hub, link, time.monotonic())
        has_trained = False
        while not (self._stopping or core.done):
            wake_at = min(core.wake_at, journal.wake_at)
            for event in hub.poll(min(max(wake_at - time.monotonic(), 0), _LONGEST_POLL_S)):
                self._on_event(event, core, link, gauge)
            gauge.refresh(time.monotonic())
            if not self._stopping and self._work(core, gauge) and once:
                has_trained = True
                core.take_no_more_turns()
            files, publishes = core.drain(time.monotonic())
            self._write(files)
            for publish in publishes:
                link.publish(publish)
            journal.note()
            if once and has_trained and core.welcomed and core.progress.outbox is None:
                return

    def _on_event(self, event: Event, core: DeviceCore, link: Link, gauge: Gauge) -> None:
        match event:
            case Received(by, topic, payload) if by is link and topic in core.channel.subscriptions:
                now = time.monotonic()
                try:
                    core.receive(topic, payload, now)
                except FedrhbError:
                    self._write(core.files_to_write())
                    raise
                gauge.on_received(now)
            case Received(_, _, payload) if self._readings:
                try:
                    self._readings.add(payload)
                except FedrhbError as error:
                    self._bad_readings += 1
                    if self._bad_readings.bit_count() == 1:  # ever more rarely
                        log.warning("skipped a reading (%d so far): %s", self._bad_readings, error)
            case Connected(by) if by is link:
                core.on_connected()
            case Disconnected(by, _) if by is link:
                core.on_disconnected()
                gauge.on_disconnected()

    def _work(self, core: DeviceCore, gauge: Gauge) -> bool:
        began, samples_before = time.monotonic(), core.learner.samples_trained
        self._training_in = threading.current_thread()
        try:
            trained = core.work(began)
        finally:
            self._training_in = None
        if trained:
            gauge.on_trained(core.learner.samples_trained - samples_before, time.monotonic() - began + 1e-9)
            log.info("%s", describe(core.last_report))
        return trained

    def _pay_for_connection(self, core: DeviceCore) -> bool:
        core.channel.tick(time.monotonic())
        paid = core.channel.pay_for_connection()
        self._write(core.files_to_write(spent=paid))
        return paid

    def _write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_atomically(self._folder / name, content, private=True)
