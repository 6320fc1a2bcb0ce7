"""Dense layers over many rows, which take on the work around them where that is cheaper."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from edge_models.graph import ops
from edge_models.graph.value import Value, usual

_WORTH_FOLDING = 8192
"""Elements of the input, beyond those of the weight, that pay for the operators that folding adds."""


class Dense(NamedTuple):
    """The origin of a dense layer's result."""

    x: Value
    weight: Value
    bias: Value | None


class Sum(NamedTuple):
    """The origin of a residual connection's result."""

    terms: tuple[Value, Value]


def dense(x: Value, weight: Value, bias: Value | None, shared: Container[Value]) -> Value:
    """A scale or shift of each feature, as a normalisation ends with, moves into the weights.
    That spares nothing if it is `shared` with another reader."""
    base, places = ops.stored(x)
    if base.op in ("Add", "Mul") and base not in shared and weight.learns:
        inner, small = sorted(base.inputs, key=lambda each: -each.size)
        by_feature = small.size == x.shape[-1] == ((1,) * x.rank + small.shape)[places[-1] - x.rank]
        if by_feature and inner.shape == base.shape and usual(x.size) > weight.size + _WORTH_FOLDING:
            small, inner = ops.reshape(small, (1, -1)), ops.transpose(inner, places)
            if base.op == "Mul":
                return dense(inner, ops.mul(weight, small), bias, shared)
            return dense(inner, weight, ops.reshape(ops.linear(small, weight, bias), (-1,)), shared)
    y = ops.linear(x, weight, bias)
    y.origin = y.origin or Dense(x, weight, bias)
    return y


def residual(a: Value, b: Value) -> Value:
    y = ops.add(a, b)
    if a.shape == b.shape and any(isinstance(term.origin, Dense) for term in (a, b)):
        y.origin = y.origin or Sum((a, b))
    return y


def mean(x: Value, axes: Sequence[int], shared: Container[Value]) -> Value:
    """The mean of a dense layer's rows is the layer applied to their mean."""
    match None if ops.stored(x)[0] in shared else x.origin:
        case Sum((a, b)):
            return ops.add(mean(a, axes, shared), mean(b, axes, shared))
        case Dense(rows, weight, bias) if all(axis % x.rank < x.rank - 1 for axis in axes):
            return ops.linear(mean(rows, axes, shared), weight, bias)
    return ops.mean(x, axes)
