"""The readable JSON that the aggregator retains on the broker, and its record of each round."""

from typing import Any, Literal

import msgspec


class JobStatus(msgspec.Struct, kw_only=True):
    """On fedrhb/<job>/status."""

    version: Literal[1] = 1
    state: Literal["waiting", "training", "finished", "offline"]
    waiting_for: str = ""
    policy: str = ""
    round: int = 0
    rounds: int | None = None
    model_version: int = 0
    metrics: dict[str, float] = {}
    recent: list[tuple[int, float]] = []
    """Round and headline metric, for the last 200 rounds."""
    headline: str = ""
    """Which of `metrics` that is."""
    enrolled: int = 0
    online: int = 0
    uploads: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    bytes_fedavg: int = 0
    """What float32 models both ways would have cost for the same rounds."""
    refusals: dict[str, int] = {}
    """Counts by cause."""
    epsilon: float | None = None


class DeviceStatus(msgspec.Struct, kw_only=True):
    """On fedrhb/<job>/devices/<name>. An empty payload removes the device."""

    version: Literal[1] = 1
    online: bool = False
    cpu_mhz: float = 0.0
    samples_per_s: float = 0.0
    kbit_s: float = 0.0
    f: float = 0.0
    B: float = 0.0
    S: float | None = None
    weight: float | None = None
    round: int = 0
    """The last round it answered."""
    distance: float | None = None
    threshold: float | None = None
    sent: bool = False
    reason: str = ""
    timeline: str = ""
    """Up to the last 60 rounds, ending with `round`: U for an upload, . for silence, a space for absence."""
    uploads: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    error: str = ""
    """The device's own failure, or why the aggregator refused or clipped its update."""


class RoundRecord(msgspec.Struct, kw_only=True):
    round: int
    metrics: dict[str, Any]
    uploads: int
    senders: list[str]
    train_loss: float | None
    bytes_up: int
    bytes_down: int
    time_s: float
    """These three are totals so far. The time is virtual under the direct transport."""
    released: bool = True


class RunResult(msgspec.Struct, kw_only=True):
    """What `simulate` and `server` print with --json, and store as result.json."""

    version: Literal[1] = 1
    job: str
    policy: str
    seed: int
    synthetic: bool = False
    headline: str
    metrics: dict[str, Any]
    rounds: int
    devices: int
    parameters: int
    uploads: int
    bytes_setup: int
    bytes_up: int
    bytes_down: int
    bytes_fedavg: int
    model_sha256: str
    wall_s: float
    epsilon: float | None = None
    refusals: dict[str, int] = {}
    history: list[RoundRecord]
    fleet: dict[str, DeviceStatus]
