"""One simulated job, from its description to its result."""

import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from edge_sdk.basics import usable_cores
from edge_sdk.errors import FedrhbError
from edge_sdk.files import make_folder
from edge_sdk.job import FleetSpec, Job
from edge_sdk.mqtt.address import Broker
from edge_sdk.policy.table import check_policy
from edge_server.aggregator import Aggregator
from edge_server.board import job_status, run_result
from edge_server.folder import JobFolder
from edge_server.judge import Sources
from edge_server.service import write_model, write_result
from edge_server.status import JobStatus, RunResult
from edge_simulator.broker import embedded_broker
from edge_simulator.building import bundle_for
from edge_simulator.cast import Script, cast
from edge_simulator.crews import Crew, LocalCrew, worker_process
from edge_simulator.data.fleet import load_fleet
from edge_simulator.transports import run_direct, run_on_broker

Transport = Literal["mqtt", "direct"]
REPORT = "report.html"
MOST_WORKERS = 256
_PROGRESS_EVERY_S = 0.25


def simulate(
    job: Job,
    *,
    transport: Transport | None = None,
    broker: Broker | None = None,
    workers: int | None = None,
    out: Path | None = None,
    progress: Callable[[JobStatus], None] | None = None,
    ray: str | None = None,
) -> RunResult:
    """With `out`, the result, the report and model.onnx are written there."""
    began = time.monotonic()
    check_policy(job.policy)
    transport = chosen_transport(transport, broker, ray)
    _check_means(transport, broker, workers, ray)
    shares_broker = broker is not None
    job_name, job = job.name, _for_simulation(job, shares_broker=shares_broker)
    with ExitStack() as stack:
        if transport == "mqtt" and broker is None:
            broker = stack.enter_context(embedded_broker())
        # Workers load while the model compiles, and end before their broker does.
        crews = _crews(stack, transport, workers, job.simulation.devices, ray)
        data = load_fleet(job)
        bundle = bundle_for(job, data.schema)
        if (job.fleet.min_devices or 0) > len(data.shards):
            raise FedrhbError(f"fleet.min_devices is {job.fleet.min_devices}, of {len(data.shards)} devices")
        if out:
            make_folder(out)
        # The folder goes at once, so that not even a killed simulation leaves one.
        with tempfile.TemporaryDirectory(prefix="fedrhb-") as scratch:
            folder = JobFolder.write(Path(scratch), job, bundle)
            roles = cast(job, folder.enroll(data.shards), data.shards, bundle.model.parameters)
            sources = Sources(data.own, data.test, data.stand_in)
            aggregator = Aggregator(folder, stack.enter_context(folder.store(durable=False)), sources)
        troupe = [(crew, Script(job, roles[i :: len(crews)])) for i, crew in enumerate(crews[: len(roles)])]
        watch = _watcher(aggregator, progress)
        if broker:
            run_on_broker(aggregator, troupe, broker, watch, shared=shares_broker)
        else:
            run_direct(aggregator, troupe, watch)
        result = run_result(aggregator, time.monotonic() - began)
        result.job = job_name
        if out:
            from edge_simulator.reports.run import write_report

            write_model(aggregator, out)
            write_result(result, out)
            write_report(result, out / REPORT)
    return result


def chosen_transport(transport: Transport | None, broker: Broker | None, ray: str | None) -> Transport:
    return transport or ("direct" if ray and not broker else "mqtt")


def _check_means(transport: str, broker: Broker | None, workers: int | None, ray: str | None) -> None:
    if transport not in ("mqtt", "direct"):
        raise FedrhbError(f"unknown transport {transport!r}: choose mqtt or direct")
    if transport == "direct" and broker:
        raise FedrhbError("--transport direct uses no broker: leave out one of the two flags")
    if workers is not None and not 1 <= workers <= MOST_WORKERS:
        raise FedrhbError(f"--workers must be from 1 to {MOST_WORKERS}")
    if ray and transport != "direct":
        raise FedrhbError("--ray runs on the direct transport: leave out --broker and --transport mqtt")


def _for_simulation(job: Job, *, shares_broker: bool) -> Job:
    fleet, faults = replace(job.fleet, rounds=job.rounds or 20), job.simulation
    if fleet.deadline_s == FleetSpec().deadline_s and not (faults.dropout or faults.loss or faults.slow):
        fleet = replace(fleet, deadline_s=1e9)  # a busy laptop must not change the result
    # A rehearsal must not take over the topics and client ids of the real fleet.
    name = f"{job.name[:60]}-{secrets.token_hex(2)[:3]}" if shares_broker else job.name
    return replace(job, name=name, fleet=fleet)


def _crews(
    stack: ExitStack, transport: Transport, workers: int | None, devices: int | None, ray: str | None
) -> list[Crew]:
    if ray:
        from edge_simulator.ray_crew import ray_crews

        return stack.enter_context(ray_crews(ray, workers))
    count = min(workers or usable_cores(), devices or MOST_WORKERS)
    # Under the direct transport the aggregator rests while devices train, so its process plays some too.
    here: list[Crew] = [LocalCrew()] if transport == "direct" else []
    return [*here, *(stack.enter_context(worker_process()) for _ in range(count - len(here)))]


def _watcher(aggregator: Aggregator, progress: Callable[[JobStatus], None] | None) -> Callable[[], None]:
    shown_at = 0.0

    def watch() -> None:
        nonlocal shown_at
        if progress and (aggregator.done or time.monotonic() > shown_at + _PROGRESS_EVERY_S):
            shown_at = time.monotonic()
            progress(job_status(aggregator))

    return watch
