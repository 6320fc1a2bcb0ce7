"""Spellings that suit the runtime's CPU kernels."""

import math
from functools import reduce
from typing import Any

from edge_models.graph import ops
from edge_models.graph.rewrites import Rewrites
from edge_models.graph.rewrites.transposes import in_single_moves
from edge_models.graph.value import BATCH, FLOAT, Value, usual, varies
from edge_sdk.model.screening import FUSED_PRODUCT

_LARGE = 8192
"""Elements from which a pass over them costs more than a few operators."""
_NARROW = 16
_LEAST_RUN, _SHORT_RUN = 8, 128
_FEW_PARTS = 4


def _source(x: Value) -> Value:
    """`x` before any reshaping."""
    while x.op in ("alias", "Reshape"):
        x = x.inputs[0]
    return x


# Element by element


def _by_channel(value: Value) -> Value | None:
    """A scale and a shift for each channel are one pass of BatchNormalization, which also starts each run
    four times faster than broadcasting does."""
    x, small = value.inputs if value.op == "Sub" else _largest_first(value)
    run = _channel_run(value, small)
    if x.shape != value.shape or usual(run) < _LEAST_RUN or usual(value.size) < _LARGE:
        return None
    zeros, ones = (ops.full((small.size,), fill) for fill in (0, 1))
    given = {"Mul": ones, "Add": zeros, "Sub": zeros} | {value.op: small}
    product = x.inputs[0] if x.op == "alias" else x
    if value.op == "Add" and product.op == "Mul":
        inner, scale = _largest_first(product)
        if inner.shape == x.shape and (scale.size, _channel_run(value, scale)) == (small.size, run):
            x, given["Mul"] = inner, scale
    if given["Mul"] in (ones, small) and usual(run) > _SHORT_RUN:
        return None
    x = ops.reshape(ops.contiguous(x), (-1, small.size, run))
    rest = [ops.reshape(ops.contiguous(each), (-1,)) for each in (*given.values(), ones)]
    return ops.reshape(ops.node("BatchNormalization", [x, *rest], x.shape, epsilon=0.0), value.shape)


def _largest_first(value: Value) -> list[Value]:
    return sorted(value.inputs, key=lambda x: -x.size)


def _channel_run(value: Value, small: Value) -> int:
    """How many neighbours share an element of `small`, if it spans neighbouring axes of fixed size."""
    axes = [axis for axis, size in enumerate(small.shape, value.rank - small.rank) if size > 1]
    if not axes or varies(small.size) or value.dtype != FLOAT:
        return 0
    spanned = math.prod(value.shape[axes[0] : axes[-1] + 1])
    return math.prod(value.shape[axes[-1] + 1 :]) if spanned == small.size else 0


def _unexpanded(value: Value) -> Value | None:
    """The gradient of a pool is expanded and then reshaped. Broadcasting does the first for nothing."""
    for x, other in (value.inputs, value.inputs[::-1]):
        spread = _source(x)
        if (
            spread.op == "Expand"
            and spread.rank
            and x.shape == other.shape
            and usual(spread.shape[-1]) > _SHORT_RUN
        ):
            inputs = [spread.inputs[0], ops.reshape(ops.contiguous(other), spread.shape)]
            if inputs[0].shape[-1:] == spread.shape[-1:]:
                return ops.reshape(ops.node(value.op, inputs, spread.shape), value.shape)
    return None


def _with_longer_runs(value: Value) -> Value | None:
    """Broadcasting restarts at the end of each run, so a last axis of one is dropped, and a small operand
    is spread along a short one."""
    if value.shape[-1:] == (1,) and value.size > BATCH:
        inputs = [ops.reshape(ops.contiguous(x), x.shape[:-1]) for x in value.inputs]
        return ops.reshape(ops.node(value.op, inputs, value.shape[:-1]), value.shape)
    big, small = _largest_first(value)
    if (
        value.rank < 3
        or big.shape != value.shape
        or small.rank < 2
        or small.shape[-2:] != (value.shape[-2], 1)
    ):
        return None
    wide = (*small.shape[:-1], value.shape[-1])
    if small.size == 1 or usual(value.shape[-1]) > 64 or value.size < 16 * math.prod(wide):
        return None
    return ops.node(value.op, [x if x is big else ops.expand(x, wide) for x in value.inputs], value.shape)


# Sums


def _down_rows(total: Value, share: float = 1.0) -> Value | None:
    """The runtime's fast sum down a matrix is only for large ones. A product serves for all."""
    x, axes = total.inputs
    assert axes.data is not None
    columns = math.prod(x.shape[axes.data[-1] + 1 :])
    rows = x.size // columns
    if total.attributes or x.dtype != FLOAT or columns != total.size:
        return None
    height, width = usual(rows), usual(columns)
    if (height > 16 and max(height, width) > 256) or width <= _NARROW or height * width <= 1024:
        return None
    matrix = ops.reshape(ops.contiguous(x), (rows, columns))
    return ops.reshape(ops.node("MatMul", [ops.full((rows,), share), matrix], (columns,)), total.shape)


def _without_kept_axes(value: Value) -> Value | None:
    """A small sum and its reshape as one operator. A large one might be needed both ways."""
    total = value.inputs[0]
    if total.op != "ReduceSum" or (axes := total.inputs[1].data) is None or _by_parts(total):
        return None
    if product := _down_rows(total):
        return ops.reshape(product, value.shape)
    x = total.inputs[0]
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if kept != value.shape or usual(x.size) >= _LARGE:
        return None
    return ops.node("ReduceSum", total.inputs, value.shape, keepdims=0)


def _by_parts(value: Value) -> Value | None:
    """Over a short inner axis, the runtime sums each outer block by a product of its own."""
    x, axes = value.inputs
    assert axes.data is not None
    axis, *others = axes.data.tolist()
    outer, block = usual(math.prod(x.shape[:axis])), usual(math.prod(x.shape[axis:]))
    if others or value.attributes or x.shape[axis] > _FEW_PARTS or outer < _NARROW or block > 256:
        return None
    return reduce(ops.add, ops.split(ops.contiguous(x), axis, [1] * x.shape[axis]))


def _as_mean(value: Value) -> Value | None:
    total, count = value.inputs
    if total.op != "ReduceSum" or value.dtype != FLOAT or _by_parts(total):
        return None
    terms = total.inputs[0].size // total.size
    if total.shape != value.shape or not ops.is_all(count, terms):
        return None
    return _down_rows(total, 1 / terms) or ops.node("ReduceMean", total.inputs, total.shape)


# Products


def _turned(value: Value) -> Value | None:
    """A product whose result is small may be faster as the transpose of its transpose."""
    a, b, *added = value.inputs
    swapped = [bool(value.attributes.get(flag)) for flag in ("transA", "transB")]
    rows, columns = map(usual, value.shape)
    depth = usual(a.size) // rows

    def cost(rows: int, columns: int, swapped: bool) -> int:
        """In multiplications. The second factor is always copied, and the first if it is transposed."""
        return depth * (rows * (max(12, -(-columns // 8) * 8) + 15 * swapped) + 6 * columns)

    if cost(columns, rows, not swapped[1]) + 16 * rows * columns * (1 + len(added)) + 40_000 >= cost(
        rows, columns, swapped[0]
    ):
        return None
    flags: dict[str, Any] = {"transA": int(not swapped[1]), "transB": int(not swapped[0])}
    added = [ops.swap(ops.reshape(ops.contiguous(x), (1, 1, *x.shape)[-2:])) for x in added]
    return ops.swap(ops.node("Gemm", [b, a, *added], value.shape[::-1], **flags))


def _untransposed(value: Value) -> Value | None:
    """The runtime would transpose the first factor again for every 128 columns of the second."""
    first, *others = value.inputs
    if not value.attributes.get("transA") or usual(first.size) * (usual(value.shape[1]) // 128 - 1) < _LARGE:
        return None
    flags: dict[str, Any] = value.attributes | {"transA": 0}
    return ops.node("Gemm", [ops.swap(ops.contiguous(first)), *others], value.shape, **flags)


def _within_product(value: Value) -> Value | None:
    """The runtime applies a ReLU in place to a product that comes right before it."""
    x = _source(value.inputs[0])
    if x.op != "Gemm" or x.shape == value.shape:
        return None
    return ops.reshape(ops.node("Relu", [x], x.shape), value.shape)


def _fused(value: Value) -> Value | None:
    """The runtime would fuse these transposes itself, but then run the product after all else that it can,
    and hold its factors in memory until then."""
    swapped = [
        x.op == "Transpose" and x.attributes["perm"] == [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        for x in value.inputs
    ]
    if not any(swapped):
        return None
    inputs = [x.inputs[0] if swap else x for x, swap in zip(value.inputs, swapped, strict=True)]
    domain, op = FUSED_PRODUCT
    return ops.node(op, inputs, value.shape, domain=domain, transA=int(swapped[0]), transB=int(swapped[1]))


FOR_SPEED: Rewrites = {
    "Transpose": [in_single_moves],
    "Reshape": [_without_kept_axes],
    "Add": [_by_channel, _with_longer_runs],
    "Sub": [_by_channel, _with_longer_runs],
    "Mul": [_unexpanded, _by_channel, _with_longer_runs],
    "Div": [_as_mean, _with_longer_runs],
    "ReduceSum": [_by_parts, _down_rows],
    "Gemm": [_turned, _untransposed],
    "Relu": [_within_product],
}
"""Standard ONNX only, since the inference graph is exported."""
FOR_TRAINING: Rewrites = {**FOR_SPEED, "MatMul": [_fused]}
