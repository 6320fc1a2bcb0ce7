"""Filters rearranged, so that one convolution does the work of several."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edge_models.graph import ops
from edge_models.graph.value import INT, Shape, Value
from edge_models.graph.window import Window

Table = NDArray[np.int64]
"""Along one axis, for each phase and new tap: the old tap, or -1 for none."""


def widened(weight: Value, window: Window, block: Shape) -> tuple[Value, Window]:
    """Filters for each place of a block, and the window that moves a block at a time."""
    tables = []
    for count, taps, stride, gap in zip(block, window.kernel, window.stride, window.dilation, strict=True):
        places = np.add.outer(np.arange(count) * stride, np.arange(taps) * gap)
        tables.append(_table(np.arange(count)[:, None], places, count))
    weight = _in_phases(weight, tables)
    steps = tuple(np.multiply(window.stride, block).tolist())
    return weight, replace(window, kernel=weight.shape[3:], stride=steps, dilation=(1,) * len(block))


def reversed_phases(weight: Value, window: Window, given: Shape, counts: Shape) -> tuple[Value, Window]:
    """A transposed convolution with a stride of s is s plain ones, interleaved. These are their filters,
    and the window that takes `given` places to `counts`."""
    tables, starts, ends = [], [], []
    for axis, (stride, padding) in enumerate(zip(window.stride, window.padding, strict=True)):
        lags, phases = np.divmod(np.arange(window.kernel[axis]) * window.dilation[axis] - padding, stride)
        tables.append(_table(phases, lags.max() - lags, stride))
        starts.append(int(lags.max()))
        ends.append(counts[axis] - int(lags.min()) - given[axis])
    # Taps that no phase uses are stepped over.
    gaps = tuple(math.gcd(*np.nonzero(table >= 0)[1].tolist()) or 1 for table in tables)
    weight = _in_phases(weight, [table[:, ::gap] for table, gap in zip(tables, gaps, strict=True)])
    return weight, Window(weight.shape[3:], (1,) * len(counts), tuple(starts), gaps, tuple(ends))


def _table(phases: NDArray[np.int64], places: NDArray[np.int64], count: int) -> Table:
    table = np.full((count, places.max() + 1), -1)
    table[phases, places] = np.arange(places.shape[-1])
    return table


def _in_phases(weight: Value, tables: Sequence[Table]) -> Value:
    """From (filters, channels, *taps) to (phases, filters, channels, *new taps)."""
    taps, rank = math.prod(weight.shape[2:]), len(tables)
    grid = np.pad(np.arange(taps).reshape(weight.shape[2:]), (0, 1), constant_values=taps)
    picks = grid[np.ix_(*(table.ravel() for table in tables))]
    picks = picks.reshape([size for table in tables for size in table.shape])
    picks = picks.transpose(*range(1, 2 * rank, 2), *range(0, 2 * rank, 2))
    by_tap = ops.contiguous(ops.swap(ops.reshape(weight, (-1, taps))))
    picked = ops.take(ops.pad(by_tap, 0, 0, int(picks.max() == taps)), 0, ops.constant(picks.ravel(), INT))
    picked = ops.reshape(picked, (*picks.shape[:rank], -1, *weight.shape[:2]))
    return ops.transpose(picked, [rank, rank + 1, rank + 2, *range(rank)])
