"""Convolution as a product of spectra: matrix products throughout, with no patches to copy.

The frequencies are the odd ones, (2f + 1) / 2n, which all come in conjugate pairs. A complex number is two
neighbouring rows, so every step is real. Padding, stride and dilation only change the transforms' matrices.

A complex product takes three real ones: of both factors' projections on the angles 0, 60 and 120 degrees.
Turned by twice those angles, they sum to three quarters of the product.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import functions, ops
from edge_models.graph.value import BATCH, FLOAT, INT, Shape, Value, usual
from edge_models.graph.window import Window

_Side = tuple[NDArray[Any], NDArray[Any]]
"""For each row or column: its frequency or place, and its angle in twelfths of a turn."""
_REAL, _COMPLEX, _FACTOR, _PRODUCT = (0,), (0, 3), (0, 2, 4), (0, 4, 8)


def _periods(x: Value, window: Window) -> list[int]:
    """Long enough that what wraps round falls on padding."""
    axes = zip(x.shape[2:], window.padding, window.end_padding, strict=True)
    first, *others = (size + max(0, start, end) for size, start, end in axes)
    return [first + first % 2, *others]


def cost(x: Value, weight: Value, window: Window) -> float:
    """Multiplications for one sample."""
    filters, channels = weight.shape[:2]
    periods = _periods(x, window)
    lengths = [periods[0], *(2 * period for period in periods[1:])]
    transforms = (sum(lengths) + lengths[-1] / 2 + 8 * len(periods) + 12) * (channels + filters)
    return math.prod(periods) * (transforms + 1.5 * channels * filters * (1 + 16 / usual(BATCH)))


def _frequencies(count: int, angles: Shape) -> _Side:
    return np.repeat(2 * np.arange(count) + 1, len(angles)), np.tile(angles, count)


def _places(places: NDArray[Any], axis: int) -> _Side:
    """Before the first axis is transformed, numbers are real."""
    angles = _COMPLEX if axis else _REAL
    return np.tile(places, len(angles)), np.repeat(angles, len(places))


def _turns(rows: _Side, columns: _Side, period: int) -> Value:
    """Multiplies by exp(i pi row column / period). The graph works it out, so it does not travel."""
    a, a_angle = (ops.constant(side[:, None], INT) for side in (6 * rows[0], period * rows[1]))
    b, b_angle = (ops.constant(side, INT) for side in (columns[0], period * columns[1]))
    steps = ops.elementwise("Mod", [ops.add(ops.mul(a, b), ops.sub(b_angle, a_angle)), 12 * period])
    return functions.cos(ops.mul(ops.cast(steps, FLOAT), math.pi / (6 * period)))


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
        rows = _frequencies(counts[axis], _FACTOR if axis == axes[-1] else _COMPLEX)
        taps, blocks = np.arange(window.kernel[axis]) * window.dilation[axis], math.prod(counts[:axis])
        x = _apply(_turns(rows, _places(-np.arange(extent[axis]), axis), periods[axis]), x, blocks)
        weight = _apply(_turns(rows, _places(taps, axis), periods[axis]), weight, blocks)
    y = ops.matmul(ops.reshape(weight, (-1, filters, channels)), ops.reshape(x, (-1, channels, batch)))
    for axis in reversed(axes):
        starts = np.arange(places[axis]) * window.stride[axis] - window.padding[axis]
        angles, share = (_PRODUCT, 3 / 4) if axis == axes[-1] else (_COMPLEX, 1)
        back = _turns(_places(starts, axis), _frequencies(counts[axis], angles), periods[axis])
        y = _apply(ops.div(back, share * counts[axis]), y, math.prod(counts[:axis]))
    return ops.transpose(ops.reshape(y, (*places, filters, batch)), [len(places) + 1, len(places), *axes])
