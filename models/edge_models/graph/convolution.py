"""Convolution over any number of axes, by whichever method suits its sizes."""

import math
from dataclasses import dataclass

import numpy as np

from edge_models.graph import filters, ops, patches, spectral
from edge_models.graph.gradients import gradients
from edge_models.graph.value import Shape, Value
from edge_models.graph.window import Window

_FEW_CHANNELS = 8


@dataclass(frozen=True)
class Convolution:
    x: Value
    weight: Value
    bias: Value | None
    window: Window
    groups: int = 1


def convolve(layer: Convolution) -> Value:
    x, weight, bias, window, groups = layer.x, layer.weight, layer.bias, layer.window, layer.groups

    def spread(g: Value) -> Value:
        return convolve_transposed(g, weight, window, groups, x.shape[2:])

    if weight.data is not None and not (bias and bias.data is None):
        # The runtime repacks constant weights for its fastest kernels.
        inputs = [x, weight, *([bias] if bias else [])]
        shape = (x.shape[0], weight.shape[0], *window.positions(x.shape[2:]))
        y = ops.node("Conv", inputs, shape, group=groups, **window.attributes)
        y = ops.with_gradient(y, [x], lambda g: [spread(g)])
    elif window.tiles and set(window.kernel) == {1} and groups == 1:
        y = ops.linear(ops.move_axis(x, 1, -1), ops.reshape(weight, weight.shape[:2]), bias)
        y = ops.move_axis(y, -1, 1)
    elif groups == 1 and spectral.cost(x, weight, window) < patches.cost(x, weight, window):
        y = add_bias(spectral.convolve(x, weight, window), bias)
    else:
        y = patches.convolve(ops.detach(x), weight, bias, window, groups)
        y = ops.with_gradient(y, [y, x], lambda g: [g, spread(g) if x.learns else None])
    y.origin = layer
    return y


def add_bias(y: Value, bias: Value | None) -> Value:
    return ops.add(y, ops.reshape(bias, (-1, *[1] * (y.rank - 2)))) if bias else y


def convolve_transposed(x: Value, weight: Value, window: Window, groups: int, extent: Shape) -> Value:
    """This and a convolution are each other's gradient."""
    rank, (inputs, outputs) = len(extent), weight.shape[:2]
    counts = tuple(-(-size // stride) for size, stride in zip(extent, window.stride, strict=True))
    phases, plain = filters.reversed_phases(weight, window, x.shape[2:], counts)
    phases = ops.reshape(phases, (-1, groups, inputs // groups, outputs, *plain.kernel))
    phases = ops.transpose(phases, [1, 0, 3, 2, *range(4, 4 + rank)])
    y = convolve(
        Convolution(x, ops.reshape(phases, (-1, inputs // groups, *plain.kernel)), None, plain, groups)
    )
    y = ops.reshape(y, (x.shape[0], groups, *window.stride, outputs, *counts))
    y = ops.transpose(y, [0, 1, 2 + rank, *(a for i in range(rank) for a in (3 + rank + i, 2 + i))])
    y = ops.reshape(y, (x.shape[0], -1, *np.multiply(counts, window.stride).tolist()))
    for axis, size in enumerate(extent, 2):
        y = ops.narrow(y, axis, 0, size)

    def pullback(g: Value) -> list[Value | None]:
        source = ops.alias(weight)
        back = convolve(Convolution(ops.detach(g), source, None, window, groups))
        for axis, size in enumerate(x.shape[2:], 2):
            back = ops.narrow(back, axis, 0, size)
        return [back, gradients(back, x, [source])[0] if weight.learns else None]

    return ops.with_gradient(y, [x, weight], pullback)


def widen_for_pool(layer: Convolution, pool: Window) -> Convolution | None:
    """A convolution with filters for each of the pool's places in turn, where that is cheaper:
    it copies far fewer patches, and the pool then runs along one axis."""
    thin = layer.weight.shape[1] < _FEW_CHANNELS and layer.groups == 1
    if not (thin and pool.tiles and not layer.x.learns and layer.weight.data is None):
        return None
    weight, window = filters.widened(layer.weight, layer.window, pool.kernel)
    if math.prod(window.kernel) >= 2 * math.prod(layer.window.kernel):
        return None
    return Convolution(
        layer.x, ops.reshape(ops.move_axis(weight, 0, 1), (-1, *weight.shape[2:])), None, window
    )
