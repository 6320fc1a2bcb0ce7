"""Convolution over any number of axes, by whichever method suits its sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_models.graph import ops, spectral
from edge_models.graph.gradients import gradients
from edge_models.graph.value import INT, Shape, Value
from edge_models.graph.window import Window

_FEW_CHANNELS = 8
_USUAL_BATCH = 32
_COPY_COST = 12
"""Copying a number into a patch, in multiplications."""


@dataclass(frozen=True)
class Convolution:
    x: Value
    weight: Value
    bias: Value | None
    window: Window
    groups: int = 1


def convolve(layer: Convolution) -> Value:
    x, weight, bias, window = layer.x, layer.weight, layer.bias, layer.window
    if weight.data is not None and not (bias and bias.data is None):
        # The runtime repacks constant weights for its fastest kernels.
        inputs = [x, weight, *([bias] if bias else [])]
        shape = (x.shape[0], weight.shape[0], *window.positions(x.shape[2:]))
        y = ops.node("Conv", inputs, shape, group=layer.groups, **window.attributes)
        y = ops.with_gradient(y, [x], lambda g: [_spread(g, layer)])
    else:
        y = spectral.convolve(x, weight, window) if _spectra_pay(layer) else _by_patches(layer)
        y = add_bias(y, bias)
    y.origin = layer
    return y


def add_bias(y: Value, bias: Value | None) -> Value:
    return ops.add(y, ops.reshape(bias, (-1, *[1] * (y.rank - 2)))) if bias else y


def convolve_transposed(g: Value, layer: Convolution) -> Value:
    """The gradient that `layer` would give its input for `g`, as a layer in its own right."""

    def pullback(x: Value) -> list[Value]:
        forward = replace(layer, x=ops.detach(x), bias=None)
        weight_gradient = gradients(convolve(forward), g, [layer.weight])[0]
        return [convolve(forward), weight_gradient]

    return ops.with_gradient(_spread(g, layer), [g, layer.weight], pullback)


def widen_for_pool(layer: Convolution, pool: Window) -> Convolution | None:
    """A convolution that gives each of the pool's places a filter of its own, where that is cheaper:
    it copies far fewer patches, and the pool then runs along one axis."""
    window, (filters, channels) = layer.window, layer.weight.shape[:2]
    kernel = tuple(np.add(window.reach, np.multiply(window.stride, np.subtract(pool.kernel, 1))) + 1)
    thin = channels < _FEW_CHANNELS and layer.groups == 1 and not layer.x.learns
    if not (
        thin and pool.tiles and layer.weight.data is None and math.prod(kernel) < 2 * math.prod(window.kernel)
    ):
        return None
    weight, axes = layer.weight, range(len(kernel))
    for axis in axes:
        starts = np.arange(pool.kernel[axis]) * window.stride[axis]
        taps = np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilation[axis])
        placed = np.arange(kernel[axis])[:, None] == taps[:, None, :]
        weight = ops.along(ops.constant(placed.reshape(-1, window.kernel[axis])), weight, 2 + axis)
    weight = ops.reshape(
        weight, (filters, channels, *np.column_stack([pool.kernel, kernel]).ravel().tolist())
    )
    weight = ops.transpose(weight, [0, *(2 + 2 * axis for axis in axes), 1, *(3 + 2 * axis for axis in axes)])
    stride = np.multiply(window.stride, pool.kernel).tolist()
    wide = Window.of(len(kernel), np.array(kernel).tolist(), stride, window.padding, [1])
    return Convolution(layer.x, ops.reshape(ops.contiguous(weight), (-1, channels, *wide.kernel)), None, wide)


def _spectra_pay(layer: Convolution) -> bool:
    filters = layer.weight.shape[0]
    direct = (
        math.prod(layer.window.positions(layer.x.shape[2:])) * layer.weight.size * (1 + _COPY_COST / filters)
    )
    return layer.groups == 1 and spectral.cost(layer.x, layer.weight, layer.window, _USUAL_BATCH) < direct


def _by_patches(layer: Convolution) -> Value:
    weight, window = layer.weight, layer.window
    x = ops.detach(layer.x)
    batch, filters, places = x.shape[0], weight.shape[0], window.positions(x.shape[2:])
    spatial = range(2, x.rank)
    # Patches are copied a run at a time, so whichever of channels and batch is long goes last.
    channels_last = layer.groups == 1 and x.shape[1] >= _FEW_CHANNELS
    order = [*spatial, 0, 1] if channels_last else [1, *spatial, 0]
    x = ops.contiguous(ops.transpose(x, order))
    for axis, padding in zip(spatial, window.padding, strict=True):
        x = ops.pad(x, order.index(axis), padding, padding)
    extent = [x.shape[order.index(axis)] for axis in spatial]
    taps, starts = _offsets(extent, window.kernel, window.dilation), _offsets(extent, places, window.stride)
    if channels_last:
        rows = ops.mul(ops.add(ops.reshape(starts, (-1, 1, 1)), taps), batch)
        rows = ops.add(rows, ops.reshape(ops.arange(batch), (-1, 1)))
        patches = ops.take(ops.reshape(x, (-1, x.shape[-1])), 0, rows)
        matrix = ops.reshape(ops.contiguous(ops.transpose(weight, [*spatial, 1, 0])), (-1, filters))
        y = ops.reshape(
            ops.matmul(ops.reshape(patches, (-1, matrix.shape[0])), matrix), (*places, batch, filters)
        )
    else:
        groups = (layer.groups,) if layer.groups > 1 else ()
        patches = ops.take(
            ops.reshape(x, (x.shape[0], -1, batch)), 1, ops.add(ops.unsqueeze(taps, 1), starts)
        )
        matrix = ops.reshape(weight, (*groups, filters // layer.groups, -1))
        y = ops.matmul(matrix, ops.reshape(patches, (*groups, matrix.shape[-1], -1)))
        y = ops.reshape(y, (filters, *places, batch))
    if layer.x.learns:
        y = ops.with_gradient(
            y, [y, layer.x], lambda g: [g, _spread(ops.transpose(g, ops.inverse(order)), layer)]
        )
    return ops.transpose(y, ops.inverse(order))


def _offsets(extent: Sequence[int], counts: Shape, steps: Shape) -> Value:
    """Flat offsets of a grid within `extent`."""
    offsets = ops.constant(0, INT)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        along = ops.mul(ops.arange(count), step * math.prod(extent[axis + 1 :]))
        offsets = ops.add(ops.unsqueeze(offsets, -1), along)
    return ops.reshape(offsets, (-1,))


def _spread(g: Value, layer: Convolution) -> Value:
    """The gradient of the layer's input."""
    window, weight, shape = layer.window, ops.detach(layer.weight), layer.x.shape
    margins = np.subtract(window.reach, window.padding).tolist()
    if set(window.stride) == {1} and layer.groups == 1 and min(margins) >= 0 and weight.data is None:
        taps = ops.reshape(weight, (*weight.shape[:2], -1))
        mirrored = ops.reshape(ops.flip(taps, 2), weight.shape)
        back = replace(window, padding=tuple(margins))
        return _by_patches(Convolution(ops.detach(g), ops.move_axis(mirrored, 0, 1), None, back))
    covered = np.multiply(np.subtract(g.shape[2:], 1), window.stride) + margins - np.array(window.padding) + 1
    rest = np.subtract(shape[2:], covered).tolist()
    attributes = {"group": layer.groups, "output_padding": rest, **window.attributes}
    return ops.node("ConvTranspose", [g, weight], shape, **attributes)
