"""Gradients that do not follow the operators."""

from collections.abc import Sequence

from edge_models.graph.ops.layout import settled, stored, transpose
from edge_models.graph.ops.nodes import Pullback, node, part
from edge_models.graph.value import Value


def with_gradient(result: Value, inputs: Sequence[Value], pullback: Pullback) -> Value:
    """`result`, differentiated by `pullback` instead of through the operators that made it."""
    if not any(value.learns for value in inputs):
        return result
    base, places = stored(result)
    alias = node("alias", [base, *inputs], base.shape, lambda g: [None, *pullback(transpose(g, places))])
    return transpose(alias, places)


def with_gradients(results: Sequence[Value], inputs: Sequence[Value], pullback: Pullback) -> list[Value]:
    """The same for several results. The pullback gets the gradients of those that are used, by index."""
    whole = node("whole", inputs, (), pullback)
    return [with_gradient(x, [part(whole, index, x.shape)], lambda g: [g]) for index, x in enumerate(results)]


def detach(x: Value) -> Value:
    if (x := settled(x)).op == "Transpose":
        return transpose(detach(x.inputs[0]), x.attributes["perm"])
    return node("alias", [x], x.shape) if x.learns else x
