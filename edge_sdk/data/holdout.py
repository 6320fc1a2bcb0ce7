"""Which rows train, which are held out, and where windows may lie."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.data.rows import Indices, Mask, Rows, changes, latest, positions
from edge_sdk.data.schema import Schema


@dataclass(frozen=True)
class Plan:
    """An example goes by its last row."""

    train: Indices
    held_out: Indices
    training_rows: Mask
    """Those that the shared sums may cover."""
    too_short: int = 0
    """Rows in stretches shorter than a window."""


def window_of(schema: Schema, rows: Rows) -> int:
    """Arrays may come already cut into windows."""
    return schema.spec.window if rows.values.ndim == 2 else 1


def stretch_starts(rows: Rows) -> Indices:
    return latest(changes(rows.series, rows.stretch))


def make_plan(schema: Schema, rows: Rows, *, whole: bool = False) -> Plan:
    if not whole:
        held = held_out_rows(schema, rows)
        training_rows = ~held
    elif schema.task == "anomaly":
        training_rows = _leading_normal_rows(schema, rows)
        held = ~training_rows
    else:
        held = training_rows = np.ones(len(rows), bool)
    if rows.alarms is not None:
        training_rows = training_rows & ~rows.alarms
    usable = np.ones(len(rows), bool) if schema.task == "anomaly" else rows.labelled
    window = window_of(schema, rows)
    if window == 1:
        return Plan(np.flatnonzero(training_rows & usable), np.flatnonzero(held & usable), training_rows)

    def depth(*keys: Mask) -> Indices:
        return np.arange(len(rows)) - latest(changes(rows.series, rows.stretch, *keys)) + 1

    beyond = depth(training_rows) - window
    # Padding stands in only for rows before the stretch, never for held-out rows or alarms.
    padded = depth(training_rows) == depth() if schema.spec.pad else False
    train = training_rows & usable & ((beyond >= 0) | padded) & (beyond % schema.spec.stride == 0)
    # Held-out windows share no row with training. A detector has no labels to leak, so it scores every
    # row with the history it would have in use; so does a test file, where nothing trains.
    scored = held & usable if whole or schema.task == "anomaly" else held & usable & (depth(held) >= window)
    lengths = np.diff(np.flatnonzero(changes(rows.series, rows.stretch)), append=len(rows))
    too_short = 0 if whole or schema.spec.pad else int(lengths[lengths < window].sum())
    return Plan(np.flatnonzero(train), np.flatnonzero(scored), training_rows, too_short)


def _leading_normal_rows(schema: Schema, rows: Rows) -> Mask:
    """A detector's test file must spare some rows for the threshold."""
    if schema.spec.train_rows:
        return ~held_out_rows(schema, rows)
    normal = np.flatnonzero(rows.targets <= 0)
    place, length = positions(rows.series[normal])
    leading = np.zeros(len(rows), bool)
    leading[normal[2 * place < length]] = True
    return leading


def held_out_rows(schema: Schema, rows: Rows) -> Mask:
    """As a log grows, a row that was trained on never becomes held out."""
    spec = schema.spec
    if spec.train_rows:
        return positions(rows.series)[0] >= spec.train_rows
    if not spec.holdout or not len(rows):
        return np.zeros(len(rows), bool)
    if spec.holdout_by == "machine":
        # Gateways may all call their log the same, so a machine with no name goes by its first reading.
        firsts = _lots_of_rows(rows.values[changes(rows.series)])
        lots = [
            _lot_of_name(one.machine) if one.machine else lot
            for one, lot in zip(rows.origins, firsts, strict=True)
        ]
        held: Mask = np.take(lots, rows.series) < spec.holdout
        return held
    if spec.holdout_by == "time":
        place, length = positions(rows.series)
        return np.asarray(place >= length - np.floor(length * spec.holdout))
    return _lots_of_rows(rows.values) < spec.holdout


def _lot_of_name(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:4]) / 2**32


def _lots_of_rows(values: NDArray[Any]) -> NDArray[np.float64]:
    """A number in [0, 1) from each row's readings, so that copies of a row fall on the same side."""
    flat = values.reshape(len(values), -1)
    if not flat.shape[1]:
        flat = np.arange(len(values))[:, None]
    odd = np.uint64(0x9E3779B97F4A7C15)
    factors = np.cumprod(np.full(flat.shape[1], odd))
    step = max(1, 2**20 // flat.shape[1])
    mixed = np.concatenate(
        [
            np.nan_to_num(flat[at : at + step].astype(np.float32)).view(np.uint32).astype(np.uint64) @ factors
            for at in range(0, len(flat), step)
        ]
    )
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * odd
    return (mixed >> np.uint64(11)) / 2.0**53
