"""Transposes, reshapes and broadcasts, which are put off for as long as they can be.

A transpose sinks through what follows it until it cancels or folds into a matrix product, so a layer may
leave its result in whatever layout was fastest to compute.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edge_models.graph.ops.nodes import before_expanding, constant, node, sizes
from edge_models.graph.value import INT, Shape, Value, varies


class Merged(NamedTuple):
    """The origin of a reshape that merges axes which lie apart in memory. The copy is put off, since a
    later reshape often splits them again."""

    groups: list[range]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def memory_places(x: Value) -> list[int]:
    """For each axis, how far in it lies."""
    if isinstance(x.origin, Merged):
        places = memory_places(x.inputs[0])
        return [max((places[axis] for axis in group), default=-1) for group in x.origin.groups]
    return list(x.attributes["perm"]) if x.op == "Transpose" else list(range(x.rank))


def innermost(x: Value) -> int:
    places = memory_places(x)
    return places.index(max(places))


def regrouped(x: Value) -> Value:
    """Copied into order, but for its innermost axis: data moves fastest if that stays innermost."""
    axis = innermost(x)
    return move_axis(contiguous(move_axis(x, axis, -1)), -1, axis)


def settled(x: Value) -> Value:
    return regrouped(x) if isinstance(x.origin, Merged) else x


def stored(x: Value) -> tuple[Value, list[int]]:
    """The tensor as it lies in memory, and where each axis of `x` is in it."""
    x = settled(x)
    return x.inputs[0] if x.op == "Transpose" else x, memory_places(x)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if isinstance(x.origin, Merged):
        finely = transpose(x.inputs[0], [inner for axis in order for inner in x.origin.groups[axis]])
        return reshape(finely, [x.shape[axis] for axis in order])
    base, places = stored(x)
    order = [places[axis] for axis in order]
    shape = [base.shape[axis] for axis in order]
    moved = [axis for axis in order if base.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(base, shape)
    if base.op == "Expand":
        return expand(transpose(with_rank(base.inputs[0], base.rank), order), shape)
    return node("Transpose", [base], shape, lambda g: [transpose(g, inverse(order))], perm=order)


def alias(x: Value) -> Value:
    """`x` under a new name, which no simplification sees through."""
    return node("alias", [x], x.shape, lambda g: [g])


def contiguous(x: Value) -> Value:
    """`x`, stored in the order of its axes."""
    lazy = x.op == "Transpose" or isinstance(x.origin, Merged)
    return alias(x) if lazy else x


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return transpose(x, order)


def swap(x: Value) -> Value:
    return move_axis(x, -1, -2)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if -1 in shape:
        shape = [x.size // -math.prod(shape) if size == -1 else size for size in shape]
    shape = tuple(shape)
    assert math.prod(shape) == x.size
    if shape == x.shape:
        return x
    if x.op == "Reshape":
        return reshape(x.inputs[0], shape)
    if x.data is not None:
        return constant(x.data.reshape(shape), x.dtype)
    if x.op == "Expand" and x.inputs[0].size == 1:
        return expand(reshape(x.inputs[0], ()), shape)
    groups = None
    if x.op == "Transpose":
        if sunk := _reshape_in_place(x, shape):
            return sunk
        x, groups = _split_for(x, shape)
    known = sum(map(varies, shape)) > 1
    target = sizes(shape if known else [-1 if varies(size) else size for size in shape])
    result = node("Reshape", [x, target], shape, lambda g: [reshape(g, x.shape)])
    result.origin = groups
    return result


def _split_for(x: Value, shape: Shape) -> tuple[Value, Merged | None]:
    """`x` with its axes split so finely that `shape` only merges them, where that can be done."""
    ends = list(itertools.accumulate(shape, operator.mul, initial=1))
    cuts = sorted({*ends, *itertools.accumulate(x.shape, operator.mul)})
    if any(larger % smaller for smaller, larger in itertools.pairwise(cuts)):
        return contiguous(x), None
    fine = reshape(x, [larger // smaller for smaller, larger in itertools.pairwise(cuts)])
    return fine, Merged(
        [range(cuts.index(start), cuts.index(end)) for start, end in itertools.pairwise(ends)]
    )


def _reshape_in_place(x: Value, shape: Shape) -> Value | None:
    """Reshape beneath the transpose, if the axes that merge lie side by side in memory."""
    base, places = stored(x)
    old = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    memory = sorted(old, key=places.__getitem__)
    groups: list[tuple[int, list[int]]] = []
    taken = wanted = 1
    for axis, size in enumerate(shape):
        if taken == wanted:
            groups.append((memory.index(old[0]) if old else len(memory), []))
            previous = groups[-1][0] - 1
        groups[-1][1].append(axis)
        wanted *= size
        while taken < wanted:
            previous += 1
            if memory.index(old[0]) != previous:
                return None
            taken *= x.shape[old.pop(0)]
    order = [axis for _, axes in sorted(groups) for axis in axes]
    return transpose(reshape(base, [shape[axis] for axis in order]), inverse(order))


def resized(shape: Shape, axis: int, *new: int) -> Shape:
    """`shape` with the sizes `new` in place of that at `axis`."""
    axis %= len(shape)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def unsqueeze(x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, _padded(x.shape, rank))


def broadcast_shape(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(max(column) for column in columns)[::-1]


def expand(x: Value, shape: Sequence[int]) -> Value:
    x = before_expanding(x)
    if x.size and x.size == math.prod(shape):
        return reshape(x, shape)
    # An axis that `x` has already is given as 1, which spares working out the batch size.
    target = [
        1 if own == size else size for own, size in zip(_padded(x.shape, len(shape)), shape, strict=True)
    ]
    return node("Expand", [x, sizes(target)], shape, lambda g: [unbroadcast(g, x.shape)])


def unbroadcast(g: Value, shape: Shape) -> Value:
    padded = _padded(shape, g.rank)
    axes = [axis for axis in range(g.rank) if padded[axis] != g.shape[axis]]
    return reshape(total(g, axes), shape)


def reduction(
    op: str, x: Value, axes: Sequence[int], derivative: Callable[[Value, list[int]], Value]
) -> Value:
    """Keeps the axes, at size one."""
    base, places = stored(x)
    axes = sorted(places[axis] for axis in axes if x.shape[axis] != 1)
    if not axes:
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(base.shape)]
    result = node(op, [base, constant(axes, INT)], shape, lambda g: [derivative(contiguous(g), axes)])
    return transpose(result, places)


def total(x: Value, axes: Sequence[int]) -> Value:
    shape = stored(x)[0].shape
    return reduction("ReduceSum", x, axes, lambda g, _: expand(g, shape))
