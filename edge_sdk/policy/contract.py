"""What device and aggregator ask of a policy, and what they give it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, Protocol

import msgspec
from numpy.typing import NDArray

from edge_sdk.basics import Floats, Task
from edge_sdk.model.layout import Layout
from edge_sdk.policy.spec import PolicySpec

Memory = dict[str, NDArray[Any]]
"""All that a policy remembers. Its owner stores it with each round, so it survives a power cut."""


class Reason(IntEnum):
    """Why a device sent or stayed silent. The numbers travel."""

    ALWAYS = 0
    FIRST_ROUND = 1
    OVER_THRESHOLD = 2
    LONG_SILENCE = 3
    DATA_CHANGED = 4
    LAST_ROUND = 5
    UNDER_THRESHOLD = 6
    BUDGET = 7
    POOR_DATA = 8
    NO_DATA = 9
    DIVERGED = 10
    FAILED = 11
    OUTBOX_FULL = 12

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class Setting:
    """The same on both sides, for the whole job."""

    spec: PolicySpec
    layout: Layout
    initial: Floats
    task: Task
    seed: int
    rounds: int | None
    """None when the job runs without end."""
    cadence: Literal["together", "sampled", "continuous"] = "together"
    """Whether all devices train in each round, a sample of them does, or each keeps its own time."""
    adaptive: bool = False
    """Devices train with Adam, so the size of a weight's change says little of how much it matters."""


class LocalData(Protocol):
    """A device's training rows and its trainer."""

    def __len__(self) -> int: ...

    def train(self, weights: Floats, *, share: float = 1.0) -> tuple[Floats, float]:
        """New weights and mean loss after this share of one round's training."""

    def predict(self, weights: Floats, limit: int) -> tuple[Floats, NDArray[Any]]:
        """Outputs and targets for at most `limit` rows drawn at random."""


class Turn(msgspec.Struct, frozen=True):
    """One round as a device sees it."""

    device: str
    round: int
    """From 1."""
    model: Floats
    """The global model. Read-only, like every array given to a policy."""
    advice: bytes
    """From the latest merge."""
    test_model: Floats
    """The initial model, unless the policy asks for a test model and the aggregator has rows to train one."""
    cpu: float
    bandwidth: float
    """Both in (0, 1], as a share of the job's reference."""
    data_changed: bool
    """The rows differ from the last turn's. True on the first turn."""
    max_bytes: int | None
    """The payload may be no longer, and 0 forbids sending."""


class Outcome(msgspec.Struct, frozen=True):
    payload: bytes | None
    """None to stay silent."""
    reason: Reason
    distance: float
    threshold: float
    loss: float
    score: float
    """These four travel as float16, but for the score, which travels as float32."""


class Member(msgspec.Struct, frozen=True):
    """What a device says of itself. It may lie."""

    samples: int
    score: float
    cpu: float = 1.0
    bandwidth: float = 1.0
    """As in its Turn."""


class Contribution(msgspec.Struct, frozen=True):
    device: str
    age: int
    """Merges since the model it was trained from; 0 when on time."""
    payload: Callable[[], bytes]
    """Read from disk on each call, so that memory does not grow as devices times model."""


@dataclass(frozen=True)
class Merge:
    """One round as the aggregator sees it."""

    round: int
    model: Floats
    members: Mapping[str, Member]
    """Every device that the round counts, silent or not, in order of name."""
    contributions: Sequence[Contribution]
    """In order of name and age, so that the order of arrival cannot change the result. May be empty."""
    max_bytes: int | None
    """Change and advice together may be no longer."""
    withheld: int = 0
    """How many changes so far tested too badly to be released."""


@dataclass(frozen=True)
class Merged:
    change: bytes
    """Empty leaves the devices' model as it is."""
    advice: bytes = b""
    weights: Mapping[str, float] = field(default_factory=dict)
    """Each contributor's weight, where 1 is what its sample count alone would give."""
    remarks: Mapping[str, str] = field(default_factory=dict)
    """Why a device's update was clipped or left out."""


class Rules(Protocol):
    """A policy set up for one job. It holds no state, so one object serves many devices."""

    wants_test_model: bool

    def take_turn(self, turn: Turn, data: LocalData, memory: Memory) -> Outcome:
        """Score, train, trigger and encode. Replaces entries of `memory`; never writes into its arrays."""

    def check(self, payload: bytes) -> None:
        """Raise Refusal unless this decodes to a finite update of the right size."""

    def merge(self, merge: Merge, memory: Memory) -> Merged:
        """Replaces entries of `memory`, as `take_turn` does."""

    def apply(self, model: Floats, change: bytes) -> Floats:
        """The next global model, bit-identical on every CPU. Raises Refusal for a malformed change."""
