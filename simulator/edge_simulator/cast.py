"""Who the virtual devices are: their data, their hardware and their faults."""

import math

import msgspec

from edge_sdk.basics import generator
from edge_sdk.enrolment import Identity
from edge_sdk.job import Job
from edge_sdk.wire.messages import Profile
from edge_simulator.data.shard import Shard

_SLOWER = 100
_ENCODED_BYTES = 2**28


class Role(msgspec.Struct, frozen=True):
    identity: Identity
    profile: Profile
    shard: Shard
    drifted: Shard | None
    hostile: bool
    room: int
    """Bytes that it may spend on keeping its examples encoded."""


class Script(msgspec.Struct, frozen=True):
    """All that one process needs to play some of the devices."""

    job: Job
    roles: list[Role]


def afflicted(job: Job, names: list[str], fault: str) -> set[str]:
    """The devices that have a fault, named as in the job's [simulation] table."""
    count = round(getattr(job.simulation, fault) * len(names))
    return {names[index] for index in generator(job.seed, fault).permutation(len(names))[:count]}


def cast(job: Job, identities: list[Identity], shards: dict[str, Shard], parameters: int) -> list[Role]:
    """Processors range from a quarter of the reference to all of it, and links from a sixteenth."""
    names = sorted(shards)
    slow, bad, drift, hostile = (afflicted(job, names, f) for f in ("slow", "bad_labels", "drift", "hostile"))
    draws = dict(zip(names, generator(job.seed, "hardware").random((len(names), 2)).tolist(), strict=True))
    roles = []
    for identity in identities:
        name = identity.name
        mhz = job.fleet.reference_mhz * (0.25 + 0.75 * draws[name][0])
        kbit_s = job.fleet.reference_kbit_s / 16 ** draws[name][1] / (_SLOWER if name in slow else 1)
        samples_per_s = 2e4 * mhz / max(parameters, 1_000)
        shard = (
            shards[name].with_random_targets(generator(job.seed, "labels", name))
            if name in bad
            else shards[name]
        )
        drifted = shard.drifted(generator(job.seed, "drift", name)) if name in drift else None
        profile = Profile(round(mhz), math.ceil(samples_per_s), math.ceil(kbit_s))
        roles.append(Role(identity, profile, shard, drifted, name in hostile, _ENCODED_BYTES // len(names)))
    return roles
