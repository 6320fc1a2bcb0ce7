"""Rules for what works element by element, activations included."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from edge_models.graph import functions as fn
from edge_models.graph import ops
from edge_models.graph.dense import residual
from edge_models.graph.ops import Operand, add, div, mul, sub
from edge_models.graph.value import BOOL, FLOAT, INT, Unsupported, Value
from edge_models.rules.table import Context, rule, typed


def _silu(x: Value) -> Value:
    gate = fn.sigmoid(x)
    y = mul(x, gate)
    return ops.with_gradient(y, [x], lambda g: [mul(g, add(gate, sub(y, mul(y, gate))))])


def _hardsigmoid(x: Value) -> Value:
    return ops.with_gradient(y := _ramp(x), [x], lambda g: [mul(g, _ramp_slope(y))])


def _hardswish(x: Value) -> Value:
    gate = _ramp(x)
    return ops.with_gradient(mul(x, gate), [x], lambda g: [mul(g, add(gate, mul(x, _ramp_slope(gate))))])


def _ramp(x: Value) -> Value:
    return ops.elementwise("HardSigmoid", [x], alpha=1 / 6, beta=0.5)


def _ramp_slope(y: Value) -> Value:
    return mul(fn.positive(mul(y, sub(1, y))), 1 / 6)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "abs": fn.absolute,
    "atan": fn.atan,
    "ceil": lambda x: ops.elementwise("Ceil", [x]),
    "cos": fn.cos,
    "cosh": lambda x: mul(add(fn.exp(x), fn.exp(mul(x, -1))), 0.5),
    "erf": fn.erf,
    "exp": fn.exp,
    "expm1": lambda x: sub(fn.exp(x), 1),
    "floor": lambda x: ops.elementwise("Floor", [x]),
    "hardsigmoid": _hardsigmoid,
    "hardswish": _hardswish,
    "isnan": lambda x: ops.elementwise("IsNaN", [x], dtype=BOOL),
    "log": fn.log,
    "log2": lambda x: div(fn.log(x), math.log(2)),
    "log10": lambda x: div(fn.log(x), math.log(10)),
    "log1p": lambda x: fn.log(add(x, 1)),
    "log_sigmoid": lambda x: mul(fn.softplus(mul(x, -1)), -1),
    "mish": lambda x: mul(x, fn.tanh(fn.softplus(x))),
    "neg": lambda x: mul(x, -1),
    "reciprocal": lambda x: div(1, x),
    "relu": fn.relu,
    "round": lambda x: ops.elementwise("Round", [x]),
    "rsqrt": lambda x: div(1, fn.sqrt(x)),
    "sigmoid": fn.sigmoid,
    "sign": fn.sign,
    "silu": _silu,
    "sin": fn.sin,
    "sqrt": fn.sqrt,
    "tanh": fn.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "maximum": fn.maximum,
    "minimum": fn.minimum,
    "mul": mul,
    "remainder": lambda a, b: sub(a, mul(b, _floor_divide(a, b))),
    "floor_divide": lambda a, b: _floor_divide(a, b),
}
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}


def _floor_divide(a: Value, b: Value) -> Value:
    return ops.cast(ops.elementwise("Floor", [div(typed(a, FLOAT), typed(b, FLOAT))]), a.dtype)


def _numbers(c: Context, *operands: Operand) -> list[Value]:
    return [typed(x, INT if c.dtype == BOOL else c.dtype) for x in operands]


def _compare(op: str, c: Context, a: Value, b: Operand) -> Value:
    real = any(x.dtype == FLOAT if isinstance(x, Value) else isinstance(x, float) for x in (a, b))
    return ops.compare(op, *(typed(x, FLOAT if real else INT) for x in (a, b)))


def _unary(function: Callable[[Value], Value], c: Context, x: Value, *options: Any) -> Value:
    if options:
        raise Unsupported("rounding to decimals is not supported")
    return function(typed(x, FLOAT))


def _logic(op: str, c: Context, *operands: Operand) -> Value:
    if c.dtype != BOOL:
        raise Unsupported("bitwise operations on integers are not supported")
    return ops.elementwise(op, [typed(x, BOOL) for x in operands])


for _name, _function in _UNARY.items():
    rule(_name)(partial(_unary, _function))
for _name, _operation in _BINARY.items():
    rule(_name)(lambda c, a, b, operation=_operation: operation(*_numbers(c, a, b)))
for _name, _op in _COMPARISONS.items():
    rule(_name)(partial(_compare, _op))
for _op in ("And", "Or", "Not"):
    rule(f"logical_{_op.lower()}", f"bitwise_{_op.lower()}")(partial(_logic, _op))
rule("ne")(lambda c, a, b: _logic("Not", c, _compare("Equal", c, a, b)))


@rule("add")
def _add(c: Context, a: Value, b: Operand, alpha: float) -> Value:
    a, b = _numbers(c, a, b)
    return residual(a, mul(b, alpha))


@rule("sub")
def _sub(c: Context, a: Value, b: Operand, alpha: float) -> Value:
    a, b = _numbers(c, a, b)
    return sub(a, mul(b, alpha))


rule("rsub")(lambda c, a, b, alpha: _sub(c, b, a, alpha))


@rule("div")
def _div(c: Context, a: Value, b: Operand, rounding: str | None = None) -> Value:
    a, b = typed(a, FLOAT), typed(b, FLOAT)
    if rounding == "trunc":
        return ops.cast(div(a, b), INT)
    return _floor_divide(a, b) if rounding else div(a, b)


@rule("pow")
def _pow(c: Context, a: Operand, b: Operand) -> Value:
    return ops.power(typed(a, FLOAT), typed(b, FLOAT) if isinstance(b, Value) else b)


@rule("where")
def _where(c: Context, condition: Value, a: Operand, b: Operand) -> Value:
    return ops.where(condition, *_numbers(c, a, b))


rule("masked_fill")(lambda c, x, condition, fill: _where(c, condition, fill, x))


@rule("clamp")
def _clamp(c: Context, x: Value, low: Operand | None, high: Operand | None = None) -> Value:
    low, high = (None if bound is None else typed(bound, FLOAT) for bound in (low, high))
    return fn.clip(typed(x, FLOAT), low, high)


rule("clamp_min")(_clamp)
rule("clamp_max")(lambda c, x, high: _clamp(c, x, None, high))
rule("hardtanh")(lambda c, x, low, high: fn.clip(x, low, high, strict=True))
rule("softplus")(lambda c, x, beta, _: div(fn.softplus(mul(x, beta)), beta))
rule("softmax", "safe_softmax")(lambda c, x, axis, *_: fn.softmax(x, axis))
rule("log_softmax")(lambda c, x, axis, *_: fn.log_softmax(x, axis))


@rule("leaky_relu")
def _leaky_relu(c: Context, x: Value, slope: float) -> Value:
    return mul(x, add(mul(ops.mask("Greater", x, 0), 1 - slope), slope))


@rule("prelu")
def _prelu(c: Context, x: Value, slopes: Value) -> Value:
    positive = fn.relu(x)
    return add(positive, mul(sub(x, positive), ops.reshape(slopes, (-1, *[1] * (x.rank - 2)))))


@rule("elu")
def _elu(c: Context, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    positive = fn.relu(x)
    return mul(add(positive, mul(sub(fn.exp(mul(sub(x, positive), input_scale)), 1), alpha)), scale)


@rule("gelu")
def _gelu(c: Context, x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        inner = mul(add(x, mul(ops.power(x, 3), 0.044715)), 2 * math.sqrt(2 / math.pi))
        return mul(x, fn.sigmoid(inner))
    below = add(mul(fn.erf(mul(x, math.sqrt(0.5))), 0.5), 0.5)
    density = fn.exp(sub(-0.5 * math.log(2 * math.pi), mul(mul(x, x), 0.5)))
    return ops.with_gradient(mul(x, below), [x], lambda g: [mul(g, add(below, mul(x, density)))])


@rule("bucketize")
def _bucketize(c: Context, x: Value, boundaries: Value, _: Any, right: bool) -> Value:
    passed = _compare("GreaterOrEqual" if right else "Greater", c, ops.unsqueeze(x, -1), boundaries)
    return ops.reshape(ops.total(ops.cast(passed, FLOAT), [-1]), c.shape)
