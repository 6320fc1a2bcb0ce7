"""The board in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from edge_server.monitor.board import Snapshot
from edge_server.status import JobStatus

# Prometheus keeps the label `job` for its own use.
_JOB = "job_name"
_STATES = get_args(get_type_hints(JobStatus)["state"])

# The name, the status's field and the help. A name that ends in _total is a counter.
_OF_JOBS = (
    ("round", "round", "The current round"),
    ("model_version", "model_version", "The released model's version"),
    ("devices_enrolled", "enrolled", "Devices enrolled"),
    ("devices_online", "online", "Devices online"),
    ("epsilon", "epsilon", "Privacy spent"),
    ("uploads_total", "uploads", "Updates sent"),
    ("up_bytes_total", "bytes_up", "Bytes from devices"),
    ("down_bytes_total", "bytes_down", "Bytes to devices"),
    ("fedavg_bytes_total", "bytes_fedavg", "What float32 models both ways would have cost"),
)
_OF_DEVICES = (
    ("device_online", "online", "1 when the device is online"),
    ("device_round", "round", "The last round it answered"),
    ("device_cpu_share", "f", "f: its CPU as a share of the job's reference"),
    ("device_bandwidth_share", "B", "B: its bandwidth as a share of the job's reference"),
    ("device_quality", "S", "S: its data-quality score"),
    ("device_weight", "weight", "Its weight, where 1 is what its sample count gives"),
    ("device_distance", "distance", "What its trigger last measured"),
    ("device_threshold", "threshold", "What that was compared with"),
    ("device_error", "error", "1 when it reports a failure or its update was refused or clipped"),
    ("device_uploads_total", "uploads", "Updates it sent"),
    ("device_up_bytes_total", "bytes_up", "Bytes from it"),
    ("device_down_bytes_total", "bytes_down", "Bytes to it"),
)


def exposition(snapshot: Snapshot) -> bytes:
    return generate_latest(_Collector(snapshot))


@dataclass
class _Collector:
    snapshot: Snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self.snapshot
        jobs = {name: job.figures for name, job in snapshot.jobs.items() if job.figures}
        devices = {
            (name, device): status
            for name, job in snapshot.jobs.items()
            for device, status in job.devices.items()
        }
        yield _family("monitor_connected", "1 while the monitor has the broker", [], {(): snapshot.connected})
        yield _family(
            "monitor_unreadable_total",
            "Status messages that could not be read",
            [],
            {(): snapshot.unreadable},
        )
        states = {
            (name, state): job.status.state == state
            for name, job in snapshot.jobs.items()
            if job.status
            for state in _STATES
        }
        yield _family("state", "1 for the state that the job is in", [_JOB, "state"], states)
        metrics = {
            (name, metric): value for name, status in jobs.items() for metric, value in status.metrics.items()
        }
        yield _family("metric", "The model's test figures", [_JOB, "metric"], metrics)
        refusals = {
            (name, cause): count for name, status in jobs.items() for cause, count in status.refusals.items()
        }
        yield _family("refusals_total", "Messages that the aggregator refused", [_JOB, "cause"], refusals)
        for name, field, meaning in _OF_JOBS:
            yield _family(
                name, meaning, [_JOB], {(job,): getattr(status, field) for job, status in jobs.items()}
            )
        for name, field, meaning in _OF_DEVICES:
            values = {key: getattr(status, field) for key, status in devices.items()}
            yield _family(name, meaning, [_JOB, "device"], values)


def _family(name: str, meaning: str, labels: list[str], values: Mapping[Any, float | str | None]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"fedrhb_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, bool(value) if isinstance(value, str) else value)
    return family
