"""What `build` makes and every device receives once."""

import hashlib
from typing import Literal

import msgspec

from edge_sdk.data.schema import Schema
from edge_sdk.job import Job
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.policy.contract import Setting
from edge_sdk.wire.messages import DIGEST_BYTES


class Bundle(msgspec.Struct, frozen=True):
    job: Job
    """Without the paths of the machine that built it."""
    schema: Schema
    model: CompiledModel

    @property
    def setting(self) -> Setting:
        job = self.job
        cadence: Literal["together", "sampled", "continuous"] = (
            "together" if job.fleet.sample == 1 else "sampled"
        )
        if job.fleet.mode == "continuous":
            cadence = "continuous"
        model = self.model
        return Setting(
            job.policy,
            model.layout,
            model.initial,
            self.schema.task,
            job.seed,
            job.rounds,
            cadence,
            adaptive=model.train.optimizer == "adam",
        )


def bundle_id(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


def is_sampled(job: Job, device: str, round_: int) -> bool:
    """Both sides work this out, so the choice costs no bytes."""
    if job.fleet.sample == 1:
        return True
    draw = hashlib.sha256(f"{job.seed}/{round_}/{device}".encode()).digest()[:6]
    return int.from_bytes(draw, "little") < job.fleet.sample * 2**48
