"""Convolution as a product of spectra: matrix products throughout, with no patches to copy.

The frequencies are the odd ones, (2f + 1) / 2n, which all come in conjugate pairs. A complex number is two
neighbouring rows, so every step is real. Padding, stride and dilation only change the transforms' matrices.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import functions, ops
from edge_models.graph.value import FLOAT, INT, USUAL_BATCH, Value
from edge_models.graph.window import Window

_Side = tuple[NDArray[Any], NDArray[Any]]
"""For each row or column: its frequency or place, and whether it is the imaginary part."""


def _periods(x: Value, window: Window) -> list[int]:
    """Long enough that what wraps round falls on padding."""
    first, *others = (size + padding for size, padding in zip(x.shape[2:], window.padding, strict=True))
    return [first + first % 2, *others]


def cost(x: Value, weight: Value, window: Window) -> float:
    """Multiplications for one sample."""
    filters, channels = weight.shape[:2]
    periods = _periods(x, window)
    transforms = (2 * sum(periods) - periods[0] + 8 * len(periods)) * (channels + filters)
    return math.prod(periods) * (transforms + 2 * channels * filters * (1 + 24 / USUAL_BATCH))


def _frequencies(count: int) -> _Side:
    return np.repeat(2 * np.arange(count) + 1, 2), np.tile([0, 1], count)


def _places(places: NDArray[Any], parts: int) -> _Side:
    return np.tile(places, parts), np.repeat(np.arange(parts), len(places))


def _turns(rows: _Side, columns: _Side, period: int) -> Value:
    """Multiplies by exp(i pi row column / period). The graph works it out, so it does not travel."""
    a, a_part = (ops.constant(side[:, None], INT) for side in (2 * rows[0], period * rows[1]))
    b, b_part = (ops.constant(side, INT) for side in (columns[0], period * columns[1]))
    steps = ops.elementwise("Mod", [ops.add(ops.mul(a, b), ops.sub(b_part, a_part)), 4 * period])
    return functions.cos(ops.mul(ops.cast(steps, FLOAT), math.pi / (2 * period)))


def _apply(matrix: Value, x: Value, blocks: int) -> Value:
    return ops.matmul(matrix, ops.reshape(x, (blocks, matrix.shape[1], -1)))


def convolve(x: Value, weight: Value, window: Window) -> Value:
    batch, channels, *extent = x.shape
    filters, places, periods = weight.shape[0], window.positions(extent), _periods(x, window)
    axes = range(len(extent))
    counts = [periods[0] // 2, *periods[1:]]
    x = ops.contiguous(ops.transpose(x, [*range(2, x.rank), 1, 0]))
    weight = ops.contiguous(ops.transpose(weight, [*range(2, x.rank), 0, 1]))
    for axis in axes:
        rows, parts, blocks = _frequencies(counts[axis]), 2 if axis else 1, math.prod(counts[:axis])
        x = _apply(_turns(rows, _places(-np.arange(extent[axis]), parts), periods[axis]), x, blocks)
        taps = _places(np.arange(window.kernel[axis]) * window.dilation[axis], parts)
        if axis:
            weight = _apply(_turns(rows, taps, periods[axis]), weight, blocks)
        else:
            # The weight beside i times the weight makes the real matrix of a complex product.
            both = np.tile(rows[0], 2), np.concatenate([rows[1], rows[1] - 1])
            pair = ops.reshape(_apply(_turns(both, taps, periods[0]), weight, 1), (2, -1, channels))
            weight = ops.contiguous(ops.move_axis(pair, 0, 1))
    weight = ops.reshape(weight, (-1, 2 * filters, 2 * channels))
    y = ops.matmul(weight, ops.reshape(x, (-1, 2 * channels, batch)))
    for axis in reversed(axes):
        starts = np.arange(places[axis]) * window.stride[axis] - window.padding[axis]
        back = _turns(_places(starts, 2 if axis else 1), _frequencies(counts[axis]), periods[axis])
        y = _apply(ops.div(back, counts[axis]), y, math.prod(counts[:axis]))
    return ops.transpose(ops.reshape(y, (*places, filters, batch)), [len(places) + 1, len(places), *axes])
