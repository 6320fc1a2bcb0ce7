"""The aggregator's state in readable form: status topics while it runs, and the result at the end."""

import itertools
import math

import msgspec

from edge_sdk.arrays import digest
from edge_sdk.device.learner import resources
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_sdk.wire.topics import Publish
from edge_server.aggregator import Aggregator
from edge_server.export import export_model
from edge_server.merging import WITHHELD
from edge_server.privacy import epsilon
from edge_server.roster import Member
from edge_server.status import DeviceStatus, JobStatus, RunResult

_DEVICES_A_BATCH = 100
_RECENT_ROUNDS = 200


def _figure(value: float | None) -> float | None:
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def device_status(member: Member, job: Job) -> DeviceStatus:
    f, bandwidth = resources(member.profile, job)
    return DeviceStatus(
        online=member.online,
        cpu_mhz=member.profile.cpu_mhz,
        samples_per_s=member.profile.samples_per_s,
        kbit_s=member.profile.kbit_s,
        f=round(f, 4) if member.hello else 0,
        B=round(bandwidth, 4) if member.hello else 0,
        S=_figure(member.score),
        weight=_figure(member.weight),
        round=member.answered,
        distance=_figure(member.figures.distance),
        threshold=_figure(member.figures.threshold),
        sent=member.timeline.endswith("U"),
        reason="" if member.reason is None else member.reason.text,
        timeline=member.timeline,
        uploads=member.uploads,
        bytes_up=member.bytes_up,
        bytes_down=member.bytes_down,
        error=member.error,
    )


def job_status(aggregator: Aggregator) -> JobStatus:
    course, job, history = aggregator.course, aggregator.job, aggregator.history
    headline = aggregator.bundle.schema.headline
    latest = list(itertools.islice(reversed(history.records.values()), _RECENT_ROUNDS))[::-1]
    return JobStatus(
        state="finished" if aggregator.finished else "training" if course.round else "waiting",
        waiting_for=aggregator.waiting_for,
        policy=job.policy.name,
        round=min(course.round, job.rounds or course.round),
        rounds=job.rounds,
        model_version=course.version,
        metrics={
            name: round(value, 6) for name, value in history.metrics.items() if isinstance(value, float)
        },
        recent=[
            (each.round, round(each.metrics[headline], 5)) for each in latest if headline in each.metrics
        ],
        headline=headline,
        enrolled=len(aggregator.roster.members),
        online=sum(member.online for member in aggregator.roster),
        uploads=course.uploads,
        bytes_up=course.bytes_up,
        bytes_down=course.bytes_down,
        bytes_fedavg=course.bytes_fedavg,
        refusals=course.refusals,
        epsilon=epsilon(job.privacy, course.noisy_releases),
    )


class Board:
    """Publishes what changed, a batch at a time, so that a large fleet's status cannot crowd out its work."""

    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator, self._topics = aggregator, aggregator.post.topics
        self._last = b""

    def will(self) -> Publish:
        return Publish(self._topics.status, msgspec.json.encode(JobStatus(state="offline")), retain=True)

    def start_over(self) -> None:
        """The broker may have lost what it retained."""
        self._last = b""
        self._aggregator.roster.unpublished |= dict.fromkeys(self._aggregator.roster.members)

    def changes(self, *, leaving: bool = False) -> list[Publish]:
        aggregator, roster = self._aggregator, self._aggregator.roster
        publishes = []
        for name in list(itertools.islice(roster.unpublished, None if leaving else _DEVICES_A_BATCH)):
            del roster.unpublished[name]
            member = roster.members.get(name)
            payload = msgspec.json.encode(device_status(member, aggregator.job)) if member else b""
            publishes.append(Publish(self._topics.device_status(name), payload, retain=True))
        status = job_status(aggregator)
        if leaving and not aggregator.finished:
            status.state, status.waiting_for = "offline", ""
        if (payload := msgspec.json.encode(status)) != self._last:
            publishes.append(Publish(self._topics.status, payload, retain=True))
            self._last = payload
        return publishes

    def erasure(self) -> list[Publish]:
        """Whoever is watching still gets the last state, which is then not retained."""
        self.start_over()
        last = self.changes(leaving=True)
        erased = [Publish(topic, b"", retain=True) for topic, _, _ in last]
        return erased + [Publish(topic, payload) for topic, payload, _ in last]


def model_onnx(aggregator: Aggregator) -> bytes | None:
    """None before the fleet's statistics are known."""
    if aggregator.statistics is None:
        return None
    bundle = aggregator.bundle
    return export_model(bundle.schema, aggregator.statistics, bundle.model, aggregator.lineage.model)


def run_result(aggregator: Aggregator, wall_s: float) -> RunResult:
    course, job = aggregator.course, aggregator.job
    members = sorted(aggregator.roster, key=lambda member: member.name)
    errors = [f"{member.name}: {member.error}" for member in members if member.error]
    if aggregator.finished and not course.version and (errors or WITHHELD in course.refusals):
        cause = "every new model tested much worse; training diverged, so lower the learning rate"
        raise FedrhbError(f"no model was released: {cause if WITHHELD in course.refusals else errors[0]}")
    return RunResult(
        job=job.name,
        policy=job.policy.name,
        seed=job.seed,
        synthetic=aggregator.synthetic,
        headline=aggregator.bundle.schema.headline,
        metrics=aggregator.history.metrics,
        rounds=max(course.round - 1, 0),
        devices=sum(member.hello > 0 for member in members),
        parameters=aggregator.bundle.model.parameters,
        uploads=course.uploads,
        bytes_setup=course.bytes_setup,
        bytes_up=course.bytes_up,
        bytes_down=course.bytes_down,
        bytes_fedavg=course.bytes_fedavg,
        model_sha256=digest(aggregator.lineage.model).hex(),
        wall_s=round(wall_s, 3),
        epsilon=epsilon(job.privacy, course.noisy_releases),
        refusals=course.refusals,
        history=list(aggregator.history.records.values()),
        fleet={member.name: device_status(member, job) for member in members},
    )
