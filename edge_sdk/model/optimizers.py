"""Steps on the flat weight vector, in place. Both engines use them.

For a small model, Python's share of a step is as large as the arithmetic. So each optimiser is a generator
that keeps its state in local names, and its numbers are arrays, which numpy need not convert.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.model.spec import TrainSpec

_SQUARES_DECAY = 0.999
_EPSILON = 1e-8
_NEGLIGIBLE = 1e-20
_FLUSH_EVERY = 128
_BLOCK = 65_536
Steps = Iterator[None]


def optimizer(spec: TrainSpec, weights: Floats, gradient: Floats, trainable: int) -> Callable[[], None]:
    """Each call takes one step from rest onwards, and uses the gradient's memory as scratch space."""
    learning, change = weights[:trainable], gradient[:trainable]
    assert spec.optimizer
    method = _METHODS[spec.optimizer]
    steps = (
        _in_blocks(method, spec, learning, change) if trainable > _BLOCK else method(spec, learning, change)
    )
    if spec.prox or spec.clip_norm or spec.weight_decay:
        steps = _restrained(steps, spec, learning, change)
    if trainable < len(weights):
        steps = _with_statistics(steps, weights[trainable:], gradient[trainable:])
    return steps.__next__


def _sgd(spec: TrainSpec, weights: Floats, change: Floats) -> Steps:
    rate = np.array(spec.lr, np.float32)
    while True:
        change *= rate
        weights -= change
        yield


def _momentum(spec: TrainSpec, weights: Floats, change: Floats) -> Steps:
    rate = np.array(spec.lr, np.float32)
    for velocity in _velocities(spec, change):
        weights -= np.multiply(velocity, rate, change)
        yield


def _adam(spec: TrainSpec, weights: Floats, change: Floats) -> Steps:
    """Both moments are kept as plain decayed sums; their scales fold into two scalars."""
    lr, momentum, squares = spec.lr, spec.momentum, np.zeros_like(weights)
    assert lr
    rate, floor, decay = (np.array(number, np.float32) for number in (0, 0, _SQUARES_DECAY))
    first = second = 0.0
    for velocity in _velocities(spec, change):
        first, second = first * momentum + 1, second * _SQUARES_DECAY + 1
        root = math.sqrt(second)
        rate[()], floor[()] = lr * root / first, _EPSILON * root
        squares *= decay
        change *= change
        squares += change
        np.sqrt(squares, change)
        change += floor
        np.divide(velocity, change, change)
        change *= rate
        weights -= change
        yield


def _velocities(spec: TrainSpec, change: Floats) -> Iterator[Floats]:
    velocity, decay = np.zeros_like(change), np.array(spec.momentum, np.float32)
    while True:
        for _ in range(_FLUSH_EVERY):
            velocity *= decay
            velocity += change
            yield velocity
        # An idle weight's velocity would decay into subnormal numbers, which are slow, and stay.
        velocity[np.abs(velocity) < _NEGLIGIBLE] = 0


def _in_blocks(
    method: Callable[[TrainSpec, Floats, Floats], Steps], spec: TrainSpec, weights: Floats, change: Floats
) -> Steps:
    """A block stays in the cache through all the passes of a step."""
    spans = (slice(start, start + _BLOCK) for start in range(0, len(weights), _BLOCK))
    for _ in zip(*(method(spec, weights[span], change[span]) for span in spans), strict=True):
        yield


def _restrained(steps: Steps, spec: TrainSpec, weights: Floats, change: Floats) -> Steps:
    """FedProx's pull, clipping and weight decay come before each step."""
    assert spec.lr
    anchor = weights.copy() if spec.prox else weights
    while True:
        if spec.prox:
            change += spec.prox * (weights - anchor)
        if spec.clip_norm and (norm := math.sqrt(np.einsum("i,i", change, change))) > spec.clip_norm:
            change *= spec.clip_norm / norm
        if spec.weight_decay:
            weights *= 1 - spec.lr * spec.weight_decay
        yield next(steps)


def _with_statistics(steps: Steps, statistics: Floats, following: Floats) -> Steps:
    for _ in steps:
        statistics[:] = following
        yield


_METHODS = {"sgd": _sgd, "momentum": _momentum, "adam": _adam}
