"""What a trainer needs of data."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats


class Samples(Protocol):
    """Examples, scaled and cut into windows only as they are taken."""

    @property
    def class_weights(self) -> Floats | None:
        """Each class's weight in the loss; None when they are equal or the task has no classes."""

    def __len__(self) -> int: ...

    def take(self, indices: NDArray[np.intp]) -> tuple[Floats, NDArray[Any]]:
        """Inputs (batch, *input_shape), and targets: int64 (batch,) to classify, float32
        (batch, outputs) to regress, and the inputs themselves for anomaly detection."""
