"""Convolution over any number of axes, by whichever method suits its sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import ops, spectral
from edge_models.graph.value import INT, Shape, Value
from edge_models.graph.window import Window

_FEW_CHANNELS = 8
_MANY_CHANNELS = 64
_FEW_TAPS = 16
_COPY_COST = 24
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
    elif window.tiles and set(window.kernel) == {1} and layer.groups == 1:
        y = ops.linear(ops.move_axis(x, 1, -1), ops.reshape(weight, weight.shape[:2]), bias)
        y = ops.move_axis(y, -1, 1)
    else:
        y = spectral.convolve(x, weight, window) if _spectra_pay(layer) else _by_patches(layer)
        y = add_bias(y, bias)
    y.origin = layer
    return y


def add_bias(y: Value, bias: Value | None) -> Value:
    return ops.add(y, ops.reshape(bias, (-1, *[1] * (y.rank - 2)))) if bias else y


def convolve_transposed(g: Value, weight: Value, window: Window, groups: int, extent: Shape) -> Value:
    """Also the gradient of a convolution's input. With a stride of s it is s convolutions, interleaved."""
    rank, placements, margins = len(extent), [], []
    counts = [-(-size // stride) for size, stride in zip(extent, window.stride, strict=True)]
    for axis, (stride, padding) in enumerate(zip(window.stride, window.padding, strict=True)):
        lags, phases = np.divmod(np.arange(window.kernel[axis]) * window.dilation[axis] - padding, stride)
        placed = np.zeros((stride, np.ptp(lags) + 1, len(lags)))
        placed[phases, lags.max() - lags, np.arange(len(lags))] = 1
        placements.append(placed)
        margins.append((int(lags.max()), counts[axis] - int(lags.min()) - g.shape[2 + axis]))
    for axis, (before, after) in enumerate(margins, 2):
        g = ops.pad(g, axis, before, after)
    kernel = [placed.shape[1] for placed in placements]
    channels = weight.shape[1]
    weight = ops.reshape(
        _in_phases(weight, placements), (-1, groups, g.shape[1] // groups, channels, *kernel)
    )
    weight = ops.transpose(weight, [1, 0, 3, 2, *range(4, 4 + rank)])
    weight = ops.reshape(weight, (-1, g.shape[1] // groups, *kernel))
    y = convolve(Convolution(g, weight, None, Window.of(rank, kernel, [1], [0], [1]), groups))
    y = ops.reshape(y, (g.shape[0], groups, *window.stride, channels, *counts))
    y = ops.transpose(y, [0, 1, 2 + rank, *(a for i in range(rank) for a in (3 + rank + i, 2 + i))])
    y = ops.reshape(y, (g.shape[0], -1, *np.multiply(counts, window.stride).tolist()))
    for axis, size in enumerate(extent, 2):
        y = ops.narrow(y, axis, 0, size)
    return y


def widen_for_pool(layer: Convolution, pool: Window) -> Convolution | None:
    """A convolution with filters for each of the pool's places in turn, where that is cheaper:
    it copies far fewer patches, and the pool then runs along one axis."""
    window, channels = layer.window, layer.weight.shape[1]
    kernel = (np.add(window.reach, np.multiply(window.stride, np.subtract(pool.kernel, 1))) + 1).tolist()
    thin = channels < _FEW_CHANNELS and layer.groups == 1 and not layer.x.learns and layer.weight.data is None
    if not (thin and pool.tiles and math.prod(kernel) < 2 * math.prod(window.kernel)):
        return None
    placements = []
    for axis, size in enumerate(kernel):
        starts = np.arange(pool.kernel[axis]) * window.stride[axis]
        taps = np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilation[axis])
        placements.append(np.arange(size)[:, None] == taps[:, None, :])
    weight = ops.move_axis(_in_phases(layer.weight, placements), 0, 1)
    stride = np.multiply(window.stride, pool.kernel).tolist()
    wide = Window.of(len(kernel), kernel, stride, window.padding, [1])
    return Convolution(layer.x, ops.reshape(weight, (-1, channels, *kernel)), None, wide)


def _in_phases(weight: Value, placements: Sequence[NDArray[Any]]) -> Value:
    """(phases, filters, channels, *taps), by one table an axis of (phase, new tap, old tap)."""
    rank, pairs = len(placements), [size for placed in placements for size in placed.shape[:2]]
    moved = ops.contiguous(ops.transpose(weight, [*range(2, 2 + rank), 1, 0]))
    for axis, placed in enumerate(placements):
        moved = ops.along(ops.constant(placed.reshape(-1, placed.shape[2])), moved, axis)
    moved = ops.reshape(moved, (*pairs, *moved.shape[-2:]))
    moved = ops.transpose(moved, [*range(0, 2 * rank, 2), 2 * rank + 1, 2 * rank, *range(1, 2 * rank, 2)])
    return ops.reshape(moved, (-1, *weight.shape[:2], *pairs[1::2]))


def _spectra_pay(layer: Convolution) -> bool:
    filters = layer.weight.shape[0]
    direct = (
        math.prod(layer.window.positions(layer.x.shape[2:])) * layer.weight.size * (1 + _COPY_COST / filters)
    )
    return layer.groups == 1 and spectral.cost(layer.x, layer.weight, layer.window) < direct


def _by_patches(layer: Convolution) -> Value:
    """One product of the filters with copies of every patch of the input."""
    x, window = ops.detach(layer.x), layer.window
    spatial = range(2, x.rank)
    # Patches are copied a run at a time, so the layout is the one whose runs are longest.
    shifts = x.rank == 3 and window.kernel[0] <= _FEW_TAPS and x.shape[1] < _MANY_CHANNELS
    channels_last = layer.groups == 1 and x.shape[1] >= _FEW_CHANNELS and not shifts
    order = [*spatial, 0, 1] if channels_last else [1, *spatial, 0]
    places = window.positions(x.shape[2:])
    x = ops.contiguous(ops.transpose(x, order))
    for axis, padding in zip(spatial, window.padding, strict=True):
        x = ops.pad(x, order.index(axis), padding, padding)
    if channels_last:
        y = _with_channels_last(x, layer, places)
    else:
        y = _with_batch_last((_shifted if shifts else _gathered)(x, window, places), layer)
        y = ops.reshape(y, (-1, *places, x.shape[-1]))
    if layer.x.learns:
        y = ops.with_gradient(
            y, [y, layer.x], lambda g: [g, _spread(ops.transpose(g, ops.inverse(order)), layer)]
        )
    return ops.transpose(y, ops.inverse(order))


def _with_channels_last(x: Value, layer: Convolution, places: Shape) -> Value:
    (*extent, batch, channels), window = x.shape, layer.window
    taps, starts = _offsets(extent, window.kernel, window.dilation), _offsets(extent, places, window.stride)
    rows = ops.add(ops.mul(ops.unsqueeze(starts, 1), batch), ops.arange(batch))
    rows = ops.add(ops.reshape(rows, (-1, 1)), ops.mul(taps, batch))
    patches = ops.reshape(ops.take(ops.reshape(x, (-1, channels)), 0, rows), (rows.shape[0], -1))
    matrix = ops.contiguous(ops.transpose(layer.weight, [*range(2, x.rank), 1, 0]))
    return ops.reshape(ops.matmul(patches, ops.reshape(matrix, (patches.shape[1], -1))), (*places, batch, -1))


def _with_batch_last(patches: Value, layer: Convolution) -> Value:
    groups = (layer.groups,) if layer.groups > 1 else ()
    matrix = ops.reshape(layer.weight, (*groups, layer.weight.shape[0] // layer.groups, -1))
    return ops.matmul(matrix, ops.reshape(patches, (*groups, matrix.shape[-1], -1)))


def _gathered(x: Value, window: Window, places: Shape) -> Value:
    channels, *extent, batch = x.shape
    taps, starts = _offsets(extent, window.kernel, window.dilation), _offsets(extent, places, window.stride)
    return ops.take(ops.reshape(x, (channels, -1, batch)), 1, ops.add(ops.unsqueeze(taps, 1), starts))


def _shifted(x: Value, window: Window, places: Shape) -> Value:
    """Along a single axis, all that one tap sees is one run."""
    (stride,), (count,), runs = window.stride, places, []
    for offset in range(0, window.reach[0] + 1, window.dilation[0]):
        start, phase = divmod(offset, stride)
        runs.append(ops.narrow(ops.narrow(x, 1, phase, x.shape[1], stride), 1, start, start + count))
    return ops.concat(runs, 1)


def _offsets(extent: Sequence[int], counts: Shape, steps: Shape) -> Value:
    """Flat offsets of a grid within `extent`."""
    offsets = ops.constant(0, INT)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        along = ops.mul(ops.arange(count), step * math.prod(extent[axis + 1 :]))
        offsets = ops.add(ops.unsqueeze(offsets, -1), along)
    return ops.reshape(offsets, (-1,))


def _spread(g: Value, layer: Convolution) -> Value:
    """The gradient of the layer's input."""
    return convolve_transposed(g, layer.weight, layer.window, layer.groups, layer.x.shape[2:])
