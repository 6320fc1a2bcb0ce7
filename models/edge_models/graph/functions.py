"""Activations and other functions, each with its derivative."""

import math
from collections.abc import Callable
from typing import NamedTuple

from edge_models.graph.ops import (
    Operand,
    add,
    div,
    elementwise,
    mask,
    mul,
    node,
    stored,
    sub,
    total,
    transpose,
)
from edge_models.graph.value import Value


def _unary(op: str, derivative: Callable[[Value, Value, Value], Value] | None) -> Callable[[Value], Value]:
    return lambda x: elementwise(op, [x], [derivative] if derivative else [])


exp: Callable[[Value], Value] = _unary("Exp", lambda g, y, x: mul(g, y))
log = _unary("Log", lambda g, y, x: div(g, x))
sqrt = _unary("Sqrt", lambda g, y, x: div(g, mul(y, 2)))
tanh = _unary("Tanh", lambda g, y, x: mul(g, sub(1, mul(y, y))))
sigmoid = _unary("Sigmoid", lambda g, y, x: mul(g, mul(y, sub(1, y))))
erf = _unary("Erf", lambda g, y, x: mul(g, mul(exp(mul(mul(x, x), -1)), 2 / math.sqrt(math.pi))))
sin: Callable[[Value], Value] = _unary("Sin", lambda g, y, x: mul(g, cos(x)))
cos: Callable[[Value], Value] = _unary("Cos", lambda g, y, x: mul(g, mul(sin(x), -1)))
atan = _unary("Atan", lambda g, y, x: div(g, add(mul(x, x), 1)))
sign = _unary("Sign", None)
absolute = _unary("Abs", lambda g, y, x: mul(g, sign(x)))
softplus = _unary("Softplus", lambda g, y, x: mul(g, sigmoid(x)))


class Rectified(NamedTuple):
    """The origin of a ReLU's result."""

    before: Value


def positive(x: Value) -> Value:
    """One where `x` is above zero, else zero: a slope this steep does it in a single pass."""
    return elementwise("HardSigmoid", [x], alpha=3e38, beta=0.0)


def relu(x: Value) -> Value:
    result = elementwise("Relu", [x], [lambda g, y, x: mul(g, positive(y))])
    result.origin = Rectified(x)
    return result


def softmax(x: Value, axis: int) -> Value:
    base, places = stored(x)
    axis = places[axis]
    y: Value = node(
        "Softmax", [base], base.shape, lambda g: [mul(y, sub(g, total(mul(g, y), [axis])))], axis=axis
    )
    return transpose(y, places)


def log_softmax(x: Value, axis: int) -> Value:
    base, places = stored(x)
    axis = places[axis]
    y: Value = node(
        "LogSoftmax", [base], base.shape, lambda g: [sub(g, mul(exp(y), total(g, [axis])))], axis=axis
    )
    return transpose(y, places)


def _extreme(op: str, wins: str, a: Value, b: Value) -> Value:
    def share(g: Value, a: Value, b: Value) -> Value:
        return mul(g, add(mask(wins, a, b), mul(mask("Equal", a, b), 0.5)))

    return elementwise(op, [a, b], [lambda g, y, a, b: share(g, a, b), lambda g, y, a, b: share(g, b, a)])


def maximum(a: Value, b: Value) -> Value:
    return _extreme("Max", "Greater", a, b)


def minimum(a: Value, b: Value) -> Value:
    return _extreme("Min", "Less", a, b)


def clip(x: Value, low: Operand | None, high: Operand | None, strict: bool = False) -> Value:
    """With `strict`, a value exactly on a bound passes no gradient."""
    for op, within, bound in (("Max", "Greater", low), ("Min", "Less", high)):
        if bound is not None:
            x = _bound(op, within if strict else f"{within}OrEqual", x, bound)
    return x


def _bound(op: str, within: str, x: Value, bound: Operand) -> Value:
    derivatives = [
        lambda g, y, x, bound: mul(g, mask(within, x, bound)),
        lambda g, y, x, bound: mul(g, sub(1, mask(within, x, bound))),
    ]
    return elementwise(op, [x, bound], derivatives)
