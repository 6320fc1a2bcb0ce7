"""The latest status of each job and device on a broker. Anyone may have written to those topics."""

import itertools
import threading
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from edge_sdk import limits
from edge_sdk.text import printable
from edge_sdk.wire.topics import Topics
from edge_server.status import DeviceStatus, JobStatus

JOBS = 100
PAYLOAD_BYTES = 64 * 2**10
TEXT_LETTERS = 300
ENTRIES = 50
"""Of metrics, and of causes of refusal."""
TIMELINE_ROUNDS = 60
_RECENT_ROUNDS = 200
_WILL = JobStatus(state="offline")
"""What the broker publishes for an aggregator that died. It has no figures."""

_Status = TypeVar("_Status", JobStatus, DeviceStatus)


@dataclass
class JobView:
    status: JobStatus | None = None
    devices: OrderedDict[str, DeviceStatus] = field(default_factory=OrderedDict)

    @property
    def figures(self) -> JobStatus | None:
        return None if self.status == _WILL else self.status

    @property
    def running(self) -> bool:
        return self.status is not None and self.status.state in ("waiting", "training")


@dataclass
class Snapshot:
    jobs: dict[str, JobView] = field(default_factory=dict)
    connected: bool = False
    unreadable: int = 0
    forgotten: int = 0
    """Jobs and devices dropped to stay within the limits."""


class Board:
    """One thread writes to it, and any may take snapshots."""

    def __init__(self, most_devices: int = limits.DEVICES) -> None:
        self._most_devices = most_devices
        self._lock = threading.Lock()
        self._now = Snapshot()
        self._devices = 0

    def __len__(self) -> int:
        """Jobs and devices."""
        return len(self._now.jobs) + self._devices

    def snapshot(self) -> Snapshot:
        with self._lock:
            jobs = sorted(self._now.jobs.items())
            return replace(
                self._now, jobs={name: JobView(job.status, job.devices.copy()) for name, job in jobs}
            )

    def connected(self) -> None:
        """Start afresh: the broker repeats what it retains, but not what was removed meanwhile."""
        with self._lock:
            self._now.connected, self._now.jobs, self._devices = True, {}, 0

    def disconnected(self) -> None:
        self._now.connected = False

    def receive(self, topic: str, payload: bytes) -> None:
        with self._lock:
            try:
                self._receive(topic, payload)
            except (ValueError, RecursionError):
                self._now.unreadable += 1

    def _receive(self, topic: str, payload: bytes) -> None:
        _, job_name, *_, device_name = topic.split("/")
        topics = Topics(job_name)
        if topic == topics.status:
            status = _decode(payload, JobStatus)
            job = self._touch(job_name)
            if status == _WILL and job.status:
                status = msgspec.structs.replace(job.status, state="offline", waiting_for="")
            job.status = status
        elif topic == topics.device_status(device_name):
            device = _decode(payload, DeviceStatus)
            devices, name = self._touch(job_name).devices, _short(device_name)
            self._devices -= devices.pop(name, None) is not None
            if device is not None:
                devices[name] = device
                self._devices += 1
        else:
            raise ValueError("not a status topic")
        self._tidy()

    def _touch(self, name: str) -> JobView:
        jobs, name = self._now.jobs, _short(name)
        jobs[name] = jobs.pop(name, JobView())
        return jobs[name]

    def _tidy(self) -> None:
        """What has been quiet longest goes first, so that old litter cannot hide a live job."""
        jobs = self._now.jobs
        newest = jobs[next(reversed(jobs))]
        if newest.status is None and not newest.devices:
            jobs.popitem()
        if len(jobs) > JOBS:
            self._devices -= len(jobs.pop(next(iter(jobs))).devices)
            self._now.forgotten += 1
        if self._devices > self._most_devices:
            next(job for job in jobs.values() if job.devices).devices.popitem(last=False)
            self._devices -= 1
            self._now.forgotten += 1


def _decode(payload: bytes, kind: type[_Status]) -> _Status | None:
    if len(payload) > PAYLOAD_BYTES:
        raise ValueError("too long")
    if not payload:
        return None
    status = msgspec.json.decode(payload, type=kind)
    for name in status.__struct_fields__:
        value = getattr(status, name)
        setattr(status, name, _bounded(value[-TIMELINE_ROUNDS:] if name == "timeline" else value))
    return status


def _bounded(value: Any) -> Any:
    if isinstance(value, str):
        return _short(value)
    if isinstance(value, int) and not 0 <= value < 2**63:
        raise ValueError("not a count")
    if isinstance(value, dict):
        return {_short(key): _bounded(item) for key, item in itertools.islice(value.items(), ENTRIES)}
    if isinstance(value, list):
        return [(_bounded(number), metric) for number, metric in value[-_RECENT_ROUNDS:]]
    return value


def _short(text: str) -> str:
    text = printable(text[: TEXT_LETTERS + 1])
    return text if len(text) <= TEXT_LETTERS else text[: TEXT_LETTERS - 3] + "..."
