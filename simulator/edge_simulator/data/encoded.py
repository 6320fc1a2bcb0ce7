"""A virtual device's rows never change, so its training examples need to be encoded only once."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.base import FixedSource
from edge_sdk.data.examples import Examples, Split
from edge_sdk.data.rows import Indices, Rows
from edge_sdk.data.schema import Schema
from edge_sdk.data.statistics import Statistics


class _EncodedExamples(Examples):
    def __init__(self, examples: Examples) -> None:
        super().__init__(examples.encoder, examples.ends)
        self._inputs, self._targets = examples.take(np.arange(len(examples)))

    def take(self, indices: Indices) -> tuple[Floats, NDArray[Any]]:
        inputs = self._inputs.take(indices, axis=0)
        return inputs, inputs if self._targets is self._inputs else self._targets.take(indices, axis=0)


class EncodedSource(FixedSource):
    def __init__(self, rows: Rows, room: int) -> None:
        """Examples of more than `room` bytes are encoded as they are taken, as on a real device."""
        super().__init__(rows)
        self._room = room
        self._encoded: tuple[Split, Split] | None = None

    def split(self, schema: Schema, statistics: Statistics, *, whole: bool = False) -> Split:
        split = super().split(schema, statistics, whole=whole)
        if self._encoded is None or self._encoded[0] is not split:
            fits = 0 < 4 * len(split.train) * math.prod(schema.input_shape) <= self._room
            self._encoded = split, Split(_EncodedExamples(split.train), split.held_out) if fits else split
        return self._encoded[1]
