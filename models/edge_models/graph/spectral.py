"""Convolution as a product of spectra: matrix products throughout, with no patches to copy.

The frequencies are the odd ones, (2f + 1) / 2n, which all come in conjugate pairs. A complex number is two
neighbouring rows, so every step is real. Padding, stride and dilation only change the transforms' matrices.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import functions, ops
from edge_models.graph.value import BATCH, FLOAT, INT, Shape, Value, usual
from edge_models.graph.window import Window

_Side = tuple[NDArray[Any], NDArray[Any]]
"""For each row or column: its frequency or place, and its angle in twelfths of a turn."""
_REAL, _COMPLEX = (0,), (0, 3)
_SHORT_RUN = 16


class _Product(NamedTuple):
    """A complex product in real ones, by the angles that its factors and its result are projected on."""

    x: Shape
    weight: Shape
    result: Shape
    share: float
    """Of the product, that the projections sum to."""
    parts: int
    """How many projections one matrix product takes together."""


_IN_FOUR = _Product(_COMPLEX, (0, -3, 3, 0), _COMPLEX, 1, 2)
_IN_THREE = _Product((0, 2, 4), (0, 2, 4), (0, 4, 8), 3 / 4, 1)
"""Less work on the weights, and more in the transforms."""


def _periods(x: Value, window: Window) -> list[int]:
    """Long enough that what wraps round falls on padding."""
    axes = zip(x.shape[2:], window.padding, window.end_padding, strict=True)
    first, *others = (size + max(0, start, end) for size, start, end in axes)
    return [first + first % 2, *others]


def cost(x: Value, weight: Value, window: Window) -> float:
    """Multiplications for one sample."""
    return min(_costs(x, weight, window).values())


def _costs(x: Value, weight: Value, window: Window) -> dict[_Product, float]:
    filters, channels = weight.shape[:2]
    periods = _periods(x, window)
    lengths = [periods[0], *(2 * period for period in periods[1:])]
    costs = {}
    for product, on_weights in (_IN_FOUR, 24), (_IN_THREE, 12):
        transforms = sum(lengths) + lengths[-1] * (len(product.x) / 2 - 1) + 8 * len(periods) + 12
        products = len(product.weight) / 2 * (1 + on_weights / usual(BATCH))
        costs[product] = math.prod(periods) * (
            transforms * (channels + filters) + products * channels * filters
        )
    return costs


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
    costs = _costs(x, weight, window)
    product = min(costs, key=costs.__getitem__)
    # A product runs along its second factor's rows, and a small batch makes short ones.
    batch_last = product.parts > 1 or usual(batch) >= min(_SHORT_RUN, filters)
    order = [*range(2, x.rank), *((1, 0) if batch_last else (0, 1))]
    x = ops.contiguous(ops.transpose(x, order))
    weight = ops.contiguous(ops.transpose(weight, [*range(2, x.rank), 0, 1]))
    for axis in axes:
        last = axis == axes[-1]
        rows = [_frequencies(counts[axis], angles if last else _COMPLEX) for angles in product[:2]]
        taps, blocks = np.arange(window.kernel[axis]) * window.dilation[axis], math.prod(counts[:axis])
        x = _apply(_turns(rows[0], _places(-np.arange(extent[axis]), axis), periods[axis]), x, blocks)
        weight = _apply(_turns(rows[1], _places(taps, axis), periods[axis]), weight, blocks)
    weight = ops.contiguous(ops.move_axis(ops.reshape(weight, (-1, product.parts, filters, channels)), 1, 2))
    weight = ops.reshape(weight, (-1, product.parts * filters, product.parts * channels))
    if batch_last:
        y = ops.matmul(weight, ops.reshape(x, (-1, weight.shape[2], batch)))
    else:
        y = ops.matmul(ops.reshape(x, (-1, batch, channels)), ops.swap(weight))
    for axis in reversed(axes):
        starts = np.arange(places[axis]) * window.stride[axis] - window.padding[axis]
        angles, share = (product.result, product.share) if axis == axes[-1] else (_COMPLEX, 1)
        back = _turns(_places(starts, axis), _frequencies(counts[axis], angles), periods[axis])
        y = _apply(ops.div(back, share * counts[axis]), y, math.prod(counts[:axis]))
    shape = (batch, filters, *places)
    return ops.transpose(ops.reshape(y, [shape[axis] for axis in order]), ops.inverse(order))
