"""Activations and other functions, each with its derivative."""

import math
from collections.abc import Callable

from edge_models.graph.ops import (
    add,
    div,
    elementwise,
    largest,
    mask,
    move_axis,
    mul,
    node,
    detach,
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
sign = _unary("Sign", None)
absolute = _unary("Abs", lambda g, y, x: mul(g, sign(x)))
softplus = _unary("Softplus", lambda g, y, x: mul(g, sigmoid(x)))


def relu(x: Value) -> Value:
    result = elementwise("Relu", [x], [lambda g, y, x: mul(g, mask("Greater", y, 0))])
    result.origin = (relu, x)
    return result


def softmax(x: Value, axis: int) -> Value:
    base, places = stored(x)
    axis = places[axis]
    y: Value = node("Softmax", [base], base.shape, lambda g: [mul(y, sub(g, total(mul(g, y), [axis])))], axis=axis)
    return transpose(y, places)


def log_softmax(x: Value, axis: int) -> Value:
    base, places = stored(x)
    axis = places[axis]
    y: Value = node("LogSoftmax", [base], base.shape, lambda g: [sub(g, mul(exp(y), total(g, [axis])))], axis=axis)
    return transpose(y, places)
