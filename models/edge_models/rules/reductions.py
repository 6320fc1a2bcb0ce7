"""Rules for sums, extremes and products."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from edge_models.graph import dense, ops
from edge_models.graph import functions as fn
from edge_models.graph.ops import add, mul, sub
from edge_models.graph.value import FLOAT, INT, Unsupported, Value
from edge_models.rules.table import Context, rule, typed

Axes = Sequence[int] | int | None


def _axes(x: Value, axes: Axes) -> Sequence[int]:
    return [axes] if isinstance(axes, int) else axes or range(x.rank)


def _smallest(x: Value, axes: Sequence[int]) -> Value:
    return mul(ops.largest(mul(x, -1), axes), -1)


def _logsumexp(x: Value, axes: Sequence[int]) -> Value:
    top = ops.largest(x, axes)
    return add(fn.log(ops.total(fn.exp(sub(x, top)), axes)), top)


def _reduce(function: Callable[[Value, Sequence[int]], Value], c: Context, x: Value, *options: Any) -> Value:
    axes = options[0] if options and isinstance(options[0], int | list) else None
    return ops.reshape(function(typed(x, FLOAT), _axes(x, axes)), c.shape)


for _name, _function in {
    "sum": ops.total,
    "amax": ops.largest,
    "amin": _smallest,
    "logsumexp": _logsumexp,
}.items():
    rule(_name)(partial(_reduce, _function))
rule("mean")(lambda c, *arguments: _reduce(partial(dense.mean, shared=c.shared), c, *arguments))


def _position(op: str, c: Context, x: Value, axis: int | None, *_: Any) -> Value:
    x, axis = (ops.reshape(x, (-1,)), 0) if axis is None else (x, axis)
    found = ops.node(op, [typed(x, FLOAT)], ops.resized(x.shape, axis, 1), dtype=INT, axis=axis)
    return ops.reshape(found, c.shape)


def _extreme(top: bool, c: Context, x: Value, *options: Any) -> Value | tuple[Value, Value]:
    if c.overload == "other":
        return (fn.maximum if top else fn.minimum)(typed(x, c.dtype), typed(options[0], c.dtype))
    value = _reduce(ops.largest if top else _smallest, c, x, *options)
    return (value, _position("ArgMax" if top else "ArgMin", c, x, *options)) if options else value


rule("argmax")(partial(_position, "ArgMax"))
rule("argmin")(partial(_position, "ArgMin"))
rule("max")(partial(_extreme, True))
rule("min")(partial(_extreme, False))


@rule("var")
def _var(c: Context, x: Value, *options: Any) -> Value:
    given, correction = (None, options[0]) if c.overload == "default" else options[:2]
    axes = _axes(x, given)
    count = ops.lift(math.prod(x.shape[axis] for axis in axes))
    squares = ops.total(ops.power(sub(x, ops.mean(x, axes)), 2), axes)
    return ops.reshape(ops.div(squares, sub(count, 1 if correction is None else float(correction))), c.shape)


def _root(x: Value) -> Value:
    """As torch has it for norms and deviations, zero passes no gradient."""
    y = fn.sqrt(x)
    return ops.with_gradient(
        y, [x], lambda g: [ops.where(ops.compare("Greater", y, 0), ops.div(g, mul(y, 2)), 0)]
    )


@rule("std")
def _std(c: Context, x: Value, *options: Any) -> Value:
    return _root(_var(c, x, *options))


def _with_mean(spread: Callable[..., Value], c: Context, x: Value, *options: Any) -> tuple[Value, Value]:
    return spread(c, x, *options), _reduce(ops.mean, c, x, *([] if c.overload == "default" else options))


rule("var_mean")(partial(_with_mean, _var))
rule("std_mean")(partial(_with_mean, _std))


@rule("linalg_vector_norm")
def _norm(c: Context, x: Value, order: float, axes: Axes, *_: Any) -> Value:
    if order == 2:
        norm = _root(ops.total(mul(x, x), _axes(x, axes)))
    elif order == math.inf:
        norm = ops.largest(fn.absolute(x), _axes(x, axes))
    elif order >= 1:
        norm = ops.power(ops.total(ops.power(fn.absolute(x), order), _axes(x, axes)), 1 / order)
    else:
        raise Unsupported(f"a norm of order {order} is not supported")
    return ops.reshape(norm, c.shape)


@rule("cumsum")
def _cumsum(c: Context, x: Value, axis: int, *_: Any) -> Value:
    x, along = typed(x, c.dtype), ops.constant(axis, INT)
    return ops.node(
        "CumSum", [x, along], x.shape, lambda g: [ops.node("CumSum", [g, along], x.shape, reverse=1)]
    )


@rule("matmul", "mm", "bmm")
def _matmul(c: Context, a: Value, b: Value) -> Value:
    a, b = typed(a, FLOAT), typed(b, FLOAT)
    product = ops.matmul(ops.unsqueeze(a, 0) if a.rank == 1 else a, ops.unsqueeze(b, 1) if b.rank == 1 else b)
    return ops.reshape(product, c.shape)
