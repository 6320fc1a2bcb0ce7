"""Matrix products, in the layouts that need no copy."""

import math
from typing import Any

from edge_models.graph.ops.arithmetic import add
from edge_models.graph.ops.layout import (
    Merged,
    broadcast_shape,
    contiguous,
    innermost,
    inverse,
    memory_places,
    regrouped,
    reshape,
    resized,
    stored,
    swap,
    transpose,
    unbroadcast,
)
from edge_models.graph.ops.nodes import node
from edge_models.graph.ops.overrides import with_gradient
from edge_models.graph.value import Value, split_batch

_MANY_ROWS = 4


def is_swapped(x: Value) -> bool:
    return innermost(x) == x.rank - 2


def _operand(x: Value) -> Value:
    """The runtime's products swap the last two axes for nothing. Any other order takes a copy."""
    return regrouped(x) if is_swapped(x) else contiguous(x)


def matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    """Both have two axes or more."""
    if a.rank > 2 and b.rank == 2:
        return _matmul_rows(a, b, bias)
    a, b = _operand(a), _operand(b)
    shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def pullback(g: Value) -> list[Value | None]:
        return [
            unbroadcast(product_like(a, g, swap(b)), a.shape) if a.learns else None,
            unbroadcast(product_like(b, swap(a), g), b.shape) if b.learns else None,
            unbroadcast(g, bias.shape) if bias else None,
        ]

    if len(shape) > 2:
        product = node("MatMul", [a, b], shape, lambda g: pullback(g)[:2])
        return add(product, bias) if bias else product
    flags: dict[str, Any] = {name: 1 for name, x in (("transA", a), ("transB", b)) if x.op == "Transpose"}
    inputs = [a, b, *([bias] if bias else [])]
    product = node("Gemm", [stored(a)[0], stored(b)[0], *inputs[2:]], shape, **flags)
    return with_gradient(product, inputs, pullback)


def product_like(x: Value, a: Value, b: Value) -> Value:
    """a @ b, computed straight into the layout that `x` has."""
    return swap(matmul(swap(b), swap(a))) if is_swapped(x) else matmul(a, b)


def _matmul_rows(a: Value, b: Value, bias: Value | None) -> Value:
    """Many rows by one matrix, as a single product over the rows in the order that they are stored."""
    order = [*sorted(range(a.rank - 1), key=memory_places(a).__getitem__), a.rank - 1]
    rows = transpose(a, order)
    flat = reshape(rows, (-1, a.shape[-1]))
    if split_batch(flat.shape[0])[0] >= _MANY_ROWS:
        # With features outermost, what follows runs along all the rows at once, not a short row at a time.
        product = swap(matmul(swap(b), swap(flat), bias and reshape(bias, (-1, 1))))
    else:
        product = matmul(flat, b, bias)
    return transpose(reshape(product, resized(rows.shape, -1, b.shape[-1])), inverse(order))


def linear(x: Value, weight: Value, bias: Value | None) -> Value:
    """Rows that were merged are parted again, so that they can be taken in the order they are stored."""
    rows = x.shape[:-1]
    if isinstance(x.origin, Merged):
        rows = x.inputs[0].shape[: x.origin.groups[-1].start]
    product = matmul(reshape(x, (*(rows or [1]), x.shape[-1])), swap(weight), bias)
    return reshape(product, resized(x.shape, -1, weight.shape[0]))


def along(matrix: Value, x: Value, axis: int) -> Value:
    """Multiplies one axis of `x` by a matrix, keeping the layout."""
    base, places = stored(x)
    axis = places[axis]
    outer, inner = math.prod(base.shape[:axis]), math.prod(base.shape[axis + 1 :])
    if inner < 8:
        product = swap(matmul(swap(reshape(base, (outer, base.shape[axis], inner))), swap(matrix)))
    else:
        product = matmul(matrix, reshape(base, (outer, base.shape[axis], inner)))
    return transpose(reshape(product, resized(base.shape, axis, matrix.shape[0])), places)
