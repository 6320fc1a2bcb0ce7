"""Pooling, one axis at a time, in whatever layout the input has."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import ops
from edge_models.graph.convolution import Convolution, add_bias, convolve, widen_for_pool
from edge_models.graph.functions import Rectified, relu
from edge_models.graph.value import INT, Shape, Value
from edge_models.graph.window import Window

Taps = NDArray[np.int64]
"""For each place in the result, the places that it is made from."""


def max_pool(x: Value, places: Shape, window: Window) -> Value:
    """ReLU and a bias both commute with it, and are cheaper after it."""
    match x.origin:
        case Rectified(before) if not _runs_natively(x):
            return relu(max_pool(before, places, window))
        case Convolution() as layer if places == window.positions(x.shape[2:]) and not _runs_natively(x):
            if wide := widen_for_pool(layer, window):
                pooled = ops.largest(ops.reshape(convolve(wide), (*x.shape[:2], -1, *places)), [2])
                return add_bias(ops.reshape(pooled, (*x.shape[:2], *places)), layer.bias)
            if layer.bias:
                return add_bias(max_pool(convolve(replace(layer, bias=None)), places, window), layer.bias)
    if _runs_natively(x) and places == window.positions(x.shape[2:]):
        return ops.node(
            "MaxPool", [x], (*x.shape[:2], *places), kernel_shape=window.kernel, **window.attributes
        )
    for axis, count in enumerate(places, 2):
        x = _largest_tap(x, axis, _taps(window, axis - 2, count))
    return x


def average_pool(x: Value, places: Shape, window: Window, count_padding: bool) -> Value:
    mixes = []
    for axis, count in enumerate(places, 2):
        size, taps = x.shape[axis], _taps(window, axis - 2, count)
        inside = (taps >= 0) & (taps < size)
        counted = taps < size + window.padding[axis - 2] if count_padding else inside
        mixes.append((taps, inside / counted.sum(1, keepdims=True)))
    return mix_taps(x, mixes)


def adaptive_max_pool(x: Value, places: Shape) -> Value:
    for axis, count in enumerate(places, 2):
        x = _largest_tap(x, axis, _adaptive_taps(x.shape[axis], count))
    return x


def adaptive_average_pool(x: Value, places: Shape) -> Value:
    if math.prod(places) == 1:
        return ops.mean(x, range(2, x.rank))
    tables = map(_adaptive_taps, x.shape[2:], places)
    return mix_taps(x, [(taps, (taps >= 0) / (taps >= 0).sum(1, keepdims=True)) for taps in tables])


def mix_taps(x: Value, mixes: Sequence[tuple[Taps, NDArray[Any]]]) -> Value:
    """Along each axis after the channels, a place becomes the sum of its taps times their shares."""
    common = 1.0
    for axis, (taps, shares) in enumerate(mixes, 2):
        windows = _windows(x, axis, taps.clip(0, x.shape[axis] - 1))
        if np.ptp(shares) == 0:
            common *= float(shares.flat[0])
        else:
            windows = ops.mul(windows, ops.constant(shares.reshape(*taps.shape, *[1] * (x.rank - axis - 1))))
        x = ops.reshape(ops.total(windows, [axis + 1]), ops.resized(x.shape, axis, len(taps)))
    return ops.mul(x, common)


def _largest_tap(x: Value, axis: int, taps: Taps) -> Value:
    # A tap that falls outside repeats one within, which leaves the maximum as it is.
    inside = (taps >= 0) & (taps < x.shape[axis])
    windows = _windows(x, axis, np.where(inside, taps, np.max(taps * inside, 1, keepdims=True)))
    return ops.reshape(ops.largest(windows, [axis + 1]), ops.resized(x.shape, axis, len(taps)))


def _windows(x: Value, axis: int, taps: Taps) -> Value:
    tiled = np.array_equal(taps.ravel(), np.arange(taps.size))
    picked = (
        ops.narrow(x, axis, 0, taps.size) if tiled else ops.take(x, axis, ops.constant(taps.ravel(), INT))
    )
    return ops.reshape(picked, ops.resized(x.shape, axis, *taps.shape))


def _runs_natively(x: Value) -> bool:
    """The runtime's own kernel wants torch's layout, and gives no cheap gradient."""
    return not x.learns and x.op != "Transpose"


def _taps(window: Window, axis: int, count: int) -> Taps:
    starts = np.arange(count) * window.stride[axis] - window.padding[axis]
    return np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilation[axis])


def _adaptive_taps(size: int, count: int) -> Taps:
    """Short windows are filled up with -1."""
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    taps = np.add.outer(starts, np.arange(max(stops - starts)))
    return np.where(taps < stops[:, None], taps, -1)
