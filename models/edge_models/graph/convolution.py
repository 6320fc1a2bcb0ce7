"""Convolution and pooling, over any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_models.graph import ops
from edge_models.graph.functions import relu
from edge_models.graph.value import INT, Shape, Value


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def positions(self, extent: Sequence[int]) -> Shape:
        return tuple(
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(
                extent, self.kernel, self.stride, self.padding, self.dilation, strict=True
            )
        )

    @property
    def attributes(self) -> dict[str, Shape]:
        return {"strides": self.stride, "pads": self.padding * 2, "dilations": self.dilation}


@dataclass(frozen=True)
class Convolution:
    x: Value
    weight: Value
    bias: Value | None
    window: Window
    groups: int


def _offsets(counts: Sequence[int], steps: Sequence[int]) -> Value:
    """Flat offsets of a grid. The graph adds them up from one short list an axis."""
    offsets = ops.constant(0, INT)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        along = (np.arange(count) * step).reshape(-1, *[1] * (len(counts) - axis - 1))
        offsets = ops.add(offsets, ops.constant(along, INT))
    return ops.reshape(offsets, (-1,))


def patches(x: Value, window: Window, pool: Window | None = None, fill: float = 0.0) -> Value:
    """(channels, taps, positions * batch). With `pool`, positions go by their place in the pool first."""
    places = window.positions(x.shape[2:])
    x = ops.contiguous(ops.move_axis(x, 0, -1))
    for axis, padding in enumerate(window.padding, 1):
        x = ops.pad(x, axis, padding, padding, fill)
    channels, *extent, batch = x.shape
    pitch = np.array([math.prod(extent[axis + 1 :]) for axis in range(len(extent))])
    counts, steps = [*window.kernel, *places], [*pitch * window.dilation, *pitch * window.stride]
    if pool:
        counts = [*window.kernel, *pool.kernel, *pool.positions(places)]
        steps += [*pitch * window.stride * pool.stride]
    rows = ops.take(ops.reshape(x, (channels, -1, batch)), 1, _offsets(counts, steps))
    return ops.reshape(rows, (channels, math.prod(window.kernel), -1))


def convolve(layer: Convolution, pool: Window | None = None) -> Value:
    x, weight, bias, window = layer.x, layer.weight, layer.bias, layer.window
    batch, filters, places = x.shape[0], weight.shape[0], window.positions(x.shape[2:])
    if not (x.learns or weight.learns or (bias and bias.learns)):
        inputs = [x, weight, *([bias] if bias else [])]
        return ops.node("Conv", inputs, (batch, filters, *places), group=layer.groups, **window.attributes)
    columns = ops.reshape(patches(ops.detach(x), window, pool), (weight.size // filters, -1))
    y = ops.matmul(ops.reshape(weight, (filters, -1)), columns)

    def pullback(g: Value) -> list[Value]:
        spread = g
        if pool:
            n = len(places)
            spread = ops.reshape(g, (filters, *pool.kernel, *pool.positions(places), batch))
            spread = ops.transpose(spread, [0, *(a for i in range(n) for a in (1 + n + i, 1 + i)), 2 * n + 1])
        spread = ops.move_axis(ops.reshape(spread, (filters, *places, batch)), -1, 0)
        return [g, ops.node("ConvTranspose", [spread, weight], x.shape, **window.attributes)]

    if x.learns:
        y = ops.with_gradient(y, [y, x], pullback)
    if pool:
        y = ops.largest(ops.reshape(y, (filters, math.prod(pool.kernel), -1)), [1])
    if bias:
        y = ops.add(ops.reshape(y, (filters, -1)), ops.reshape(bias, (-1, 1)))
    y = ops.move_axis(ops.reshape(y, (filters, *(pool.positions(places) if pool else places), batch)), -1, 0)
    y.origin = None if pool else layer
    return y


def max_pool(x: Value, window: Window) -> Value:
    match x.origin:
        case (function, before) if function is relu:
            return relu(max_pool(before, window))
        case Convolution() as layer:
            return convolve(layer, window)
    shape = (*x.shape[:2], *window.positions(x.shape[2:]))
    return ops.node("MaxPool", [x], shape, kernel_shape=window.kernel, **window.attributes)
