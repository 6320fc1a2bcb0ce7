"""From a job to its folder."""

import threading
from pathlib import Path

from msgspec.structs import replace

from edge_models.build import compile_model
from edge_sdk.budget import affordable_heartbeat_s
from edge_sdk.bundle import Bundle
from edge_sdk.data.schema import Schema
from edge_sdk.data.spec import DataSpec
from edge_sdk.job import Job, SimulationSpec
from edge_sdk.model.spec import ModelSpec
from edge_sdk.policy.table import check_policy
from edge_server.folder import JobFolder

_tracing = threading.Lock()  # torch traces through global state


def build(job: Job, schema: Schema, path: Path) -> JobFolder:
    return JobFolder.write(path, job, bundle_for(job, schema))


def bundle_for(job: Job, schema: Schema) -> Bundle:
    check_policy(job.policy)
    with _tracing:
        model = compile_model(job.model, job.train, schema.task, schema.input_shape, schema.outputs, job.seed)
    for_devices = replace(
        job,
        data=DataSpec(),
        model=ModelSpec(),
        policy=replace(job.policy, name=Path(job.policy.name).name),
        fleet=replace(job.fleet, heartbeat_s=affordable_heartbeat_s(job)),
        simulation=SimulationSpec(),
    )
    return Bundle(for_devices, schema, model)
