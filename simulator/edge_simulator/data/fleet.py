"""The data of a simulated fleet."""

import logging
from dataclasses import dataclass

import numpy as np

from edge_sdk.basics import generator
from edge_sdk.data import demo
from edge_sdk.data.base import FixedSource, Source
from edge_sdk.data.holdout import make_plan
from edge_sdk.data.infer import is_demo, schema_for
from edge_sdk.data.names import listing
from edge_sdk.data.rows import Indices, Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.server_data import server_sources
from edge_sdk.data.source import open_source
from edge_sdk.errors import FedrhbError
from edge_sdk.job import Job
from edge_simulator.data.partition import deal, is_sequential
from edge_simulator.data.shard import Shard

__all__ = ["FleetData", "Shard", "load_fleet"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FleetData:
    schema: Schema
    shards: dict[str, Shard]
    own: Source | None
    test: Source | None
    stand_in: Source | None
    """The fleet's rows before they were dealt, only where the release check would else read `test`."""


def load_fleet(job: Job) -> FleetData:
    schema = schema_for(job)
    if is_demo(job):
        source: Source = FixedSource(demo.fleet_rows(job.simulation.devices or demo.MACHINES))
    elif job.data.paths:
        source = open_source(job.data.paths)
    else:
        raise FedrhbError("a simulation needs the fleet's data: give --data, or set data.paths")
    rows, plan = source.rows(schema), source.plan(schema)
    own, test = server_sources(job, schema)
    for read in filter(None, (source, own, test)):
        read.rows(schema)
        for note in read.notes():
            log.warning("%s", note)
    if not len(plan.train):
        raise FedrhbError(
            f"there is nothing to train on among {len(rows)} rows"
            + "".join(f"; {note}" for note in source.notes()[:3])
        )

    rng = generator(job.seed, "partition")
    partition = job.simulation.partition or _usual_partition(schema, rows, job.simulation.devices)
    pool = np.arange(len(rows))
    if own is None and len(taken := _server_share(job, schema, partition, plan.train, rng)):
        own, pool = FixedSource(rows.select(taken)), np.delete(pool, taken)
    groups = deal(schema, rows, pool, partition, job.simulation.devices, rng)
    shards, held_out = {}, 0
    for name, group in groups.items():
        part = rows.select(group)
        if len((own_plan := make_plan(schema, part)).train) or len(own_plan.held_out):
            shards[name] = Shard.of(part, len(schema.classes))
            held_out += len(own_plan.held_out)
    if not shards:
        raise FedrhbError(f"shared among {len(groups)} devices, the rows fill no window; use fewer devices")
    if test is None and not held_out:
        log.warning("no example is held out, so nothing tests the model: give --test, or raise data.holdout")
    if idle := [name for name in groups if name not in shards]:
        log.warning("left out for want of a single example: %s", listing(idle))
    return FleetData(schema, shards, own, test, source if test and not own else None)


def _usual_partition(schema: Schema, rows: Rows, devices: int | None) -> str:
    """A device for each machine or file, where the data has enough of them."""
    enough = max(2, devices or 2)
    if len({origin.machine for origin in rows.origins}) >= enough:
        return f"column:{schema.spec.machine}"
    return "files" if len({origin.file for origin in rows.origins}) >= enough else "iid"


def _server_share(
    job: Job, schema: Schema, partition: str, training: Indices, rng: np.random.Generator
) -> Indices:
    wanted = job.simulation.server_rows
    if is_sequential(schema):
        if wanted:
            raise FedrhbError("simulation.server_rows would cut holes in the series; give data.server a file")
        return training[:0]
    if wanted is None:
        wanted = min(500, len(training) // 25) if partition.startswith(("iid", "dirichlet")) else 0
        wanted = wanted if wanted >= 50 else 0
    if wanted >= len(training):
        raise FedrhbError(
            f"simulation.server_rows is {wanted}, and the data has {len(training)} training rows"
        )
    return np.sort(rng.choice(training, wanted, replace=False))
