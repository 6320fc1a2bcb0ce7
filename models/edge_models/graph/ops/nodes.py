"""Leaves and bare nodes of a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_models.graph.value import FLOAT, INT, Shape, Value, split_batch

Pullback = Callable[[Any], Sequence[Value | None]]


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


def part(whole: Value, index: int, shape: Shape) -> Value:
    """One result of an operator that has several."""
    return node("part", [whole], shape, lambda g: [g], index=index)


def sizes(shape: Sequence[int]) -> Value:
    """A shape as a tensor, worked out from the batch where it depends on it."""
    factors, powers = np.array([split_batch(size) for size in shape], INT).reshape(-1, 2).T
    if not powers.any():
        return constant(factors, INT)
    batch = Value("batch", (), (1,), INT)
    if (powers != 1).any():
        batch = node("Pow", [batch, constant(powers, INT)], powers.shape)
    if batch.size == len(shape) and (factors == 1).all():
        return batch
    return node("Mul", [constant(factors, INT), batch], powers.shape)


def before_expanding(x: Value) -> Value:
    return x.inputs[0] if x.op == "Expand" else x


def is_all(x: Value, number: float) -> bool:
    x = before_expanding(x)
    return x.data is not None and x.size == 1 and x.data.item() == number
