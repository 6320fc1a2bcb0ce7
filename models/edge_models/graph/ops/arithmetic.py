"""What works element by element, and the reductions made of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edge_models.graph.ops.layout import (
    broadcast_shape,
    contiguous,
    expand,
    inverse,
    reduction,
    reshape,
    settled,
    stored,
    total,
    transpose,
    unbroadcast,
    with_rank,
)
from edge_models.graph.ops.nodes import before_expanding, constant, is_all, node, sizes
from edge_models.graph.value import BOOL, FLOAT, INT, Value, varies

Operand = Value | float


def lift(x: Operand, dtype: np.dtype[Any] = FLOAT) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, int) and varies(x):
        return cast(reshape(sizes([x]), ()), dtype)
    return constant(x, dtype)


def full(shape: Sequence[int], fill: Operand, dtype: np.dtype[Any] = FLOAT) -> Value:
    return expand(lift(fill, dtype), shape)


def arange(count: int) -> Value:
    if count <= 8:
        return constant(np.arange(count), INT)
    return node("Range", [lift(bound, INT) for bound in (0, count, 1)], (count,))


def elementwise(
    op: str,
    operands: Sequence[Operand],
    derivatives: Sequence[Callable[..., Value] | None] = (),
    dtype: np.dtype[Any] | None = None,
    **attributes: Any,
) -> Value:
    """Each derivative takes the result's gradient, the result and the operands."""
    kind = next((x.dtype for x in reversed(operands) if isinstance(x, Value)), FLOAT)
    values = [lift(x, kind) for x in operands]
    shape = broadcast_shape(*(x.shape for x in values))
    values = [settled(before_expanding(x)) for x in values]
    leader = max(values, key=lambda x: x.size)
    places = list(range(len(shape)))
    if leader.op == "Transpose":
        places = stored(with_rank(leader, len(shape)))[1]
        values = [transpose(with_rank(x, len(shape)), inverse(places)) if x.rank else x for x in values]

    def pullback(g: Value) -> list[Value | None]:
        g = g if op == "Add" else contiguous(g)
        return [
            unbroadcast(derivative(g, result, *values), x.shape) if derivative and x.learns else None
            for x, derivative in zip(values, derivatives, strict=True)
        ]

    inner = broadcast_shape(*(x.shape for x in values))
    result = node(op, values, inner, pullback if derivatives else None, dtype or kind, **attributes)
    return expand(transpose(result, places) if leader.op == "Transpose" else result, shape)


def _shortcut(a: Operand, b: Operand, neutral: float, fold: Callable[[Any, Any], Any]) -> Value | None:
    kind = next((x.dtype for x in (a, b) if isinstance(x, Value)), FLOAT)
    a, b = lift(a, kind), lift(b, kind)
    shape = broadcast_shape(a.shape, b.shape)
    if is_all(b, neutral):
        return expand(a, shape)
    a, b = (before_expanding(x) for x in (a, b))
    if a.data is not None and b.data is not None and a.size == b.size == 1:
        return expand(constant(fold(a.data, b.data), kind), shape)
    return None


def add(a: Operand, b: Operand) -> Value:
    known = _shortcut(a, b, 0, np.add) or _shortcut(b, a, 0, np.add)
    return known or elementwise("Add", [a, b], [lambda g, *_: g] * 2)


def sub(a: Operand, b: Operand) -> Value:
    known = _shortcut(a, b, 0, np.subtract)
    return known or elementwise("Sub", [a, b], [lambda g, *_: g, lambda g, *_: mul(g, -1)])


def mul(a: Operand, b: Operand) -> Value:
    known = _shortcut(a, b, 1, np.multiply) or _shortcut(b, a, 1, np.multiply)
    if a is b and not known:
        return elementwise("Mul", [a, b], [lambda g, y, a, b: mul(a, mul(g, 2)), None])
    return known or elementwise("Mul", [a, b], [lambda g, y, a, b: mul(g, b), lambda g, y, a, b: mul(g, a)])


def div(a: Operand, b: Operand) -> Value:
    derivatives = [lambda g, y, a, b: div(g, b), lambda g, y, a, b: mul(mul(g, y), div(-1, b))]
    return _shortcut(a, b, 1, np.divide) or elementwise("Div", [a, b], derivatives)


def power(a: Operand, b: Operand) -> Value:
    if isinstance(a, Value) and b in (1, 2, 3):
        return a if b == 1 else mul(a, a if b == 2 else mul(a, a))
    derivatives = [
        lambda g, y, a, b: mul(g, mul(b, power(a, sub(b, 1)))),
        lambda g, y, a, b: mul(mul(g, y), elementwise("Log", [a])),
    ]
    return elementwise("Pow", [a, b], derivatives)


def cast(x: Value, dtype: np.dtype[Any]) -> Value:
    if x.dtype == dtype:
        return x
    if x.data is not None:
        return constant(x.data, dtype)
    return elementwise("Cast", [x], dtype=dtype, to={FLOAT: 1, INT: 7, BOOL: 9}[dtype])


def compare(op: str, a: Operand, b: Operand) -> Value:
    return elementwise(op, [a, b], dtype=BOOL)


def mask(op: str, a: Operand, b: Operand) -> Value:
    """A comparison as ones and zeros: multiplying by it is several times faster than Where."""
    return cast(compare(op, a, b), FLOAT)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    kind = next((x.dtype for x in (a, b) if isinstance(x, Value)), FLOAT)
    derivatives = [None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)]
    return elementwise("Where", [condition, lift(a, kind), lift(b, kind)], derivatives)


def mean(x: Value, axes: Sequence[int]) -> Value:
    return div(total(x, axes), math.prod(x.shape[axis] for axis in axes))


def largest(x: Value, axes: Sequence[int]) -> Value:
    base, places = stored(x)

    def shared_among_ties(g: Value, axes: list[int]) -> Value:
        winners = cast(won, FLOAT)
        return mul(winners, div(g, total(winners, axes)))

    top = reduction("ReduceMax", base, [places[axis] for axis in axes], shared_among_ties)
    # Found at once, the winners take a quarter of the memory that keeping `x` would.
    won = compare("Equal", base, top)
    return transpose(top, places)
