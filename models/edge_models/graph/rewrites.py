"""Operators that are spelt differently as a graph is written. A rewrite returns None to leave one alone."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache

from edge_models.graph import functions, ops
from edge_models.graph.value import BATCH, FLOAT, USUAL_BATCH, Shape, Unsupported, Value, split_batch, varies

_SMALL = 256
_NARROW = 16
_MOST_AXES = 6
_GENERAL_TRANSPOSE = 4.0
Rewrites = Mapping[str, Callable[[Value], Value | None]]


def _in_single_moves(value: Value) -> Value | None:
    """The runtime transposes ten times faster where only one axis moves, so axes that move together are
    merged, and what is left is done a move at a time."""
    base, order = ops.stored(value)
    if _moves_one_axis(order) or value.size < _SMALL:
        return None
    kept = [axis for axis in range(base.rank) if base.shape[axis] != 1]
    steps = itertools.groupby(enumerate(a for a in order if a in kept), lambda p: kept.index(p[1]) - p[0])
    runs = [[axis for _, axis in run] for _, run in steps]
    if len(runs) < base.rank:
        sizes = [math.prod(base.shape[axis] for axis in run) for run in sorted(runs)]
        merged = ops.contiguous(ops.reshape(ops.contiguous(base), sizes))
        moved = ops.transpose(merged, [sorted(runs).index(run) for run in runs])
        return ops.reshape(ops.contiguous(moved), value.shape)
    route = _cheapest_route(tuple(_usual(size) for size in base.shape), tuple(order))
    for move in route:
        base = ops.transpose(ops.contiguous(base), move)
    return base if route else None


def _moves_one_axis(order: list[int]) -> bool:
    return any((rest := [a for a in order if a != axis]) == sorted(rest) for axis in order)


def _usual(size: int) -> int:
    factor, power = split_batch(size)
    return int(factor * USUAL_BATCH**power)


@cache
def _cheapest_route(shape: Shape, goal: Shape) -> list[list[int]]:
    """Costs are nanoseconds an element: short runs copy slowly, but single elements go in blocks."""
    rank, seen = len(shape), set()
    queue: list[tuple[float, Shape, list[list[int]]]] = [(0.0, tuple(range(rank)), [])]
    while queue and rank <= _MOST_AXES:
        cost, order, route = heapq.heappop(queue)
        if order == goal:
            return route
        if order not in seen:
            seen.add(order)
            for source, target in itertools.permutations(range(rank), 2):
                move = [axis for axis in range(rank) if axis != source]
                move.insert(target, source)
                run = math.prod(shape[axis] for axis in order[max(source, target) + 1 :])
                if (total := cost + (0.35 if run == 1 else 0.2 + 9 / run)) < _GENERAL_TRANSPOSE:
                    heapq.heappush(queue, (total, tuple(order[axis] for axis in move), [*route, move]))
    return []


def _with_longer_runs(value: Value) -> Value | None:
    """Broadcasting restarts at the end of each run, so a last axis of one is dropped, and a small operand
    is spread along a short one."""
    if value.shape[-1:] == (1,) and value.size > BATCH:
        inputs = [ops.reshape(ops.contiguous(x), x.shape[:-1]) for x in value.inputs]
        return ops.reshape(ops.node(value.op, inputs, value.shape[:-1]), value.shape)
    big, small = sorted(value.inputs, key=lambda x: -x.size)
    if (
        value.rank < 3
        or big.shape != value.shape
        or small.rank < 2
        or small.shape[-2:] != (value.shape[-2], 1)
    ):
        return None
    wide = (*small.shape[:-1], value.shape[-1])
    if small.size == 1 or _usual(value.shape[-1]) > 64 or value.size < 16 * math.prod(wide):
        return None
    return ops.node(value.op, [x if x is big else ops.expand(x, wide) for x in value.inputs], value.shape)


def _without_kept_axes(value: Value) -> Value | None:
    """A sum and its reshape as one operator. Down the rows of a matrix, a product is the faster one."""
    total = value.inputs[0]
    if total.op != "ReduceSum" or (axes := total.inputs[1].data) is None:
        return None
    x = total.inputs[0]
    if tuple(size for axis, size in enumerate(x.shape) if axis not in axes) != value.shape:
        return None
    if x.rank == 2 and axes.tolist() == [0] and x.shape[1] > _NARROW:
        return ops.node("MatMul", [ops.full(x.shape[:1], 1), x], value.shape)
    return ops.node("ReduceSum", total.inputs, value.shape, keepdims=0)


def _mean_of_winners(value: Value) -> Value | None:
    x, axes = value.inputs
    if not value.learns:
        return None
    assert axes.data is not None
    x, along = ops.contiguous(x), axes.data.tolist()
    winners = ops.mask("Equal", x, ops.largest(ops.contiguous(ops.detach(x)), along))
    return ops.div(ops.total(ops.mul(x, winners), along), ops.total(winners, along))


def _softplus(value: Value) -> Value:
    x = ops.contiguous(value.inputs[0])
    return ops.add(
        functions.relu(x), functions.log(ops.add(functions.exp(ops.mul(functions.absolute(x), -1)), 1))
    )


def _padded_and_added(value: Value) -> Value | None:
    """Its gradient of Concat fails where a part needs none, or stands twice."""
    axis, start, result = value.attributes["axis"], 0, ops.constant(0)
    distinct = len(set(value.inputs)) == len(value.inputs)
    if (
        (distinct and all(x.learns for x in value.inputs))
        or value.dtype != FLOAT
        or varies(value.shape[axis])
    ):
        return None
    for x in value.inputs:
        widths = [0] * (2 * value.rank)
        widths[axis], widths[value.rank + axis] = start, value.shape[axis] - start - x.shape[axis]
        start += x.shape[axis]
        if not ops.is_all(x, 0):
            result = ops.add(result, ops.node("Pad", [x, ops.sizes(widths)], value.shape))
    return result


def _sliced(value: Value) -> Value:
    """Its gradient of Split fails where the parts are unequal or one is unused."""
    (whole,) = value.inputs
    lengths = whole.inputs[1].data
    assert lengths is not None
    bounds = [0, *lengths.cumsum().tolist()][value.attributes["index"] :]
    return ops.narrow(ops.contiguous(whole.inputs[0]), whole.attributes["axis"], bounds[0], bounds[1])


def _power(value: Value) -> Value | None:
    base, exponent = value.inputs
    return functions.exp(ops.mul(exponent, functions.log(base))) if exponent.learns else None


def _refuse(value: Value) -> None:
    if value.inputs[0].learns:
        raise Unsupported(f"onnxruntime-training has no gradient for {value.op}: use the default engine")


FOR_SPEED: Rewrites = {
    "Transpose": _in_single_moves,
    "Reshape": _without_kept_axes,
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _with_longer_runs),
}
FOR_TRAINING_PACKAGE: Rewrites = {
    "Transpose": _in_single_moves,
    "ReduceMax": _mean_of_winners,
    "Softplus": _softplus,
    "Concat": _padded_and_added,
    "part": _sliced,
    "Pow": _power,
    **dict.fromkeys(("Atan", "Ceil", "CumSum", "Floor", "Round", "Sign"), _refuse),
    "Cos": lambda value: functions.sin(ops.add(value.inputs[0], math.pi / 2)) if value.learns else None,
}
"""onnxruntime-training has no gradient for these, or a wrong one."""
