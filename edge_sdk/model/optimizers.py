"""Steps on the flat weight vector, in place. Both engines use them."""

import math

import numpy as np

from edge_sdk.basics import Floats
from edge_sdk.model.spec import TrainSpec

_SQUARES_DECAY = 0.999
_EPSILON = 1e-8


class Optimizer:
    """Lives for one round's training, so momentum starts from rest."""

    def __init__(self, spec: TrainSpec, weights: Floats, gradient: Floats) -> None:
        assert spec.lr is not None
        self._spec, self._lr = spec, spec.lr
        self._weights, self._gradient = weights, gradient
        self._steps = 0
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
        if spec.optimizer == "sgd":
            change *= self._lr
        else:
            self._velocity *= spec.momentum
            self._velocity += change
            if spec.optimizer == "adam":
                self._adapt(change)
            else:
                np.multiply(self._velocity, self._lr, out=change)
        weights -= change

    def _adapt(self, change: Floats) -> None:
        # Both moments are kept as plain decayed sums; their scales fold into two scalars.
        self._steps += 1
        momentum = self._spec.momentum
        first = (1 - momentum) / (1 - momentum**self._steps)
        second = math.sqrt((1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY**self._steps))
        change *= change
        self._squares *= _SQUARES_DECAY
        self._squares += change
        np.sqrt(self._squares, out=change)
        change += _EPSILON / second
        np.divide(self._velocity, change, out=change)
        change *= self._lr * first / second
