"""What a device keeps through a power cut, in its state folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edge_sdk import stored
from edge_sdk.arrays import StoredArray, weights_from_bytes
from edge_sdk.basics import Floats
from edge_sdk.budget import Ledger
from edge_sdk.bundle import Bundle
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics
from edge_sdk.enrolment import Identity
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.wire.messages import Briefing, Report

T = TypeVar("T")
_BriefingOrNone: Any = Briefing | None
BUNDLE, BRIEFING, STATE, METER, READINGS = (
    "bundle.bin",
    "briefing.bin",
    "state.bin",
    "meter.bin",
    "readings.bin",
)


class Progress(msgspec.Struct):
    owner: bytes
    """The aggregator's public key and the device's name: state is of no use to any other."""
    round: int = 0
    """The round that the model starts; 0 before the bundle has come."""
    advice: bytes = b""
    rolled_back_at: int = 0
    answered: int = 0
    uploaded_in: int = 0
    kbit_s: int = 0
    hellos: int = 0
    serial: int = 0
    noisy_releases: int = 0
    outbox: Report | None = None
    """The update that the aggregator has not yet stored."""
    notice: Report | None = None
    rows_checksum: int | None = None
    """Of the rows that its last turn trained on."""


class Saved(msgspec.Struct):
    """One file, so that residual, outbox and model never disagree."""

    progress: Progress
    model: bytes | None
    memory: dict[str, StoredArray]


class Meter(msgspec.Struct):
    clock: float = 0.0
    """Seconds of running time, over all starts."""
    ledger: Ledger = msgspec.field(default_factory=Ledger)


@dataclass
class Holdings:
    """All that a state folder holds."""

    bundle: bytes | None = None
    briefing: Briefing | None = None
    saved: Saved | None = None
    meter: Meter = field(default_factory=Meter)

    def progress_of(self, identity: Identity) -> Progress:
        owner = identity.aggregator_public_key + identity.name.encode()
        if self.saved and self.saved.progress.owner != owner:
            raise FedrhbError("the state folder belongs to another device or job: give this one its own")
        return self.saved.progress if self.saved else Progress(owner)


def _read_if_there(path: Path, kind: type[T]) -> T | None:
    return stored.read(path, kind) if path.exists() else None


def read_holdings(folder: Path) -> Holdings:
    bundle = (folder / BUNDLE).read_bytes() if (folder / BUNDLE).exists() else None
    saved = _read_if_there(folder / STATE, Saved)
    if bundle is not None:
        stored.checked_body(bundle, folder / BUNDLE)
    elif saved and saved.model:
        saved.progress.round, saved.model = 0, None  # it comes again, after the bundle
    meter = _read_if_there(folder / METER, Meter) or Meter()
    return Holdings(bundle, _read_if_there(folder / BRIEFING, _BriefingOrNone), saved, meter)


def load_model(folder: Path) -> tuple[Schema, Statistics, CompiledModel, Floats]:
    """The last good model, for use offline."""
    held = read_holdings(folder)
    if not (held.bundle and held.briefing and held.saved and held.saved.model):
        raise FedrhbError(f"{folder} holds no model yet: run `fedrhb device` until a round has ended")
    bundle = stored.unpack(held.bundle, Bundle, folder / BUNDLE)
    return bundle.schema, held.briefing.statistics, bundle.model, weights_from_bytes(held.saved.model)
