"""A job: everything that describes one federated training."""

from typing import Annotated, Literal

import msgspec

from edge_sdk import limits
from edge_sdk.basics import Count, NonNegative, Positive, Section, Share, Task
from edge_sdk.data.spec import DataSpec
from edge_sdk.model.spec import ModelSpec, TrainSpec
from edge_sdk.policy.spec import PolicySpec
from edge_sdk.wire.topics import Name

FleetSize = Annotated[int, msgspec.Meta(ge=1, le=limits.DEVICES)]


class FleetSpec(Section, frozen=True):
    mode: Literal["rounds", "continuous"] = "rounds"
    rounds: Count | None = None
    """20 by default; in continuous mode it counts merges, and there is no end by default."""
    min_devices: FleetSize | None = None
    """Devices needed to start. By default, all that are enrolled, or the quorum after the deadline."""
    quorum: Share = 0.5
    """The share of a round's devices that must answer before the deadline may close it."""
    deadline_s: Positive = 600.0
    sample: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    """The share of devices that train in each round."""
    train_every_s: Positive = 600.0
    merge_every_s: NonNegative = 60.0
    """These two pace continuous mode."""
    daily_bytes: Annotated[int, msgspec.Meta(ge=20_000)] | None = None
    keep_versions: Count = 10
    part_bytes: Annotated[int, msgspec.Meta(ge=256, le=limits.PART_BYTES)] = 32_768
    retry_s: Positive = 20.0
    heartbeat_s: Positive = 900.0
    reference_mhz: Positive = 2_400.0
    reference_kbit_s: Positive = 1_000.0


class PrivacySpec(Section, frozen=True):
    clip: Positive
    noise: Positive
    """The standard deviation of the noise, as a multiple of `clip`."""
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 1e-5


class SimulationSpec(Section, frozen=True):
    devices: FleetSize | None = None
    partition: str | None = None
    """iid, dirichlet:ALPHA, files or column:NAME."""
    server_rows: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """Training rows given to the aggregator instead of a device."""
    dropout: Share = 0.0
    """The chance that a device is offline for a round."""
    loss: Annotated[float, msgspec.Meta(ge=0, le=0.5)] = 0.0
    """The chance that a message is lost."""
    slow: Share = 0.0
    """The share of devices whose link is a hundred times slower."""
    bad_labels: Share = 0.0
    """The share of devices whose targets are random."""
    drift: Share = 0.0
    """The share of devices whose readings shift half-way through."""
    hostile: Share = 0.0
    attack: Literal["scale", "flip"] = "scale"


class Job(Section, frozen=True):
    version: Literal[1] = 1
    name: Name = "job"
    task: Task | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    data: DataSpec = DataSpec()
    model: ModelSpec = ModelSpec()
    train: TrainSpec = TrainSpec()
    policy: PolicySpec = PolicySpec()
    fleet: FleetSpec = FleetSpec()
    privacy: PrivacySpec | None = None
    simulation: SimulationSpec = SimulationSpec()

    @property
    def rounds(self) -> int | None:
        return self.fleet.rounds or (20 if self.fleet.mode == "rounds" else None)
