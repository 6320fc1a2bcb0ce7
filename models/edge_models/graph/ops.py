"""The primitive operators, each with its derivative.

Each simplifies as it is built. Above all, a transpose sinks through what follows it until it cancels or
folds into a matrix product, so a layer may leave its result in whatever layout was fastest to compute.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_models.graph.value import BOOL, FLOAT, INT, Shape, Unsupported, Value, split_batch, varies

_SHORT_AXIS = 256
_MANY_ROWS = 4
Operand = Value | float
Pullback = Callable[[Any], Sequence[Value | None]]


class Padded(NamedTuple):
    """The origin of a tensor that is zero but for `inner`."""

    inner: Value
    axis: int
    start: int


def node(
    op: str,
    inputs: Sequence[Value],
    shape: Sequence[int],
    pullback: Pullback | None = None,
    dtype: np.dtype[Any] | None = None,
    **attributes: Any,
) -> Value:
    """An ONNX operator. Without a pullback, no gradient passes through it."""
    dtype = inputs[0].dtype if dtype is None else dtype
    learns = pullback is not None and dtype == FLOAT and any(value.learns for value in inputs)
    return Value(op, tuple(inputs), tuple(shape), dtype, attributes, learns, pullback=pullback)


def placeholder(name: str, shape: Shape, dtype: np.dtype[Any] = FLOAT, learns: bool = False) -> Value:
    return Value("input", (), shape, dtype, {"name": name}, learns)


def constant(content: ArrayLike, dtype: np.dtype[Any] = FLOAT) -> Value:
    data = np.asarray(content, dtype)
    return Value("constant", (), data.shape, dtype, data=data)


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
    if (x := _settled(x)).op == "Transpose":
        return transpose(detach(x.inputs[0]), x.attributes["perm"])
    return node("alias", [x], x.shape) if x.learns else x


def sizes(shape: Sequence[int]) -> Value:
    """A shape as a tensor, worked out from the batch where it depends on it."""
    factors, powers = np.array([split_batch(size) for size in shape], INT).reshape(-1, 2).T
    if not powers.any():
        return constant(factors, INT)
    batch = Value("batch", (), (1,), INT)
    return mul(constant(factors, INT), batch if (powers == 1).all() else power(batch, constant(powers, INT)))


def lift(x: Operand, dtype: np.dtype[Any] = FLOAT) -> Value:
    if isinstance(x, Value):
        return x
    if isinstance(x, int) and varies(x):
        return cast(reshape(sizes([x]), ()), dtype)
    return constant(x, dtype)


def full(shape: Sequence[int], fill: Operand, dtype: np.dtype[Any] = FLOAT) -> Value:
    return expand(lift(fill, dtype), shape)


def is_all(x: Value, number: float) -> bool:
    x = x.inputs[0] if x.op == "Expand" else x
    return x.data is not None and x.size == 1 and x.data.item() == number


# Shapes


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Merged(NamedTuple):
    """The origin of a reshape that merges axes which lie apart in memory. The copy is put off, since a
    later reshape often splits them again."""

    groups: list[range]


def _memory_places(x: Value) -> list[int]:
    """For each axis, how far in it lies."""
    if isinstance(x.origin, Merged):
        places = _memory_places(x.inputs[0])
        return [max((places[axis] for axis in group), default=-1) for group in x.origin.groups]
    return list(x.attributes["perm"]) if x.op == "Transpose" else list(range(x.rank))


def _innermost(x: Value) -> int:
    places = _memory_places(x)
    return places.index(max(places))


def _regrouped(x: Value) -> Value:
    """Copied into order, but for its innermost axis: data moves fastest if that stays innermost."""
    axis = _innermost(x)
    return move_axis(contiguous(move_axis(x, axis, -1)), -1, axis)


def _settled(x: Value) -> Value:
    return _regrouped(x) if isinstance(x.origin, Merged) else x


def stored(x: Value) -> tuple[Value, list[int]]:
    """The tensor as it lies in memory, and where each axis of `x` is in it."""
    x = _settled(x)
    return x.inputs[0] if x.op == "Transpose" else x, _memory_places(x)


def transpose(x: Value, order: Sequence[int]) -> Value:
    if isinstance(x.origin, Merged):
        finely = transpose(x.inputs[0], [inner for axis in order for inner in x.origin.groups[axis]])
        return reshape(finely, [x.shape[axis] for axis in order])
    base, places = stored(x)
    order = [places[axis] for axis in order]
    shape = [base.shape[axis] for axis in order]
    moved = [axis for axis in order if base.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(base, shape)
    if base.op == "Expand":
        return expand(transpose(_with_rank(base.inputs[0], base.rank), order), shape)
    return node("Transpose", [base], shape, lambda g: [transpose(g, inverse(order))], perm=order)


def contiguous(x: Value) -> Value:
    """`x`, stored in the order of its axes."""
    lazy = x.op == "Transpose" or isinstance(x.origin, Merged)
    return node("alias", [x], x.shape, lambda g: [g]) if lazy else x


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return transpose(x, order)


def swap(x: Value) -> Value:
    return move_axis(x, -1, -2)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if -1 in shape:
        shape = [x.size // -math.prod(shape) if size == -1 else size for size in shape]
    shape = tuple(shape)
    assert math.prod(shape) == x.size
    if shape == x.shape:
        return x
    if x.op == "Reshape":
        return reshape(x.inputs[0], shape)
    if x.data is not None:
        return constant(x.data.reshape(shape), x.dtype)
    if x.op == "Expand" and x.inputs[0].size == 1:
        return expand(reshape(x.inputs[0], ()), shape)
    groups = None
    if x.op == "Transpose":
        if sunk := _reshape_in_place(x, shape):
            return sunk
        x, groups = _split_for(x, shape)
    known = sum(map(varies, shape)) > 1
    target = sizes(shape if known else [-1 if varies(size) else size for size in shape])
    result = node("Reshape", [x, target], shape, lambda g: [reshape(g, x.shape)])
    result.origin = groups
    return result


def _split_for(x: Value, shape: Shape) -> tuple[Value, Merged | None]:
    """`x` with its axes split so finely that `shape` only merges them, where that can be done."""
    ends = list(itertools.accumulate(shape, operator.mul, initial=1))
    cuts = sorted({*ends, *itertools.accumulate(x.shape, operator.mul)})
    if any(larger % smaller for smaller, larger in itertools.pairwise(cuts)):
        return contiguous(x), None
    fine = reshape(x, [larger // smaller for smaller, larger in itertools.pairwise(cuts)])
    return fine, Merged(
        [range(cuts.index(start), cuts.index(end)) for start, end in itertools.pairwise(ends)]
    )


def _reshape_in_place(x: Value, shape: Shape) -> Value | None:
    """Reshape beneath the transpose, if the axes that merge lie side by side in memory."""
    base, places = stored(x)
    old = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    memory = sorted(old, key=places.__getitem__)
    groups: list[tuple[int, list[int]]] = []
    taken = wanted = 1
    for axis, size in enumerate(shape):
        if taken == wanted:
            groups.append((memory.index(old[0]) if old else len(memory), []))
            previous = groups[-1][0] - 1
        groups[-1][1].append(axis)
        wanted *= size
        while taken < wanted:
            previous += 1
            if memory.index(old[0]) != previous:
                return None
            taken *= x.shape[old.pop(0)]
    order = [axis for _, axes in sorted(groups) for axis in axes]
    return transpose(reshape(base, [shape[axis] for axis in order]), inverse(order))


def resized(shape: Shape, axis: int, *new: int) -> Shape:
    """`shape` with the sizes `new` in place of that at `axis`."""
    axis %= len(shape)
    return (*shape[:axis], *new, *shape[axis + 1 :])


def unsqueeze(x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def broadcast_shape(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(max(column) for column in columns)[::-1]


def expand(x: Value, shape: Sequence[int]) -> Value:
    x = x.inputs[0] if x.op == "Expand" else x
    if x.size and x.size == math.prod(shape):
        return reshape(x, shape)
    return node("Expand", [x, sizes(shape)], shape, lambda g: [unbroadcast(g, x.shape)])


def unbroadcast(g: Value, shape: Shape) -> Value:
    padded = (1,) * (g.rank - len(shape)) + shape
    axes = [axis for axis in range(g.rank) if padded[axis] != g.shape[axis]]
    return reshape(total(g, axes), shape)


def _beneath(x: Value, axis: int, function: Callable[[Value, int], Value]) -> Value:
    """Apply to the stored tensor a function along one axis that keeps the rank."""
    base, places = stored(x)
    return transpose(function(base, places[axis]), places)


def narrow(x: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    axis %= x.rank
    if (start, stop, step) == (0, x.shape[axis], 1):
        return x
    if varies(x.shape[axis]):
        raise Unsupported("it takes a part of the batch")
    if (x := _settled(x)).op == "Transpose":
        return _beneath(x, axis, lambda base, place: narrow(base, place, start, stop, step))
    picked = np.arange(start, stop, step)
    if step != 1:
        return take(x, axis, constant(picked, INT))
    bounds = [constant([number], INT) for number in (start, stop, axis)]
    shape = resized(x.shape, axis, len(picked))

    def pullback(g: Value) -> list[Value]:
        padded = pad(g, axis, start, x.shape[axis] - stop)
        padded.origin = Padded(g, axis, start)
        return [padded]

    return node("Slice", [x, *bounds], shape, pullback)


def pad(x: Value, axis: int, before: int, after: int, fill: float = 0.0) -> Value:
    """A negative width cuts."""
    x = narrow(x, axis, max(0, -before), x.shape[axis] - max(0, -after))
    blocks = [full(resized(x.shape, axis, max(0, size)), fill, x.dtype) for size in (before, after)]
    return concat([blocks[0], x, blocks[1]], axis)


def split(x: Value, axis: int, lengths: Sequence[int]) -> list[Value]:
    axis %= x.rank
    if len(lengths) == 1:
        return [x]
    if varies(x.shape[axis]):
        raise Unsupported("it splits the batch")
    base, places = stored(x)
    place = places[axis]
    shapes = [resized(base.shape, place, length) for length in lengths]

    def pullback(found: dict[int, Value]) -> list[Value]:
        return [concat([found.get(index) or full(shape, 0) for index, shape in enumerate(shapes)], place)]

    whole = node("Split", [base, sizes(lengths)], base.shape, pullback, axis=place, parts=len(lengths))
    return [transpose(part(whole, index, shape), places) for index, shape in enumerate(shapes)]


def part(whole: Value, index: int, shape: Shape) -> Value:
    """One result of an operator that has several."""
    return node("part", [whole], shape, lambda g: [g], index=index)


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [value for value in parts if value.size]
    if len(parts) == 1:
        return parts[0]
    axis %= parts[0].rank
    _, places = stored(max(parts, key=lambda value: (value.op != "Expand", value.size)))
    parts = [transpose(value, inverse(places)) for value in parts]
    axis, lengths = places[axis], [value.shape[places[axis]] for value in parts]
    shape = resized(parts[0].shape, axis, sum(lengths))
    return transpose(node("Concat", parts, shape, lambda g: split(g, axis, lengths), axis=axis), places)


def take(x: Value, axis: int, indices: Value) -> Value:
    """numpy's take."""
    axis %= x.rank
    if indices.rank == 1 and (x := _settled(x)).op == "Transpose":
        return _beneath(x, axis, lambda base, place: take(base, place, indices))

    def pullback(g: Value) -> list[Value]:
        g, size = reshape(g, resized(x.shape, axis, indices.size)), x.shape[axis]
        targets = elementwise("Mod", [reshape(indices, (-1,)), size])
        if size <= _SHORT_AXIS:
            return [along(mask("Equal", unsqueeze(arange(size), 1), targets), g, axis)]
        return [
            scatter(expand(reshape(targets, (-1, *[1] * (x.rank - axis - 1))), g.shape), g, axis, x.shape)
        ]

    return node("Gather", [x, indices], resized(x.shape, axis, *indices.shape), pullback, axis=axis)


def take_along(x: Value, axis: int, indices: Value) -> Value:
    """torch's gather."""
    return node(
        "GatherElements",
        [x, indices],
        indices.shape,
        lambda g: [scatter(indices, g, axis, x.shape)],
        axis=axis,
    )


def scatter(indices: Value, x: Value, axis: int, shape: Shape) -> Value:
    """Adds `x` into zeros. ScatterND would race on repeated indices when it has several threads."""
    return node("ScatterElements", [full(shape, 0), indices, x], shape, axis=axis, reduction="add")


def flip(x: Value, axis: int) -> Value:
    return take(x, axis, sub(x.shape[axis] - 1, arange(x.shape[axis])))


def arange(count: int) -> Value:
    if count <= 8:
        return constant(np.arange(count), INT)
    return node("Range", [lift(bound, INT) for bound in (0, count, 1)], (count,))


# Element by element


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
    values = [_settled(x.inputs[0] if x.op == "Expand" else x) for x in values]
    leader = max(values, key=lambda x: x.size)
    places = list(range(len(shape)))
    if leader.op == "Transpose":
        places = stored(_with_rank(leader, len(shape)))[1]
        values = [transpose(_with_rank(x, len(shape)), inverse(places)) if x.rank else x for x in values]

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
    a, b = (x.inputs[0] if x.op == "Expand" else x for x in (a, b))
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


# Reductions. All keep their axes, at size one.


def _reduce(op: str, x: Value, axes: Sequence[int], derivative: Callable[..., Value]) -> Value:
    base, places = stored(x)
    axes = sorted(places[axis] for axis in axes if x.shape[axis] != 1)
    if not axes:
        return x
    shape = [1 if axis in axes else size for axis, size in enumerate(base.shape)]
    result = node(
        op, [base, constant(axes, INT)], shape, lambda g: [derivative(contiguous(g), result, base, axes)]
    )
    return transpose(result, places)


def total(x: Value, axes: Sequence[int]) -> Value:
    return _reduce("ReduceSum", x, axes, lambda g, y, x, axes: expand(g, x.shape))


def mean(x: Value, axes: Sequence[int]) -> Value:
    return div(total(x, axes), math.prod(x.shape[axis] for axis in axes))


def largest(x: Value, axes: Sequence[int]) -> Value:
    def shared_among_ties(g: Value, y: Value, x: Value, axes: list[int]) -> Value:
        winners = mask("Equal", x, y)
        return mul(winners, div(g, total(winners, axes)))

    return _reduce("ReduceMax", x, axes, shared_among_ties)


# Products


def is_swapped(x: Value) -> bool:
    return _innermost(x) == x.rank - 2


def _operand(x: Value) -> Value:
    """The runtime's products swap the last two axes for nothing. Any other order takes a copy."""
    return _regrouped(x) if is_swapped(x) else contiguous(x)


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
    order = [*sorted(range(a.rank - 1), key=_memory_places(a).__getitem__), a.rank - 1]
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
