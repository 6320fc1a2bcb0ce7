"""What the trainer and an engine share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.model.compiled import CompiledModel

Batches = Mapping[str, NDArray[Any]]
"""The graph's inputs "x", "y" and "noise" for batches of one size, stacked along a first axis."""


class Vectors(NamedTuple):
    """An engine reads and writes these where they lie."""

    weights: Floats
    gradient: Floats
    """Where the weights hold a running statistic, this gets its next value."""
    class_weights: Floats

    @classmethod
    def of(cls, model: CompiledModel) -> "Vectors":
        return cls(model.initial.copy(), np.zeros_like(model.initial), np.ones(model.outputs, np.float32))


class Engine(Protocol):
    def run(self, batches: Batches, step: Callable[[], None]) -> float:
        """For each batch in turn, fills the gradient and calls `step`. Returns the sum of their losses."""
