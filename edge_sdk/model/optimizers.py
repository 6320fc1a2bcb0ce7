"""Steps on the flat weight vector, in place. Both engines use them."""

import math

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.model.spec import TrainSpec

_SQUARES_DECAY = 0.999
_EPSILON = 1e-8
_NEGLIGIBLE = 1e-20
_FLUSH_EVERY = 128


class Optimizer:
    """Lives for one round's training, so momentum starts from rest."""

    def __init__(self, spec: TrainSpec, weights: Floats, gradient: Floats) -> None:
        assert spec.lr is not None
        self._spec, self._lr = spec, spec.lr
        self._weights, self._gradient = weights, gradient
        self._steps = 0
        # For a small model, numpy takes longer to convert a Python number than to use it.
        self._rate, self._floor, self._momentum, self._squares_decay = (
            np.array(number, np.float32) for number in (spec.lr, 0, spec.momentum, _SQUARES_DECAY)
        )
        if spec.prox:
            self._anchor = weights.copy()
        if spec.optimizer != "sgd":
            self._velocity = np.zeros_like(weights)
        if spec.optimizer == "adam":
            self._squares = np.zeros_like(weights)

    def step(self) -> None:
        """Uses the gradient's memory as scratch space."""
        spec, weights, change = self._spec, self._weights, self._gradient
        if spec.prox:
            change += spec.prox * (weights - self._anchor)
        if spec.clip_norm and (norm := math.sqrt(np.einsum("i,i", change, change))) > spec.clip_norm:
            change *= spec.clip_norm / norm
        if spec.weight_decay:
            weights *= 1 - self._lr * spec.weight_decay
        direction = change
        if spec.optimizer != "sgd":
            self._steps += 1
            if self._steps % _FLUSH_EVERY == 0:
                # An idle weight's velocity would decay into subnormal numbers, which are slow, and stay.
                self._velocity[np.abs(self._velocity) < _NEGLIGIBLE] = 0
            self._velocity *= self._momentum
            self._velocity += change
            direction = self._adapted(change) if spec.optimizer == "adam" else self._velocity
        weights -= np.multiply(direction, self._rate, change)

    def _adapted(self, change: Floats) -> Floats:
        # Both moments are kept as plain decayed sums; their scales fold into two scalars.
        momentum = self._spec.momentum
        first = (1 - momentum) / (1 - momentum**self._steps)
        second = math.sqrt((1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**self._steps))
        self._rate[()], self._floor[()] = self._lr * first / second, _EPSILON / second
        self._squares *= self._squares_decay
        self._squares += np.square(change, change)
        np.sqrt(self._squares, change)
        change += self._floor
        np.divide(self._velocity, change, change)
        return change
