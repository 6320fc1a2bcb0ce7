"""Convolution as a product of the filters with copies of every patch of the input.

Patches are copied a run at a time, so the layout is the one whose runs are long enough.
"""

import math
from collections.abc import Sequence

from edge_models.graph import filters, ops
from edge_models.graph.value import INT, Shape, Value, usual
from edge_models.graph.window import Window

_LEAST_RUN, _SHORT_RUN = 8, 16
_COPY_COST = 24
"""Copying a number into a patch, in multiplications."""


def cost(x: Value, weight: Value, window: Window) -> float:
    """Multiplications for one sample."""
    return math.prod(window.positions(x.shape[2:])) * weight.size * (1 + _COPY_COST / weight.shape[0])


def convolve(x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    batch, channels, *extent = x.shape
    places, spatial = window.positions(extent), range(2, x.rank)
    if groups == 1 and channels >= _LEAST_RUN and usual(batch) <= _SHORT_RUN:
        order, method = [0, *spatial, 1], _with_channels_last
    else:
        order, method = [1, *spatial, 0], _with_batch_last
    y = method(ops.contiguous(ops.transpose(x, order)), weight, bias, window)
    shape = (batch, weight.shape[0], *places)
    return ops.transpose(ops.reshape(y, [shape[axis] for axis in order]), ops.inverse(order))


def _with_channels_last(x: Value, weight: Value, bias: Value | None, window: Window) -> Value:
    cells, picks = _cells(x, window)
    matrix = ops.reshape(ops.move_axis(weight, 1, -1), (weight.shape[0], -1))
    patches = ops.take(cells, 1, ops.contiguous(ops.swap(picks)))
    return ops.matmul(ops.reshape(patches, (-1, matrix.shape[1])), ops.swap(matrix), bias)


def _with_batch_last(x: Value, weight: Value, bias: Value | None, window: Window) -> Value:
    groups = x.shape[0] // weight.shape[1]
    lead = (groups,) if groups > 1 else ()
    if lead and weight.shape[1] == 1:
        return _depthwise(x, weight, bias, window)
    cells, picks = _cells(x, window)
    matrix = ops.reshape(weight, (*lead, weight.shape[0] // groups, -1))
    patches = ops.reshape(ops.take(cells, 1, picks), (*lead, matrix.shape[-1], -1))
    return ops.matmul(matrix, patches, bias and ops.reshape(bias, (*matrix.shape[:-1], 1)))


def _depthwise(x: Value, weight: Value, bias: Value | None, window: Window) -> Value:
    """A patch would serve one filter alone. A taller one serves several rows, for a banded matrix."""
    channels, *extent, _ = x.shape
    rows, reach, stride = window.positions(extent)[0], window.reach[0], window.stride[0]
    height = min(
        (count for count in range(1, rows + 1) if rows % count == 0),
        key=lambda count: ((count - 1) * stride + reach + 1) * (1 + 2 * _COPY_COST / count),
    )
    bands, window = filters.widened(weight, window, (height, *[1] * (len(extent) - 1)))
    cells, picks = _cells(x, window)
    taps = picks.shape[0]
    picks = ops.contiguous(ops.move_axis(ops.reshape(picks, (taps, rows // height, -1)), 0, 1))
    patches = ops.reshape(ops.take(cells, 1, picks), (channels, 1, rows // height, taps, -1))
    bands = ops.reshape(ops.contiguous(ops.move_axis(bands, 0, 1)), (channels, -1, 1, height, taps))
    return ops.matmul(bands, patches, bias and ops.reshape(bias, (channels, -1, 1, 1, 1)))


def _cells(x: Value, window: Window) -> tuple[Value, Value]:
    """`x` with its inner axes as one, and for each tap and position the cell that it reads.

    All padding reads one cell of zeros. The graph works out the numbers, so they do not travel.
    """
    outer, *extent, inner = x.shape
    count = math.prod(extent)
    cells, grid = ops.reshape(x, (outer, count, inner)), ops.reshape(ops.arange(count), extent)
    for axis, ends in enumerate(zip(window.padding, window.end_padding, strict=True)):
        grid = ops.pad(grid, axis, *ends, fill=count)
    taps = _offsets(grid.shape, window.kernel, window.dilation)
    starts = _offsets(grid.shape, window.positions(extent), window.stride)
    picks = ops.add(ops.unsqueeze(taps, 1), starts)
    if any(window.padding + window.end_padding):
        cells = ops.node("Pad", [cells, ops.sizes([0, 0, 0, 0, 1, 0])], (outer, count + 1, inner))
        picks = ops.take(ops.reshape(grid, (-1,)), 0, picks)
    return cells, picks


def _offsets(extent: Sequence[int], counts: Shape, steps: Shape) -> Value:
    """Flat offsets of a grid within `extent`."""
    offsets = ops.constant(0, INT)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        along = ops.mul(ops.arange(count), step * math.prod(extent[axis + 1 :]))
        offsets = ops.add(ops.unsqueeze(offsets, -1), along)
    return ops.reshape(offsets, (-1,))
