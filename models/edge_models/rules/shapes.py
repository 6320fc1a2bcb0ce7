"""Rules for what makes, copies, rearranges or picks from tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_models.graph import ops
from edge_models.graph.value import BOOL, FLOAT, INT, Unsupported, Value, varies
from edge_models.rules.table import Context, rule, typed

rule("alias", "clone", "contiguous", "lift_fresh", "to", "to_copy", "type_as")(lambda c, x, *_: x)
rule("detach")(lambda c, x: c.detach(x))
rule("copy", "fill")(lambda c, x, source, *_: ops.expand(typed(source, c.dtype), c.shape))
rule("empty", "empty_like", "new_empty", "new_zeros", "zero", "zeros", "zeros_like")(
    lambda c, *_: ops.full(c.shape, 0, c.dtype)
)
rule("new_ones", "ones", "ones_like")(lambda c, *_: ops.full(c.shape, 1, c.dtype))
rule("full", "full_like")(lambda c, _, fill, *rest: ops.full(c.shape, fill, c.dtype))
rule(
    "flatten", "reshape", "squeeze", "unflatten", "unsafe_view", "unsqueeze", "view", "view_as", "reshape_as"
)(lambda c, x, *_: ops.reshape(x, c.shape))
rule("expand", "expand_as")(lambda c, x, *_: ops.expand(x, c.shape))
rule("permute")(lambda c, x, order: ops.transpose(x, order))
rule("t")(lambda c, x: ops.swap(x) if x.rank == 2 else x)
rule("cat")(lambda c, parts, axis: ops.concat([typed(x, c.dtype) for x in parts], axis))
rule("stack")(
    lambda c, parts, axis: ops.concat([ops.unsqueeze(typed(x, c.dtype), axis) for x in parts], axis)
)
rule("index_select")(lambda c, x, axis, indices: ops.reshape(ops.take(x, axis, indices), c.shape))


@rule("arange")
def _arange(c: Context, *arguments: Any) -> Value:
    start = 0 if c.overload == "default" else arguments[0]
    step = arguments[2] if c.overload == "start_step" else 1
    return ops.add(ops.mul(ops.cast(ops.arange(c.shape[0]), c.dtype), step), start)


@rule("eye")
def _eye(c: Context, *_: Any) -> Value:
    return ops.compare("Equal", ops.unsqueeze(ops.arange(c.shape[0]), 1), ops.arange(c.shape[1]))


@rule("one_hot")
def _one_hot(c: Context, x: Value, classes: int) -> Value:
    if classes < 0:
        raise Unsupported("one_hot needs num_classes")
    return ops.compare("Equal", ops.unsqueeze(x, -1), ops.arange(classes))


@rule("transpose")
def _transpose(c: Context, x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return ops.transpose(x, order)


@rule("slice")
def _slice(c: Context, x: Value, axis: int, start: int | None, stop: int | None, step: int) -> Value:
    return ops.narrow(x, axis, *slice(start, stop, step).indices(x.shape[axis]))


@rule("select")
def _select(c: Context, x: Value, axis: int, index: int) -> Value:
    index %= x.shape[axis]
    return ops.reshape(ops.narrow(x, axis, index, index + 1), c.shape)


@rule("split", "split_with_sizes", "unsafe_split")
def _split(c: Context, x: Value, lengths: int | Sequence[int], axis: int) -> list[Value]:
    if isinstance(lengths, int):
        whole, rest = divmod(x.shape[axis], lengths)
        if varies(x.shape[axis]):
            raise Unsupported("it splits the batch")
        lengths = [lengths] * whole + [rest] * bool(rest)
    return ops.split(x, axis, lengths)


rule("chunk", "unsafe_chunk")(lambda c, x, _, axis: _split(c, x, c.shape[axis], axis))
rule("unbind")(lambda c, x, axis: [ops.reshape(part, c.shape) for part in _split(c, x, 1, axis)])


@rule("repeat")
def _repeat(c: Context, x: Value, counts: Sequence[int]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    spaced = ops.reshape(x, [n for size in sizes for n in (1, size)])
    return ops.reshape(
        ops.expand(spaced, [n for pair in zip(counts, sizes, strict=True) for n in pair]), c.shape
    )


@rule("flip")
def _flip(c: Context, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = ops.flip(x, axis)
    return x


@rule("unfold")
def _unfold(c: Context, x: Value, axis: int, size: int, step: int) -> Value:
    axis %= x.rank
    starts = ops.unsqueeze(ops.mul(ops.arange(c.shape[axis]), step), 1)
    return ops.move_axis(ops.take(x, axis, ops.add(starts, ops.arange(size))), axis + 1, -1)


@rule("pad")
def _pad(c: Context, x: Value, widths: Sequence[int], mode: str, fill: float | None) -> Value:
    for axis, before, after in zip(reversed(range(x.rank)), widths[::2], widths[1::2], strict=False):
        if mode == "constant":
            x = ops.pad(x, axis, before, after, fill or 0)
        elif before or after:
            x = ops.pad(x, axis, min(0, before), min(0, after))
            numpy_mode: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
            x = ops.take(
                x,
                axis,
                ops.constant(
                    np.pad(np.arange(x.shape[axis]), (max(0, before), max(0, after)), numpy_mode), INT
                ),
            )
    return x


@rule("embedding")
def _embedding(c: Context, table: Value, indices: Value, padding: int, by_frequency: bool, _: bool) -> Value:
    if by_frequency:
        raise Unsupported("scale_grad_by_freq is not supported")
    rows = ops.take(table, 0, indices)
    if padding < 0:
        return rows
    return ops.where(ops.unsqueeze(ops.compare("Equal", indices, padding), -1), c.detach(rows), rows)


@rule("gather")
def _gather(c: Context, x: Value, axis: int, indices: Value, *_: Any) -> Value:
    return ops.take_along(x, axis, indices)


@rule("index")
def _index(c: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype == BOOL for index in given.values()):
        raise Unsupported("indexing by a mask gives a size that depends on the data: use torch.where")
    if list(given) != list(range(min(given), max(given) + 1)):
        raise Unsupported("index tensors must stand side by side")
    flat = ops.constant(0, INT)
    for axis, index in given.items():
        flat = ops.add(ops.mul(flat, x.shape[axis]), ops.elementwise("Mod", [index, x.shape[axis]]))
    return ops.take(
        ops.reshape(x, (*x.shape[: min(given)], -1, *x.shape[max(given) + 1 :])), min(given), flat
    )


@rule("tril")
def _tril(c: Context, x: Value, diagonal: int, keep: str = "LessOrEqual") -> Value:
    offsets = ops.sub(ops.arange(x.shape[-1]), ops.unsqueeze(ops.arange(x.shape[-2]), 1))
    return ops.where(ops.compare(keep, offsets, diagonal), typed(x, FLOAT), 0)


rule("triu")(lambda c, x, diagonal: _tril(c, x, diagonal, "GreaterOrEqual"))
