"""The table from aten operators to the functions that build their graphs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from edge_models.graph import ops
from edge_models.graph.value import BATCH, BOOL, FLOAT, INT, Shape, Unsupported, Value, split_batch

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
"""Each takes a Context, then the operator's arguments in the order of its schema."""


@dataclass
class Context:
    training: bool
    plain: bool = False
    """For a runtime that differentiates the graph itself: no loops."""
    shape: Shape = ()
    dtype: np.dtype[Any] = FLOAT
    """These two describe the operator's first result."""
    overload: str = ""
    statistics: dict[Value, Value] = field(default_factory=dict)
    """The next value of each running statistic."""
    min_batch: int = 1
    shared: set[Value] = field(default_factory=set)
    """The stored tensors that several operators read."""
    noise: Value = field(default_factory=lambda: ops.placeholder("noise", (0, BATCH)))
    draws: list[Value] = field(default_factory=list)
    """What each random operator gave, in order, so that the checker can hand torch the same."""

    def uniform(self, shape: Shape) -> Value:
        """Random numbers in [0, 1). They are an input, so that the device's seed decides them."""
        count, power = split_batch(math.prod(shape))
        if not self.training:
            raise Unsupported("it draws random numbers outside training too: check self.training first")
        if power != 1:
            raise Unsupported("it draws random numbers that do not belong to a sample")
        start = self.noise.shape[0]
        self.noise.shape = (start + count, BATCH)
        bounds = [ops.constant([bound], INT) for bound in (start, start + count)]
        return ops.reshape(ops.node("Slice", [self.noise, *bounds], (count, BATCH)), shape)

    def detach(self, x: Value) -> Value:
        if self.plain and x.learns:
            raise Unsupported(
                "it stops a gradient, which onnxruntime-training cannot: use the default engine"
            )
        return ops.detach(x)

    def drawn(self, value: Value) -> Value:
        self.draws.append(value)
        return value


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def graph_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype.is_complex:
        raise Unsupported("complex numbers are not supported")
    return FLOAT if dtype.is_floating_point else BOOL if dtype == torch.bool else INT


def typed(x: ops.Operand, dtype: np.dtype[Any]) -> Value:
    return ops.cast(ops.lift(x, dtype), dtype)
