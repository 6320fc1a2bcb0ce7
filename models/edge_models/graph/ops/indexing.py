"""Cutting, joining and picking along an axis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edge_models.graph.ops.arithmetic import arange, elementwise, full, mask, sub
from edge_models.graph.ops.layout import (
    expand,
    inverse,
    reshape,
    resized,
    settled,
    stored,
    transpose,
    unsqueeze,
)
from edge_models.graph.ops.nodes import constant, node, part, sizes
from edge_models.graph.ops.products import along
from edge_models.graph.value import INT, Shape, Unsupported, Value, varies

_SHORT_AXIS = 256


class Padded(NamedTuple):
    """The origin of a tensor that is zero but for `inner`."""

    inner: Value
    axis: int
    start: int


def _beneath(x: Value, axis: int, function: Callable[[Value, int], Value]) -> Value:
    """Apply to the stored tensor a function along one axis that keeps the rank."""
    base, places = stored(x)
    return transpose(function(base, places[axis]), places)


def narrow(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    axis %= x.rank
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    if varies(x.shape[axis]):
        raise Unsupported("it takes a part of the batch")
    if (x := settled(x)).op == "Transpose":
        return _beneath(x, axis, lambda base, place: narrow(base, place, start, stop, step))
    picked = np.arange(start, stop, step)
    if step != 1:
        return take(x, axis, constant(picked, INT))
    bounds = [constant([number], INT) for number in (start, stop, axis)]
    shape = resized(x.shape, axis, len(picked))

    def pullback(g: Value) -> list[Value]:
        padded = pad(g, axis, start, x.shape[axis] - stop)
        padded.origin = Padded(g, axis, start)
        return [padded]

    return node("Slice", [x, *bounds], shape, pullback)


def pad(x: Value, axis: int, before: int, after: int, fill: float = 0.0) -> Value:
    """A negative width cuts."""
    x = narrow(x, axis, max(0, -before), x.shape[axis] - max(0, -after))
    blocks = [full(resized(x.shape, axis, max(0, size)), fill, x.dtype) for size in (before, after)]
    return concat([blocks[0], x, blocks[1]], axis)


def split(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    axis %= x.rank
    if len(lengths) == 1:
        return [x]
    if varies(x.shape[axis]):
        raise Unsupported("it splits the batch")
    base, places = stored(x)
    place = places[axis]
    shapes = [resized(base.shape, place, length) for length in lengths]

    def pullback(found: dict[int, Value]) -> list[Value]:
        return [concat([found.get(index) or full(shape, 0) for index, shape in enumerate(shapes)], place)]

    whole = node("Split", [base, sizes(lengths)], base.shape, pullback, axis=place, parts=len(lengths))
    return [transpose(part(whole, index, shape), places) for index, shape in enumerate(shapes)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [value for value in parts if value.size]
    if len(parts) == 1:
        return parts[0]
    axis %= parts[0].rank
    _, places = stored(max(parts, key=lambda value: (value.op != "Expand", value.size)))
    parts = [transpose(value, inverse(places)) for value in parts]
    axis, lengths = places[axis], [value.shape[places[axis]] for value in parts]
    shape = resized(parts[0].shape, axis, sum(lengths))
    return transpose(node("Concat", parts, shape, lambda g: split(g, axis, lengths), axis=axis), places)


def take(x: Value, axis: int, indices: Value) -> Value:
    """numpy's take."""
    axis %= x.rank
    if indices.rank == 1 and (x := settled(x)).op == "Transpose":
        return _beneath(x, axis, lambda base, place: take(base, place, indices))

    def pullback(g: Value) -> list[Value]:
        g, size = reshape(g, resized(x.shape, axis, indices.size)), x.shape[axis]
        targets = elementwise("Mod", [reshape(indices, (-1,)), size])
        if size <= _SHORT_AXIS:
            return [along(mask("Equal", unsqueeze(arange(size), 1), targets), g, axis)]
        return [
            scatter(expand(reshape(targets, (-1, *[1] * (x.rank - axis - 1))), g.shape), g, axis, x.shape)
        ]

    return node("Gather", [x, indices], resized(x.shape, axis, *indices.shape), pullback, axis=axis)


def take_along(x: Value, axis: int, indices: Value) -> Value:
    """torch's gather."""
    return node(
        "GatherElements",
        [x, indices],
        indices.shape,
        lambda g: [scatter(indices, g, axis, x.shape)],
        axis=axis,
    )


def scatter(indices: Value, x: Value, axis: int, shape: Shape) -> Value:
    """Adds `x` into zeros. ScatterND would race on repeated indices when it has several threads."""
    return node("ScatterElements", [full(shape, 0), indices, x], shape, axis=axis, reduction="add")


def flip(x: Value, axis: int) -> Value:
    return take(x, axis, sub(x.shape[axis] - 1, arange(x.shape[axis])))
