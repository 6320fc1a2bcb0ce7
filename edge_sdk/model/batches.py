"""A round's samples, shuffled into batches. Several are taken at once, since taking has a fixed cost."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.samples import Samples
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel

_VALUES_TAKEN_AT_ONCE = 131_072


def batches(
    model: CompiledModel, samples: Samples, share: float, rng: np.random.Generator
) -> Iterator[tuple[Floats, NDArray[Any]]]:
    size, epochs, count = model.train.batch_size, model.train.epochs, len(samples)
    assert size and epochs
    chunk = size * max(1, _VALUES_TAKEN_AT_ONCE // (size * math.prod(model.input_shape)))
    classes = model.outputs if model.task == "classify" else 0
    remaining = max(1, round(share * epochs * count))
    while remaining > 0:
        order = rng.permutation(count)[:remaining]
        remaining -= len(order)
        if len(order) % size == 1 and model.min_batch > 1:
            # One sample has no batch statistics, so the first is seen again beside it.
            order = np.append(order, order[0])
        for first in range(0, len(order), chunk):
            x, y = samples.take(order[first : first + chunk])
            x, y = np.asarray(x, np.float32), np.asarray(y, np.int64 if classes else np.float32)
            if classes and not 0 <= y.item(y.argmin()) <= y.item(y.argmax()) < classes:  # faster than max
                raise FedrhbError(f"a class number lies outside 0 to {classes - 1}")
            if len(x) <= size:
                yield x, y
            else:
                for start in range(0, len(x), size):
                    yield x[start : start + size], y[start : start + size]
