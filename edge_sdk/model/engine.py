"""What the trainer and an engine share."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.model.compiled import CompiledModel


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
    def run(self, x: Floats, y: NDArray[Any], noise: Floats | None) -> float:
        """Fills the gradient and returns the loss. `noise` is for a model that draws random numbers."""
