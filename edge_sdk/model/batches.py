"""A round's samples, shuffled into batches. Several are taken at once, since taking has a fixed cost."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from edge_sdk.basics import Floats
from edge_sdk.data.samples import Samples
from edge_sdk.errors import FedrhbError
from edge_sdk.model.compiled import CompiledModel
from edge_sdk.model.engine import Batches

_VALUES_TAKEN_AT_ONCE = 131_072


def shuffled(
    model: CompiledModel, count: int, share: float, rng: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """The samples to take at once: whole batches, but for the last of an epoch."""
    size, epochs = model.train.batch_size, model.train.epochs
    assert size and epochs
    chunk = size * max(1, _VALUES_TAKEN_AT_ONCE // (size * (math.prod(model.input_shape) + model.noise)))
    remaining = max(1, round(share * epochs * count))
    while remaining > 0:
        order = rng.permutation(count)[:remaining]
        remaining -= len(order)
        if len(order) % size == 1 and model.min_batch > 1:
            # One sample has no batch statistics, so the first is seen again beside it.
            order = np.append(order, order[0])
        for first in range(0, len(order), chunk):
            yield order[first : first + chunk]


def stacked(
    model: CompiledModel, samples: Samples, indices: NDArray[np.intp], rng: np.random.Generator
) -> Iterator[Batches]:
    """The whole batches, then the short one."""
    x, y = samples.take(indices)
    check_inputs(model, x)
    x = np.ascontiguousarray(x, np.float32)
    y = np.ascontiguousarray(y, np.int64 if model.task == "classify" else np.float32)
    # Seen as unsigned, a negative number is the largest. On a few numbers, argmax is faster than max.
    if model.task == "classify" and not 0 <= y.item(y.view(np.uint64).argmax()) < model.outputs:
        raise FedrhbError(f"a class number lies outside 0 to {model.outputs - 1}")
    size = model.train.batch_size
    assert size
    steps, rest = divmod(len(x), size)
    for rows, lead in (slice(steps * size), (steps, size)), (slice(steps * size, None), (1, rest)):
        if 0 not in lead:
            batches = {"x": x[rows].reshape(lead + x.shape[1:]), "y": y[rows].reshape(lead + y.shape[1:])}
            if model.noise:
                batches["noise"] = rng.random((lead[0], model.noise, lead[1]), np.float32)
            yield batches


def check_inputs(model: CompiledModel, x: Floats) -> None:
    if x.shape[1:] != model.input_shape:
        raise FedrhbError(f"the model takes samples of shape {model.input_shape}, not {x.shape[1:]}")
