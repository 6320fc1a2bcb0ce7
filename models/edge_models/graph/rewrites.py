"""Operators that are spelt differently as a graph is written. A rewrite returns None to leave one alone."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import Any

from edge_models.graph import functions, ops
from edge_models.graph.value import BATCH, FLOAT, Shape, Unsupported, Value, usual, varies

_SMALL = 256
_NARROW = 16
_LARGE = 8192
_LEAST_RUN, _SHORT_RUN = 8, 128
_FEW_PARTS = 4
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
    route = _cheapest_route(tuple(usual(size) for size in base.shape), tuple(order))
    for move in route:
        base = ops.transpose(ops.contiguous(base), move)
    return base if route else None


def _moves_one_axis(order: list[int]) -> bool:
    return any((rest := [a for a in order if a != axis]) == sorted(rest) for axis in order)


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


def _by_channel(value: Value) -> Value | None:
    """A scale and a shift for each channel are one pass of BatchNormalization, which also starts each run
    four times faster than broadcasting does."""
    x, small = value.inputs if value.op == "Sub" else sorted(value.inputs, key=lambda each: -each.size)
    shape = (1,) * (value.rank - small.rank) + small.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if x.shape != value.shape or not axes or varies(small.size) or value.dtype != FLOAT:
        return None
    run = math.prod(value.shape[axes[-1] + 1 :])
    if math.prod(value.shape[axes[0] : axes[-1] + 1]) != small.size or usual(value.size) < _LARGE:
        return None
    zeros, ones = (ops.full((small.size,), fill) for fill in (0, 1))
    scale, shift, mean = (
        small if value.op == op else rest for op, rest in (("Mul", ones), ("Add", zeros), ("Sub", zeros))
    )
    product = x.inputs[0] if x.op == "alias" else x
    factors = sorted(product.inputs, key=lambda each: -each.size)
    if (
        value.op == "Add"
        and product.op == "Mul"
        and factors[0].shape == x.shape
        and _squeezed(factors[1]) == _squeezed(small)
    ):
        x, scale = factors
    elif usual(run) > _SHORT_RUN:
        return None
    if usual(run) < _LEAST_RUN:
        return None
    x = ops.reshape(ops.contiguous(x), (-1, small.size, run))
    rest = [ops.reshape(ops.contiguous(each), (-1,)) for each in (scale, shift, mean, ones)]
    return ops.reshape(ops.node("BatchNormalization", [x, *rest], x.shape, epsilon=0.0), value.shape)


def _squeezed(x: Value) -> Shape:
    return tuple(itertools.dropwhile(lambda size: size == 1, x.shape))


def _turned(value: Value) -> Value | None:
    """A product whose result is small may be faster as the transpose of its transpose."""
    if len(value.inputs) > 2:
        return None
    swapped = [bool(value.attributes.get(flag)) for flag in ("transA", "transB")]
    rows, columns = map(usual, value.shape)
    depth = usual(value.inputs[0].size) // rows

    def cost(rows: int, columns: int, swapped: bool) -> int:
        """In multiplications. The second factor is always copied, and the first if it is transposed."""
        return depth * (rows * (max(12, -(-columns // 8) * 8) + 15 * swapped) + 6 * columns)

    if cost(columns, rows, not swapped[1]) + 16 * rows * columns + 40_000 >= cost(rows, columns, swapped[0]):
        return None
    flags: dict[str, Any] = {"transA": int(not swapped[1]), "transB": int(not swapped[0])}
    return ops.swap(ops.node("Gemm", value.inputs[::-1], value.shape[::-1], **flags))


def _within_product(value: Value) -> Value | None:
    """The runtime applies a ReLU in place to a product that comes right before it."""
    x = value.inputs[0]
    while x.op in ("alias", "Reshape"):
        x = x.inputs[0]
    if x.op != "Gemm" or x.shape == value.shape:
        return None
    return ops.reshape(ops.node("Relu", [x], x.shape), value.shape)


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
    if small.size == 1 or usual(value.shape[-1]) > 64 or value.size < 16 * math.prod(wide):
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
    if _by_parts(total):
        return None
    if x.rank == 2 and axes.tolist() == [0] and x.shape[1] > _NARROW and usual(x.size) > 1024:
        return ops.node("MatMul", [ops.full(x.shape[:1], 1), x], value.shape)
    return ops.node("ReduceSum", total.inputs, value.shape, keepdims=0)


def _by_parts(value: Value) -> Value | None:
    """Over a short inner axis, the runtime sums each outer block by a product of its own."""
    x, axes = value.inputs
    assert axes.data is not None
    axis, *others = axes.data.tolist()
    outer, block = usual(math.prod(x.shape[:axis])), usual(math.prod(x.shape[axis:]))
    if others or value.attributes or usual(x.shape[axis]) > _FEW_PARTS or outer < _NARROW or block > 512:
        return None
    return reduce(ops.add, ops.split(ops.contiguous(x), axis, [1] * x.shape[axis]))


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
    "ReduceSum": _by_parts,
    "Reshape": _without_kept_axes,
    "Gemm": _turned,
    "Relu": _within_product,
    "Div": _with_longer_runs,
    **dict.fromkeys(("Add", "Sub", "Mul"), lambda value: _by_channel(value) or _with_longer_runs(value)),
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
