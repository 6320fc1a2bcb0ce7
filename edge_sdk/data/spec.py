"""The job file's [data] table."""

from typing import Annotated, Literal

import msgspec

from edge_sdk.basics import Count, Positive, Section

PATH_KEYS = ("paths", "test", "server", "test_life")
MNIST = "mnist"
"""As a path, this stands for the download, unless a file or folder has that name."""


class DataSpec(Section, frozen=True):
    paths: tuple[str, ...] = ()
    """What the fleet trains on in a simulation, and the sample that `build` sizes the model from."""
    test: tuple[str, ...] = ()
    server: tuple[str, ...] = ()
    """The aggregator's own rows."""
    test_life: tuple[str, ...] = ()
    """For each test machine in turn, the life left after its last row. Only those rows are scored."""

    columns: tuple[str, ...] = ()
    """Every column, in the order of a file that has no header. Those with no other role are inputs."""
    target: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categories: dict[str, Annotated[int, msgspec.Meta(ge=1, le=256)]] | None = None
    """Text inputs, and how many of their values the model tells apart."""
    classes: tuple[str | int, ...] = ()
    time: str | None = None
    clock: str | None = None
    """The time of day, where `time` holds only the date."""
    machine: str | None = None
    remaining_life: Positive | None = None
    """Makes the target the rows left until each machine's last, capped at this."""

    window: Annotated[int, msgspec.Meta(ge=1, le=65_536)] = 1
    stride: Count = 1
    pad: bool = False
    """Also train on windows that have not filled, with their first row repeated, as predicting does."""
    gap: Positive | None = None
    """A longer step in time ends a window. By default, ten times the usual step."""
    alarm: str | None = None
    alarm_periods: tuple[tuple[str | float, str | float], ...] = ()
    """Rows marked in that column, or within these times, are not trained on."""

    holdout: Annotated[float, msgspec.Meta(ge=0, lt=1)] | None = None
    holdout_by: Literal["row", "time", "machine"] | None = None
    train_rows: Count | None = None
    """Train on this many rows at the start of each file or machine, and hold out the rest."""
    keep_rows: Count | None = None
    """Keep only the newest rows."""

    scaling: Literal["fleet", "device"] | None = None
    balance: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
    """A class's weight is its rarity to this power."""
    margin: Positive = 1.5
    """An anomaly is a score this many times the highest usual one."""

    missing: tuple[str | float, ...] = ()
    """Values that mean no reading, besides empty cells, NaN, n/a and their like."""
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str = "utf-8"
    """Of files that have no byte-order mark."""
