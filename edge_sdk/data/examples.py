"""Rows as a model takes them: scaled, one-hot and cut into windows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.holdout import stretch_starts, window_of
from edge_sdk.data.names import label_key
from edge_sdk.data.rows import Indices, Mask, Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics


class Encoder:
    """Does in numpy what model.onnx does in its graph."""

    def __init__(self, schema: Schema, statistics: Statistics, rows: Rows) -> None:
        self.schema, self.statistics, self.rows = schema, statistics, rows
        # Repeated along a window, since numpy is slow along a short last axis.
        centre, scale = np.array([statistics.inputs.centre, statistics.inputs.scale], np.float32)
        self._centre, self._gain = (
            values[:, None, None] if schema.is_image else np.tile(values, (*schema.input_shape[:-1], 1))
            for values in (centre, 1 / scale)
        )
        self._offsets = np.arange(1 - window_of(schema, rows), 1)

    def span(self, ends: Indices) -> Indices:
        """The rows of each example. A window that would reach back past its stretch repeats the first row."""
        if len(self._offsets) == 1:
            return ends
        span: Indices = np.maximum(ends[:, None] + self._offsets, self._starts[ends, None])
        return span

    def is_filled(self, ends: Indices) -> Mask:
        filled: Mask = ends + self._offsets[0] >= self._starts[ends]
        return filled

    def inputs(self, ends: Indices) -> Floats:
        span = self.span(ends)
        x = self.rows.values.take(span, axis=0).astype(np.float32, copy=False)
        with np.errstate(over="ignore"):
            x -= self._centre
            x *= self._gain
        x.clip(-self.schema.clip, self.schema.clip, out=x)
        if self._has_holes:
            x[np.isnan(x)] = 0
        if not self.statistics.categories:
            return x
        slots = self.slots.take(span, axis=0)
        marks = [
            slots[..., [at]] == np.arange(count) for at, count in enumerate(self.schema.categories.values())
        ]
        return np.concatenate([x, *marks], axis=-1, dtype=np.float32)

    def targets(self, ends: Indices) -> NDArray[Any]:
        targets = self.rows.targets[ends]
        if self.schema.task != "regress":
            return targets.astype(np.int64)
        centre, scale = np.array([self.statistics.targets.centre, self.statistics.targets.scale], np.float32)
        scaled: Floats = (targets - centre) / scale
        return scaled

    @cached_property
    def slots(self) -> NDArray[np.int32]:
        """(rows, categories): the slot that each value sets, or -1."""
        slots = np.empty((len(self.rows), len(self.statistics.categories)), np.int32)
        for column, known in enumerate(self.statistics.categories):
            assert self.rows.codes is not None
            place = {label_key(label): slot for slot, label in enumerate(known)}
            by_code = [place.get(label_key(label), -1) for label in self.rows.labels[column]]
            slots[:, column] = np.array([*by_code, -1])[self.rows.codes[:, column]]
        return slots

    @cached_property
    def _starts(self) -> Indices:
        return stretch_starts(self.rows)

    @cached_property
    def _has_holes(self) -> bool:
        values = self.rows.values
        return values.dtype.kind == "f" and bool(np.isnan(values.max(initial=0)))


class Examples:
    """The `Samples` that end at the given rows."""

    def __init__(self, encoder: Encoder, ends: Indices) -> None:
        self.encoder, self.ends = encoder, ends
        weights = encoder.statistics.class_weights
        self.class_weights = np.array(weights, np.float32) if weights else None

    def __len__(self) -> int:
        return len(self.ends)

    def take(self, indices: Indices) -> tuple[Floats, NDArray[Any]]:
        ends = self.ends[indices]
        x = self.encoder.inputs(ends)
        return x, x if self.encoder.schema.task == "anomaly" else self.encoder.targets(ends)

    @property
    def truth(self) -> NDArray[Any]:
        """The targets as they were read."""
        return self.encoder.rows.targets[self.ends]


@dataclass(frozen=True)
class Split:
    train: Examples
    held_out: Examples
